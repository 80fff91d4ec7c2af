/* The shipped engine, put together as the daemon does it, and driven from the main thread. */
#pragma once

#include "agent/mirror/mirror.h"
#include "fabric/label/label.h"
#include "tests/threads/rig.h"

#define MIRROR_FILE "mirror.img"
#define STORE_FILE "mirror.meta"

struct host_plan {
    unsigned workers;
    bool write_back;
    bool hasty; /* short fences and timeouts; otherwise they leave room for the slowest machine */
    bool mirrored; /* resumes the mirror, if the working directory has one */
    bool labelled; /* claims the label, and makes it the first time */
    enum label_farewell farewell;
    unsigned odd_ports; /* a bit each: they get no path at first, and may fail in any way */
};

struct host {
    const struct loops *loops;
    struct transport *tcp;
    struct remote *remote;
    struct volume *volume;
    struct path *paths[RIG_PORTS]; /* NULL while removed */
    struct volume_stats stats;     /* as of the last turn, as is the rest */
    struct remote_status remote_status;
    struct label_status label;   /* zeroed unless labelled */
    struct mirror_status mirror; /* zeroed without one */
    bool has_mirror;
};

extern struct host host;

/* Starts the load too. */
void host_start(const struct host_plan *wanted);
/* Stops with whatever is under way, and frees everything. Returns whether the farewell was made. */
bool host_stop(void);
/* Runs the control loop for a moment, then reads every status and statistic. */
void host_turn(void);
/* The same, but fails if `what` has been awaited since absurdly long ago. */
void host_turn_awaiting(const char *what, uint64_t since);

#define AWAIT(condition)                                                                           \
    for (uint64_t since = monotonic_now(); !(condition);)                                          \
    host_turn_awaiting(#condition, since)

void host_configure_mirror(uint64_t timeout, bool behind);
/* From each path's next connect. */
void host_configure_paths(uint64_t keep_alive, uint64_t connect_timeout);
struct endpoint host_endpoint(unsigned port);
void host_add_path(unsigned port);
int host_init_mirror(mirror_done_fn *done, void *context, struct cause *cause);
/* Ends the load. Returns how many requests are still under way. */
unsigned host_halt_load(void);
