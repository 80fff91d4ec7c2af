/* A transfer's I/O on one copy. */
#include <errno.h>

#include "agent/mirror/data_path.h"

static void record_latency(struct leg *leg, enum side side, int error)
{
    const struct copy_io *io = &leg->io;

    /* Giving up on a copy shows the least that it would have taken. */
    if (leg->measured && (io->op == IO_READ || io->op == IO_WRITE) &&
        (error == 0 || error == -ECANCELED))
        live_histogram_record(
            &leg->transfer->channel
                 ->latency[LATENCY_OF(side)][io_class_of(io->op == IO_WRITE, io->length)],
            io->answered - io->submitted);
}

static void leg_done(struct copy_io *io, int error)
{
    struct leg *leg = container_of(io, struct leg, io);
    enum side side = (enum side)(leg - leg->transfer->legs);

    leg->error = error;
    record_latency(leg, side, error);
    transfer_leg_ended(leg->transfer, side, io->answered);
}

void leg_send(struct transfer *transfer, enum side side, enum io_op op, unsigned flags,
              struct extent extent, struct buffer **buffer, uint64_t now)
{
    struct volume_channel *channel = transfer->channel;
    struct leg *leg = &transfer->legs[side];
    struct copy *copy = channel->volume->copies[side];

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
    copy->ops->submit(copy, channel->worker, &leg->io);
}

void leg_cancel(struct transfer *transfer, enum side side)
{
    struct copy *copy = transfer->channel->volume->copies[side];

    copy->ops->cancel(copy, transfer->channel->worker, &transfer->legs[side].io);
}

void leg_init(struct leg *leg, struct transfer *transfer)
{
    leg->transfer = transfer;
    leg->io.done = leg_done;
    list_init(&leg->io.link);
}
