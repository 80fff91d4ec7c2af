/*
 * The remote copy of a volume: one namespace behind any number of paths, with reconnects, path
 * choice, early retries and the write fence. I/O goes through remote_copy() on the workers.
 * Everything else, events included, is on the control loop; no event runs from inside a call.
 */
#pragma once

#include "fabric/base/copy.h"
#include "fabric/nvme/controller.h"
#include "policy/histogram.h"

#define REMOTE_PATHS_MAX 64

struct remote;
struct path;

enum path_state {
    PATH_CONNECTING,
    PATH_LIVE,
    PATH_STOPPING,
    PATH_WAITING, /* to reconnect */
    PATH_STOPPED,
    PATH_STATES,
};

const char *path_state_name(enum path_state state);

/* Why a path does or does not carry application I/O. */
enum path_use {
    PATH_IN_USE,
    PATH_FALLBACK,         /* in use: TCP, because no RDMA path can serve */
    PATH_LAST_RESORT,      /* in use although slow, suspect or held down: nothing better is left */
    PATH_STANDBY_ANA,      /* an optimized path serves */
    PATH_STANDBY_PRIORITY, /* a path with a lower number serves */
    PATH_STANDBY_TCP,      /* an RDMA path serves */
    PATH_SUSPECT,          /* a command is late; it gets probes */
    PATH_SLOW,             /* far slower than another path; it gets probes */
    PATH_HELD_DOWN,        /* it flapped, and must stay up for a while first */
    PATH_DRAINED,
    PATH_NO_ACCESS, /* by its ANA state, or because the namespace is not there */
    PATH_DOWN,
};

static inline bool path_use_serves(enum path_use use)
{
    return use == PATH_IN_USE || use == PATH_FALLBACK || use == PATH_LAST_RESORT;
}

struct path_status {
    const char *name;
    const struct endpoint *endpoint;
    enum path_state state;
    enum ana_state ana;
    enum path_use use;
    char
        reason[CAUSE_TEXT_MAX + 64]; /* `use` in words; for a path that is down, cause and remedy */
    enum failure_kind last_failure;
    unsigned priority;
    bool drained;
    bool tried; /* it has connected or failed at least once */
    bool has_connected;
    uint64_t last_live;           /* of a path that is down; or when it was added */
    uint64_t since;               /* when `state` was entered, on the loop's clock */
    uint64_t latency;             /* recent small reads and probes; 0 if unknown */
    struct round_trip round_trip; /* of keep-alives */
    uint64_t commands;            /* sent, probes aside */
    uint64_t probes;
    uint64_t early_retries; /* of commands that were late on this path */
    uint64_t failovers;     /* commands that this path lost or turned away */
    uint64_t reconnects;
    uint64_t digest_errors;
};

/*
 * The disk behind the paths, with the smallest limits of all that have connected. Zeroes and
 * discards may exceed theirs, even one of 0; they then take longer.
 */
struct remote_disk {
    struct namespace_id id;
    uint64_t size;
    uint32_t block_size;
    struct topology topology;
    uint32_t max_transfer; /* the target's limit: a buffer may be smaller */
    uint32_t max_zero;
    uint32_t max_discard;
    bool read_only;
};

struct remote_status {
    unsigned usable_paths;
    uint64_t fenced_bytes;  /* the disk's size while all of it is fenced */
    bool wholly_fenced;     /* waiting out writes that an earlier process may have left */
    uint64_t hold;          /* the longest that a fence outlasts its connection */
    uint64_t overdue_since; /* since when late I/O has been waiting with none succeeding; or 0 */
    struct round_trip round_trip; /* the longest among the paths that carry I/O */
    uint64_t commands;            /* this and the counts below include paths since removed */
    uint64_t early_retries;
    uint64_t failovers; /* times that I/O left a path because it failed, lagged or lost access */
};

enum path_event {
    PATH_EVENT_UP,
    PATH_EVENT_DOWN,           /* it was live */
    PATH_EVENT_CONNECT_FAILED, /* only when the cause differs from the last one */
    PATH_EVENT_ANA,
    PATH_EVENT_DEGRADED,  /* slow or suspect for more than a moment */
    PATH_EVENT_RECOVERED, /* from that */
    PATH_EVENT_FALLBACK,  /* this TCP path now serves in place of RDMA */
};

