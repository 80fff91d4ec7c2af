#include "agent/monitor/nic/watch.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/nic/trend.h"
#include "fabric/base/pages.h"

#define TICK SEC
#define IDLE_INTERVAL (10 * SEC)
#define STALE_AFTER (30 * SEC)
#define RELOCATE_AFTER (30 * SEC)
#define LOCATE_RETRY (5 * SEC)

/* One way out of this host, shared by all paths that take it. */
struct track {
    struct endpoint endpoint; /* first, so that an endpoint can serve as the key */
    struct link link;
    bool wanted;
    uint64_t locate_at;
    struct nic_location location; /* without links until it is found */
};

struct port {
    struct link link;
    struct nic_watch *watch;
    char device[RDMA_NAME_SIZE];
    unsigned number; /* 0 for a net device */
    char name[RDMA_NAME_SIZE + 16];
    bool wanted;
    bool reading;
    struct job job;
    struct nic_counters fresh; /* the helper thread's while `reading` */
    struct nic_trend trend;
};

/* A track or a port stays while a helper thread works on it, and so does the watch. */
struct nic_watch {
    struct nic_watch_params params;
    unsigned references; /* the owner's, and one for each job */
    bool closed;
    struct timer timer;
    struct link tracks;
    void *track_tree;
    struct link ports;
    uint64_t activity;
    uint64_t active_until;

    /* One track at a time, so that a silent name server costs one thread. */
    struct track *sought; /* or NULL */
    struct job search;
    struct nic_location found;
};

static void release(struct nic_watch *watch)
{
    if (--watch->references > 0)
        return;
    tdestroy(watch->track_tree, free);
    list_each_safe (struct port, port, &watch->ports)
        pages_free(port, sizeof(*port));
    free(watch);
}

static int compare_ways(const void *left, const void *right)
{
    const struct endpoint *a = left;
    const struct endpoint *b = right;
    int order = strcmp(a->traddr, b->traddr);

    order = order ? order : strcmp(a->host_traddr, b->host_traddr);
    order = order ? order : strcmp(a->host_iface, b->host_iface);
    return order ? order : (int)a->transport - (int)b->transport;
}

static struct track *find_track(const struct nic_watch *watch, const struct endpoint *endpoint)
{
    struct track **found = tfind(endpoint, &watch->track_tree, compare_ways);

    return found ? *found : NULL;
}

void nic_watch_want(struct nic_watch *watch, const struct endpoint *endpoint)
{
    struct track *track = find_track(watch, endpoint);

    if (!track) {
        track = calloc(1, sizeof(*track));
        if (!track)
            return;
        track->endpoint = *endpoint;
        if (!tsearch(track, &watch->track_tree, compare_ways)) {
            free(track);
            return;
        }
        list_append(&watch->tracks, &track->link);
    }
    track->wanted = true;
}

static void read_port(struct job *job)
{
    struct port *port = container_of(job, struct port, job);
    const struct nic_source *source = port->watch->params.source;

    port->fresh.count = 0;
    if (port->number)
        nic_read_port(source, port->device, port->number, &port->fresh);
    else
        nic_read_link(source, port->device, &port->fresh);
}

static void on_port_read(struct task *task)
{
    struct port *port = container_of(task, struct port, job.done);
    struct nic_watch *watch = port->watch;
    struct cause storm;

    port->reading = false;
    port->fresh.time = loop_now(watch->params.control);
    if (!watch->closed && nic_trend_add(&port->trend, port->device, &port->fresh, &storm))
        watch->params.pause_storm(watch->params.context, storm.text);
    release(watch);
}

static void start_reading(struct port *port)
{
    port->reading = true;
    port->watch->references++;
    loop_offload(port->watch->params.control, &port->job, read_port, on_port_read);
}

static bool port_is(const struct port *port, const char *device, unsigned number)
{
    return port->number == number && strcmp(port->device, device) == 0;
}

static void want_port(struct nic_watch *watch, const char *device, unsigned number)
{
    list_each (struct port, port, &watch->ports) {
        if (port_is(port, device, number)) {
            port->wanted = true;
            return;
        }
    }

    struct port *port = pages_allocate(sizeof(*port));
    if (!port)
        return;
    port->watch = watch;
    port->number = number;
    port->wanted = true;
    snprintf(port->device, sizeof(port->device), "%s", device);
    snprintf(port->name, sizeof(port->name), number ? "%s/%u" : "%s", device, number);
    list_append(&watch->ports, &port->link);
    start_reading(port);
}

static void want_ports(struct nic_watch *watch, const struct nic_location *location)
{
    if (*location->device)
        want_port(watch, location->device, location->port);
    for (unsigned i = 0; i < location->link_count; i++)
        want_port(watch, location->links[i], 0);
}

static void run_search(struct job *job)
{
    struct nic_watch *watch = container_of(job, struct nic_watch, search);
    struct cause ignored;

    watch->found = (struct nic_location){0};
    (void)nic_locate(watch->params.source, &watch->sought->endpoint, &watch->found, &ignored);
}

