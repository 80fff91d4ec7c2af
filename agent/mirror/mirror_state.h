/*
 * The control loop's half of a mirror. It has one step function, which runs after every event and
 * lets each part look at the present state: no part depends on having seen a particular event.
 *
 * Parts change `wanted`. The workers only ever act on `saved`, which is on disk.
 */
#pragma once

#include "agent/mirror/data_path.h"
#include "policy/backoff.h"
enum sync_state {
    SYNC_IDLE,      /* both are complete, or the incomplete copy is not to be touched */
    SYNC_PROBING,   /* waiting for the incomplete copy to answer in time */
    SYNC_COMPARING, /* it answers, but may hold another's data: see doubt.c */
    SYNC_COPYING,
    /* Promotion. New writes are held from SYNC_PAUSING on. */
    SYNC_PREFLUSHING,
    SYNC_PAUSING,
    SYNC_FLUSHING,
    SYNC_COMMITTING,
};

struct repair {
    struct background_io bg_io;
    struct background_io *finding;
    void (*done)(struct background_io *finding);
    bool marked; /* dirty, so that copying mends it whatever becomes of `bg_io` */
};

struct resync {
    enum sync_state state;
    enum side behind; /* the incomplete copy */
    bool needs_probe;
    struct background_io probe;
    struct background_io flush;
    bool flush_is_current; /* it was started in this state */
    struct background_io source_flush;
    bool source_flushed;
    bool source_silent; /* the latest read of it timed out */
    struct background_io copies[COPIES_AT_ONCE];
    struct repair repair;
    unsigned copies_running;
    uint64_t bytes_running;
    uint64_t cursor;
    bool pass_blocked; /* something in this pass could not be copied yet */
    uint64_t resume_at;
    uint64_t promote_at;
    uint64_t pause_until;
    unsigned failures;
    unsigned failed_promotions;
    uint64_t last_failure;
    bool announced;
    uint64_t started; /* with `copied_before`, for the time left */
    uint64_t copied_before;
};

struct completion {
    mirror_done_fn *done; /* NULL if nobody waits */
    void *context;
};

enum admin_op_kind {
    ADMIN_OP_NONE,
    ADMIN_OP_INIT,
    ADMIN_OP_ACCEPT,
    ADMIN_OP_ROLLFORWARD,
    ADMIN_OP_RETIRE,
    ADMIN_OP_MOVE,
};

/* An operator's command that ends with one update of the metadata. */
struct admin_op {
    enum admin_op_kind kind;
    enum side side;
    bool staged;
    uint64_t deadline;
    unsigned commit_failures;
    struct completion completion;
};

struct fingerprinter {
    struct background_io bg_io;
    unsigned step;
    bool has_ends;
    uint64_t ends;
    struct samples samples;
    uint64_t retry_at;
};

struct verification {
    struct verify_status status;
    struct completion completion;
    struct background_io bg_io;
    uint64_t unrepaired_bytes; /* found in its piece, which is still to be repaired */
    uint64_t retry_at;
    uint64_t last_progress;
    uint64_t differing[INTENT_WORDS]; /* the regions with differences that were found and left
                                         during this run */

    /* Where the remote may have run a write late. */
    struct extent_set rechecks;
    struct extent rechecking;
    uint64_t recheck_at;
    struct background_io recheck;
};

/* The comparison that settles doubt. */
struct comparison {
    struct background_io bg_io;
    struct extent left; /* of the region in hand */
    uint64_t retry_at;
    uint64_t differing_bytes;
    bool announced;
    struct cause trouble;
};

struct recovery {
    bool unclean;     /* the last stop was, so the copies may hold writes that are not flushed */
    bool due;         /* from that */
    bool brief;       /* the volume stayed in use since the last process */
    bool exact;       /* the dirty map names every difference that nvpath caused */
    bool interrupted; /* changes were under way */
    bool counts_on_cache;
    unsigned exposed; /* SIDE_BITs: others may have written to these */
    bool local_unrecorded;
    uint64_t tick_at;
};

