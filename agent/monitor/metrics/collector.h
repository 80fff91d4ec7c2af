/*
 * Goes through the volumes to make a page, and every half minute to step their windows. It takes
 * one volume in each turn of the control loop, so keep-alives never wait for more than that.
 */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <json-c/json.h>

#include "agent/mirror/volume.h"
#include "agent/monitor/nic/watch.h"
#include "fabric/multipath/remote.h"

#define WINDOW_STEP (30 * SEC)

struct path_view {
    const char *name;
    const struct endpoint *endpoint;
    struct histogram reads;
    struct histogram writes;
};

struct volume_view {
    json_object *status; /* as `nvpathctl status --json` has it; the collector releases it */
    bool running;        /* if not, the rest is unset */
    struct volume_stats stats;
    size_t path_count;
    struct path_view paths[REMOTE_PATHS_MAX]; /* in the status's order */
};

struct metrics_source {
    json_object *(*volume_names)(void *context); /* a new array */
    /* False if the volume has gone. */
    bool (*view)(void *context, const char *name, struct volume_view *ret_view);
    void *context;
    const struct nic_watch *nics;
    uint64_t window_step;
};

struct collector;

/* `page` is NULL if memory ran out, and is freed on return. */
typedef void page_ready_fn(void *context, struct evbuffer *page);

int collector_create(struct event_base *base, const struct metrics_source *source,
                     page_ready_fn *ready, void *context, struct collector **ret_collector);
/* Takes NULL. */
void collector_free(struct collector *collector);
/* Calls made before `ready` share one page. */
void collector_request_page(struct collector *collector);
