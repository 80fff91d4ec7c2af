/* A transfer's I/O on one copy. The remote counts its own credits; a plain disk's are counted here.
 */
#include <errno.h>

#include "agent/mirror/data_path.h"

static enum side side_of(const struct leg *leg)
{
    return (enum side)(leg - leg->transfer->legs);
}

static struct copy *copy_of(const struct leg *leg)
{
    return leg->transfer->channel->volume->copies[side_of(leg)];
}

static void start_on_disk(struct leg *leg)
{
    struct volume_channel *channel = leg->transfer->channel;
    struct copy *disk = copy_of(leg);

    channel->disk_credits--;
    if (io_has_buffer(leg->io.op))
        leg->held = buffer_for_attempt(*leg->owners, leg->io.op == IO_READ);
    leg->io.buffer = &leg->held;
    disk->ops->submit(disk, channel->worker, &leg->io);
}

static void end_on_disk(struct leg *leg, int error)
{
    struct volume_channel *channel = leg->transfer->channel;

    if (leg->owners && leg->io.op == IO_READ && error == 0)
        buffer_replace(leg->owners, leg->held);
    else if (leg->held)
        buffer_release(leg->held);
    leg->held = NULL;
    channel->disk_credits++;
    if (!list_empty(&channel->awaiting_credit))
        start_on_disk(container_of(list_pop(&channel->awaiting_credit), struct leg, waiting));
}

static void record_latency(struct leg *leg, enum side side, int error, uint64_t now)
{
    const struct copy_io *io = &leg->io;
    enum latency_source source = side == SIDE_REMOTE ? LATENCY_REMOTE : LATENCY_LOCAL;

    /* Giving up on a copy shows the least that it would have taken. */
    if (leg->measured && (io->op == IO_READ || io->op == IO_WRITE) &&
        (error == 0 || error == -ECANCELED))
        live_histogram_record(
            &leg->transfer->channel->latency[source][io_class_of(io->op == IO_WRITE, io->length)],
            now - io->submitted);
}

static void leg_done(struct copy_io *io, int error)
{
    struct leg *leg = container_of(io, struct leg, io);
    bool on_disk = io->buffer == &leg->held;
    uint64_t now = on_disk ? loop_now(leg->transfer->channel->loop) : io->answered;

    if (on_disk)
        end_on_disk(leg, error);
    leg->error = error;
    record_latency(leg, side_of(leg), error, now);
    transfer_leg_ended(leg->transfer, side_of(leg), now);
}

void leg_send(struct transfer *transfer, enum side side, enum io_op op, unsigned flags,
              struct extent extent, struct buffer **buffer, uint64_t now)
{
    struct volume_channel *channel = transfer->channel;
    struct leg *leg = &transfer->legs[side];
    struct copy *copy = channel->volume->copies[side];

    leg->owners = buffer;
    leg->measured = !transfer->bg_io || transfer->bg_io->probe;
    leg->io.op = op;
    leg->io.flags = flags | (transfer->bg_io ? IO_BACKGROUND : 0U);
    leg->io.offset = extent.offset;
    leg->io.length = (uint32_t)extent.length;
    leg->io.buffer = buffer;
    leg->io.submitted = now;
    leg->io.postponed = NULL;
    transfer->phase = TRANSFER_SENT;
    transfer->sent |= SIDE_BIT(side);
    transfer->pending |= SIDE_BIT(side);
    transfer->succeeded &= ~SIDE_BIT(side);
    if (copy->ops->cancel)
        copy->ops->submit(copy, channel->worker, &leg->io);
    else if (channel->disk_credits > 0)
        start_on_disk(leg);
    else
        list_append(&channel->awaiting_credit, &leg->waiting);
}

void leg_cancel(struct transfer *transfer, enum side side)
{
    struct leg *leg = &transfer->legs[side];
    struct copy *copy = copy_of(leg);

    leg->owners = NULL;
    if (copy->ops->cancel) {
        copy->ops->cancel(copy, transfer->channel->worker, &leg->io);
    } else if (list_linked(&leg->waiting)) {
        list_remove(&leg->waiting);
        leg->error = -ECANCELED;
        transfer->pending &= ~SIDE_BIT(side);
    }
}

void leg_init(struct leg *leg, struct transfer *transfer)
{
    leg->transfer = transfer;
    leg->io.done = leg_done;
    list_init(&leg->io.link);
    list_init(&leg->waiting);
}
