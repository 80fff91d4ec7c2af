/*
 * The parts of a label. The control loop decides everything, in label_step(), which runs after
 * every event. Worker 0 does the label's I/O. Any worker may look at the journal, under its lock.
 */
#pragma once

#include "fabric/base/each_worker.h"
#include "fabric/label/label.h"
#include "fabric/label/report.h"
#include "fabric/multipath/layer.h"

#define READING_INTERVAL (500 * MSEC)
#define READINGS_AT_ONCE 2
#define STEP_IOS 4
#define JOURNAL_WRITES 64
#define JOURNAL_PAGES_MAX (LABEL_SIZE_MOST / LABEL_PAGE)
#define RETRY_AFTER (250 * MSEC)
/* For I/O on which nothing but progress depends. */
#define IO_TIMEOUT (10 * SEC)
#define REPORT_SIZE 4096

/* I/O that the control loop hands to worker 0, of any length. Changes are durable when done. */
struct label_io {
    enum io_op op;
    unsigned flags;
    struct extent extent;
    struct io_command command;
    void *data;
    uint64_t deadline; /* then it ends with -ECANCELED */
    void (*done)(struct label_io *io);

    bool running;
    int error;
    struct io_reason reason;

    struct link link;
    struct label *label;
    struct copy_io piece;
    struct buffer *buffer;
    uint64_t progress;
    struct timer timer;
    struct task start;
    struct task finish;
};

/* Worker 0's. */
struct label_queue {
    struct link waiting;
    struct link sent;
    unsigned buffers_taken;
    bool closed;
    struct task close;
};

/* One reading of the claim and the confirmation, from which a lease can follow. */
struct reading {
    struct label_io io;
    uint64_t started;
    uint64_t connects;
    char bytes[LABEL_HEAD_SIZE];
};

struct lease {
    struct reading readings[READINGS_AT_ONCE];
    uint64_t last_started;
    uint64_t last_connects;
    uint64_t last_judged;
    uint64_t granted_connects;
    uint64_t end;
    struct label_io objection;
    char objection_bytes[LABEL_PAGE];
    struct each_worker roll_call;
    bool calling_roll;
    uint64_t roll_called;
    struct extent claim_write; /* spans a claimant's writes, while any may still land */
    uint64_t claim_deadline;
};

enum head_verdict {
    HEAD_CLEAR,
    HEAD_CHALLENGED, /* by a host that takes itself for this one */
    HEAD_DEPOSED,
};

struct commit {
    struct label_io ios[2];
    char bytes[LABEL_SLOT_SIZE];
    struct label_record staged;
    uint64_t staged_version; /* the journal's */
    unsigned pair;           /* that is being written, or was last */
    unsigned good_pair;
    bool wanted; /* for something other than the journal */
    /* These count the changes that label_note.recorded waits for. */
    uint64_t notes;
    uint64_t staged_notes;
    uint64_t recorded_notes;
    uint64_t retry_at;
    void (*done)(struct label *label, const struct label_io *failed);
};

enum write_state {
    WRITE_UNUSED,
    WRITE_ADMITTED,
    WRITE_STORING,  /* its data, in the journal */
    WRITE_ENTERED,  /* in the map: now the record and its own place are being written */
    WRITE_REPLAYING /* of an entry, and not for a request */
};

/* No other write is admitted to its blocks meanwhile. */
struct journal_write {
    struct link link;
    enum write_state state;
    struct journal_entry entry;
    unsigned flags;
    struct copy_io *request; /* NULL once answered or cancelled */
    unsigned worker;
    struct label_io io;
};

/* A read that the journal has part of the data for. */
struct overlaid_read {
    struct link link;
    struct journal_channel *channel;
    struct copy_io *request;
    struct copy_io io;
    uint64_t erasures;
    bool covered; /* the journal has all of it */
    bool cancelled;
};

struct journal_channel {
    struct label *label;
    unsigned worker;
    struct link waiting;  /* copy_ios; this and `finished` need the lock */
    struct link finished; /* copy_ios whose `done` is due */
    struct overlaid_read *reads;
    struct link unused_reads;
    struct link covered_reads;
    struct task wake;
};

