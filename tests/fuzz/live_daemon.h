/*
 * All of nvpathd but ublk, on a thread of this process, against the mock target. Every start finds
 * the same state: a volume `data` that this host owns, whose mirror is in sync.
 */
#pragma once

#include <stddef.h>

#include "tests/threads/device.h"
#include "tests/threads/labels.h"

enum live_config {
    CONFIG_FIRST,
    CONFIG_OTHER_PATHS,
    CONFIG_NO_MIRROR,
    CONFIG_RENAMED,
    CONFIG_NO_VOLUME,
    CONFIG_BROKEN,
    CONFIG_COPY, /* the mirror is `second`, a blank namespace */
    CONFIG_DEVICE,
    LIVE_CONFIGS
};

void live_start(enum device_user user);
/* The same, but the label has been replaced since the last daemon stopped. */
void live_start_with_label(enum device_user user, enum rig_label label);
void live_await_label(void);
void live_await_ready(void);
/* Only rewrites the file. */
void live_configure(enum live_config config);
/* Returns a connection on which the answer will come. */
int live_send(const char *request, size_t size);
/* Lets the daemon take up what was sent, and requires that it stops cleanly. */
void live_stop(void);
