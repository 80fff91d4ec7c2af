/* The life of one request to the remote: the fence, its attempts, and what each outcome means. */
#include <errno.h>

#include "fabric/multipath/internal.h"

#define ERRORS_MAX 5
/* Nobody waits for a routine look at the owner, so a slow one is not held against the path. */
#define UNLEASED_LATE_LEAST (100 * MSEC)
#define NO_REASON ((struct io_reason){0})

static bool noted_in_fence_file(const struct operation *operation)
{
    return operation->admitted && io_changes_data(operation->op);
}

static bool may_still_land(const struct operation *operation, uint64_t now)
{
    return operation->flying > 0 || operation->lost_paths || now < operation->safe_at;
}

uint64_t operation_retire(struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    struct remote *remote = channel->remote;

    if (may_still_land(operation, now))
        return operation->flying > 0 || operation->lost_paths ? NEVER : operation->safe_at;
    if (noted_in_fence_file(operation)) {
        extent_slot_clear(operation->note);
        /* A change that failed may sit in the target's cache, where a read can see it. */
        if (!operation->fence.settled)
            remote->cache.written++;
    }
    if (list_linked(&operation->link) && io_changes_data(operation->op)) {
        fence_lower(&remote->fence, &operation->fence, operation->safe_at != 0);
        remote_wake_channels(remote);
        remote_request_review(remote);
    }
    operation->errors = 0;
    operation->busy_status = 0;
    operation->not_before = 0;
    operation->busy_paths = 0;
    operation->flushed_paths = 0;
    operation->handover.path = 0;
    operation->safe_at = 0;
    /* To the front: the operation that was used last is the one in the cache. */
    list_move_to_front(&channel->unused, &operation->link);
    if (!list_empty(&channel->starved))
        channel_request_review(channel);
    return NEVER;
}

static void finish_at(struct operation *operation, int error, struct io_reason reason, uint64_t now)
{
    struct channel *channel = operation->channel;

    list_remove(&operation->link);
    operation->fence.settled = error == 0;
    if (operation->flying > 0)
        write_through_abandon(operation);
    if (may_still_land(operation, now)) {
        list_append(&channel->lingering, &operation->link);
        if (io_changes_data(operation->op))
            fence_raise(&channel->remote->fence, &operation->fence);
    }
    operation->io->answered = now;
    channel_answer(channel, operation->io, error, reason);
    operation->io = NULL;
    loop_timer_by(channel->loop, &channel->timer, operation_retire(operation, now));
}

struct io_reason operation_explain(const struct operation *operation, uint64_t now)
{
    if (operation->flying > 0)
        return (struct io_reason){.kind = REASON_UNANSWERED};
    if (operation->channel->remote->revoked)
        return (struct io_reason){.kind = REASON_NOT_OWNER};
    /* Before the fence, whose end would not help. */
    if (!route_exists(operation->channel, 0, now))
        return (struct io_reason){.kind = REASON_NO_PATH};
    if (!operation->admitted)
        return (struct io_reason){.kind = REASON_FENCED};
    if (!route_exists(operation->channel, paths_without_lease(operation, now), now))
        return (struct io_reason){.kind = REASON_LABEL_UNREAD};
    if (now < operation->not_before)
        return (struct io_reason){REASON_RETRY_DELAY, operation->busy_status};
    return (struct io_reason){.kind = REASON_QUEUE_FULL};
}

void operation_finish(struct operation *operation, int error)
{
    uint64_t now = loop_now(operation->channel->loop);

    finish_at(operation, error, operation_explain(operation, now), now);
}

static struct attempt *unused_attempt(struct operation *operation)
{
    struct attempt *attempt = operation->attempts;

    while (attempt->route)
        attempt++;
    return attempt;
}

static bool has_credit(const struct operation *operation)
{
    return !io_has_buffer(operation->op) ||
           channel_has_credit(operation->channel, io_size_class(operation->io),
                              reserve_of(operation));
}

static struct attempt *send_attempt(struct operation *operation, struct route *route, uint64_t now)
{
    struct channel *channel = operation->channel;
    struct attempt *attempt = unused_attempt(operation);
    uint64_t limit = channel_late_limit(channel, operation->latency_class);

