/* Stands in for ublk, so that all of nvpathd runs on any kernel. */
#pragma once

enum device_user {
    USED_BY_LOAD, /* then removing the device fails the test */
    USED_WITHOUT_IO,
    USED_BY_NOBODY,
};

/* Change it only while no daemon runs. */
extern enum device_user device_user;
