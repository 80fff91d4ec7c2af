/*
 * One place where a volume's data lies: a namespace with its paths, fences and label, or a disk
 * that the kernel attaches. A service has its own, and may have a second for `mirror = copy:`.
 * Control loop; no callback runs from inside a call.
 *
 *   loading -> loaded -> connecting <-> binding -> open
 *
 * Any of these may lead to failed, or to stopping and then stopped.
 */
#pragma once

#include "agent/block/removable.h"
#include "agent/daemon/path_set.h"
#include "agent/runtime/call.h"
#include "agent/state/binding.h"
#include "agent/state/fence_file.h"
#include "agent/state/owner_file.h"

enum storage_state {
    STORAGE_LOADING,    /* its saved state */
    STORAGE_LOADED,     /* until the service connects it */
    STORAGE_CONNECTING, /* until the paths have shown the disk and its limits */
    STORAGE_BINDING,    /* saving which disk it is, and that writes may follow */
    STORAGE_OPEN,
    STORAGE_FAILED,
    STORAGE_STOPPING,
    STORAGE_STOPPED,
    STORAGE_STATES,
};

/* What the `label` command has the label do. */
enum label_task {
    LABEL_TASK_NONE,
    LABEL_TASK_ADD,
    LABEL_TASK_REMOVE,
};

struct service;
struct storage;

/* A step that blocks, and what follows it on the control loop. `cause` is NULL there on success. */
typedef int storage_work_fn(struct storage *storage, struct cause *cause);
typedef void storage_then_fn(struct storage *storage, const struct cause *cause);

/* The blocking step under way. Until it is done, these belong to its helper thread. */
struct storage_job {
    struct job job;
    storage_work_fn *run;
    storage_then_fn *then;
    struct cause cause;
    struct binding binding;
    bool found; /* there was a saved binding */
    bool is_own;
    char volume[VOLUME_NAME_SIZE];
};

/* For `device =`. */
struct storage_disk {
    struct removable *removable;
    struct remote_disk shown; /* of size 0 until a disk has been there */
    struct cause problem;     /* why there is none */
    struct timer timer;
    /* A look at it, which blocks. */
    struct job job;
    char path[PATH_MAX];
    struct disk *current;
    struct disk *found;
    bool gone;
    struct cause cause;
};

struct storage {
    struct link link; /* among its service's */
    struct service *service;
    struct storage_config config;
    enum storage_state state;
    struct cause problem; /* why it has failed, or cannot save its binding */

    struct binding binding;
    bool claimed;         /* no other storage may use binding.disk.id */
    bool bound;           /* `binding` is on disk */
    bool binding_unsaved; /* but for what has changed since */
    bool saving_binding;
    uint64_t save_at;   /* after a failure */
    uint64_t grace_end; /* of the wait for slow paths; NEVER until that begins */
    uint64_t retry_at;
    bool had_path;
    uint64_t told_size;

    struct boot_file owner_file;
    uint64_t served_size;   /* of a namespace that has served here without a label; else 0 */
    struct label_goal goal; /* the last that the label was given */
    bool claim_due;         /* it has been asked for since */
    bool needed;            /* a second one: it is, or is to be, a copy of this volume */
    enum label_state told_state;
    uint64_t look_at;
    uint64_t take_at;
    enum label_task label_task;
    struct call *label_call; /* until it is answered, which may be before that task ends */
    struct timer label_deadline;

    struct fence_file fences;
    struct remote *remote; /* this and the label are NULL for a disk */
    struct label *label;
    struct storage_disk disk;
    struct path_set paths;
    bool started; /* its paths */

    struct storage_job work;
    unsigned pending; /* jobs and steps of stopping that are under way */
    unsigned stop_steps;
    bool stays_owned; /* the stop is no release */
    bool rebinding;   /* the stop ends by releasing the binding */
    enum label_farewell farewell;
    struct cause kept; /* why the stop has not released it */
    struct cause stop_problem;
    struct task part_closed;
};

/* Adds it to the service, and loads its binding. NULL for lack of memory. */
struct storage *storage_create(struct service *service, const struct storage_config *config);
/* Once it is loaded, and the service has its buffers: opens its files, and makes its copy. */
void storage_prepare(struct storage *storage);
/* Once it has a copy, and the service a volume. */
void storage_connect(struct storage *storage);
/* `config` has the same address. Its `reservation` is not applied. */
void storage_configure(struct storage *storage, const struct storage_config *config);
/* Takes whatever step is due. */
void storage_step(struct storage *storage);
/* For one that has never been seen here: goes by what another label says of it. */
void storage_bind_unseen(struct storage *storage, const struct remote_disk *disk);
/* From now on it must have this many bytes. The binding is saved soon. */
void storage_require_size(struct storage *storage, uint64_t size);
/* Nothing may submit to its copy any more. Unless it `stays_owned`, it is released if it may be. */
void storage_stop(struct storage *storage, bool stays_owned);
/* Once it has stopped. What a hung disk could still touch is left allocated unless `idle`. */
void storage_free(struct storage *storage, bool idle);

static inline bool storage_is_disk(const struct storage *storage)
{
    return storage->config.device != NULL;
}

/* Whether its paths and label take calls. */
static inline bool storage_is_running(const struct storage *storage)
{
    return storage->started && storage->state < STORAGE_STOPPING;
}

/* NULL until storage_prepare() has done its work. The rest need a copy. */
struct copy *storage_copy(const struct storage *storage);
/* NULL until a path has shown the disk. */
const struct remote_disk *storage_shown(const struct storage *storage);
void storage_status(const struct storage *storage, struct remote_status *ret_status);
bool storage_is_usable(const struct storage *storage);

/* storage_owner.c */

/* A disk has none. */
enum label_state storage_label_state(const struct storage *storage,
                                     struct label_status *ret_status);
/* What the volume may use of it. */
uint64_t storage_data_size(const struct storage *storage);
/* Whether its claim has ended well, and that is on record. */
bool storage_is_owned(const struct storage *storage);
/* Whether the label is out of reach, for lack of a path or because the target fails its I/O. */
bool storage_label_is_away(const struct storage *storage);
/* Whether the other namespace's label says that this one is not needed. */
bool storage_is_dispensable(const struct storage *storage);
/* Once it is open, unless the label is owned, lost, or busy for a command. */
void storage_acquire(struct storage *storage, bool force);
void storage_look_at_owner(struct storage *storage);
/* It is claimed soon, also if that was refused before. */
void storage_claim_again(struct storage *storage);

/* As the configuration would name it: "remote", or a copy's name. */
const char *storage_name(const struct storage *storage);
bool same_address(const struct storage_config *a, const struct storage_config *b);