    attempt->operation = operation;
    if (io_has_buffer(operation->op)) {
        channel->credits[io_size_class(operation->io)]--;
        attempt->buffer =
            buffer_for_attempt(*operation->io->buffer, io_fills_buffer(operation->io));
    }
    if (unlikely(operation->flags & IO_UNLEASED))
        limit = max_u64(limit, UNLEASED_LATE_LEAST);
    operation->flying++;
    operation->late_at = now + limit;
    list_move(&channel->flying, &operation->link);
    counter_add(operation->flags & IO_UNLEASED ? &route->probes : &route->commands, 1);
    command_prepare(attempt, route->path, operation->op, operation->flags, operation->fence.extent);
    route_send(route, attempt, limit, now);
    return attempt;
}

static void wait_in_channel(struct operation *operation)
{
    if (list_linked(&operation->link))
        return;
    list_append(&operation->channel->waiting, &operation->link);
    channel_request_review(operation->channel);
}

/* A path that said "try again" gets its delay, but the request need not wait for that path. */
static struct route *choose_route(const struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    uint64_t tried = operation->busy_paths;
    struct route *route;

    if (!tried)
        return route_choose_for_batch(operation, now);
    /* The last try is kept for a path that has not failed, even one that is late or full. */
    if (operation->errors >= ERRORS_MAX && route_exists(channel, tried, now))
        return route_choose(operation, tried, RANK_UNUSABLE, now);
    route = route_choose(operation, tried, RANK_SILENT, now);
    if (route || now < operation->not_before)
        return route;
    route = route_choose(operation, tried & ~operation->next_path, RANK_UNUSABLE, now);
    return route ? route : route_choose(operation, 0, RANK_UNUSABLE, now);
}

static struct route *choose_leased_route(const struct operation *operation, uint64_t now)
{
    struct route *route = choose_route(operation, now);
    uint64_t unleased = paths_without_lease(operation, now);

    if (route && unlikely(unleased & path_bit(route->path)))
        return route_choose(operation, unleased | operation->busy_paths, RANK_SILENT, now);
    return route;
}

static void finish_flush(struct operation *operation, uint64_t now)
{
    if (cache_loss_is_untold(operation->channel->remote))
        finish_at(operation, -EIO, (struct io_reason){.kind = REASON_CACHE_LOST}, now);
    else
        finish_at(operation, 0, NO_REASON, now);
}

/*
 * Writes that FUA alone made durable are on no ledger. They get their Flush all the same, unless
 * it would have to wait for a path.
 */
static bool can_flush_fua_writes(struct channel *channel, uint64_t now)
{
    uint64_t others = 0;

    list_each (struct route, route, &channel->routes) {
        const struct path *path = route->path;

        if (!path->volatile_cache || !path->honours_fua ||
            !writes_through(path, channel->forced_flags))
            others |= path_bit(path);
    }
    return route_exists(channel, others, now);
}

/* Visits, one after another, every controller that holds unflushed writes. */
static void dispatch_flush(struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    struct cache_ledger *ledger = &channel->remote->cache;
    struct route *route = NULL;
    bool pays_first = operation->handover.path && !operation->handover.paid && ledger_owes(ledger);

    operation->handover.paid = !pays_first;
    list_each (struct route, candidate, &channel->routes) {
        struct path *path = candidate->path;

        if (!pays_first && !(operation->flushed_paths & path_bit(path)) &&
            ledger_owes(&path->cache)) {
            route = candidate;
            ledger = &path->cache;
            break;
        }
    }
    operation->paying = !route;
    if (operation->paying) {
        if (!ledger_owes(ledger) && !can_flush_fua_writes(channel, now)) {
            finish_flush(operation, now);
            return;
        }
        route = choose_route(operation, now);
    } else if (now < operation->not_before && (operation->busy_paths & path_bit(route->path))) {
        route = NULL;
    }
    if (route && route_has_room(route, reserve_of(operation))) {
        uint64_t covers = ledger->written;

        send_attempt(operation, route, now)->covers = covers;
    } else {
        wait_in_channel(operation);
    }
}

static bool pass_fence(struct operation *operation)
{
    struct fence *fence = &operation->channel->remote->fence;
    struct extent extent = operation->fence.extent;
    bool write = io_changes_data(operation->op);

    if (operation->admitted)
        return true;
    if (fence_stands(fence, write) && !(operation->flags & IO_UNFENCED) &&
        fence_blocks(fence, extent.offset, extent.length, write)) {
        operation->io->postponed = "its blocks are fenced";
        return false;
    }
    operation->io->postponed = NULL;
    operation->admitted = true;
    if (noted_in_fence_file(operation))
        extent_slot_set(operation->note, extent);
    return true;
}

