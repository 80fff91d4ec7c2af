/*
 * What the connections on one RDMA device share: its registry of memory, asynchronous events, and
 * letting go of the device when it is removed.
 */
#pragma once

#include <rdma/rdma_cma.h>

#include "fabric/rdma/registry.h"

struct device;

/* The context of each queue pair and completion queue is one of these. */
struct device_user {
    struct link link;
    struct device *device;
    struct registry *registry; /* the device's */
    uint8_t port;
    /* Control loop: the device, the port or this user's own queues have failed. */
    void (*failed)(struct device_user *user, const struct cause *cause);
};

/* Control loop. `id` has resolved its address, and lives until just before device_leave(). */
int device_join(struct link *devices, struct loop *control, const struct rdma_cm_id *id,
                struct device_user *user, struct cause *cause);
/* Control loop, after device_prepare(): starts following the device's events. */
int device_follow(struct device *device, struct cause *cause);
void device_leave(struct device_user *user);
/* At exit, once every user has left. */
void devices_free(struct link *devices);

/* May be slow, and is for helper threads. */
int device_prepare(struct device *device, struct rdma_cm_id *id, struct cause *cause);
