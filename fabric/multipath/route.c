/* One worker's use of one path: its attempts, its health and its probes. */
#include "fabric/multipath/internal.h"

#define REST_AFTER_PATH_ERROR (100 * MSEC)
#define SILENCE_BEFORE_LEAVING (100 * MSEC)
/* Latency differences below this never make a path slow, whatever retry-floor says. */
#define SLOW_FLOOR_MOST (2 * MSEC)

static void show_health(struct route *route)
{
    atomic_store_explicit(&route->shown_latency, route->health.latency, memory_order_relaxed);
    if (atomic_load_explicit(&route->shown_health, memory_order_relaxed) ==
        (int)route->health.state)
        return;
    route->shown_health = (int)route->health.state;
    remote_request_review(route->path->remote);
}

void route_up(struct route *route, struct queue *queue)
{
    route->queue = queue;
    route->health = (struct path_health){0};
    route->resting_until = 0;
    route->own_sent_at = 0;
    route->on_trial = false;
    route->has_left = false;
    show_health(route);
    list_append(&route->channel->routes, &route->link);
}

void route_down(struct route *route)
{
    list_remove(&route->link);
    route->queue = NULL;
    route->channel->batch_route = NULL;
    route->path->closing = true;
    cache_check_loss(route->path);
    channel_request_review(route->channel);
}

static uint32_t route_rank(const struct route *route, uint64_t now)
{
    uint32_t rank = atomic_load_explicit(&route->path->rank, memory_order_acquire);

    if (queue_has_failed(route->queue))
        return RANK_UNUSABLE;
    if (route->resting_until &&
        (now < route->resting_until || route->resting_generation == route->path->generation))
        return RANK_UNUSABLE;
    if (route->health.state != HEALTH_GOOD)
        rank |= RANK_DEGRADED;
    if (route->overdue > 0)
        rank |= RANK_SILENT;
    return rank;
}

struct route *route_choose(const struct operation *operation, uint64_t except, uint32_t worst,
                           uint64_t now)
{
    struct channel *channel = operation->channel;
    struct route *best = NULL;
    uint32_t best_rank = worst - 1;
    uint64_t best_wait = NEVER;

    list_each (struct route, route, &channel->routes) {
        uint32_t rank = route_rank(route, now);
        uint64_t wait;

        if (rank > best_rank || (except & path_bit(route->path)))
            continue;
        /* A full queue is a reason to wait, not to use a worse path. */
        if (rank < best_rank) {
            best = NULL;
            best_rank = rank;
            best_wait = NEVER;
        }
        wait = path_expected_wait(route->health.latency, route->queue->outstanding);
        if (wait < best_wait && route_has_room(route, reserve_of(operation))) {
            best = route;
            best_wait = wait;
        }
    }
    return best;
}

struct route *route_choose_for_batch(const struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    struct route *route = channel->batch_route;

    if (channel->batch_turn == channel->loop->turn && route &&
        operation->fence.extent.length <= SMALL_IO_MAX &&
        route_rank(route, now) == channel->batch_rank &&
        route_has_room(route, reserve_of(operation)))
        return route;
    route = route_choose(operation, 0, RANK_UNUSABLE, now);
    channel->batch_turn = channel->loop->turn;
    channel->batch_route = route;
    channel->batch_rank = route ? route_rank(route, now) : RANK_UNUSABLE;
    return route;
}

/* Whether a usable one does, with room or without. */
bool route_exists(struct channel *channel, uint64_t except, uint64_t now)
{
    list_each (const struct route, route, &channel->routes)
        if (!(except & path_bit(route->path)) && route_rank(route, now) < RANK_UNUSABLE)
            return true;
    return false;
}

void route_rest(struct route *route, uint64_t now)
{
    struct path *path = route->path;

    route->resting_until = now + REST_AFTER_PATH_ERROR;
    route->resting_generation = path->generation;
    loop_post(path->remote->params.loops->control, &path->refresh);
}

static void own_command_done(struct attempt *attempt, struct route *route, uint64_t now)
{
    if (attempt->buffer) {
        channel_return_credit(route->channel, attempt);
        if (command_blames_path(&attempt->command))
            route_rest(route, now);
    } else if (command_succeeded(&attempt->command)) {
        cache_note_flush(&route->path->cache, attempt->covers);
    }
    channel_request_review(route->channel);
}

