/*
 * The parts of a remote. The control loop owns the remote and its paths. Worker k owns channel k,
 * and route k of every path. Fields that cross threads are atomic.
 *
 * A request becomes an operation, which sends one attempt, or several if the first is late or
 * lost. An operation lingers after its answer for as long as an attempt could still do harm.
 */
#pragma once

#include <nvme/types.h>

#include "fabric/base/each_worker.h"
#include "fabric/base/speed.h"
#include "fabric/multipath/connect_limiter.h"
#include "fabric/multipath/fence.h"
#include "fabric/multipath/layer.h"
#include "fabric/nvme/controller_group.h"
#include "policy/histogram.h"
#include "policy/io_class.h"
#include "policy/lateness.h"
#include "policy/path_health.h"
#include "policy/path_rank.h"

/* Enough to reach the last of four paths. */
#define ATTEMPTS_MAX 4
/* Flushes, zeroes and discards share one more class. */
#define DATALESS_CLASS IO_CLASSES

/*
 * How many of a queue's entries, and of the small credits, a command leaves to others. With all the
 * rest held by stuck writes, a host can still ask who the owner is, and if the queue is alive.
 */
enum reserve {
    RESERVE_OF_CHECK = 0,
    RESERVE_OF_LABEL = 1,
    RESERVE_OF_REQUEST = 3,
};

/* A copy_io's `state` is its operation, or the channel while it is starved of one. */
#define SCRATCH_ERROR 0

struct attempt {
    struct command command;
    struct link link;            /* in one of its route's lists, oldest first */
    struct route *route;         /* NULL when not under way */
    struct operation *operation; /* NULL for a route's own command */
    struct buffer *buffer;
    uint64_t sent;
    uint64_t late_at;
    uint64_t covers;  /* a flush: the ledger's count when it was sent */
    uint32_t reached; /* a zero or discard: the bytes before the command under way */
    uint32_t piece;   /* and those in it */
    unsigned ahead;
    bool late;
    bool changes_data;
    bool awaits_flush;
};

/*
 * A flush that found a controller with unflushed writes but no access. Another flushes the
 * namespace; then the first must answer once more, which shows that its cache lasted until then.
 */
struct handover {
    uint64_t path; /* its bit, or 0 */
    uint64_t covers;
    bool paid;
};

struct operation {
    struct link link; /* in one of its channel's lists */
    struct channel *channel;
    struct copy_io *io; /* NULL once answered */
    enum io_op op;
    unsigned flags;
    unsigned latency_class;
    struct fence_entry fence;
    struct extent_slot *note; /* its place in the fence file */
    bool admitted;            /* it has passed the fence; a change is noted in the fence file */
    bool paying; /* a flush: the attempt under way settles the remote's ledger, not a path's */
    unsigned flying;
    uint64_t started;
    uint64_t late_at;

    /* Zero while it is unused. */
    unsigned errors;
    uint16_t busy_status; /* the latest "try again" */
    uint64_t not_before;
    uint64_t busy_paths;    /* slots of the paths that said "try again", or damaged the data */
    uint64_t next_path;     /* the one of those whose delay ends at `not_before` */
    uint64_t flushed_paths; /* a flush: the slots of the paths it has done */
    uint64_t lost_paths;    /* slots of the paths that lost an attempt and have not yet stopped */
    uint64_t safe_at;       /* when lost attempts can no longer land; 0 if none was lost */
    struct handover handover;

    struct attempt attempts[ATTEMPTS_MAX];
};

/* Counts writes left in a volatile cache, and how many of them a flush has covered. */
struct cache_ledger {
    _Alignas(CACHE_LINE) _Atomic uint64_t written; /* every worker adds to it */
    _Atomic uint64_t flushed;
};
ASSERT_WHOLE_LINES(struct cache_ledger);

struct route {
    _Alignas(CACHE_LINE) struct link link; /* in its channel, while the queue is up */
    struct path *path;
    struct channel *channel;
    struct queue *queue;
    struct link attempts;
    unsigned overdue;
    bool on_trial; /* from an early retry that may find it dead, until any command ends */
    uint64_t answered_at;
    struct path_health health;
    struct attempt own; /* a probe, or the flush before leaving */
    uint64_t own_sent_at;
    struct attempt check;  /* a probe behind a write that is past io-timeout */
    struct attempt flush;  /* in place of FUA */
    struct link flushing;  /* answered attempts that it covers */
    struct link unflushed; /* and those that wait for the next */
    /* After a path error, it rests until this time and until the path has been looked at again. */
    uint64_t resting_until;
    unsigned resting_generation;

