/*
 * The short way through a volume, for a request that needs only the remote and gets its answer
 * there: any read while the remote is complete, and a write without a mirror. It leaves the same
 * state as request.c would, so that file can take over at any point.
 */
#include "agent/volume/steps.h"

#define REMOTE_ALONE SIDE_BIT(SIDE_REMOTE)

static ALWAYS_INLINE bool ends_routinely(const struct transfer *transfer, bool write)
{
    const struct volume *volume = transfer->lane->volume;
    const struct request *request = transfer->request;
    const struct buffer *buffer = transfer->legs[SIDE_REMOTE].io.buffer;

    /* Two references: the request's and the leg's, and none of an abandoned attempt. */
    return request && transfer->sent == REMOTE_ALONE && buffer == request->buffer &&
           buffer->references == 2 &&
           (!write || (volume->mode == REMOTE_ALONE && transfer->losses == volume->losses));
}

static ALWAYS_INLINE void finish(struct copy_io *io, int error, bool write)
{
    struct transfer *transfer = container_of(io, struct transfer, legs[SIDE_REMOTE].io);
    struct volume_lane *lane = transfer->lane;
    struct request *request = transfer->request;
    uint64_t latency =
        io->answered - io->submitted; /* the request's too: it was sent as it arrived */
    uint32_t length = io->length;

    if (unlikely(error || !ends_routinely(transfer, write))) {
        transfer_leg_done(io, error);
        return;
    }
    buffer_release(io->buffer);
    io->buffer = NULL;
    if (write) {
        range_leave(&lane->volume->ranges, &transfer->range);
        transfer->in_table = false;
    }
    live_histogram_record(&lane->latency[LATENCY_REMOTE][io_class_of(write, length)], latency);
    record_success(lane, write, length, latency);
    transfer->pending = 0;
    transfer->request = NULL;
    transfer_put_back(transfer);
    lane->pool->serving--;
    counter_add(&lane->requests, UINT64_MAX);
    if (unlikely(!list_empty(&lane->backlog)))
        loop_defer(lane->loop, &lane->deliver);
    request->done(request, 0);
}

static void read_done(struct copy_io *io, int error)
{
    finish(io, error, false);
}

static void mirrored_read_done(struct copy_io *io, int error)
{
    if (likely(readable_sides(container_of(io, struct transfer, legs[SIDE_REMOTE].io)) &
               REMOTE_ALONE))
        finish(io, error, false);
    else
        transfer_leg_done(io, error);
}

static void write_done(struct copy_io *io, int error)
{
    finish(io, error, true);
}

static ALWAYS_INLINE void start(struct volume_lane *lane, struct request *request, bool write,
                                uint64_t now)
{
    struct volume *volume = lane->volume;
    struct extent extent = {request->offset, request->length};
    struct transfer *transfer =
        transfer_take(lane, extent, write ? request_advance_change : request_advance_read);
    struct leg *leg = &transfer->legs[SIDE_REMOTE];
    bool has_range;
    unsigned mode;

    transfer->request = request;
    lane->pool->serving++;
    has_range = !write || transfer_enter(transfer);
    mode = volume->mode; /* only now: a promotion changes it while the range table is paused */
    if (unlikely(!has_range || (write ? mode != REMOTE_ALONE : !(mode & REMOTE_ALONE)))) {
        transfer->advance(transfer, now);
        return;
    }
    transfer->due = now + volume->mirror_timeout;
    leg->io.done = write ? write_done : read_done;
    if (write) {
        transfer->losses = volume->losses;
    } else if (mode & MODE_MIRRORED) {
        leg->io.done = mirrored_read_done;
        transfer_join_mirror(transfer);
        if (unlikely(!(readable_sides(transfer) & REMOTE_ALONE))) {
            transfer->advance(transfer, now);
            return;
        }
        loop_timer_by(lane->loop, &lane->timer, transfer->due);
    }
    leg->io.op = write ? IO_WRITE : IO_READ;
    leg->io.flags = write ? request->flags : 0;
    leg->io.buffer = buffer_hold(request->buffer);
    leg->io.fence_patience = fence_patience(volume, mode);
    leg->measured = true;
    transfer_submit(transfer, SIDE_REMOTE, extent, now);
}

void volume_submit(struct volume *volume, unsigned worker, struct request *request)
{
    struct volume_lane *lane = &volume->lanes[worker];
    uint64_t now = loop_now(lane->loop);
    bool at_once = list_empty(&lane->backlog) && !list_empty(&lane->unused) &&
                   has_buffers_to_spare(lane) && !volume->failing;

    request->arrived = now;
    counter_add(&lane->requests, 1);
    if (at_once && request->op == IO_READ)
        start(lane, request, false, now);
    else if (at_once && request->op == IO_WRITE)
        start(lane, request, true, now);
    else
        volume_lane_submit(lane, request);
}
