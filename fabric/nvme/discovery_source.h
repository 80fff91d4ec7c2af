/* One discovery controller: reads its log and, if persistent, keeps it current. Control loop. */
#pragma once

#include "fabric/nvme/aen.h"
#include "fabric/nvme/discovery_log.h"

struct discovery_record {
    enum record_kind kind;
    struct discovery_entry entry;
};

struct discovery_listing {
    struct discovery_record *records;
    size_t count;
};

enum source_state {
    SOURCE_WAITING,
    SOURCE_STARTING,
    SOURCE_READING,
    SOURCE_WATCHING,
    SOURCE_DISCONNECTING,
    SOURCE_STOPPING,
};

struct discovery_source {
    const struct discovery_params *params;
    struct endpoint endpoint;
    struct link link;     /* the owner's */
    struct timer *review; /* the owner's: made due when there is news */
    /* After source_stop(). The source may be freed from here. */
    void (*stopped)(struct discovery_source *source);

    struct discovery_listing listing; /* the last whole one */
    bool has_listing;
    bool tried; /* it has been read, or has failed */

    enum source_state state;
    struct timer timer; /* to connect, to read again or to report `stopped`, by state */
    uint64_t reconnect_delay;
    uint64_t connect_time;
    unsigned failures;
    struct cause last_cause;
    bool without_keep_alive; /* the next connection, since one with it was refused */

    struct admin admin;
    struct aen aen;
    struct admin_request request;

    struct discovery_header header; /* of the log being read */
    struct discovery_listing partial;
    uint32_t next_record;
    unsigned restarts;
    bool outdated; /* an event came while it was being read */
};

/* Failures go straight to the `failed` event of `params`. */
void source_start(struct discovery_source *source, const struct discovery_params *params,
                  const struct endpoint *endpoint, struct timer *review,
                  void (*stopped)(struct discovery_source *source));
/* Does nothing the second time. */
void source_stop(struct discovery_source *source);