    _Atomic uint64_t changes_flying;
    atomic_int shown_health;
    atomic_bool has_left;
    _Atomic uint64_t shown_latency;
    _Atomic uint64_t commands;
    _Atomic uint64_t probes;
    _Atomic uint64_t early_retries;
    _Atomic uint64_t failovers;
    _Atomic uint64_t digest_errors;
    struct live_histogram read_latency;
    struct live_histogram write_latency;
};
ASSERT_WHOLE_LINES(struct route);

struct channel {
    _Alignas(CACHE_LINE) struct remote *remote;
    struct loop *loop;
    struct buffer_pool *pool;
    unsigned credits[SIZE_CLASSES]; /* an attempt with a buffer has one */
    unsigned forced_flags;          /* on every request */
    struct link routes;
    struct route *batch_route; /* the choice made in the loop's turn `batch_turn`, or NULL */
    uint32_t batch_rank;
    uint64_t batch_turn;

    struct operation *operations;
    struct link unused;
    struct link waiting;   /* for a path, room on it, a credit, a retry delay or the fence */
    struct link flying;    /* unanswered, with an attempt under way */
    struct link lingering; /* answered, but an attempt is under way or could still land */
    struct link starved;   /* copy_ios for which no operation is left */
    struct link finished;  /* copy_ios whose `done` is due */

    struct lateness lateness[IO_CLASSES + 1];
    struct retry_budget budget;
    uint64_t last_request;
    uint64_t pathless_since; /* 0 while some path is usable */
    bool stopped;

    struct timer timer;
    struct task wake;   /* posted by other threads */
    struct task review; /* deferred by this one */
    struct task deliver;
    _Atomic uint64_t overdue_since;
};
ASSERT_WHOLE_LINES(struct channel);

/* Why a live path is being emptied of writes, so that disconnecting it needs no fence. */
enum departure {
    DEPARTURE_NONE,
    DEPARTURE_RESET,
    DEPARTURE_REMOVAL,
};

/* Another path's association, whose controller ID this path was also given. */
struct id_clash {
    uint64_t path; /* its slot's bit, or 0 */
    uint64_t connected;
    unsigned scans;
    bool proven; /* it has answered since, so there are two targets */
    struct cause cause;
};

struct path {
    struct link link;
    struct remote *remote;
    struct endpoint endpoint;
    char *name;
    void *owner;
    unsigned slot;
    unsigned priority;
    bool drained;

    enum path_state state;
    enum departure departure;
    struct cause reset_cause;
    uint64_t since;
    struct controller_group *controllers;
    struct controller_info info;
    bool informed; /* `info` is from this association */
    struct id_clash id_clash;
    uint64_t questioned_at; /* when another path last came up beside it */
    bool tried;
    enum failure_kind failure_kind;
    struct cause failure;
    unsigned failures; /* in a row */
    unsigned connects; /* attempts since it was last live */
    struct connect_slot turn;
    uint64_t connect_started;
    uint64_t times_live;
    uint64_t last_live;      /* when it left PATH_LIVE, or was added */
    uint64_t connect_number; /* among the remote's, once live */
    struct flap_record flaps;
    uint64_t held_until;
    uint64_t degraded_since; /* 0 while every route is good */
    enum path_use use;
    struct timer timer;
    struct task queues_up;
    struct task refresh;
    struct task reset;
    struct each_worker each_worker;

    /* What has been announced. */
    bool told_live;
    bool told_degraded;
    bool told_fallback;
    bool failure_untold;
    enum ana_state told_ana;

    /* Fixed for an association before its queues come up. */
    uint64_t hold;
    uint64_t retry_delays[4];
    uint32_t max_transfer;
    bool volatile_cache;
    bool honours_fua;
    bool split; /* among several controllers, so no worker could flush what another wrote */

    _Atomic uint32_t max_zero;
    _Atomic uint32_t max_discard;
    atomic_bool takes_deallocate;
    atomic_bool refuses_zeroes; /* though it announced them; until the next association */

    _Atomic uint32_t rank;
    atomic_uint generation; /* of `info` */
    atomic_uint queue_count;
    atomic_bool leaving;
    _Atomic uint64_t late_change_ended;
    atomic_bool closing; /* some queue has gone down */
    struct route *routes;
    struct cache_ledger cache;
};

