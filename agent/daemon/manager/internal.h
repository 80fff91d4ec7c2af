/* What the keeper's files share. */
#pragma once

#include "agent/config/config.h"
#include "agent/daemon/manager/manager.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/saved_file.h"
#include "agent/state/saver.h"
#include "agent/state/survey.h"
#include "agent/state/tracking_file.h"

enum keeper_state {
    KEEPER_UNBOUND,    /* the namespace is not known yet */
    KEEPER_SURVEYING,  /* for the first time */
    KEEPER_UNMIRRORED, /* the engine has no mirror, and the remote is trusted */
    KEEPER_MIRRORED,   /* the engine has the mirror */
    KEEPER_REFUSED,    /* nothing says which copy is complete */
};

/* One thing at a time may open, close or record anything. */
enum keeper_activity {
    ACTIVITY_NONE,
    ACTIVITY_LOOKING, /* the keeper's own; a command waits for it */
    ACTIVITY_COMMAND,
    ACTIVITY_ADOPTING, /* a command that makes the local disk the source: nothing may be exported */
};

typedef void keeper_handler_fn(struct keeper *keeper, struct call *call);
typedef void keeper_step_fn(void *context);

struct keeper {
    struct loop *control;
    struct volume *volume;
    struct remote *remote;
    const struct keeper_events *events;
    void *context;
    char name[VOLUME_NAME_SIZE];
    struct mirror_site site;
    struct remote_disk remote_disk;

    enum keeper_state state;
    enum keeper_activity activity;
    struct mirror_record record;
    struct saver *saver;
    bool record_unsaved;
    struct disk *disk;
    struct store *store;
    struct cause refusal;
    struct cause disk_problem;
    struct mirror_host host;
    struct tracking_file tracking;
    uint8_t disk_held_in[BOOT_ID_SIZE]; /* the boot in which nvpath last had the disk */
    bool disk_was_taken;                /* someone else has had it open since */
    uint64_t held_until; /* how long a disk that is in use at the start is waited for */
    bool served;         /* the engine's mirror has been ready */

    struct timer look_timer;
    struct task announce;
    struct {
        struct call *call;
        keeper_handler_fn *handler;
        struct timer deadline;
    } waiting;
    struct call *command; /* retire or accept */
    struct call *verify;
    struct {
        struct job job;
        struct disk *disk;
        struct store *store;
        keeper_step_fn *done;
        void *context;
    } release;

    bool stopping;
    struct task *closed;
    struct task saver_closed;
};

void keeper_set_state(struct keeper *keeper, enum keeper_state state);
void keeper_refuse(struct keeper *keeper, const struct cause *why);
void keeper_announce(struct keeper *keeper);

/* True if `call` may start now. Otherwise it has been answered, or `handler` will get it again. */
bool keeper_admit(struct keeper *keeper, struct call *call, keeper_handler_fn *handler);
void keeper_begin(struct keeper *keeper, enum keeper_activity activity);
/* The keeper may be freed soon after. */
void keeper_end(struct keeper *keeper);

/* Saves `keeper->record`, and tries again until that works. */
void keeper_save(struct keeper *keeper);
/* Closes a disk and a store, each of which may be NULL. Part of an activity. */
void keeper_release(struct keeper *keeper, struct disk *disk, struct store *store,
                    keeper_step_fn *done, void *context);
/* The engine has let go of the mirror. */
void keeper_mark_retired(struct keeper *keeper);
/* From now on a remote smaller than the recorded size gets no I/O. */
void keeper_require_size(struct keeper *keeper);
void keeper_geometry(const struct keeper *keeper, uint64_t *ret_size, uint32_t *ret_block_size);
enum device_use keeper_device_use(const struct keeper *keeper);

/* Lends the engine what it needs of this host. */
void keeper_host_mirror(struct keeper *keeper, const char *directory);
/* Whether there is a refusal to reconsider or a disk to find, and the activity that does so. */
bool keeper_has_cause_to_look(const struct keeper *keeper);
void keeper_look(struct keeper *keeper);

/* Fails the call unless its argument `name` is a side. */
bool call_side(struct call *call, const char *name, enum side *ret_side);
/* Fails the call unless the engine has a mirror. */
bool keeper_require_mirror(const struct keeper *keeper, struct call *call);
/* An activity that answers `keeper->command`, and its end with a failure. */
void keeper_begin_command(struct keeper *keeper, struct call *call);
void keeper_fail_command(struct keeper *keeper, const struct cause *cause);
