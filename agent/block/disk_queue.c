#include "agent/block/disk_queue.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct disk_queue *queue_of(struct copy *copy)
{
    return container_of(copy, struct disk_queue, copy);
}

static void start(struct disk_queue *queue, unsigned worker, struct copy_io *io)
{
    queue->channels[worker].started++;
    io->state = io_has_buffer(io->op) ? buffer_for_attempt(*io->buffer, io->op == IO_READ) : NULL;
    queue->start(queue, worker, io);
}

static void submit(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct disk_channel *channel = &queue_of(copy)->channels[worker];

    if (channel->started < copy->user->credits) {
        start(queue_of(copy), worker, io);
    } else {
        io->state = channel;
        list_append(&channel->waiting, &io->link);
    }
}

void disk_queue_end(struct disk_queue *queue, unsigned worker, struct copy_io *io, int error)
{
    struct disk_channel *channel = &queue->channels[worker];

    if (io->op == IO_READ && io->buffer && error == 0)
        buffer_replace(io->buffer, io->state);
    else if (io->state)
        buffer_release(io->state);
    channel->started--;
    if (!list_empty(&channel->waiting))
        start(queue, worker, list_pop_item(struct copy_io, &channel->waiting));
    io->answered = loop_now(channel->loop);
    io->reason = (struct io_reason){REASON_STATUS, (uint16_t)-error};
    /* Last, since the disk may be closed once nothing is under way. It has no reservations. */
    io->done(io, error == -EBADE ? -EIO : error);
}

/* What the disk already has cannot be called back. */
static void cancel(struct copy *copy, unsigned worker, struct copy_io *io)
{
    struct disk_channel *channel = &queue_of(copy)->channels[worker];

    io->buffer = NULL;
    if (io->state != channel)
        return;
    io->answered = loop_now(channel->loop);
    io->reason = (struct io_reason){.kind = REASON_UNANSWERED};
    list_move(&channel->cancelled, &io->link);
    loop_defer(channel->loop, &channel->deliver);
}

static void deliver(struct task *task)
{
    struct link due;

    list_take_all(&due, &container_of(task, struct disk_channel, deliver)->cancelled);
    list_drain (struct copy_io, io, &due)
        io->done(io, -ECANCELED);
}

static struct io_reason explain(struct copy *copy, unsigned worker, const struct copy_io *io)
{
    (void)copy;
    (void)worker;
    (void)io;
    return (struct io_reason){.kind = REASON_UNANSWERED};
}

static void describe(struct io_reason reason, char *text, size_t size)
{
    if (reason.kind == REASON_STATUS)
        (void)snprintf(text, size, "the local disk failed (%s); see the kernel's log",
                       strerror(reason.status));
    else
        (void)snprintf(text, size, "the local disk has not answered; see the kernel's log");
}

int disk_queue_init(struct disk_queue *queue, const struct loops *loops)
{
    static const struct copy_ops ops = {submit, cancel, explain, describe};

    queue->copy.ops = &ops;
    queue->copy.timeout = DISK_TIMEOUT;
    queue->channels = calloc_lines(loops->worker_count, sizeof(*queue->channels));
    if (!queue->channels)
        return -ENOMEM;
    for (unsigned i = 0; i < loops->worker_count; i++) {
        struct disk_channel *channel = &queue->channels[i];

        channel->loop = loops->workers[i];
        list_init(&channel->waiting);
        list_init(&channel->cancelled);
        task_init(&channel->deliver, deliver);
    }
    return 0;
}

void disk_queue_done(struct disk_queue *queue)
{
    free(queue->channels);
}
