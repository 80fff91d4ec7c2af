/*
 * Follows the NICs that paths use: every second while there is I/O, otherwise every ten. All
 * reading is on helper threads, and a port that hangs holds up no other. Control loop only.
 */
#pragma once

#include "agent/monitor/nic/nic.h"
#include "fabric/base/loop.h"

#define NIC_TEXT_SIZE 640

struct nic_watch;

struct nic_watch_params {
    struct loop *control;
    const struct nic_source *source;
    /* Calls nic_watch_want() for every path. Returns a count that changes when there is I/O. */
    uint64_t (*list_paths)(void *context, struct nic_watch *watch);
    /* At most once in ten minutes for one net device. */
    void (*pause_storm)(void *context, const char *text);
    void *context;
};

struct nic_reading {
    const char *name; /* of an RDMA port, as in "mlx5_0/1", or of a physical net device */
    const struct nic_counters *counters;
    bool pause_storm;
};

int nic_watch_create(const struct nic_watch_params *params, struct nic_watch **ret_watch);
/* Takes NULL. Does not wait for a read under way. */
void nic_watch_free(struct nic_watch *watch);
void nic_watch_want(struct nic_watch *watch, const struct endpoint *endpoint);

/* Where the path was last seen to lead, even if that route has gone; or NULL. */
const struct nic_location *nic_watch_location(const struct nic_watch *watch,
                                              const struct endpoint *endpoint);
/* Leaves out a port that has not answered for half a minute. */
void nic_watch_each(const struct nic_watch *watch,
                    void (*visit)(void *context, const struct nic_reading *reading), void *context);
/* What the counters behind these paths did in the last seconds; empty if that is not known. */
void nic_watch_describe(const struct nic_watch *watch, const struct endpoint *const *endpoints,
                        size_t count, char text[NIC_TEXT_SIZE]);
