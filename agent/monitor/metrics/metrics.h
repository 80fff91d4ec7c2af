/* /metrics, at the address that metrics-listen names. Control loop. */
#pragma once

#include <json-c/json.h>

#include "agent/mirror/volume.h"
#include "agent/monitor/metrics/http.h"
#include "agent/monitor/nic/watch.h"
#include "fabric/multipath/remote.h"

#define WINDOW_STEP (30 * SEC)

struct path_view {
    const char *name;
    const char *copy; /* the [copy] that it leads to; NULL for the volume's own storage */
    const struct endpoint *endpoint;
    struct histogram reads;
    struct histogram writes;
};

struct volume_view {
    const char *name;
    json_object *status; /* as `nvpathctl status --json` has it; a new reference */
    bool running;        /* if not, the rest is unset */
    struct volume_stats stats;
    size_t path_count;
    struct path_view paths[2 * REMOTE_PATHS_MAX]; /* each storage's in the status's order */
};

struct metrics_source {
    struct loop *control;
    /* Views the volume whose name is the first to sort after `name`. False if there is none. */
    bool (*view_next)(void *context, const char *name, struct volume_view *ret_view);
    void *context;
    const struct nic_watch *nics;
    uint64_t window_step;
};

struct metrics;

/* It does not listen yet. */
int metrics_create(struct event_base *base, const struct metrics_source *source,
                   struct metrics **ret_metrics);
/* Takes NULL. */
void metrics_free(struct metrics *metrics);
/* See http_listen(). */
int metrics_listen(struct metrics *metrics, const struct listen_config *address,
                   struct cause *cause);