struct checkpoint {
    uint64_t clearing[INTENT_WORDS]; /* disarmed, and to be cleared once both copies are flushed */
    uint64_t last_touched[INTENT_REGIONS_MAX];
    uint64_t next;
    struct background_io flushes[SIDES];
    bool running;
};

enum label_wait {
    LABEL_WAIT_NONE,
    LABEL_WAIT_BEFORE, /* the metadata is written */
    LABEL_WAIT_AFTER,
};

/* What the labels of a pair are to say. */
struct labelling {
    unsigned complete; /* SIDE_BITs; none until the first commit */
    bool clean;
    bool rolled_back;
    bool moved;
    uint64_t generation;
    bool unsettled;  /* a complete copy's may not say it yet */
    unsigned vetted; /* SIDE_BITs: what these said before has been taken into account */
    enum label_wait wait;
    uint64_t deadline;
};

struct growth {
    uint64_t size;
    uint64_t zeroed[SIDES]; /* up to here */
    struct background_io zeroes[SIDES];
    uint64_t progressed;
    uint64_t retry_at;
    struct completion completion;
};

enum closing_step {
    CLOSING_NOT,
    CLOSING_FLUSH,
    CLOSING_FINGERPRINT,
    CLOSING_DIRTY_MAP,
    CLOSING_COMMIT,
    CLOSING_DONE,
};

enum release_step {
    RELEASE_NOT,
    RELEASE_ASKING, /* the workers are being told */
    RELEASE_WAITING,
};

struct mirror {
    struct mirror_link link;
    struct volume *volume;
    struct loop *loop;
    struct store *store;
    struct timer timer;

    struct metadata wanted;
    struct metadata staged;
    struct metadata saved;
    bool committing;
    bool must_commit;   /* what is on disk is unknown, or nothing is there yet */
    bool overpromised;  /* the disk may call a copy complete that `saved` does not */
    uint64_t commit_at; /* after a failure */
    int commit_error;
    struct job commit_job;
    int job_error;

    bool map_busy; /* the dirty map is being read or written */
    struct job map_job;
    bool map_is_outdated; /* the one being read */
    int map_error;
    uint32_t map_checksum;

    bool ready;
    uint64_t opened;
    unsigned changed_untold;
    bool conflict_noted; /* by mirror_note_conflict(), and not in `wanted` yet */
    enum conflict_kind noted_kind;
    struct labelling labels;
    struct growth growth;
    struct recovery recovery;
    struct comparison comparison;
    struct fingerprinter fingerprinters[SIDES];

    struct resync resync;
    struct checkpoint checkpoint;
    struct verification verification;
    struct admin_op admin_op;
    bool accepting; /* the commit under way is an accept's */
    struct metadata before_accept;
    struct completion rollback;
    uint64_t paced_until;
    bool yielding;

    struct background_io local_probe;
    uint64_t local_probe_at;
    unsigned good_local_probes;
    bool local_failing;
    bool remote_faulted;
    uint64_t write_through_until; /* 0 unless the local copy stands in */
    struct cause trouble;         /* why the incomplete copy is so */
    struct cause local_trouble;

    enum closing_step closing;
    struct background_io closing_flushes[SIDES];
    enum release_step release;
    struct each_worker each_worker;

    uint64_t copied_bytes;
    uint64_t demotions[SIDES];
    uint64_t remote_faults;
    uint64_t metadata_writes;
};

static inline bool mirror_has(const struct mirror *mirror, enum side side)
{
    return mirror->volume->copies[side] != NULL;
}

static inline bool is_networked(const struct mirror *mirror, enum side side)
{
    return mirror->volume->copies[side]->networked;
}

/* The mirror's own copy, to follow "the". */
static inline struct phrase mirror_medium(const struct mirror *mirror)
{
    return mirror->volume->pair ? phrase("%s copy", mirror->volume->pair->name)
                                : phrase("local disk");
}

static inline const char *mirror_side_name(const struct mirror *mirror, enum side side)
{
    return volume_copy_name(mirror->volume, side);
}

/* What a disk has cannot be called back, so giving up on it would only pile up more. */
static inline uint64_t mirror_timeout_for(const struct mirror *mirror, enum side side,
                                          uint64_t timeout)
{
    return is_networked(mirror, side) ? timeout : NEVER;
}

