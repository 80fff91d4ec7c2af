/* Wires the shipped remote and volume together as nvpathd does, and ends them in every way. */
#pragma once

#include "agent/mirror/mirror.h"
#include "tests/sim/owner.h"

enum daemon_state {
    DAEMON_DOWN,
    DAEMON_STARTING,
    DAEMON_SERVING,
    DAEMON_STOPPING,
};

enum death {
    DEATH_CRASH,
    DEATH_CRASH_FORGETTING, /* the runtime directory goes too */
    DEATH_POWER_LOSS,
    DEATHS,
};

/* What the operator has set for a path. It outlives the daemon. */
struct path_config {
    bool removed;
    bool drained;
    unsigned priority;
};

struct sim_daemon {
    enum daemon_state state;
    const struct loops *loops;
    struct remote *remote;
    struct volume *volume;
    struct path *paths[PORTS_MAX];
    struct owner owner;           /* unless setup.label says that it is unused */
    enum label_farewell farewell; /* at the next orderly stop */
    bool mirror_busy;             /* an init or retire is under way */

    struct path_config config[PORTS_MAX];
    bool local_missing;   /* at the next start; see daemon_find_local() */
    bool awaits_adoption; /* the data is on the local disk, and no record says so yet */
    bool lost_track;      /* a daemon has died without knowing all that it had written */
    bool needs_verify;    /* a block has rotted, which only a verify would find */
    bool tampered;        /* the scenario has changed a copy or the metadata */
    bool tampered_label;
    bool metadata_restored; /* as the next start finds */
    uint64_t restart_delay; /* after it ends; NEVER to stay down */
    /* For whatever else should live and die with each daemon. */
    void (*on_serving)(void);
    void (*on_end)(bool orderly);
    void (*on_fence_expired)(uint64_t offset);

    uint64_t path_events[PORTS_MAX][PATH_EVENT_FALLBACK + 1];
    uint64_t volume_events[VOLUME_MISMATCH + 1];
    char last_volume_event[VOLUME_MISMATCH + 1][CAUSE_TEXT_MAX];
};

extern struct sim_daemon agent;

void daemon_init(struct transport *transport);
void daemon_done(void);
void daemon_start(void);
/* Begins an orderly stop, at whose end nothing may be left allocated or scheduled. */
void daemon_stop(void);
/* Not from inside the daemon's own code. */
void daemon_die(enum death death);
void daemon_die_at_store_write(unsigned write, enum death death);
/* As if a fence on these bytes had ended by timer. */
void daemon_suspect(uint64_t offset, uint64_t length);
/* While it is down: the runtime directory is emptied; the local disk's write count has moved. */
void daemon_forget_boot(void);
void daemon_note_local_writes(enum outside_writes writes);
/* Before the first start: a daemon has only just left the device and this metadata. */
void daemon_assume_restart(void);

/* These need the control thread; see thread_enter(). */
void daemon_add_path(unsigned port);
void daemon_find_local(void);
void daemon_init_mirror(enum side source);
bool daemon_grow(uint64_t size);

/* Counts and remembers it. */
void daemon_note_event(enum volume_event event, const char *text);
struct mirror_binding daemon_binding(void);