enum gate {
    GATE_CLOSED,
    GATE_OPEN, /* nothing more is journalled */
    GATE_JOURNAL,
    GATE_FAILING,
};

struct journal {
    pthread_mutex_t lock; /* for all but `data`'s pages, which are pinned while in use */
    enum gate gate;
    int gate_error;
    struct journal_map map;
    uint64_t version;
    uint64_t committed; /* version */
    uint64_t erasures;
    char *data;
    uint64_t offset; /* of the data, in the namespace */
    uint64_t capacity;
    uint64_t pinned[JOURNAL_PAGES_MAX / 64];      /* a record may name them, or a write is to */
    uint64_t staged_pins[JOURNAL_PAGES_MAX / 64]; /* the record being written names them */
    struct journal_write writes[JOURNAL_WRITES];
    struct link unused;
    struct link active;
    unsigned active_count;
    bool failing; /* its data could not be stored, so nothing is admitted until `admit_at` */
    uint64_t admit_at;
    uint64_t replay_at;
    uint64_t total_writes;
    uint64_t total_waits;
    struct journal_channel *channels;
};

enum reservation_wish {
    RESERVATION_LOOK,
    RESERVATION_TAKE,
    RESERVATION_TAKE_BACK, /* also from this host under an earlier host ID */
    RESERVATION_PREEMPT,
    RESERVATION_RELEASE,
};

struct reservation {
    enum reservation_state state;
    uint8_t holder[LABEL_ID_SIZE];
    uint32_t generation;
    bool kept;      /* this host is to have it, and checks that it still does */
    bool taken;     /* by the claim under way */
    bool preempted; /* likewise */
    bool won;       /* likewise; so if it is another's again, that is a later taker's */
    bool pending;   /* it is held under the key of a takeover that has yet to be waited out */
    bool shared;    /* it is held under the key of another host with the same host ID */
    bool refused;
    struct io_reason last_refusal;
    bool busy;
    bool for_step;
    enum reservation_wish wish;
    unsigned actions;
    uint64_t due; /* of the next check */
    uint64_t connects;
    struct label_io io;
    uint8_t bytes[REPORT_SIZE];
};

typedef void label_step_fn(struct label *label);

/* The acquisition, removal or stop under way: one step after another. */
struct procedure {
    label_step_fn *first;
    label_step_fn *next;
    label_step_fn *on_error; /* in its place, with the trouble noted */
    uint64_t not_before;
    struct extent quiet; /* it also waits until nothing can land here */
    struct label_io ios[STEP_IOS];
    int error;
    int last_error; /* for `on_error` */
    uint64_t cursor;
    label_done_fn *done;
    void *context;
};

struct erasure {
    uint64_t offset;
    label_step_fn *next;
};

struct move {
    struct label_record record; /* the provisional one, at the new place */
    uint64_t since; /* of the claim or the last move; a takeover time later, rivals are done */
    unsigned failures;
    bool frozen;  /* no record is written */
    bool marking; /* the mark may have landed, so there is no way back */
    bool marked;
    uint64_t retry_at;
    struct label_io io;
    char mark[LABEL_PAGE];
    label_step_fn *after_vacating;
};

/* What an acquisition has learned of where the label is. */
struct trail {
    uint64_t mark_at;   /* the place that the label may have come from; read along with it */
    uint64_t mark_read; /* that of `mark` */
    char mark[LABEL_PAGE];
    unsigned hops;
    bool size_refreshed;
    bool last_resort; /* the search is over, and found none */

    uint64_t base; /* the search is only above this, and falls back on it */
    enum label_verdict base_verdict;
    uint64_t searched_above;

    /* As the search's present pass began. */
    uint64_t started;
    uint64_t connects;
    uint64_t namespace_size;
    unsigned passes;
};

enum right {
    RIGHT_NONE,
    RIGHT_RESUME, /* this session's already */
    RIGHT_RECLAIM,
    RIGHT_FREE,
    RIGHT_FORCE,
};

