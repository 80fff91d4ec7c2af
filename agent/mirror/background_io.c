/* Background I/O on worker 0: reading, flushing, copying and comparing, a buffer at a time. */
#include <errno.h>
#include <isa-l/crc64.h>
#include <string.h>

#include "agent/mirror/data_path.h"

#define COMPARE_UNIT 512

static struct extent current_piece(const struct transfer *transfer)
{
    struct extent whole = transfer->range.extent;

    return (struct extent){
        whole.offset + transfer->progress,
        min_u64(whole.length - transfer->progress, transfer->piece_size),
    };
}

static bool is_last_piece(const struct transfer *transfer)
{
    return extent_end(current_piece(transfer)) == extent_end(transfer->range.extent);
}

/* The timeout is for telling a silent copy, so each step of a repair gets its own. */
static void restart_clock(struct transfer *transfer, uint64_t now)
{
    transfer->due = time_after(now, transfer->bg_io->timeout);
}

static unsigned sides_read(const struct background_io *bg_io)
{
    if (bg_io->kind == BG_IO_FLUSH)
        return 0;
    return bg_io->kind == BG_IO_COMPARE ? BOTH_SIDES : SIDE_BIT(bg_io->side);
}

static void send_reads(struct transfer *transfer, unsigned source_flags, uint64_t now)
{
    const struct background_io *bg_io = transfer->bg_io;

    transfer->sent = 0;
    transfer->succeeded = 0;
    for (enum side side = 0; side < SIDES; side++)
        if (sides_read(bg_io) & SIDE_BIT(side))
            leg_send(transfer, side, IO_READ, side == bg_io->side ? source_flags : 0,
                     current_piece(transfer), &transfer->buffers[side], now);
}

static void read_piece(struct transfer *transfer, uint64_t now)
{
    send_reads(transfer, transfer->bg_io->kind == BG_IO_READ ? 0 : IO_SETTLED, now);
}

static void write_piece(struct transfer *transfer, unsigned flags, uint64_t now)
{
    enum side source = transfer->bg_io->side;

    transfer_owe(transfer, SIDE_BIT(other_side(source)));
    leg_send(transfer, other_side(source), IO_WRITE, flags, current_piece(transfer),
             &transfer->buffers[source], now);
}

static void begin(struct transfer *transfer, uint64_t now)
{
    struct background_io *bg_io = transfer->bg_io;
    struct extent extent = transfer->range.extent;
    bool dirty = transfer->in_table && dirty_within(&transfer->mirror->dirty, extent);

    if (bg_io->kind == BG_IO_FLUSH) {
        leg_send(transfer, bg_io->side, IO_FLUSH, 0, extent, NULL, now);
    } else if (transfer->range.trailed || (bg_io->kind == BG_IO_COMPARE && dirty)) {
        transfer_answer(transfer, -EBUSY);
    } else if (bg_io->kind == BG_IO_COPY && !dirty) {
        transfer_answer(transfer, 0);
    } else {
        if (bg_io->kind == BG_IO_COPY) {
            /* Before reading: whatever is written after this marks the chunks again. */
            transfer_owe(transfer, SIDE_BIT(other_side(bg_io->side)));
            dirty_clear(&transfer->mirror->dirty, extent);
        }
        restart_clock(transfer, now); /* the wait for the range was no copy's silence */
        read_piece(transfer, now);
    }
}

static void count_differences(struct transfer *transfer)
{
    struct background_io *bg_io = transfer->bg_io;
    struct extent piece = current_piece(transfer);
    const char *remote = transfer->buffers[SIDE_REMOTE]->data;
    const char *local = transfer->buffers[SIDE_LOCAL]->data;

    for (uint64_t at = 0; at < piece.length; at += COMPARE_UNIT) {
        if (memcmp(remote + at, local + at, COMPARE_UNIT) == 0)
            continue;
        if (bg_io->differing_bytes == 0)
            bg_io->first_difference = piece.offset + at;
        bg_io->differing_bytes += COMPARE_UNIT;
    }
}

