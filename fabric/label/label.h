/*
 * Who owns a namespace, and the journal that lets its owner write past a fence. Both live in a
 * label beyond the volume's data; a reservation enforces the owner, with or without one. It is the
 * layer of a remote, whose I/O waits until label_acquire() has ended.
 *
 * Everything here is on the control loop, and no callback runs from inside a call.
 */
#pragma once

#include "fabric/label/format.h"
#include "fabric/multipath/remote.h"

struct label;

enum label_state {
    LABEL_UNKNOWN, /* not read yet, or being read again */
    LABEL_CLAIMING,
    /* I/O passes in these three. */
    LABEL_ABSENT,
    LABEL_OWNED,
    LABEL_READ_ONLY, /* the namespace is write-protected, so it is served without a claim */
    /* It fails in the rest. */
    LABEL_UNCLAIMED, /* it is released, or this host's from before, and no claim was asked for */
    LABEL_FOREIGN,   /* another host has the label or the reservation */
    LABEL_DAMAGED,
    LABEL_NEWER,
    LABEL_MISSING,
    LABEL_LOST, /* for good: another host has taken it from this one */
    LABEL_STATES,
};

static inline bool label_state_serves(enum label_state state)
{
    return state == LABEL_ABSENT || state == LABEL_OWNED || state == LABEL_READ_ONLY;
}

enum reservation_state {
    RESERVATION_UNKNOWN, /* also if it is unsupported or not wanted */
    RESERVATION_FREE,
    RESERVATION_OURS,
    RESERVATION_THEIRS,
};

/* Zeroed memory that outlives the process but not the boot. It says that the fences are known. */
struct label_session {
    uint8_t id[LABEL_ID_SIZE];
    uint64_t sequence; /* the highest of any record that may have been sent */
};

struct label_events {
    /* Something that label_status() reports may have changed. */
    void (*changed)(void *context);
    /* The state now serves, and no I/O has passed yet. */
    void (*settled)(void *context);
    /* A sentence for the operator. */
    void (*note)(void *context, const char *text);
};

struct label_params {
    const struct loops *loops;
    struct buffer_arena *arena;
    struct remote *remote;
    const struct label_events *events;
    void *context;
};

struct label_binding {
    struct remote_disk disk; /* as bound */
    struct label_host host;  /* but for `session` */
    struct label_session *session;
    uint64_t booted;       /* on the loop's clock */
    uint64_t known_offset; /* where this host has seen the label, or 0 */
    uint64_t search_from;  /* without that: there is none before this offset */
    uint64_t served_size;  /* likewise: a bad sector before this is the volume's, and hides none */
    bool reserve;
};

enum label_making {
    LABEL_MAKE_NONE,
    LABEL_MAKE_IF_BLANK, /* out of the namespace's end, if that and its first MiB are zeroes */
    LABEL_MAKE_BEYOND,   /* beyond `data_size`, or fail: -ENOSPC, or -ENOTEMPTY without `erase` */
};

struct label_goal {
    bool claim;  /* else it is only read, unless it is this session's already */
    bool force;  /* from another host, which takes label_takeover_time() */
    bool in_use; /* by a device, so nobody else may have had it in between */
    enum label_making making;
    uint64_t data_size;
    bool erase;
    bool dry_run; /* stops before it makes one; label_status() has `planned` */
};

struct label_status {
    enum label_state state;
    bool busy;                  /* with an acquisition, a removal or a move */
    struct label_record record; /* of kind NONE unless one has been read */
    struct label_host rival;    /* another host whose claim is newer; else zeroes */
    uint64_t offset;            /* 0 unless a label, even an unreadable one, has been found */
    uint64_t room;              /* the most that the data's size may be set to now */
    struct extent planned;
    bool clone;           /* it names another namespace */
    bool was_clone;       /* until this host claimed it */
    bool ours;            /* the record names this host */
    bool same_machine;    /* its machine, whatever the state directory */
    bool twin;            /* another running host does too */
    bool mirror_is_ours;  /* this host described it, and nobody has had the volume since */
    uint64_t claim_ends;  /* while a claim is being waited out */
    struct cause trouble; /* why the label cannot be read or written just now, or was lost */

    enum reservation_state reservation;
    uint8_t holder[LABEL_ID_SIZE];

    uint64_t journal_bytes;
    uint64_t journal_capacity;
    uint64_t journal_writes;
    uint64_t journal_waits;
};

/* The newest record's note of the mirror, or while it is owned the one that is to be written. */
struct label_note {
    enum label_state state;
    struct label_mirror mirror;
    uint64_t data_size;
    bool ours;     /* this host wrote it, whoever has claimed the label since */
    bool recorded; /* it and the size are durable, but for `generation` and `where` */
};

enum label_farewell {
    LABEL_KEEP,    /* the next process carries on */
    LABEL_DRAIN,   /* the journal is emptied, and this host stays the owner */
    LABEL_RELEASE, /* and then it does not */
};

/* `cause` is NULL on success. */
typedef void label_done_fn(void *context, const struct cause *cause);

/* How long one reading of the label allows writes for. */
static inline uint64_t label_lease_for(uint64_t keep_alive)
{
    return max_u64(2 * keep_alive, 2 * SEC);
}

/*
 * The owner stops writing at the end of its lease, and within a second disconnects if a worker is
 * stuck. That worker's queues, or those of a paused host, can last two keep-alive timeouts more,
 * which the target may have lengthened. Only then does the hold begin.
 */
static inline uint64_t label_takeover_time(uint64_t lease, uint64_t hold)
{
    return lease + SEC + (2 * hold / HOLD_KEEP_ALIVES + MSEC - 1) / MSEC * MSEC + hold;
}

/* Before the remote's first I/O. */
int label_create(const struct label_params *params, struct label **ret_label);
void label_configure(struct label *label, uint64_t keep_alive);
/* Once, before anything below. */
void label_open(struct label *label, const struct label_binding *binding);

/*
 * Finds the label, and claims it and the reservation as far as the goal allows. It waits for a path
 * without limit, and tries again after errors. `done` gets a cause if no label could be made beyond
 * the data, or if this ends in a stop or a loss; the state says the rest. Without a `done`, it may
 * be superseded by the next call. If the state serves already, I/O goes on meanwhile. Not while it
 * is owned, or once it is lost.
 */
void label_acquire(struct label *label, const struct label_goal *goal, label_done_fn *done,
                   void *context);
/* Empties the journal and erases the label. For one that is owned, damaged or missing. */
void label_remove(struct label *label, label_done_fn *done, void *context);

/*
 * Moves an owned label to the namespace's end, if that is further on, while I/O goes on. After a
 * `done` without a cause, label_set_data_size() may give the data all that lies before the label.
 * Not while it is busy. A move takes label_takeover_time(), and does not begin until that long
 * after the claim.
 */
void label_make_room(struct label *label, label_done_fn *done, void *context);

/* These two are written soon, and only while it is owned. The size is at most the `room`. */
void label_set_mirror(struct label *label, const struct label_mirror *mirror);
void label_set_data_size(struct label *label, uint64_t size);

void label_status(struct label *label, struct label_status *ret_status);
/* Cheaper than that. */
struct label_note label_note(const struct label *label);

/*
 * After the volume's stop, and before the remote's. `done` gets a cause if what was asked could
 * not be done within `timeout`.
 */
void label_stop(struct label *label, enum label_farewell farewell, uint64_t timeout,
                label_done_fn *done, void *context);
/* After the remote has stopped. */
void label_free(struct label *label);
