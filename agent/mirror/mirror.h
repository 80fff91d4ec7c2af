/* Managing a volume's mirror, on a disk or a second namespace. Control loop; see volume.h. */
#pragma once

#include "agent/mirror/pair.h"
#include "agent/mirror/tracking.h"
#include "agent/mirror/volume.h"

/* `cause` is NULL on success. Runs once for each call that returned 0, also if the volume stops. */
typedef void mirror_done_fn(void *context, const struct cause *cause);

/* What a mirror needs of the host that it runs on. None of the calls may block. */
struct mirror_host {
    /* Zeroed memory that outlives the process. It stays the host's, and on success replaces the
     * last. */
    int (*map_tracking)(struct mirror_host *host, size_t size, void **ret_memory,
                        struct cause *cause);
    bool (*remote_is_usable)(struct mirror_host *host);
    /* The metadata now says what `outside_writes` did, so the host may forget it. */
    void (*local_writes_recorded)(struct mirror_host *host);
    /* About once a second, while the volume serves. */
    void (*tick)(struct mirror_host *host);
    uint8_t boot[BOOT_ID_SIZE];
};

/* Before the first mirror. */
void mirror_set_host(struct volume *volume, struct mirror_host *host);

/* Before each mirror: NULL for a disk. The pair must last as long as the mirror. */
void mirror_set_pair(struct volume *volume, const struct pair *pair);
/* After each event of either label of a pair. */
void mirror_labels_changed(struct volume *volume);
/* As commands call it: "remote", "local", or the second namespace's name. */
const char *volume_copy_name(const struct volume *volume, enum side side);

/* What is known of the time since the metadata was last in use. */
struct mirror_past {
    struct tracking *tracking; /* the last process's, if it ran in this boot */
    enum outside_writes local_writes;
    bool device_waits; /* the last process's device is still there */
    bool restored;     /* someone else has written the metadata's file */
};

/*
 * Resumes a mirror from its metadata, which the caller has checked against both disks. `local` is
 * NULL if that disk is missing. VOLUME_READY follows unless no complete copy can be trusted;
 * mirror_status() says what it waits for. The volume uses `local` and `store` until
 * mirror_retire() is done or volume_is_idle().
 */
int mirror_open(struct volume *volume, struct copy *local, struct store *store,
                const struct metadata *metadata, const struct mirror_past *past,
                struct cause *cause);
/*
 * Starts a new mirror, overwriting the other side with `source`. `done` comes once that is on
 * record, and the copy then runs in the background. With the local disk as the source, no request
 * may have been submitted before `done`.
 */
int mirror_init(struct volume *volume, struct copy *local, struct store *store,
                const struct mirror_binding *binding, enum side source, mirror_done_fn *done,
                void *context, struct cause *cause);
/* Gives an open mirror the disk that was missing. It is treated as incomplete unless it is the only
 * complete one. */
int mirror_attach_local(struct volume *volume, struct copy *local, enum outside_writes writes,
                        struct cause *cause);
/* Needs a complete remote, and no doubt that the local disk could settle. Marks the metadata
 * retired, and lets go of the disk and the store. */
int mirror_retire(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause);
/*
 * Declares `side` the only complete copy, whatever it holds, and copies all of it to the other.
 * If that changes the data, the caller makes sure that nothing uses the volume.
 */
int mirror_accept(struct volume *volume, enum side side, mirror_done_fn *done, void *context,
                  struct cause *cause);

/* 0 if a rollback would be accepted now; otherwise why not. */
int mirror_check_rollback(const struct volume *volume, struct cause *cause);
/*
 * Moves the volume to the local copy, first catching that up if it lags. `done` comes when that is
 * on record, or when the local copy has failed or mirror_rollforward() has called it off.
 */
int mirror_rollback(struct volume *volume, mirror_done_fn *done, void *context,
                    struct cause *cause);
/* `done` comes when that is on record; the remote then catches up in the background. */
int mirror_rollforward(struct volume *volume, mirror_done_fn *done, void *context,
                       struct cause *cause);

/*
 * Zeroes both copies from the volume's end to `size`, for which they and the store have room, and
 * makes that the mirror's size. Whatever `done` says, mirror_status() has the size that counts.
 * Give each label that size from inside `done`, and whenever one has been claimed: a journal that
 * names a block beyond its label's size cannot be read.
 */
int mirror_grow(struct volume *volume, uint64_t size, mirror_done_fn *done, void *context,
                struct cause *cause);

/*
 * For a pair that is rolled back: has the second label say that the volume has moved there, for
 * good. Nothing but volume_hand_over() may follow.
 */