/* Returns whether it has sent a write. */
static bool use_piece(struct transfer *transfer, bool differs, uint64_t now)
{
    struct background_io *bg_io = transfer->bg_io;
    const void *data = transfer->buffers[bg_io->side]->data;
    uint64_t length = current_piece(transfer).length;

    if (bg_io->kind == BG_IO_READ) {
        if (bg_io->data)
            memcpy((char *)bg_io->data + transfer->progress, data, length);
        else
            bg_io->checksum = crc64_ecma_refl(bg_io->checksum, data, length);
        return false;
    }
    if (bg_io->kind == BG_IO_COPY) {
        write_piece(transfer, 0, now);
        /* The application need not wait for the slower copy. */
        if (is_last_piece(transfer))
            transfer_review_trailing(transfer);
        return true;
    }
    if (!differs)
        return false;
    count_differences(transfer);
    if (!bg_io->repair)
        return false;
    restart_clock(transfer, now);
    write_piece(transfer, IO_FUA, now);
    return true;
}

static void fail(struct transfer *transfer, unsigned culprits, int error)
{
    struct background_io *bg_io = transfer->bg_io;

    bg_io->culprit = first_side(culprits);
    transfer_answer(transfer, error ? error : transfer->legs[bg_io->culprit].error);
}

static bool has_written(const struct transfer *transfer)
{
    enum side destination = other_side(transfer->bg_io->side);

    return (transfer->sent & SIDE_BIT(destination)) &&
           transfer->legs[destination].io.op == IO_WRITE;
}

static bool has_read_a_difference(const struct transfer *transfer)
{
    return transfer->bg_io->kind == BG_IO_COMPARE && transfer->succeeded == BOTH_SIDES &&
           !has_written(transfer) &&
           memcmp(transfer->buffers[SIDE_REMOTE]->data, transfer->buffers[SIDE_LOCAL]->data,
                  current_piece(transfer).length) != 0;
}

/*
 * What was read cannot count against the other copy if it may yet vanish from the target's cache,
 * or if it may differ because a cache has vanished unnoticed. A flush settles both questions.
 */
static bool needs_flush(const struct transfer *transfer, bool differs)
{
    enum side side = transfer->bg_io->side;
    const struct leg *source = &transfer->legs[side];

    if (!(transfer->sent & SIDE_BIT(side)) || !(source->io.flags & IO_SETTLED) ||
        has_written(transfer))
        return false;
    return (side == SIDE_REMOTE && source->error == -EAGAIN) || differs;
}

/* While the range stays held, nothing can unsettle it again before it is read. */
static void flush_source(struct transfer *transfer, uint64_t now)
{
    restart_clock(transfer, now);
    transfer->bg_io->flushing = true;
    transfer->sent = 0;
    transfer->succeeded = 0;
    leg_send(transfer, transfer->bg_io->side, IO_FLUSH, 0, (struct extent){0}, NULL, now);
}

/* The local flush cannot be called back. The background I/O outlasts it, but holds up no write for
 * it. */
static void await_local_flush(struct transfer *transfer, uint64_t now)
{
    struct volume_channel *channel = transfer->channel;

    if (transfer->in_table && range_is_wanted(&channel->volume->ranges, &transfer->range))
        transfer_leave_table(transfer);
    restart_clock(transfer, now);
    loop_timer_by(channel->loop, &channel->timer, transfer->due);
}

static void read_again(struct transfer *transfer, uint64_t now)
{
    transfer->bg_io->flushing = false;
    restart_clock(transfer, now);
    if (transfer->in_table)
        send_reads(transfer, 0, now);
    else
        transfer_answer(transfer, -EBUSY);
}

/* In this order: a lost cache is marked dirty before the doubt is withdrawn. */
static bool may_differ(const struct transfer *transfer)
{
    return cache_loss_is_open(transfer, BOTH_SIDES) ||
           dirty_within(&transfer->mirror->dirty, transfer->range.extent);
}