/* A port that goes down loses its route and its GIDs just when its counters are of interest. */
static void settle(struct nic_watch *watch, struct track *track, const struct nic_location *found)
{
    bool partial = found && track->endpoint.transport == TRANSPORT_RDMA && !*found->device;

    track->locate_at =
        loop_now(watch->params.control) + (found && !partial ? RELOCATE_AFTER : LOCATE_RETRY);
    if (!found || (partial && *track->location.device))
        return;
    track->location = *found;
    want_ports(watch, found);
}

static void search_next(struct nic_watch *watch);

static void on_searched(struct task *task)
{
    struct nic_watch *watch = container_of(task, struct nic_watch, search.done);

    if (!watch->closed) {
        settle(watch, watch->sought, watch->found.link_count ? &watch->found : NULL);
        search_next(watch);
    }
    release(watch);
}

static void search_next(struct nic_watch *watch)
{
    uint64_t now = loop_now(watch->params.control);

    watch->sought = NULL;
    list_each (struct track, track, &watch->tracks) {
        if (track->locate_at > now)
            continue;
        list_move(&watch->tracks, &track->link); /* to the back, so that each gets its turn */
        watch->sought = track;
        watch->references++;
        loop_offload(watch->params.control, &watch->search, run_search, on_searched);
        return;
    }
}

static void review_tracks(struct nic_watch *watch)
{
    list_each_safe (struct track, track, &watch->tracks) {
        if (track->wanted) {
            track->wanted = false;
            want_ports(watch, &track->location);
        } else if (track != watch->sought) {
            tdelete(track, &watch->track_tree, compare_ways);
            list_remove(&track->link);
            free(track);
        }
    }
}

static void on_tick(struct timer *timer)
{
    struct nic_watch *watch = container_of(timer, struct nic_watch, timer);
    uint64_t now = loop_now(watch->params.control);
    uint64_t activity = watch->params.list_paths(watch->params.context, watch);

    /* I/O that has just stopped may be stuck, which is no time to look away. */
    if (activity != watch->activity)
        watch->active_until = now + IDLE_INTERVAL;
    watch->activity = activity;
    list_each (struct port, port, &watch->ports)
        port->wanted = false;
    review_tracks(watch);
    list_each_safe (struct port, port, &watch->ports) {
        if (port->reading)
            continue;
        if (!port->wanted) {
            list_remove(&port->link);
            pages_free(port, sizeof(*port));
        } else if (now < watch->active_until || !port->trend.step_count ||
                   now + TICK / 2 >= port->trend.latest.time + IDLE_INTERVAL) {
            start_reading(port);
        }
    }
    if (!watch->sought)
        search_next(watch);
    loop_timer_set(watch->params.control, timer, now + TICK);
}

int nic_watch_create(const struct nic_watch_params *params, struct nic_watch **ret_watch)
{
    struct nic_watch *watch = calloc(1, sizeof(*watch));

    if (!watch)
        return -ENOMEM;
    watch->params = *params;
    watch->references = 1;
    list_init(&watch->tracks);
    list_init(&watch->ports);
    timer_init(&watch->timer, on_tick);
    loop_timer_set(params->control, &watch->timer, loop_now(params->control) + TICK);
    *ret_watch = watch;
    return 0;
}

void nic_watch_free(struct nic_watch *watch)
{
    if (!watch)
        return;
    timer_stop(&watch->timer);
    watch->closed = true;
    release(watch);
}

const struct nic_location *nic_watch_location(const struct nic_watch *watch,
                                              const struct endpoint *endpoint)
{
    const struct track *track = find_track(watch, endpoint);

    return track && track->location.link_count ? &track->location : NULL;
}

static bool is_current(const struct port *port)
{
    return port->trend.latest.time &&
           loop_now(port->watch->params.control) < port->trend.latest.time + STALE_AFTER;
}

void nic_watch_each(const struct nic_watch *watch,
                    void (*visit)(void *context, const struct nic_reading *reading), void *context)
{
    list_each (const struct port, port, &watch->ports) {
        const struct nic_reading reading = {port->name, &port->trend.latest,
                                            port->trend.storm_time >= STORM_TIME};

        if (is_current(port))
            visit(context, &reading);
    }
}

static bool leads_through(const struct nic_location *location, const struct port *port)
{
    for (unsigned i = 0; i < location->link_count; i++) {
        if (port_is(port, location->links[i], 0))
            return true;
    }
    return port_is(port, location->device, location->port);
}

void nic_watch_describe(const struct nic_watch *watch, const struct endpoint *const *endpoints,
                        size_t count, char text[NIC_TEXT_SIZE])
{
    static const char more[] = "; ...";

    text[0] = '\0';
    list_each (const struct port, port, &watch->ports) {
        size_t used = strlen(text);
        char clause[NIC_TEXT_SIZE - 2 * sizeof(more)];
        bool on_the_way = false;

        for (size_t i = 0; i < count; i++) {
            const struct track *track = find_track(watch, endpoints[i]);

            on_the_way |= track && leads_through(&track->location, port);
        }
        if (!on_the_way || !is_current(port) ||
            !nic_trend_describe(&port->trend, port->name, clause, sizeof(clause)))
            continue;
        if (used + strlen(clause) + 2 * sizeof(more) > NIC_TEXT_SIZE) {
            memcpy(text + used, more, sizeof(more));
            return;
        }
        snprintf(text + used, NIC_TEXT_SIZE - used, "%s%s", used ? "; " : "", clause);
    }
}
