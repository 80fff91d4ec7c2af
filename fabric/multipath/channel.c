/* One worker's share of a remote: it takes requests, and hands their answers back. */
#include <errno.h>
#include <stdlib.h>

#include "fabric/multipath/internal.h"

/* With early retries off, a path can still be found suspect. */
#define FLOOR_WITHOUT_RETRIES (10 * MSEC)

uint64_t channel_late_limit(const struct channel *channel, unsigned latency_class)
{
    uint64_t floor = atomic_load_explicit(&channel->remote->retry_floor, memory_order_relaxed);

    return lateness_limit(&channel->lateness[latency_class],
                          floor == NEVER ? FLOOR_WITHOUT_RETRIES : floor);
}

size_t channel_operation_count(const struct buffer_arena *arena)
{
    /* Enough for every request, and for the fences of several lost connections besides. */
    return 4 * ((size_t)arena_depth(arena) + arena->plan.credits[SIZE_SMALL] + BACKGROUND_BUFFERS);
}

void channel_request_review(struct channel *channel)
{
    loop_defer(channel->loop, &channel->review);
}

void channel_return_credit(struct channel *channel, struct attempt *attempt)
{
    if (!attempt->buffer)
        return;
    if (channel->credits[attempt->buffer->size_class]++ <= RESERVE_OF_REQUEST)
        channel_request_review(channel);
    buffer_release(attempt->buffer);
    attempt->buffer = NULL;
}

void channel_answer(struct channel *channel, struct copy_io *io, int error, struct io_reason reason)
{
    io->state = NULL;
    io->reason = reason;
    io->scratch[SCRATCH_ERROR] = (uint64_t)-error;
    list_append(&channel->finished, &io->link);
    loop_defer(channel->loop, &channel->deliver);
}

void channel_deliver(struct channel *channel)
{
    list_drain (struct copy_io, io, &channel->finished)
        io->done(io, -(int)io->scratch[SCRATCH_ERROR]);
}

void channel_admit_starved(struct channel *channel)
{
    while (!list_empty(&channel->starved) && !list_empty(&channel->unused)) {
        struct copy_io *io = list_pop_item(struct copy_io, &channel->starved);

        operation_start(list_pop_item(struct operation, &channel->unused), io,
                        loop_now(channel->loop));
    }
}

static void start(struct channel *channel, struct copy_io *io, uint64_t now)
{
    io->answered = now;
    if (channel->stopped) {
        channel_answer(channel, io, -ESHUTDOWN, (struct io_reason){.kind = REASON_NO_PATH});
    } else if (list_empty(&channel->unused)) {
        io->state = channel;
        list_append(&channel->starved, &io->link);
        channel_request_review(channel);
    } else {
        operation_start(list_pop_item(struct operation, &channel->unused), io, now);
    }
}

void remote_submit(struct remote *remote, unsigned worker, struct copy_io *io)
{
    struct channel *channel = &remote->channels[worker];

    start(channel, io, loop_now(channel->loop));
}

static void submit(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct remote *remote = container_of(copy, struct remote, copy);
    struct channel *channel = &remote->channels[worker];

    channel->last_request = io->submitted;
    /* In this order: a fence that the layer's own write leaves stands before the layer lets go. */
    if (unlikely(remote->intercepted || fence_stands(&remote->fence, true)) && remote->layer &&
        remote->layer->take(remote->layer, worker, io))
        return;
    start(channel, io, io->submitted);
}

static struct io_reason explain_starved(const struct channel *channel)
{
    return (struct io_reason){.kind = channel->pathless_since ? REASON_NO_PATH : REASON_QUEUE_FULL};
}

static void give_up(struct channel *channel, struct copy_io *io, int error)
{
    if (io->state == channel) {
        list_remove(&io->link);
        io->answered = loop_now(channel->loop);
        channel_answer(channel, io, error, explain_starved(channel));
    } else if (io->state) {
        operation_finish(io->state, error);
    }
}