struct claim {
    struct label_goal goal;
    enum right right;
    bool making; /* the place is blank, or has been erased */
    bool judged;
    bool was_clone;
    uint64_t judged_epoch;
    uint64_t confirmation; /* its nonce, before this claim */
    uint64_t landed;
    uint64_t wait;
    uint64_t yield_until;
    uint64_t read_at;
    uint64_t read_connects;
    bool defers; /* it yields although it is a taker */
    bool waits_in_full;
    bool journal_damaged;
    bool searched_again;
    bool seemed_damaged;
    uint32_t damaged_head; /* its checksum then */
    enum label_state outcome;
    struct extent probes[STEP_IOS];
    unsigned probe_count;
    struct trail trail;
};

enum stop_step {
    STOP_NOT,
    STOP_ASKED,
    STOP_FAREWELL,
    STOP_CLOSING,
    STOP_DONE,
};

struct stop {
    enum stop_step step;
    uint64_t had_path;
    bool reserved;
    enum label_farewell farewell;
    uint64_t deadline;
    struct cause problem;
    label_done_fn *done;
    void *context;
    struct each_worker each_worker;
};

struct label {
    struct remote_layer layer;
    struct label_params params;
    struct label_binding binding;
    struct loop *loop;
    uint64_t keep_alive;
    enum label_state state;
    bool twin;
    bool removing; /* the mark of that may have landed */
    bool leaving;  /* it is being released or removed, so nothing else writes or reads it */
    struct cause trouble;
    struct extent planned;

    uint64_t offset;
    char *image;                    /* LABEL_JOURNAL bytes, for the procedure's I/O */
    struct label_contents contents; /* as last read; its record is kept current while owned */
    struct label_record wanted;     /* the claim, and then the next record */

    struct task step; /* posted by any thread */
    struct timer timer;
    unsigned ios_running;
    struct label_queue queue;
    struct procedure procedure;
    struct erasure erasure;
    struct claim claim;
    struct move move;
    struct lease lease;
    struct commit commit;
    struct journal journal;
    struct reservation reservation;
    struct stop stop;
};

static inline struct extent label_part(const struct label *label, uint64_t at, uint64_t length)
{
    return (struct extent){label->offset + at, length};
}

static inline bool same_id(const uint8_t *a, const uint8_t *b)
{
    return memcmp(a, b, LABEL_ID_SIZE) == 0;
}

/* label.c */
void label_set_state(struct label *label, enum label_state state);
void label_poke(struct label *label);
/* Returns whether the time has come; if not, the label takes a step then. */
bool label_reached(struct label *label, uint64_t moment);
void label_lose(struct label *label, const char *why);
void label_note_trouble(struct label *label, const struct label_io *io);
struct label_source label_source(const struct label *label);
bool label_is_clone(const struct label *label);
bool label_is_this_host(const struct label *label, const struct label_host *host);
uint64_t label_hold(const struct label *label);

/* label_io.c */
void label_io_init(struct label *label);
/* The caller has set the fields above `running`. */
void label_io_start(struct label *label, struct label_io *io);
/* Cancels all I/O, present and future. */
void label_io_close(struct label *label);

/* procedure.c */
/* In place of any that is under way. */
void procedure_begin(struct label *label, label_step_fn *first, label_step_fn *on_error,
                     label_done_fn *done, void *context);
/* `next` runs once the I/O that this step has started is done, and whatever else it waits for. */
void procedure_then(struct label *label, label_step_fn *next);
void procedure_pause(struct label *label, uint64_t time, label_step_fn *next);
/* For a step that waits for something of which no event tells. */
void procedure_poll(struct label *label, label_step_fn *next);
void procedure_read(struct label *label, struct extent extent, void *data);
/* The same, but what the target cannot read counts as zeroes. */
void procedure_try_read(struct label *label, struct extent extent, void *data);
/* Zeroes, if `data` is NULL. */
void procedure_write(struct label *label, struct extent extent, void *data, uint64_t deadline);
/* By a step, or with a record. */
bool label_is_being_written(const struct label *label);
void procedure_fail(struct label *label, const struct label_io *io);
/* The `done` of a record that a step writes. */
void procedure_note_record(struct label *label, const struct label_io *failed);
void procedure_end(struct label *label, const struct cause *cause);
void procedure_step(struct label *label);

/* erase.c: several steps of the procedure, and then `next`. */
void label_erase(struct label *label, struct extent place, label_step_fn *next);

/* search.c: sets `offset`, or leaves it 0, and goes on with acquire_read() or acquire_unlabelled().
 */