int mirror_move(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause);
/*
 * After that, or in place of opening a mirror whose verdict is PAIR_MOVED: ends any mirror, and
 * makes `copy` the remote. I/O pauses for that, and if it fails with -EAGAIN, it may be tried
 * again.
 */
int volume_hand_over(struct volume *volume, struct copy *copy, atomic_bool *writes_lost,
                     mirror_done_fn *done, void *context);

/*
 * Compares the copies online; mirror_status() has progress and result. With `repair`, whatever
 * differs is copied from `source`. `done` gets no cause for mere differences.
 */
int mirror_verify(struct volume *volume, bool repair, enum side source, mirror_done_fn *done,
                  void *context, struct cause *cause);

/*
 * What the namespace's label has shown. Call these before any I/O can reach the namespace; without
 * a mirror they do nothing. The status says when the consequences are on record.
 */
/* Writes fail, and nothing is copied, until mirror_accept(). */
void mirror_note_conflict(struct volume *volume, enum conflict_kind kind);
/* The metadata was out of date when it was opened. The copies are compared, or else in conflict. */
void mirror_note_restored(struct volume *volume);
/*
 * Another host has had the volume. Returns true if the local copy has nothing that the remote ever
 * lacked, and is therefore copied anew; otherwise it is a conflict.
 */
bool mirror_note_superseded(struct volume *volume);

/* The sequence of the last record that changed more than marks. It outlasts a mirror. */
uint64_t volume_generation(const struct volume *volume);
/* The present mirror, and any later one, gets a record of a later generation than this. */
void volume_pass_generation(struct volume *volume, uint64_t generation);

/* Pauses or resumes resync and verify. A rollback still gets its copying done. */
void mirror_yield(struct volume *volume, bool yielding);
/*
 * A bit for each io_class whose baseline is being learned. The primary gets all such reads, or a
 * baseline from its share would be breached whenever it has to serve them all.
 */
void mirror_note_learning(struct volume *volume, unsigned classes);

/* For a look before mirror_init(): reads a `copy` that no mirror has yet, or for NULL the remote.
 */
int volume_peek(struct volume *volume, struct copy *copy, struct extent extent, void *data,
                uint64_t timeout, mirror_done_fn *done, void *context);
/* For a namespace that may become a copy, before its first I/O. */
void volume_welcome_copy(struct volume *volume, struct copy *copy);

struct verify_status {
    bool running;
    uint64_t compared_bytes;
    uint64_t differing_bytes;
    uint64_t first_difference;
};

struct mirror_status {
    bool ready;
    bool paired;       /* on a second namespace */
    unsigned complete; /* SIDE_BITs */
    unsigned changed;  /* sides that were written outside nvpath */
    bool rolled_back;
    bool rollback_pending;
    bool initialising;
    bool in_sync;   /* nothing left to copy, and both complete unless the mode is behind */
    bool copying;   /* the incomplete copy answers, and is being brought up to date */
    bool yielding;  /* see mirror_yield() */
    bool in_doubt;  /* a comparison is due, or has found differences; never with `in_sync` */
    bool comparing; /* only that comparison keeps it from serving or being in sync */
    bool differs;   /* it has found some, and only the operator can say which copy is right */
    bool conflict;  /* writes fail until mirror_accept() */
    enum conflict_kind conflict_kind;
    bool restored; /* the metadata may be out of date, until the comparison has ended */
    bool recorded; /* the metadata says all of the above */
    bool closed;   /* after a stop: it was a clean one, or the mirror is retired */
    bool local_present;
    bool local_failing;
    bool remote_faulted; /* demoted for its own fault, and not answering since */
    bool metadata_failing;
    char reason[CAUSE_TEXT_MAX]; /* "healthy", or why not and what to do */
    uint64_t size;
    uint64_t dirty_bytes;
    uint64_t doubt_bytes;       /* still to be compared */
    uint64_t differing_bytes;   /* found so far by this process */
    char doubt[CAUSE_TEXT_MAX]; /* why it is in doubt */
    uint64_t copied_bytes;      /* since the volume was created, as are the counts below */
    uint64_t seconds_left;      /* while copying; NEVER if unknown */
    uint64_t demotions[SIDES];
    uint64_t remote_faults; /* demotions of the remote for silence or an error */
    uint64_t metadata_writes;
    size_t tracking_bytes;       /* memory that dirty tracking takes */
    struct verify_status verify; /* the running one, else the last */
};

/* False if the volume has no mirror. */
bool mirror_status(const struct volume *volume, struct mirror_status *ret_status);
/* Whether the volume can do without any path: its local copy is complete, and works. */
bool local_copy_serves(const struct volume *volume);