/* For an operation with no attempt under way: sends one, or leaves it waiting. */
void operation_dispatch(struct operation *operation, uint64_t now)
{
    struct route *route = NULL;

    if (operation->op == IO_FLUSH) {
        dispatch_flush(operation, now);
        return;
    }
    if (pass_fence(operation)) {
        /* Only now: a change is on the ledger before its fence is lowered. */
        if ((operation->flags & IO_SETTLED) && ledger_owes(&operation->channel->remote->cache)) {
            finish_at(operation, -EAGAIN, NO_REASON, now);
            return;
        }
        route = choose_leased_route(operation, now);
    }
    if (route && operation->op == IO_DISCARD && !route->path->max_discard)
        finish_at(operation, 0, NO_REASON, now); /* it is only a hint */
    else if (route && has_credit(operation))
        send_attempt(operation, route, now);
    else
        wait_in_channel(operation);
}

void operation_start(struct operation *operation, struct copy_io *io, uint64_t now)
{
    bool has_data = io->op == IO_READ || io->op == IO_WRITE;

    io->state = operation;
    operation->io = io;
    operation->op = io->op;
    operation->flags = io->flags | operation->channel->forced_flags;
    operation->latency_class =
        has_data ? io_class_of(io->op == IO_WRITE, io->length) : DATALESS_CLASS;
    operation->fence.extent = (struct extent){io->offset, io->length};
    operation->started = now;
    operation->admitted = io->op == IO_FLUSH || io->op == IO_COMMAND;
    operation_dispatch(operation, now);
}

/* Of a flush, only the last step can be taken on any path. */
static bool is_tied_to_its_path(const struct operation *operation)
{
    return operation->op == IO_FLUSH && !(operation->paying && operation->handover.paid);
}

void operation_retry_early(struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    struct route *late = NULL;
    struct route *other;
    uint64_t covers = channel->remote->cache.written;
    uint64_t taken = now < operation->not_before ? operation->busy_paths : 0;
    uint64_t last_sent = 0;
    uint64_t silence = 0;

    if (is_tied_to_its_path(operation) || operation->flying == ATTEMPTS_MAX ||
        channel->remote->retry_floor == NEVER || !has_credit(operation))
        return;
    for (unsigned i = 0; i < ATTEMPTS_MAX; i++) {
        const struct attempt *attempt = &operation->attempts[i];

        if (attempt->route) {
            late = attempt->route;
            taken |= path_bit(late->path);
            last_sent = max_u64(last_sent, attempt->sent);
            silence = max_u64(silence, now - max_u64(attempt->sent, late->answered_at));
        }
    }
    /* Only the budget ends the retries of a request that the other paths refuse. */
    if (!late || !retry_budget_allows(&channel->budget, operation->errors ? 0 : silence))
        return;
    other = route_choose(operation, taken | paths_without_lease(operation, now), RANK_SILENT, now);
    if (!other || !route_admit_retry(other, last_sent, now))
        return;
    retry_budget_spend(&channel->budget);
    counter_add(&late->early_retries, 1);
    send_attempt(operation, other, now)->covers = covers;
}

static void dispatch_again(struct operation *operation, uint64_t now)
{
    list_remove(&operation->link);
    operation_dispatch(operation, now);
}

static void flush_answered(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;

    if (operation->paying && operation->handover.paid) {
        finish_flush(operation, now);
        return;
    }
    if (operation->paying)
        operation->handover.paid = true;
    else
        operation->flushed_paths |= path_bit(route->path);
    dispatch_again(operation, now);
}

static void succeed(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    struct channel *channel = operation->channel;

    retry_budget_earn(&channel->budget);
    if (!(operation->flags & IO_UNLEASED)) {
        atomic_store_explicit(&channel->overdue_since, 0, memory_order_relaxed);
        lateness_observe(&channel->lateness[operation->latency_class], now - attempt->sent);
    }
    if (operation->op == IO_FLUSH)
        flush_answered(attempt, route, now);
    else
        finish_at(operation, 0, NO_REASON, now);
}

