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

struct discovery_source;

struct source_events {
    /* `listing` has been replaced. */
    void (*read)(struct discovery_source *source);
    /* Not repeated while the cause stays the same. */
    void (*failed)(struct discovery_source *source, const struct failure *failure);
    /* After source_stop(). The source may be freed from here. */
    void (*stopped)(struct discovery_source *source);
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
    const struct source_events *events;
    struct endpoint endpoint;
    struct discovery_listing listing; /* the last whole one */
    bool has_listing;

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

void source_start(struct discovery_source *source, const struct discovery_params *params,
                  const struct endpoint *endpoint, const struct source_events *events);
/* Does nothing the second time. */
void source_stop(struct discovery_source *source);