static void cancel(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct channel *channel = &container_of(copy, struct remote, copy)->channels[worker];

    if (io->flags & IO_INTERCEPTED) {
        channel->remote->layer->cancel(channel->remote->layer, worker, io);
        return;
    }
    give_up(channel, io, -ECANCELED);
    channel_request_review(channel);
}

static struct io_reason explain(struct copy *copy, unsigned worker, const struct copy_io *io)
{
    struct channel *channel = &container_of(copy, struct remote, copy)->channels[worker];

    if (io->flags & IO_INTERCEPTED)
        return channel->remote->layer->explain(channel->remote->layer, worker, io);
    if (io->state == channel)
        return explain_starved(channel);
    return io->state ? operation_explain(io->state, loop_now(channel->loop)) : io->reason;
}

const struct copy_ops remote_copy_ops = {
    .submit = submit,
    .cancel = cancel,
    .explain = explain,
    .describe = reason_describe,
};

static void start_holds(struct link *operations, const struct path *path, uint64_t now)
{
    list_each (struct operation, operation, operations) {
        if (operation->lost_paths & path_bit(path)) {
            operation->lost_paths &= ~path_bit(path);
            operation->safe_at = max_u64(operation->safe_at, now + path->hold);
        }
    }
}

/* The last queue of the path's association has stopped, so the target's clock is running. */
void channel_path_stopped(struct channel *channel, const struct path *path)
{
    uint64_t now = loop_now(channel->loop);

    start_holds(&channel->waiting, path, now);
    start_holds(&channel->flying, path, now);
    start_holds(&channel->lingering, path, now);
    channel_request_review(channel);
}

void channel_stop(struct channel *channel)
{
    channel->stopped = true;
    list_each_safe (struct copy_io, io, &channel->starved)
        give_up(channel, io, -ESHUTDOWN);
    list_each_safe (struct operation, operation, &channel->waiting)
        operation_finish(operation, -ESHUTDOWN);
    list_each_safe (struct operation, operation, &channel->flying)
        operation_finish(operation, -ESHUTDOWN);
}

void channel_finish(struct channel *channel)
{
    channel_deliver(channel);
    timer_stop(&channel->timer);
    loop_cancel(channel->loop, &channel->deliver);
    loop_cancel(channel->loop, &channel->review);
}

static void on_wake(struct task *task)
{
    channel_review(container_of(task, struct channel, wake));
}

static void on_review(struct task *task)
{
    channel_review(container_of(task, struct channel, review));
}

static void on_deliver(struct task *task)
{
    channel_deliver(container_of(task, struct channel, deliver));
}

int channel_init(struct channel *channel, struct remote *remote, unsigned worker)
{
    const struct buffer_arena *arena = remote->params.arena;
    size_t count = channel_operation_count(arena);

    *channel = (struct channel){
        .remote = remote,
        .loop = remote->params.loops->workers[worker],
        .pool = &arena->pools[worker],
        .credits = {arena->plan.credits[SIZE_SMALL], arena->plan.credits[SIZE_LARGE]},
        .forced_flags = remote->params.write_back ? 0 : IO_FUA,
        .operations = calloc_lines(count, sizeof(struct operation)),
        /* A retry of every request, and the trials of dead paths before that. */
        .budget = retry_budget_full(arena_depth(arena) + ATTEMPTS_MAX),
        .pathless_since = remote->created,
    };
    if (!channel->operations)
        return -ENOMEM;
    list_init(&channel->routes);
    list_init(&channel->unused);
    list_init(&channel->waiting);
    list_init(&channel->flying);
    list_init(&channel->lingering);
    list_init(&channel->starved);
    list_init(&channel->finished);
    for (size_t i = 0; i < count; i++) {
        channel->operations[i].channel = channel;
        channel->operations[i].note = &remote->fence.writes[worker * count + i];
        list_append(&channel->unused, &channel->operations[i].link);
    }
    timer_init_for(&channel->timer, &channel->wake);
    task_init(&channel->wake, on_wake);
    task_init(&channel->review, on_review);
    task_init(&channel->deliver, on_deliver);
    return 0;
}