void search_begin(struct label *label);
/* Goes on with it, past something that does not count. */
void search_below(struct label *label, uint64_t offset);

/* trail.c: readers of a label that may have moved. */
/* Part of a reading of the label. */
void trail_read_mark(struct label *label);
/* By that reading, the provisional record counts. */
bool trail_leads_here(const struct label *label);
/* Parses the image into the contents. A provisional label that counts is valid. */
enum label_verdict trail_parse(struct label *label);
/* Returns whether the procedure goes on elsewhere. If not, the verdict stands. */
bool trail_follow(struct label *label, enum label_verdict verdict);

/* move.c */
/* Steps of the procedure that erase what a move has left behind, and then `next`. */
void move_clean_up(struct label *label, label_step_fn *next);
/* After its procedure has been ended. A mark that may have landed is still seen through. */
void move_call_off(struct label *label);
void move_step(struct label *label);

/* acquire.c: steps of the procedure, and its ends. */
void acquire_begin(struct label *label);
void acquire_again(struct label *label);
void acquire_read(struct label *label);
void acquire_unlabelled(struct label *label);
void acquire_settle(struct label *label, enum label_state state);
void acquire_refuse(struct label *label, enum label_state state);

/* claim.c: these go by the contents as last read. */
uint64_t claim_next_epoch(const struct label *label);
uint64_t claim_takeover_time(const struct label *label);
bool claim_follows_reboot(const struct label *label);
bool claim_shuts_others_out(const struct label *label);
/* Reads the label's first bytes into the image, as the ground for the next write. */
void claim_read_then(struct label *label, uint64_t size, label_step_fn *next);
bool claim_reading_is_fresh(const struct label *label);
/* Fills in `wanted`, for one of the next two. The second is all that a resumed owner needs. */
void claim_draft(struct label *label);
void claim_write(struct label *label);
void claim_load_journal(struct label *label);

/* lease.c */
enum head_verdict lease_judge(const struct label_head *head, const struct label_record *owned);
void lease_grant(struct label *label, uint64_t read_at, uint64_t connects);
void lease_object(struct label *label, struct extent place);
void lease_note_change(struct label *label, const struct label_io *io);
void lease_step(struct label *label);

/* record.c */
bool record_is_being_written(const struct label *label);
uint64_t record_next_sequence(struct label *label);
/* Writes `wanted`, and the journal's map. False if every free slot is fenced. */
bool record_start(struct label *label, uint64_t deadline,
                  void (*done)(struct label *label, const struct label_io *failed));
void record_step(struct label *label);

/* journal.c */
int journal_init(struct label *label);
void journal_done(struct label *label);
/* Takes over a map that was read, or NULL. Its data is still to be read into `data`. */
int journal_adopt(struct label *label, struct extent place, const struct journal_map *map);
/* Encodes a record with the present map. Returns its size. */
size_t journal_stage(struct label *label, const struct label_record *record, void *bytes,
                     uint64_t *ret_version);
void journal_set_gate(struct label *label, enum gate gate, int error);
void journal_fail_requests(struct label *label, int error, struct io_reason reason);
void journal_committed(struct label *label, uint64_t version);
bool journal_is_empty(struct label *label);
void journal_step(struct label *label);
/* These need the lock. */
bool journal_is_writing(const struct journal *journal, struct extent extent);
/* Returns NULL if there is no room. */
struct journal_write *journal_admit(struct label *label, const struct copy_io *io);

/* intercept.c */
extern const struct remote_layer label_layer;
int journal_channel_init(struct journal_channel *channel, struct label *label, unsigned worker);
/* With the lock, from any thread. The request is on no list. */
void journal_channel_answer(struct journal_channel *channel, struct copy_io *io, int error,
                            struct io_reason reason);
void journal_channel_wake(struct journal_channel *channel);
void journal_channel_close(struct journal_channel *channel);

/* reservation.c */
/* Part of a step of the procedure. Afterwards the reservation's state says what came of it. */
void reservation_seek(struct label *label, enum reservation_wish wish);
void reservation_keep(struct label *label, bool keep);
void reservation_step(struct label *label);

/* release.c */
void stop_step(struct label *label);