enum remote_state {
    REMOTE_RUNNING,
    REMOTE_STOPPING_CHANNELS,
    REMOTE_STOPPING_PATHS,
    REMOTE_FINISHING,
};

struct remote {
    struct copy copy;
    struct remote_params params;
    struct channel *channels;
    struct fence fence;
    struct remote_layer *layer;
    atomic_bool intercepted;
    atomic_bool revoked;
    atomic_bool met_reservation;
    _Atomic uint64_t lease_end;
    _Atomic uint64_t unleased_paths; /* their slots */

    _Atomic uint64_t no_path_timeout;
    _Atomic uint64_t io_timeout;
    _Atomic uint64_t retry_floor;
    _Atomic uint64_t hold;
    atomic_uint block_shift;
    struct cache_ledger cache; /* writes that a flush on any path will cover */
    atomic_uint cache_losses;
    atomic_uint cache_losses_told; /* to the copy's user */

    enum remote_state state;
    struct link paths;
    uint64_t used_slots;
    struct remote_disk disk;
    struct remote_disk bound;
    bool has_disk;
    bool is_bound;
    uint64_t created;
    uint64_t inherited_end; /* if that is known to come before the hold's */
    uint64_t connects;
    uint64_t failovers;
    uint64_t past_commands;
    uint64_t past_early_retries;
    struct task review;
    struct timer review_timer;
    struct timer inherited_timer;
    struct each_worker each_worker;
};

static inline uint64_t path_bit(const struct path *path)
{
    return UINT64_C(1) << path->slot;
}

static inline bool path_is_connected(const struct path *path)
{
    return path->state == PATH_CONNECTING || path->state == PATH_LIVE;
}

static inline bool writes_through(const struct path *path, unsigned flags)
{
    return (flags & IO_FUA) || path->split;
}

/* FUA alone does only where it is known to work, and not where the application asked for it. */
static inline bool needs_flush_after(const struct path *path, const struct operation *operation)
{
    bool asked = (operation->io->flags & (IO_FUA | IO_BACKGROUND)) == IO_FUA;
    bool fua_will_do = operation->op == IO_WRITE && path->honours_fua && !asked;

    return !fua_will_do && path->volatile_cache && writes_through(path, operation->flags);
}

/* The paths on which it may not be sent now. */
static inline uint64_t paths_without_lease(const struct operation *operation, uint64_t now)
{
    const struct remote *remote = operation->channel->remote;

    if (!io_changes_data(operation->op) || (operation->flags & IO_UNLEASED))
        return 0;
    return now < remote->lease_end ? remote->unleased_paths : UINT64_MAX;
}

static inline enum reserve reserve_of(const struct operation *operation)
{
    return operation->flags & IO_UNLEASED ? RESERVE_OF_LABEL : RESERVE_OF_REQUEST;
}

/* Whether a command may take one of those `left`. Too small a `total` keeps no reserve. */
static inline bool reserve_allows(enum reserve reserve, unsigned left, unsigned total)
{
    return left > (unsigned)reserve || (left > 0 && total < 2 * RESERVE_OF_REQUEST);
}

static inline bool route_has_room(const struct route *route, enum reserve reserve)
{
    return reserve_allows(reserve, queue_room(route->queue), route->queue->params.depth - 1U);
}

static inline bool channel_has_credit(const struct channel *channel, enum size_class size,
                                      enum reserve reserve)
{
    return reserve_allows(size == SIZE_SMALL ? reserve : RESERVE_OF_CHECK, channel->credits[size],
                          channel->remote->params.arena->plan.credits[size]);
}

static inline bool ledger_owes(const struct cache_ledger *ledger)
{
    return ledger->written > ledger->flushed;
}

static inline bool command_succeeded(const struct command *command)
{
    return command->outcome == COMMAND_ANSWERED && STATUS_CODE(command->status) == NVME_SC_SUCCESS;
}

/* remote.c */
void remote_wake_channels(struct remote *remote);
/* From any thread: has the control loop look at every path, and announce what changed. */
void remote_request_review(struct remote *remote);
int remote_admit(struct remote *remote, const struct controller_info *info, struct cause *cause);
void remote_note_hold(struct remote *remote, uint64_t hold);