static void record_latency(struct route *route, const struct operation *operation, uint64_t latency)
{
    if (!operation || (operation->flags & IO_BACKGROUND))
        return;
    if (operation->op == IO_READ)
        live_histogram_record(&route->read_latency, latency);
    else if (operation->op == IO_WRITE)
        live_histogram_record(&route->write_latency, latency);
}

static void route_attempt_done(struct command *command)
{
    struct attempt *attempt = container_of(command, struct attempt, command);
    struct route *route = attempt->route;
    struct channel *channel = route->channel;
    uint64_t now = loop_now(channel->loop);
    bool succeeded = command_succeeded(command);
    bool path_worked =
        succeeded || (command->outcome == COMMAND_ANSWERED && !command_blames_path(command));
    bool small_read = command->sqe.opcode == nvme_cmd_read && command->length <= SMALL_IO_MAX;

    list_remove(&attempt->link);
    attempt->route = NULL;
    route->overdue -= attempt->late;
    if (attempt->changes_data && attempt->late)
        route->path->late_change_ended = now;
    if (attempt->changes_data)
        counter_add(&route->changes_flying, UINT64_MAX);
    if (command->outcome == COMMAND_CORRUPT) {
        counter_add(&route->digest_errors, 1);
        health_late(&route->health); /* so that the retry takes another path */
        channel_request_review(channel);
    }
    if (path_worked) {
        route->answered_at = now;
        record_latency(route, attempt->operation, now - attempt->sent);
    }
    /* A probe's media error says nothing against the path. */
    if (small_read && path_worked)
        health_sample(&route->health, now - attempt->sent, attempt->ahead, !attempt->late, now);
    if (attempt->late || route->on_trial || !list_empty(&channel->waiting) ||
        atomic_load_explicit(&route->path->leaving, memory_order_relaxed))
        channel_request_review(channel);
    route->on_trial = false;

    if (attempt->operation)
        operation_attempt_done(attempt, route, now);
    else if (attempt == &route->flush)
        write_through_flushed(route, now);
    else
        own_command_done(attempt, route, now);
    if (succeeded)
        channel_deliver(channel);
}

void route_send(struct route *route, struct attempt *attempt, uint64_t limit, uint64_t now)
{
    attempt->command.done = route_attempt_done;
    if (attempt->changes_data)
        counter_add(&route->changes_flying, 1);
    attempt->route = route;
    attempt->sent = now;
    attempt->late_at = now + limit;
    attempt->late = false;
    attempt->ahead = route->queue->outstanding;
    list_append(&route->attempts, &attempt->link);
    loop_timer_by(route->channel->loop, &route->channel->timer, attempt->late_at);
    queue_submit(route->queue, &attempt->command);
}

static uint64_t best_other_latency(const struct route *route, uint64_t now)
{
    uint64_t best = NEVER;

    list_each (const struct route, other, &route->channel->routes)
        if (other != route && other->health.latency && route_rank(other, now) < RANK_DEGRADED)
            best = min_u64(best, other->health.latency);
    return best == NEVER ? 0 : best;
}

static void send_own(struct route *route, struct attempt *attempt, enum io_op op,
                     unsigned latency_class, uint64_t now)
{
    struct extent first_block = {0, UINT64_C(1) << route->path->remote->block_shift};

    route->own_sent_at = now;
    command_prepare(attempt, route->path, op, 0, first_block);
    route_send(route, attempt, channel_late_limit(route->channel, latency_class), now);
}

/* Returns false if it has to wait for room or for a credit. */
static bool send_probe(struct route *route, struct attempt *attempt, uint64_t now)
{
    struct channel *channel = route->channel;
    enum reserve reserve = attempt == &route->check ? RESERVE_OF_CHECK : RESERVE_OF_REQUEST;

    if (!route_has_room(route, reserve) || !channel_has_credit(channel, SIZE_SMALL, reserve))
        return false;
    channel->credits[SIZE_SMALL]--;
    attempt->buffer = buffer_take(channel->pool, SIZE_SMALL);
    counter_add(&route->probes, 1);
    send_own(route, attempt, IO_READ, IO_SMALL_READ, now);
    return true;
}

