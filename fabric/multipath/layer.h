/*
 * What a remote offers to the one layer that may stand between it and its volume: the label. That
 * sees no I/O until it asks to or a fence stands, so healthy I/O does not pay for it.
 */
#pragma once

#include "fabric/multipath/remote.h"

struct remote_layer {
    /* On a worker. Returns whether it has taken the I/O, and set IO_INTERCEPTED until `done`. */
    bool (*take)(struct remote_layer *layer, unsigned worker, struct copy_io *io);
    /* For what it has taken, as in struct copy_ops. */
    void (*cancel)(struct remote_layer *layer, unsigned worker, struct copy_io *io);
    struct io_reason (*explain)(struct remote_layer *layer, unsigned worker,
                                const struct copy_io *io);
    /* On the control loop: a fence may have ended, or a path have come or gone. */
    void (*changed)(struct remote_layer *layer);
};

/* Before any I/O. The layer must last until the remote has stopped. */
void remote_set_layer(struct remote *remote, struct remote_layer *layer);

/* From any thread. */
void remote_intercept(struct remote *remote, bool intercept);
bool remote_is_fenced(struct remote *remote, struct extent extent);
/* On a worker: goes past the layer. Cancel and explain it through remote_copy(). */
void remote_submit(struct remote *remote, unsigned worker, struct copy_io *io);
bool remote_has_route(struct remote *remote, unsigned worker);

/* The rest is for the control loop. */

/* Counts the associations that have come up. */
uint64_t remote_connects(const struct remote *remote);
/*
 * Changes are sent only before `end`, and only on the first `connects` associations: a host that
 * was paused has a clock that may have stood still, but has to connect again. With NEVER, as at
 * first, there is neither limit.
 */
void remote_set_lease(struct remote *remote, uint64_t connects, uint64_t end);
/* For good: what waits fails with -EBADE, and every connection is dropped once. */
void remote_revoke_lease(struct remote *remote);
/* Drops every connection, so that the hold of what is under way on them begins. */
void remote_disconnect(struct remote *remote, const char *why);
/* The longest that a fence outlasts its connection. */
uint64_t remote_hold(const struct remote *remote);
/* A fence over the whole disk ends by then: no earlier user's write can land later. */
void remote_shorten_hold(struct remote *remote, uint64_t end);
/* Whether any path is up, so that the namespace's size and abilities are current. */
bool remote_is_connected(const struct remote *remote);
/* Whether a reservation has turned block I/O away since the last call. */
bool remote_take_conflict(struct remote *remote);
/* Whether the namespace takes reservations, as far as the connected paths say. */
bool remote_is_reservable(const struct remote *remote);