/* path.c */
void path_stop(struct path *path);
void path_drop(struct path *path, enum failure_kind kind, const struct cause *cause);
void path_refuse(struct path *path, const struct cause *cause);
void path_review_departure(struct path *path);
void path_free(struct path *path);

/* usage.c */
void remote_decide_uses(struct remote *remote);
void remote_review_paths(struct remote *remote);
void path_add_counts(const struct path *path, uint64_t *commands, uint64_t *early_retries);

/* subsystem_check.c */
int subsystem_check(struct path *path, const struct controller_info *info, struct cause *cause);

/* channel.c */
extern const struct copy_ops remote_copy_ops;
uint64_t channel_late_limit(const struct channel *channel, unsigned latency_class);
size_t channel_operation_count(const struct buffer_arena *arena);
int channel_init(struct channel *channel, struct remote *remote, unsigned worker);
void channel_stop(struct channel *channel);
void channel_finish(struct channel *channel);
void channel_path_stopped(struct channel *channel, const struct path *path);
void channel_request_review(struct channel *channel);
void channel_answer(struct channel *channel, struct copy_io *io, int error,
                    struct io_reason reason);
/* Calls `done` for what has been answered. Not from inside a call of the volume's. */
void channel_deliver(struct channel *channel);
/* The attempt has no more use for its buffer, if it has one. */
void channel_return_credit(struct channel *channel, struct attempt *attempt);
void channel_admit_starved(struct channel *channel);

/* reason.c */
void reason_describe(struct io_reason reason, char *text, size_t size);

/* deadlines.c */
void channel_review(struct channel *channel);

/* operation.c */
void operation_start(struct operation *operation, struct copy_io *io, uint64_t now);
void operation_dispatch(struct operation *operation, uint64_t now);
void operation_retry_early(struct operation *operation, uint64_t now);
/* Ends it for the reason that it is waiting. */
void operation_finish(struct operation *operation, int error);
struct io_reason operation_explain(const struct operation *operation, uint64_t now);
void operation_attempt_done(struct attempt *attempt, struct route *route, uint64_t now);
/* Frees a lingering operation if it can do no more harm; else says when it might be freed. */
uint64_t operation_retire(struct operation *operation, uint64_t now);

/* route.c */
void route_up(struct route *route, struct queue *queue);
void route_down(struct route *route);
/* The best route with room, of a rank below `worst`, that is not among the slots `except`. */
struct route *route_choose(const struct operation *operation, uint64_t except, uint32_t worst,
                           uint64_t now);
/* The same for a first attempt: small requests that arrive together leave together. */
struct route *route_choose_for_batch(const struct operation *operation, uint64_t now);
void route_send(struct route *route, struct attempt *attempt, uint64_t limit, uint64_t now);
bool route_exists(struct channel *channel, uint64_t except, uint64_t now);
bool route_admit_retry(struct route *route, uint64_t last_sent, uint64_t now);
void route_rest(struct route *route, uint64_t now);
/* Returns when it next needs a look. */
uint64_t route_review(struct route *route, uint64_t now);

/* write_through.c. Both `continue`s take a change that is still wanted, and return whether its
 * answered attempt is under way again. */
bool write_through_continue(struct attempt *attempt, struct route *route, uint64_t now);
void write_through_flushed(struct route *route, uint64_t now);
void write_through_abandon(struct operation *operation);

/* zeroing.c */
void zeroing_prepare(struct attempt *attempt, const struct path *path);
bool zeroing_continue(struct attempt *attempt, struct route *route, uint64_t now);
/* Control loop. */
void zeroing_learn(struct path *path, const struct controller_info *info);
void zeroing_review(struct remote *remote);

/* command.c */
void command_prepare(struct attempt *attempt, const struct path *path, enum io_op op,
                     unsigned flags, struct extent extent);
void command_set_blocks(struct sqe *sqe, uint64_t first, uint32_t count, uint32_t control);
void command_set_data(struct attempt *attempt, enum data_direction direction, uint64_t length);
bool command_blames_path(const struct command *command);
bool command_met_reservation(const struct command *command);
int command_error(const struct command *command);

/* cache.c */
void cache_note_write(struct path *path);
void cache_note_flush(struct cache_ledger *ledger, uint64_t covers);
void cache_check_loss(struct path *path);
bool cache_loss_is_untold(const struct remote *remote);
/* Control loop: just before a path goes live, and at each review. */
void cache_question_others(struct path *path);
void cache_review(struct remote *remote);