static void continue_with_legs_done(struct transfer *transfer, uint64_t now)
{
    unsigned failed = transfer->sent & ~transfer->succeeded;
    bool differs = has_read_a_difference(transfer);

    if (needs_flush(transfer, differs)) {
        if (differs && !may_differ(transfer))
            transfer->bg_io->saw_difference = true;
        flush_source(transfer, now);
        return;
    }
    if (failed) {
        fail(transfer, failed, 0);
        return;
    }
    if (transfer->in_table && is_reserved(transfer)) {
        transfer_answer(transfer, -ECANCELED);
        return;
    }
    if (transfer->bg_io->flushing) {
        read_again(transfer, now);
        return;
    }
    if (differs && may_differ(transfer)) {
        transfer_answer(transfer, -EBUSY);
        return;
    }
    if (transfer->bg_io->kind != BG_IO_FLUSH && !has_written(transfer) &&
        use_piece(transfer, differs, now))
        return;
    if (is_last_piece(transfer)) {
        transfer_answer(transfer, 0);
        return;
    }
    if (transfer->bg_io->kind == BG_IO_COMPARE)
        transfer->owed = 0;
    transfer->progress += current_piece(transfer).length;
    /* If the next piece cannot even start, the copy still counts as missed. */
    transfer->succeeded = 0;
    read_piece(transfer, now);
}

static void take_step(struct transfer *transfer, uint64_t now)
{
    const struct background_io *bg_io = transfer->bg_io;
    struct volume_channel *channel = transfer->channel;

    loop_timer_by(channel->loop, &channel->timer, transfer->due);
    if (transfer->phase == TRANSFER_ENTERED)
        begin(transfer, now);
    else if (transfer->phase == TRANSFER_SENT && !transfer->pending)
        continue_with_legs_done(transfer, now);
    else if (now >= transfer->due && bg_io->flushing && bg_io->side == SIDE_LOCAL)
        await_local_flush(transfer, now);
    else if (now >= transfer->due)
        fail(transfer, transfer->pending, transfer->pending ? -ETIMEDOUT : -EBUSY);
}

/* It may hold a range that the application needs, so it does not wait for a postponed leg. */
static void advance(struct transfer *transfer, uint64_t now)
{
    take_step(transfer, now);
    for (enum side side = 0; transfer->bg_io && side < SIDES; side++)
        if ((transfer->pending & SIDE_BIT(side)) && transfer->legs[side].io.postponed)
            fail(transfer, SIDE_BIT(side), -EBUSY);
}

static void start_on_worker(struct task *task)
{
    struct background_io *bg_io = container_of(task, struct background_io, start);
    struct volume_channel *channel = &bg_io->volume->channels[0];
    uint64_t now = loop_now(channel->loop);
    unsigned buffers = (unsigned)__builtin_popcount(sides_read(bg_io));
    struct transfer *transfer;

    if (channel->background_buffers < buffers) {
        bg_io->error = -EBUSY;
        loop_post(bg_io->volume->params.loops->control, &bg_io->finish);
        return;
    }
    transfer = transfer_take(channel, bg_io->extent, advance);
    transfer->bg_io = bg_io;
    channel->background_buffers -= buffers;
    for (enum side side = 0; side < SIDES; side++)
        transfer->buffers[side] =
            sides_read(bg_io) & SIDE_BIT(side) ? buffer_take(channel->pool) : NULL;
    restart_clock(transfer, now);
    transfer->piece_size = bg_io->volume->max_transfer;
    if (bg_io->of_mirror)
        transfer_join_mirror(transfer);
    if (bg_io->kind == BG_IO_COPY || bg_io->kind == BG_IO_COMPARE)
        transfer_enter(transfer);
    advance(transfer, now);
}

void bg_io_return_buffers(struct transfer *transfer)
{
    for (enum side side = 0; side < SIDES; side++) {
        if (!transfer->buffers[side])
            continue;
        buffer_release(transfer->buffers[side]);
        transfer->channel->background_buffers++;
    }
}

static void finish_on_control(struct task *task)
{
    struct background_io *bg_io = container_of(task, struct background_io, finish);
    struct volume *volume = bg_io->volume;

    bg_io->running = false;
    bg_io->flushing = false;
    volume->bg_ios--;
    volume->mirror_bg_ios -= bg_io->of_mirror;
    bg_io->done(bg_io);
}

void bg_io_start(struct volume *volume, struct background_io *bg_io)
{
    bg_io->volume = volume;
    bg_io->running = true;
    bg_io->started = loop_now(volume->params.loops->control);
    bg_io->differing_bytes = 0;
    volume->bg_ios++;
    volume->mirror_bg_ios += bg_io->of_mirror;
    task_init(&bg_io->start, start_on_worker);
    task_init(&bg_io->finish, finish_on_control);
    loop_post(volume->channels[0].loop, &bg_io->start);
}
