/*
 * The short way through a lane, for the application's read or write that meets no fence and is
 * answered in time at its first attempt. It leaves the same state as operation.c would, so that
 * file can take over at any point.
 */
#include "fabric/remote/steps.h"

/* Whether the answer concerns nobody but its own request. */
static inline bool ends_routinely(const struct attempt *attempt)
{
    const struct lane *lane = attempt->operation->lane;

    return attempt->operation->routine && !attempt->late && command_succeeded(&attempt->command) &&
           list_empty(&lane->waiting) && list_empty(&lane->starved) &&
           list_empty(&lane->finished) &&
           !atomic_load_explicit(&attempt->route->path->leaving, memory_order_relaxed);
}

static ALWAYS_INLINE void finish(struct command *command, bool write)
{
    struct attempt *attempt = container_of(command, struct attempt, command);
    struct operation *operation = container_of(attempt, struct operation, attempts);
    struct route *route;
    struct copy_io *io;
    uint64_t now, latency;

    if (unlikely(!ends_routinely(attempt) ||
                 (write && needs_flush_after(attempt->route->path, operation)))) {
        route_attempt_done(command);
        return;
    }
    now = loop_now(operation->lane->loop);
    latency = now - attempt->sent;
    route = attempt->route;
    attempt->route = NULL;
    list_bypass(&attempt->link);
    live_histogram_record(write ? &route->write_latency : &route->read_latency, latency);
    if (write) {
        route_count_change(route, -1);
        if (!writes_through(route->path, operation->flags) && route->path->volatile_cache)
            cache_note_write(route->path);
        fence_erase_write(operation->note);
    } else if (command->length <= SMALL_IO_MAX) {
        health_sample(&route->health, latency, attempt->ahead, true, now);
    }

    io = operation->io;
    io->state = NULL;
    io->answered = now;
    operation->io = NULL;
    operation->flying = 0;
    operation_put_back(operation);
    lane_note_success(operation->lane, operation->latency_class, latency);
    buffer_release(attempt->buffer);
    io->done(io, 0);
}

static void read_done(struct command *command)
{
    finish(command, false);
}

static void write_done(struct command *command)
{
    finish(command, true);
}

/* Whether this worker has nothing against it, so that it ranks as its path does. */
static inline bool route_is_sound(const struct route *route)
{
    return !queue_has_failed(route->queue) && !route->resting_until &&
           route->health.state == HEALTH_GOOD && route->overdue == 0;
}

/*
 * What route_choose() gives. A route's own troubles can only lower its rank, so if the best by
 * its path's rank has none, the others need no closer look.
 */
static ALWAYS_INLINE struct route *choose(struct lane *lane, uint64_t now)
{
    struct route *best = NULL;
    uint32_t best_rank = RANK_UNUSABLE;
    uint64_t best_wait = 0;

    list_each (link, &lane->routes) {
        struct route *route = container_of(link, struct route, link);
        uint32_t rank = atomic_load_explicit(&route->path->rank, memory_order_acquire);
        uint64_t wait = path_expected_wait(route->health.latency, route->queue->outstanding);

        if (rank < best_rank || (rank == best_rank && wait < best_wait)) {
            best = route;
            best_rank = rank;
            best_wait = wait;
        }
    }
    if (likely(best && route_is_sound(best) && queue_has_room(best->queue)))
        return best;
    return route_choose(lane, 0, RANK_UNUSABLE, now);
}

/* Small requests that arrive together leave together, with one doorbell or one send. */
static ALWAYS_INLINE struct route *choose_for_batch(struct lane *lane, uint32_t length,
                                                    uint64_t now)
{
    struct route *route = lane->batch_route;

    if (lane->batch_turn == lane->loop->turn && route && length <= SMALL_IO_MAX &&
        atomic_load_explicit(&route->path->rank, memory_order_acquire) < RANK_UNUSABLE &&
        route_is_sound(route) && queue_has_room(route->queue))
        return route;
    lane->batch_turn = lane->loop->turn;
    lane->batch_route = choose(lane, now);
    return lane->batch_route;
}

static ALWAYS_INLINE void start(struct lane *lane, struct copy_io *io, bool write)
{
    struct operation *operation;
    struct attempt *attempt;
    struct route *route = NULL;
    uint64_t now = io->submitted;
    uint64_t limit;

    if (likely(!(io->flags & IO_BACKGROUND) && !lane->stopped && !list_empty(&lane->unused) &&
               !fence_stands(&lane->remote->fence, write)))
        route = choose_for_batch(lane, io->length, now);
    if (unlikely(!route)) {
        lane_submit(lane, io);
        return;
    }
    operation = container_of(lane->unused.next, struct operation, link);
    operation_adopt(operation, io, write ? IO_WRITE : IO_READ, now);
    limit = lane_late_limit(lane, operation->latency_class);
    operation->routine = true;
    operation->admitted = true;
    operation->flying = 1;
    operation->late_at = now + limit;
    list_move(&lane->flying, &operation->link);
    if (write)
        fence_note_write(operation->note, operation->fence.extent);
    counter_add(&route->commands, 1);

    attempt = operation->attempts;
    attempt->operation = operation;
    attempt->buffer = buffer_hold(io->buffer);
    attempt->command.done = write ? write_done : read_done;
    command_prepare_transfer(attempt, route->path, write, operation->flags,
                             operation->fence.extent);
    route_submit(route, attempt, limit, now);
}

void routine_submit(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct lane *lane = &container_of(copy, struct remote, copy)->lanes[worker];

    lane->last_request = io->submitted;
    if (io->op == IO_READ)
        start(lane, io, false);
    else if (io->op == IO_WRITE)
        start(lane, io, true);
    else
        lane_submit(lane, io);
}
