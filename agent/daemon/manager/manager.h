/*
 * Everything about a volume's mirror above the engine: which disk and metadata it uses, whether
 * the volume may be exported, and the `mirror` commands. Every volume has a keeper, with or
 * without `mirror =`, because state outranks configuration. Control loop only; no event runs from
 * inside a call.
 */
#pragma once

#include "agent/mirror/volume.h"
#include "agent/runtime/call.h"
#include "agent/state/mirror_record.h"
#include "fabric/multipath/remote.h"

struct keeper;
struct volume_config;

enum device_use {
    DEVICE_ABSENT,
    DEVICE_IDLE,   /* it exists or is being made, and nothing has it open */
    DEVICE_IN_USE, /* also a device that an earlier process left paused, and when in doubt */
};

struct keeper_events {
    /* keeper_offer() may have changed. */
    void (*changed)(void *context);
    /* Must not block. */
    enum device_use (*device_use)(void *context);
};

struct keeper_params {
    const struct loops *loops;
    struct volume *volume;
    struct remote *remote;
    const struct volume_config *config; /* what is needed of it is copied */
    const char *runtime_dir;            /* outlives the keeper */
    const struct keeper_events *events;
    void *context;
};

enum offer_state {
    OFFER_PENDING,    /* ends by itself, if the disks answer */
    OFFER_NEEDS_INIT, /* a new volume that waits for `mirror init` */
    OFFER_REFUSED,    /* needs the operator; the keeper has logged why */
    OFFER_READY,      /* export it and submit requests */
};

/* Once ready, it stays so at the same size for as long as device_use() is not DEVICE_ABSENT. */
struct offer {
    enum offer_state state;
    uint64_t size;
    uint32_t block_size;
    bool mirrored;               /* a discard runs as a zero */
    char reason[CAUSE_TEXT_MAX]; /* unless ready: why not, and what to do */
};

int keeper_create(const struct keeper_params *params, struct keeper **ret_keeper);
/*
 * Once, as soon as the volume is bound, from saved state if no path answers. `directory` exists,
 * and is the namespace's own. Both are copied.
 */
void keeper_open(struct keeper *keeper, const char *directory, const struct remote_disk *disk);
void keeper_configure(struct keeper *keeper, const struct volume_config *config);
/* Call it right before volume_stop(). Nothing new starts, and no event follows. */
void keeper_stop(struct keeper *keeper);
/*
 * After the volume's and the remote's `stopped`. Closes the disk unless I/O hangs on it, frees the
 * keeper, then posts `closed` to the control loop. Free the volume and the remote only after that.
 */
void keeper_close(struct keeper *keeper, struct task *closed);

void keeper_offer(const struct keeper *keeper, struct offer *ret_offer);
/* The device now exists. From here on, adding `mirror =` does not hold the volume back. */
void keeper_note_exported(struct keeper *keeper);
/* Every event of the volume. The keeper logs it. */
void keeper_volume_event(struct keeper *keeper, enum volume_event event, const char *text);
/* A block device has appeared: look for a missing disk now rather than at the next timer. */
void keeper_look_again(struct keeper *keeper);

/* The status member "mirror"; NULL, which is JSON's null, without one. */
json_object *keeper_status(const struct keeper *keeper);
const struct verify_record *keeper_last_verify(const struct keeper *keeper);

/* Commands; valid at any time before keeper_close(). */
void keeper_call_init(struct keeper *keeper, struct call *call);
void keeper_call_verify(struct keeper *keeper, struct call *call);
void keeper_call_retire(struct keeper *keeper, struct call *call);
void keeper_call_accept(struct keeper *keeper, struct call *call);
