/*
 * Everything about a volume's mirror above the engine: which disk and metadata it uses, whether
 * the volume may be exported, and the `mirror` commands. Every volume has a mirror manager, with or
 * without `mirror =`, because state outranks configuration. Control loop only.
 */
#pragma once

#include "agent/config/config.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/call.h"
#include "agent/state/mirror_record.h"
#include "fabric/label/label.h"

struct mirror_manager;

enum device_use {
    DEVICE_ABSENT,
    DEVICE_IDLE,   /* it exists or is being made, and nothing has it open */
    DEVICE_IN_USE, /* also a device that an earlier process left paused, and when in doubt */
};

struct manager_params {
    const struct loops *loops;
    struct volume *volume;
    struct remote *remote;
    struct label *label;
    bool on_disk;                       /* `device =`, which has neither */
    const struct volume_config *config; /* what is needed of it is copied */
    const char *runtime_dir;            /* outlives the mirror manager */
    struct task *changed;               /* deferred whenever manager_offer() may have changed */
    enum device_use (*device_use)(void *context); /* must not block */
    /* The volume now has `size` bytes. `done` gets -EOPNOTSUPP if its device cannot follow yet. */
    void (*grow_device)(void *context, uint64_t size, mirror_done_fn *done, void *done_context);
    void *context;
};

/* One of the volume's storages, as the daemon has it now. */
struct storage_view {
    struct copy *copy; /* NULL until it is bound; only `away` and `problem` count before */
    struct remote *remote;
    struct label *label;
    struct remote_disk disk; /* as bound */
    uint64_t size;           /* as shown now; 0 if unknown */
    bool paired;             /* as its label was last known */
    bool moved_here;         /* the configuration still has it as a [copy] */
    bool away;
    bool settled; /* no look at its label, and no claim, is under way or due */
    bool claimed; /* and the last was a claim */
    char where[LABEL_WHERE_SIZE];
    struct cause problem; /* why it cannot be used */
};

/* What the daemon is to do about a second namespace. */
struct manager_wishes {
    const char *copy;         /* the name of the one to connect; empty for none */
    bool takes_any_namespace; /* no mirror is on record there, so one that was replaced will do */
    bool claims_copy;
    bool is_copy;   /* the engine has it */
    bool uses_copy; /* so it must not be stopped */
    bool moved;     /* its label says that it is the volume's only storage */
};

enum offer_state {
    OFFER_PENDING,    /* ends by itself, if the disks answer */
    OFFER_NEEDS_INIT, /* a new volume that waits for `mirror init` */
    OFFER_REFUSED,    /* needs the operator; the mirror manager has logged why */
    OFFER_READY,      /* export it and submit requests */
};

/* Once ready, it stays so at the same size for as long as device_use() is not DEVICE_ABSENT. */
struct offer {
    enum offer_state state;
    uint64_t size;
    uint32_t block_size;
    char reason[CAUSE_TEXT_MAX]; /* unless ready: why not, and what to do */
};

int manager_create(const struct manager_params *params, struct mirror_manager **ret_manager);
/*
 * Once, as soon as the volume is bound, from saved state if no path answers. `directory` exists,
 * and is the namespace's own. Both are copied. The disk's size leaves out any label.
 */
void manager_open(struct mirror_manager *manager, const char *directory,
                  const struct remote_disk *disk);
void manager_configure(struct mirror_manager *manager, const struct volume_config *config);
/* Call it right before volume_stop(). Nothing new starts, and `changed` is deferred no more. */
void manager_stop(struct mirror_manager *manager);
/*
 * After the volume's and the remote's `stopped`. Closes the disk unless I/O hangs on it, frees the
 * mirror manager, then posts `closed` to the control loop. Free the volume and the remote only
 * after that.
 */
void manager_close(struct mirror_manager *manager, struct task *closed);

/* After every event that may concern them, from the mirror manager's creation on. */
void manager_see_storage(struct mirror_manager *manager, const struct storage_view views[SIDES]);
/* The second namespace is about to be stopped. */
void manager_forget_copy(struct mirror_manager *manager);
struct manager_wishes manager_wishes(const struct mirror_manager *manager);
/* The labels of both namespaces, as far as there are any. */
const struct pair *manager_pair(const struct mirror_manager *manager);
/* Whether the engine has a mirror on a second namespace. */
bool manager_has_pair(const struct mirror_manager *manager);
/* For the directory of the namespace that the volume has moved to. */
void manager_record_after_move(const struct mirror_manager *manager,
                               struct mirror_record *ret_record);
/* The engine has been handed over. Only manager_close() may follow, which removes the mirror's
 * files. */
void manager_note_moved(struct mirror_manager *manager);

void manager_offer(const struct mirror_manager *manager, struct offer *ret_offer);
/* The device now exists. From here on, adding `mirror =` does not hold the volume back. */
void manager_note_exported(struct mirror_manager *manager);
/* Every event of the volume. The mirror manager logs it. */
void manager_volume_event(struct mirror_manager *manager, enum volume_event event,
                          const char *text);
/*
 * The namespace is this host's, with a label after `data_size` bytes or, for 0, none. It may come
 * before or after manager_open(), and no I/O has reached the namespace under this label yet.
 */
void manager_label_settled(struct mirror_manager *manager, uint64_t data_size);
/* Another host has the namespace, so the local copy must take no more writes either. */
void manager_note_disowned(struct mirror_manager *manager);
/* 0 if the namespace has every acknowledged write; otherwise a clause that says why it may not. */
int manager_check_remote(const struct mirror_manager *manager, struct cause *cause);
/*
 * The same after the volume's `stopped`, which must also have been a clean stop of any mirror. It
 * brings the label's note of the mirror up to date, so call it before label_stop().
 */
int manager_check_release(struct mirror_manager *manager, struct cause *cause);
/* Whether a command, or the copying or comparing that follows from one, is under way. */
bool manager_is_busy(const struct mirror_manager *manager);
/* Whether a label of a pair may yet be heard of, and decide which copy serves. */
bool manager_awaits_labels(const struct mirror_manager *manager);
bool manager_has_command(const struct mirror_manager *manager);
/* The size that `grow` would give the volume; 0 unless that is more than it has. */
uint64_t manager_capacity(const struct mirror_manager *manager);

/* A block device has appeared: look for a missing disk now rather than at the next timer. */
void manager_look_again(struct mirror_manager *manager);

/* The status member "mirror"; NULL, which is JSON's null, without one. */
json_object *manager_status(const struct mirror_manager *manager);
const struct verify_record *manager_last_verify(const struct mirror_manager *manager);

/* Commands; valid at any time before manager_close(). */
void manager_call_init(struct mirror_manager *manager, struct call *call);
void manager_call_verify(struct mirror_manager *manager, struct call *call);
void manager_call_retire(struct mirror_manager *manager, struct call *call);
void manager_call_accept(struct mirror_manager *manager, struct call *call);
void manager_call_grow(struct mirror_manager *manager, struct call *call);
void manager_call_move(struct mirror_manager *manager, struct call *call);
