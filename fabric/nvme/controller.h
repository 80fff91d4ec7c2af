/*
 * One association with a target: connect, authenticate, identify, keep alive, follow events, tear
 * down. A controller is used once; reconnecting is its owner's business. Every step has a
 * deadline, and a failure on any queue ends the whole association.
 *
 * Calls and events are on the control loop unless they say otherwise, and no event runs from
 * inside a call.
 */
#pragma once

#include "fabric/base/topology.h"
#include "fabric/nvme/identity.h"
#include "fabric/nvme/queue.h"
#include "fabric/nvme/secret.h"
#include "policy/round_trip.h"

enum ana_state {
    ANA_UNKNOWN = 0,
    ANA_OPTIMIZED = 1, /* also a target without ANA */
    ANA_NON_OPTIMIZED = 2,
    ANA_INACCESSIBLE = 3,
    ANA_PERSISTENT_LOSS = 4,
    ANA_CHANGE = 15,
};

/* "optimized", "non-optimized", "inaccessible", "persistent-loss", "change" or "unknown". */
const char *ana_state_name(enum ana_state state);

#define NAMESPACES_NAMED 8

struct controller_info {
    uint16_t cntlid;
    uint64_t connected_at; /* it had that ID by then */
    uint64_t alive_at;     /* and still had it at this time, or later */
    unsigned scans;      /* from a group: how often the controller with that ID has answered one */
    unsigned queues;     /* one each for the first workers; the target may grant too few for all */
    uint64_t keep_alive; /* as the controller really set it */
    uint64_t quiesce_time;        /* CQT; 0 if it reports none */
    uint64_t retry_delays[4];     /* by a status's CRD field; [0] is 0 */
    struct round_trip round_trip; /* at the time of this report */
    uint32_t max_transfer;
    uint32_t max_zero;                 /* bytes in one command; 0 if unsupported */
    uint32_t max_discard;              /* likewise */
    uint32_t others[NAMESPACES_NAMED]; /* if the namespace is missing: active IDs, then zeroes */
    bool volatile_cache;
    bool honours_fua; /* as far as is known: SPDK takes the bit and ignores it */

    /*
     * False while the namespace is detached or disabled, and where the target hides it behind an
     * ANA state (Linux does not). `ana` is then never a usable state, and the fields below it,
     * `max_zero` and `max_discard` are zero.
     */
    bool namespace_known;
    enum ana_state ana;
    struct namespace_id id;
    uint64_t size;
    uint32_t block_size;
    struct topology topology;
    bool read_only;
    bool takes_deallocate; /* in Write Zeroes */
    bool zeroes_cheaply;   /* by deallocating, so that it is no harm in place of a discard */
    bool reservable;       /* with a write-exclusive reservation */
    bool shareable;        /* it may be attached to several controllers at once */
};

/* What sort of trouble ended an association: this picks the alert and the pace of reconnects. */
enum failure_kind {
    FAILURE_NONE,     /* stopped on request */
    FAILURE_NETWORK,  /* no answer, or the connection broke */
    FAILURE_REFUSED,  /* the target said no: unknown subsystem, host not allowed, do not retry */
    FAILURE_AUTH,     /* authentication failed, either way round */
    FAILURE_IDENTITY, /* not the subsystem or the disk that was expected */
    FAILURE_PROTOCOL, /* the target misbehaves, or needs something unsupported */
};

struct controller_events {
    /*
     * First when bring-up is complete, and then whenever `info` has been read again. The first
     * call comes before any queue_up. Calling controller_stop() from it is allowed.
     */
    void (*updated)(void *context, const struct controller_info *info);
    /* On worker `worker`: its I/O queue takes commands. Teardown may have begun meanwhile. */
    void (*queue_up)(void *context, unsigned worker, struct queue *queue);
    /* On worker `worker`, after queue_up and just before the queue is stopped. */
    void (*queue_down)(void *context, unsigned worker);
    /* At most once, and not after controller_stop(). Teardown has begun; `stopped` follows. */
    void (*failed)(void *context, enum failure_kind kind, const struct cause *cause);
    /* Every queue is stopped and closed. The last event: the controller is freed on return. */
    void (*stopped)(void *context);
};

/* Copied, along with what it points at, except for loops, transport and events. */
struct controller_params {
    const struct loops *loops;
    unsigned first_worker; /* those before it get no queue */
    struct transport *transport;
    struct endpoint endpoint;
    struct host_identity host;
    struct credentials credentials;
    char subsystem[NQN_SIZE];
    bool discovery; /* for discovery_source.c, which needs only the admin queue */
    uint32_t nsid;
    uint64_t keep_alive;      /* to ask for; 0 for none */
    uint64_t connect_timeout; /* for each step of bring-up */
    uint64_t reach_timeout;   /* for the first step instead, if set and the address is numeric */
    uint16_t queue_depth;     /* commands at once; the target may allow less */
    struct memory_region io_memory;
    const struct controller_events *events;
    void *context;
};

struct controller;

/* Fails only for lack of memory; other trouble comes as an event. */
int controller_start(const struct controller_params *params, struct controller **ret_controller);
/* Reads the namespace and the ANA log again; `updated` follows. Calls are coalesced. */
void controller_refresh(struct controller *controller);
struct round_trip controller_round_trip(const struct controller *controller);
/*
 * Ends the association; `stopped` follows. `graceful` stops the I/O queues, then asks the target
 * for a shutdown and waits briefly for it. Does nothing if teardown has begun.
 */
void controller_stop(struct controller *controller, bool graceful);