struct remote_events {
    void (*path_event)(void *context, struct path *path, enum path_event event);
    /* Something that remote_disk() or remote_status() reports may have changed. */
    void (*changed)(void *context);
    /* After remote_stop(). The remote may be freed from here. */
    void (*stopped)(void *context);
};

/* A fence holds for this many keep-alive timeouts, and then the quiesce time. */
#define HOLD_KEEP_ALIVES 3

static inline uint64_t hold_for(uint64_t keep_alive, uint64_t quiesce_time)
{
    return HOLD_KEEP_ALIVES * keep_alive + quiesce_time;
}

struct remote_settings {
    uint64_t keep_alive;
    uint64_t quiesce_time;
    uint64_t no_path_timeout; /* or NEVER */
    uint64_t io_timeout;      /* a read unanswered for this long resets its connection */
    uint64_t connect_timeout;
    uint64_t retry_floor; /* no command is late before this; NEVER turns early retries off */
    struct credentials credentials;
};

struct remote_params {
    const struct loops *loops;
    struct transport *transports[TRANSPORT_KINDS];
    struct link *connect_queue; /* optional, and shared by all remotes: see connect_limiter.h */
    struct buffer_arena *arena;
    struct host_identity host;
    char subsystem[NQN_SIZE];
    uint32_t nsid;
    bool write_back;
    struct remote_settings settings;

    /*
     * Zeroed memory of remote_fence_size() bytes that outlives the process: a mapped file. It
     * holds the inherited fences when remote_create() returns, and should then replace the old one.
     */
    void *fence_memory;
    /* The previous process's, if any. Without a valid one, the whole disk is fenced for one hold...
     */
    const void *previous_fences;
    size_t previous_fences_size;
    bool known_quiet; /* ...unless the last user is known to have stopped with remote_is_quiet(). */

    const struct remote_events *events;
    void *context;
};

struct path_params {
    struct endpoint endpoint;
    const char *name;  /* copied */
    unsigned priority; /* lower is preferred; at most PATH_PRIORITY_MAX */
    bool drained;
    void *owner; /* the caller's, for path_owner() */
};

#define PATH_PRIORITY_MAX 65535

size_t remote_fence_size(const struct loops *loops, const struct buffer_arena *arena);
int remote_create(const struct remote_params *params, struct remote **ret_remote);
/* Timeouts apply at once; keep-alive and credentials from each path's next connect. */
void remote_configure(struct remote *remote, const struct remote_settings *settings);
/* Fails whatever waits, shuts every path down, then reports `stopped`. Submit nothing after it. */
void remote_stop(struct remote *remote);
/* After `stopped`: no write is left that could still land. */
bool remote_is_quiet(const struct remote *remote);
void remote_free(struct remote *remote);

struct copy *remote_copy(struct remote *remote);

/*
 * From now on only this disk gets I/O: the same identifiers and block size, and at least this
 * size and `max_transfer`. Until it is called, the first path to answer names the disk.
 */
void remote_bind(struct remote *remote, const struct remote_disk *disk);
/* NULL until a path has shown the disk. */
const struct remote_disk *remote_disk(const struct remote *remote);
void remote_status(struct remote *remote, struct remote_status *ret_status);

/* -E2BIG beyond REMOTE_PATHS_MAX. */
int remote_add_path(struct remote *remote, const struct path_params *params,
                    struct path **ret_path);
/* Lets its commands finish, then disconnects. The path must not be used again, and sends no more
 * events. */
void path_remove(struct path *path);
void *path_owner(const struct path *path);
void path_status(const struct path *path, struct path_status *ret_status);
/* Adds every read and write of the application that this path has answered, however late. */
void path_latency(const struct path *path, struct histogram *reads, struct histogram *writes);
void path_set_priority(struct path *path, unsigned priority);
/* A drained path stays connected and gets no I/O at all. */
void path_set_drained(struct path *path, bool drained);
/*
 * For news from outside, such as a lost carrier. A failed path gets no more I/O, and is
 * disconnected as soon as no write is outstanding on it.
 */
void path_fail(struct path *path, const char *why);
void path_reconnect_now(struct path *path);