/*
 * The shortest delay counts, so that one path's wild one holds nothing up. A path that is busy
 * again starts a new round, even if it only stood in for the one that was due.
 */
static void note_busy(struct operation *operation, const struct path *path, uint64_t until)
{
    if (!operation->busy_paths || (operation->busy_paths & path_bit(path)) ||
        until < operation->not_before) {
        operation->next_path = path_bit(path);
        operation->not_before = until;
    }
    operation->busy_paths |= path_bit(path);
}

/* Decides whether the request goes on after a failed attempt. Returns its error if not. */
static int judge_failure(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    const struct command *command = &attempt->command;
    bool corrupt = command->outcome == COMMAND_CORRUPT;

    if (command->outcome == COMMAND_LOST || command_blames_path(command)) {
        counter_add(&route->failovers, 1);
        return 0;
    }
    /* Going round the other paths takes no time, so it must not use up the retries. */
    if (corrupt || !operation->busy_paths || (operation->busy_paths & path_bit(route->path)))
        operation->errors++;
    if (operation->errors > ERRORS_MAX || (!corrupt && (command->status & STATUS_DO_NOT_RETRY)))
        return command_error(command);
    operation->busy_status = command->status;
    note_busy(operation, route->path,
              now + route->path->retry_delays[STATUS_RETRY_DELAY(command->status)]);
    return 0;
}

static void hand_over(struct operation *operation, struct path *path, uint64_t covers)
{
    if (operation->handover.path == path_bit(path)) {
        cache_note_flush(&path->cache, operation->handover.covers);
        operation->flushed_paths |= path_bit(path);
        operation->handover.path = 0;
    } else {
        operation->handover = (struct handover){.path = path_bit(path), .covers = covers};
        path->remote->cache.written++;
    }
}

/* What an attempt leaves behind, whether or not its request still waits for it. */
static void account_attempt(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    struct path *path = route->path;
    struct cache_ledger *any_path = &path->remote->cache;

    if (attempt->command.outcome == COMMAND_LOST) {
        if (attempt->changes_data)
            operation->lost_paths |= path_bit(path);
    } else if (!command_succeeded(&attempt->command)) {
        if (!command_blames_path(&attempt->command))
            return;
        route_rest(route, now);
        if (operation->op == IO_FLUSH && !operation->paying)
            hand_over(operation, path, attempt->covers);
    } else if (operation->op == IO_FLUSH) {
        cache_note_flush(operation->paying ? any_path : &path->cache, attempt->covers);
    } else if (attempt->changes_data && path->volatile_cache &&
               !writes_through(path, operation->flags)) {
        cache_note_write(path);
    }
}

static void fail(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    const struct command *command = &attempt->command;
    struct io_reason reason = {REASON_STATUS, command->status};
    int error;

    /* It binds the host on every path, whether or not the target says "do not retry". */
    if (command_met_reservation(command)) {
        if (operation->op != IO_COMMAND) {
            route->path->remote->met_reservation = true;
            remote_request_review(route->path->remote);
        }
        finish_at(operation, command_error(command), reason, now);
        return;
    }
    error = judge_failure(attempt, route, now);
    if (operation->flying > 0)
        return;
    if (command->outcome == COMMAND_CORRUPT)
        reason = (struct io_reason){.kind = REASON_DAMAGED};
    if (error)
        finish_at(operation, error, reason, now);
    else
        dispatch_again(operation, now);
}

void operation_attempt_done(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    struct channel *channel = operation->channel;

    if (attempt->changes_data && operation->io &&
        ((operation->op != IO_WRITE && zeroing_continue(attempt, route, now)) ||
         write_through_continue(attempt, route, now)))
        return;
    operation->flying--;
    account_attempt(attempt, route, now);
    /* The winner of a read hands its buffer to the request. */
    if (operation->io && io_fills_buffer(operation->io) && command_succeeded(&attempt->command))
        buffer_replace(operation->io->buffer, buffer_ref(attempt->buffer));
    channel_return_credit(channel, attempt);
    if (!operation->io) {
        if (now - attempt->sent > 2 * (attempt->late_at - attempt->sent))
            health_blame(&route->health, now);
        loop_timer_by(channel->loop, &channel->timer, operation_retire(operation, now));
    } else if (command_succeeded(&attempt->command)) {
        succeed(attempt, route, now);
    } else {
        fail(attempt, route, now);
    }
}
