/* One worker's share of a remote: it takes requests, and hands their answers back. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/multipath/internal.h"

/* With early retries off, a path can still be found suspect. */
#define FLOOR_WITHOUT_RETRIES (10 * MSEC)

uint64_t lane_late_limit(const struct lane *lane, unsigned latency_class)
{
    uint64_t floor = atomic_load_explicit(&lane->remote->retry_floor, memory_order_relaxed);

    return lateness_limit(&lane->lateness[latency_class],
                          floor == NEVER ? FLOOR_WITHOUT_RETRIES : floor);
}

size_t lane_operation_count(const struct buffer_arena *arena)
{
    /* Enough for every request, and for the fences of several lost connections besides. */
    return 4 * ((size_t)arena->depth + arena->credits + BACKGROUND_BUFFERS);
}

void lane_request_review(struct lane *lane)
{
    loop_defer(lane->loop, &lane->review);
}

void lane_return_credit(struct lane *lane, struct attempt *attempt)
{
    if (!attempt->buffer)
        return;
    buffer_release(attempt->buffer);
    attempt->buffer = NULL;
    if (lane->credits++ == 0)
        lane_request_review(lane);
}

void lane_answer(struct lane *lane, struct copy_io *io, int error, struct io_reason reason)
{
    io->state = NULL;
    io->reason = reason;
    io->scratch[SCRATCH_ERROR] = (uint64_t)-error;
    list_append(&lane->finished, &io->link);
    loop_defer(lane->loop, &lane->deliver);
}

void lane_deliver(struct lane *lane)
{
    while (!list_empty(&lane->finished)) {
        struct copy_io *io = container_of(list_pop(&lane->finished), struct copy_io, link);

        io->done(io, -(int)io->scratch[SCRATCH_ERROR]);
    }
}

static struct operation *take_operation(struct lane *lane)
{
    return container_of(list_pop(&lane->unused), struct operation, link);
}

void lane_admit_starved(struct lane *lane)
{
    while (!list_empty(&lane->starved) && !list_empty(&lane->unused)) {
        struct copy_io *io = container_of(list_pop(&lane->starved), struct copy_io, link);

        operation_start(take_operation(lane), io, loop_now(lane->loop));
    }
}

static void submit(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct lane *lane = &container_of(copy, struct remote, copy)->lanes[worker];
    uint64_t now = io->submitted;

    lane->last_request = now;
    io->answered = now;
    if (lane->stopped) {
        lane_answer(lane, io, -ESHUTDOWN, (struct io_reason){.kind = REASON_NO_PATH});
    } else if (list_empty(&lane->unused)) {
        io->state = lane;
        io->scratch[SCRATCH_STARVED_AT] = now;
        list_append(&lane->starved, &io->link);
        lane_request_review(lane);
    } else {
        operation_start(take_operation(lane), io, now);
    }
}

static struct io_reason explain_starved(const struct lane *lane)
{
    return (struct io_reason){.kind = lane->pathless_since ? REASON_NO_PATH : REASON_QUEUE_FULL};
}

void lane_give_up(struct lane *lane, struct copy_io *io, int error)
{
    if (io->state == lane) {
        list_remove(&io->link);
        io->answered = loop_now(lane->loop);
        lane_answer(lane, io, error, explain_starved(lane));
    } else if (io->state) {
        operation_finish(io->state, error);
    }
}

static void cancel(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct lane *lane = &container_of(copy, struct remote, copy)->lanes[worker];

    lane_give_up(lane, io, -ECANCELED);
    lane_request_review(lane);
}

static struct io_reason explain(struct copy *copy, unsigned worker, const struct copy_io *io)
{
    struct lane *lane = &container_of(copy, struct remote, copy)->lanes[worker];

    if (io->state == lane)
        return explain_starved(lane);
    return io->state ? operation_explain(io->state, loop_now(lane->loop)) : io->reason;
}

const struct copy_ops remote_copy_ops = {
    .submit = submit,
    .cancel = cancel,
    .explain = explain,
};

static void start_holds(struct link *operations, const struct path *path, uint64_t now)
{
    list_each (link, operations) {
        struct operation *operation = container_of(link, struct operation, link);

        if (operation->lost_paths & path_bit(path)) {
            operation->lost_paths &= ~path_bit(path);
            operation->safe_at = max_u64(operation->safe_at, now + path->hold);
        }
    }
}

/* The last queue of the path's association has stopped, so the target's clock is running. */
void lane_path_stopped(struct lane *lane, const struct path *path)
{
    uint64_t now = loop_now(lane->loop);

    start_holds(&lane->waiting, path, now);
    start_holds(&lane->flying, path, now);
    start_holds(&lane->lingering, path, now);
    lane_request_review(lane);
}

void lane_stop(struct lane *lane)
{
    lane->stopped = true;
    list_each_safe (link, &lane->starved)
        lane_give_up(lane, container_of(link, struct copy_io, link), -ESHUTDOWN);
    list_each_safe (link, &lane->waiting)
        operation_finish(container_of(link, struct operation, link), -ESHUTDOWN);
    list_each_safe (link, &lane->flying)
        operation_finish(container_of(link, struct operation, link), -ESHUTDOWN);
}

void lane_finish(struct lane *lane)
{
    lane_deliver(lane);
    timer_stop(&lane->timer);
    loop_cancel(lane->loop, &lane->deliver);
    loop_cancel(lane->loop, &lane->review);
}

static void on_timer(struct timer *timer)
{
    lane_review(container_of(timer, struct lane, timer));
}

static void on_wake(struct task *task)
{
    lane_review(container_of(task, struct lane, wake));
}

static void on_review(struct task *task)
{
    lane_review(container_of(task, struct lane, review));
}

static void on_deliver(struct task *task)
{
    lane_deliver(container_of(task, struct lane, deliver));
}

int lane_init(struct lane *lane, struct remote *remote, unsigned worker)
{
    const struct buffer_arena *arena = remote->params.arena;
    size_t count = lane_operation_count(arena);

    *lane = (struct lane){
        .remote = remote,
        .loop = remote->params.loops->workers[worker],
        .pool = &arena->pools[worker],
        .credits = arena->credits,
        .forced_flags = remote->params.write_back ? 0 : IO_FUA,
        .operations = calloc_lines(count, sizeof(struct operation)),
        .budget = retry_budget_full(arena->depth),
        .pathless_since = remote->created,
    };
    if (!lane->operations)
        return -ENOMEM;
    list_init(&lane->routes);
    list_init(&lane->unused);
    list_init(&lane->waiting);
    list_init(&lane->flying);
    list_init(&lane->lingering);
    list_init(&lane->starved);
    list_init(&lane->finished);
    for (size_t i = 0; i < count; i++) {
        lane->operations[i].lane = lane;
        lane->operations[i].note = &remote->fence.writes[worker * count + i];
        list_append(&lane->unused, &lane->operations[i].link);
    }
    timer_init(&lane->timer, on_timer);
    task_init(&lane->wake, on_wake);
    task_init(&lane->review, on_review);
    task_init(&lane->deliver, on_deliver);
    return 0;
}