/*
 * A path that has not answered since a request's last attempt may be dead too, and a full queue
 * must not leave all its credits there. So it gets one retry. The rest wait for an answer to that,
 * or to a probe, since that request could be slow on any path.
 */
bool route_admit_retry(struct route *route, uint64_t last_sent, uint64_t now)
{
    if (route->answered_at > last_sent)
        return true;
    if (!route->on_trial) {
        route->on_trial = true;
        return true;
    }
    if (!route->own.route)
        send_probe(route, &route->own, now);
    return false;
}

/*
 * A write that may be in the backend forbids a reset. But the target may have lost the queue
 * without a word, as Linux's does when its RDMA retries run out. Only sending something shows that.
 */
static void check_queue(struct route *route, uint64_t now)
{
    uint64_t last = max_u64(route->answered_at, route->check.sent);

    if (!route->check.route && now >= time_after(last, route->path->remote->io_timeout))
        send_probe(route, &route->check, now);
}

static uint64_t watch_attempts(struct route *route, uint64_t now)
{
    struct path *path = route->path;
    uint64_t io_timeout = path->remote->io_timeout;
    uint64_t due = NEVER;
    bool timed_out = false;

    list_each (struct attempt, attempt, &route->attempts) {
        uint64_t given_up = time_after(attempt->sent, io_timeout);

        if (!attempt->late && now >= attempt->late_at) {
            attempt->late = true;
            route->overdue++;
            health_late(&route->health);
        }
        if (now >= given_up) {
            timed_out = true;
            given_up = now + SEC;
        }
        due = min_u64(due, attempt->late ? given_up : attempt->late_at);
    }
    if (timed_out && route->changes_flying == 0)
        loop_post(path->remote->params.loops->control, &path->reset);
    else if (timed_out)
        check_queue(route, now);
    return due;
}

/* A good path is only probed to be compared with others, and only while there is I/O. */
static bool wants_probes(const struct route *route, uint64_t last_heard)
{
    const struct link *routes = &route->channel->routes;

    return route->health.state != HEALTH_GOOD ||
           (routes->next != routes->prev && route->channel->last_request > last_heard);
}

static uint64_t probe(struct route *route, uint64_t now)
{
    uint64_t last_heard = max_u64(route->health.sampled_at, route->own_sent_at);
    uint64_t interval = health_probe_interval(&route->health);

    if (route->own.route || route_rank(route, now) >= RANK_SILENT ||
        !wants_probes(route, last_heard))
        return NEVER;
    if (last_heard && now < last_heard + interval)
        return last_heard + interval;
    return send_probe(route, &route->own, now) ? NEVER : now + interval;
}

/*
 * Reports once this queue has no write under way, having tried to flush those it made. Returns when
 * it gives that up.
 */
static uint64_t leave(struct route *route, uint64_t now)
{
    struct path *path = route->path;
    uint64_t written = path->cache.written;
    /* Late commands alone do not show that it is dead: its backend may just have come back. */
    uint64_t given_up = route->overdue ? route->answered_at + SILENCE_BEFORE_LEAVING : NEVER;

    if (route->has_left || route->changes_flying > 0)
        return NEVER;
    if (ledger_owes(&path->cache) && now < given_up) {
        if (route->own.route || !queue_has_room(route->queue))
            return given_up;
        if (route->own.covers != written) {
            route->own.covers = written;
            send_own(route, &route->own, IO_FLUSH, DATALESS_CLASS, now);
            return given_up;
        }
    }
    route->has_left = true;
    remote_request_review(path->remote);
    return NEVER;
}

uint64_t route_review(struct route *route, uint64_t now)
{
    uint64_t floor = min_u64(route->path->remote->retry_floor, SLOW_FLOOR_MOST);
    uint64_t due = watch_attempts(route, now);

    health_review(&route->health, route->overdue > 0, best_other_latency(route, now), floor, now);
    show_health(route);
    if (route->resting_until > now)
        due = min_u64(due, route->resting_until);
    else if (route->resting_generation != route->path->generation)
        route->resting_until = 0;
    if (route->path->leaving)
        due = min_u64(due, leave(route, now));
    return min_u64(due, probe(route, now));
}