/* The operator has given up what it holds. */
static inline bool incomplete_copy_is_forfeit(const struct mirror *mirror)
{
    return mirror->wanted.initialising || mirror->wanted.accepted;
}

/* Whether what is wanted is on disk: its state, and also its marks. */
bool commit_is_current(const struct mirror *mirror);
bool commit_is_done(const struct mirror *mirror);

/* volume.c */
void volume_set_copy(struct volume *volume, enum side side, struct copy *copy);

/* mirror.c */
int mirror_create(struct volume *volume, struct copy *local, struct store *store,
                  const struct metadata *metadata, struct cause *cause);
void mirror_free(struct mirror *mirror);
/* Gives the link an empty dirty map and slots for a volume of this size. */
int mirror_map_tracking(struct mirror_link *link, const struct volume *volume, uint64_t size,
                        struct cause *cause);
void mirror_poke(struct mirror *mirror);
/* Returns whether the time has come; if not, the mirror takes a step then. */
bool mirror_reached(struct mirror *mirror, uint64_t moment);
/* The rate cap: returns whether these bytes may go now. */
bool mirror_pace(struct mirror *mirror, uint64_t bytes);
void mirror_start_bg_io(struct mirror *mirror, struct background_io *bg_io, enum bg_io_kind kind,
                        enum side side, struct extent extent, uint64_t timeout);
void mirror_publish(struct mirror *mirror);
void completion_run(struct completion *completion, const struct cause *cause);

/* commit.c */
void commit_step(struct mirror *mirror);

/* labels.c. Without a pair, they wait for nothing. */

/* These two return whether the commit must now wait, until labels_outcome() is not -EINPROGRESS. */
bool labels_precede_commit(struct mirror *mirror);
bool labels_follow_commit(struct mirror *mirror, uint64_t generation);
/* -ECANCELED if another commit is to take its place, and -ETIMEDOUT at a stop. */
int labels_outcome(struct mirror *mirror);
/* The operator's choice must not wait for the label of a copy that is gone. */
bool labels_yield_to_accept(const struct mirror *mirror);
bool labels_are_overdue(const struct mirror *mirror);
bool labels_have_recorded(const struct mirror *mirror, enum side side);
/* A half-written copy must say that it is stale. */
bool labels_allow_resync(const struct mirror *mirror);
void labels_step(struct mirror *mirror);

/* grow.c and move.c */

void grow_step(struct mirror *mirror);
/* A label does not know the new size yet, and its journal must not get blocks beyond the old. */
bool grow_is_untold(const struct mirror *mirror);
void grow_abandon(struct mirror *mirror, const char *why);
bool move_is_recorded(struct mirror *mirror);

/* demotion.c */
/* Returns false if `side` is not one of two complete copies. `why` follows "the local copy". */
bool mirror_demote(struct mirror *mirror, enum side side, const char *why);
/* Demotes it, or stops copying to it, and holds the fault against it. */
void mirror_blame(struct mirror *mirror, enum side side, int error);
void demotion_step(struct mirror *mirror);
/* Words to follow "the local copy". */
struct phrase mirror_describe_error(const struct mirror *mirror, int error);

/* stand_in.c: its flags of the mode. */
unsigned stand_in_mode(struct mirror *mirror);

/* local_watch.c */
void local_watch_distrust(struct mirror *mirror, int error);
void local_watch_step(struct mirror *mirror);

/* intent.c */
void intent_mark_missed(struct mirror *mirror, struct extent extent);
/* Everything written lately may be missing from a copy that has lost its cache. */
void intent_spoil(struct mirror *mirror);
void intent_keep_dirty_only(struct mirror *mirror);
void intent_step(struct mirror *mirror);
void intent_arm(struct mirror *mirror);

/* resync.c */
void resync_step(struct mirror *mirror);
void resync_back_off(struct mirror *mirror);
bool resync_is_following(const struct mirror *mirror);
bool resync_wants_promotion(const struct mirror *mirror);
bool resync_is_done(const struct mirror *mirror);

/* resync_repair.c */
/*
 * From the `done` of a comparison. Mends what that has found, if it is to be repaired, and then
 * calls `done`. By then `finding` has the repair's error, and counts only bytes that were dealt
 * with.
 */
void resync_repair(struct mirror *mirror, struct background_io *finding,
                   void (*done)(struct background_io *finding));
void resync_repair_step(struct mirror *mirror);

/* fingerprint.c */
/* Once, when no write can start any more. */
void fingerprint_choose_samples(const struct mirror *mirror, struct samples *ret_samples);
void fingerprint_start(struct mirror *mirror, enum side side, const struct samples *samples,
                       uint64_t timeout, void (*done)(struct background_io *bg_io));
/* From that `done`: returns whether the background I/O's error and the fingerprinter's results are
 * final. */
bool fingerprint_finished(struct background_io *bg_io);

/* recovery.c */
void recovery_begin(struct mirror *mirror, const struct mirror_past *past);
void recovery_take_local(struct mirror *mirror, enum outside_writes writes);
/* Returns false while it is open which copy wins. */
bool recovery_finish(struct mirror *mirror);
/* Keeps resync off an incomplete copy that others may have written to. */
void recovery_protect(struct mirror *mirror);
void recovery_note_record(struct mirror *mirror);
void recovery_note_serving(struct mirror *mirror);
void recovery_step(struct mirror *mirror);

/* doubt.c */
void doubt_extent(struct mirror *mirror, struct extent extent);
void doubt_everything(struct mirror *mirror);
/* All but the rechecks. */
void doubt_forget(struct mirror *mirror);
void doubt_note_changed(struct mirror *mirror, enum side side);
void doubt_note_failure(struct mirror *mirror, const struct background_io *bg_io);
/* Both leave a difference to the operator. The second says so. */
void doubt_note_difference(struct mirror *mirror, struct extent extent, uint64_t bytes);
void doubt_ask(struct mirror *mirror, const struct background_io *bg_io);
bool doubt_exists(const struct mirror *mirror);
bool doubt_has_differences(const struct mirror *mirror);
bool doubt_can_be_settled(const struct mirror *mirror);
uint64_t doubt_bytes_left(const struct mirror *mirror);
void doubt_explain(const struct mirror *mirror, struct cause *reason);
void doubt_step(struct mirror *mirror);

/* conflict.c */
void conflict_explain(const struct mirror *mirror, struct cause *reason);
void conflict_step(struct mirror *mirror);

/* opening.c and closing.c */
void opening_step(struct mirror *mirror);
void mirror_close(struct mirror *mirror, bool drained);
void closing_step(struct mirror *mirror);

/* admin_ops.c */
int admin_ops_check_serving(const struct volume *volume, struct cause *cause);
void admin_ops_place(struct mirror *mirror, enum admin_op_kind kind, enum side side,
                     mirror_done_fn *done, void *context);
void admin_ops_step(struct mirror *mirror);
void admin_ops_end_accept(struct mirror *mirror, bool recorded);
void admin_ops_abandon(struct mirror *mirror);
/* Returns whether the mirror has been freed. */
bool admin_ops_release(struct mirror *mirror);

/* verify.c */
/* Whether both copies answer, and chunks that are not dirty should be equal. */
bool verify_can_compare(const struct mirror *mirror);
/* Starts on the first piece of `left`, if the rate allows and no repair is under way. */
void verify_compare(struct mirror *mirror, struct background_io *bg_io, struct extent left);
void verify_step(struct mirror *mirror);
void verify_abandon(struct mirror *mirror, const char *why);

/* recheck.c */
void recheck_add(struct mirror *mirror, struct extent extent);
/* From the record that was opened, and into the one that is wanted. */
void recheck_resume(struct mirror *mirror);
void recheck_record(struct mirror *mirror);
void recheck_forget(struct mirror *mirror);
bool recheck_is_due(const struct mirror *mirror);
bool recheck_overflows_record(const struct mirror *mirror);
uint64_t recheck_bytes_left(const struct mirror *mirror);
void recheck_step(struct mirror *mirror);
