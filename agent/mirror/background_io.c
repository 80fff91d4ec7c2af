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
    transfer->due = time_after(now, transfer->chore->timeout);
}

static unsigned sides_read(const struct chore *chore)
{
    if (chore->kind == CHORE_FLUSH)
        return 0;
    return chore->kind == CHORE_COMPARE ? BOTH_SIDES : SIDE_BIT(chore->side);
}

static void send_reads(struct transfer *transfer, unsigned source_flags, uint64_t now)
{
    const struct chore *chore = transfer->chore;

    transfer->sent = 0;
    transfer->succeeded = 0;
    for (enum side side = 0; side < SIDES; side++)
        if (sides_read(chore) & SIDE_BIT(side))
            leg_send(transfer, side, IO_READ, side == chore->side ? source_flags : 0,
                     current_piece(transfer), &transfer->buffers[side], now);
}

static void read_piece(struct transfer *transfer, uint64_t now)
{
    send_reads(transfer, transfer->chore->kind == CHORE_READ ? 0 : IO_SETTLED, now);
}

static void write_piece(struct transfer *transfer, unsigned flags, uint64_t now)
{
    enum side source = transfer->chore->side;

    transfer_owe(transfer, SIDE_BIT(other_side(source)));
    leg_send(transfer, other_side(source), IO_WRITE, flags, current_piece(transfer),
             &transfer->buffers[source], now);
}

static void begin(struct transfer *transfer, uint64_t now)
{
    struct chore *chore = transfer->chore;
    struct extent extent = transfer->range.extent;
    bool dirty = transfer->in_table && dirty_within(&transfer->mirror->dirty, extent);

    if (chore->kind == CHORE_FLUSH) {
        leg_send(transfer, chore->side, IO_FLUSH, 0, extent, NULL, now);
    } else if (transfer->range.trailed || (chore->kind == CHORE_COMPARE && dirty)) {
        transfer_answer(transfer, -EBUSY);
    } else if (chore->kind == CHORE_COPY && !dirty) {
        transfer_answer(transfer, 0);
    } else {
        if (chore->kind == CHORE_COPY) {
            /* Before reading: whatever is written after this marks the chunks again. */
            transfer_owe(transfer, SIDE_BIT(other_side(chore->side)));
            dirty_clear(&transfer->mirror->dirty, extent);
        }
        restart_clock(transfer, now); /* the wait for the range was no copy's silence */
        read_piece(transfer, now);
    }
}

static void count_differences(struct transfer *transfer)
{
    struct chore *chore = transfer->chore;
    struct extent piece = current_piece(transfer);
    const char *remote = transfer->buffers[SIDE_REMOTE]->data;
    const char *local = transfer->buffers[SIDE_LOCAL]->data;

    for (uint64_t at = 0; at < piece.length; at += COMPARE_UNIT) {
        if (memcmp(remote + at, local + at, COMPARE_UNIT) == 0)
            continue;
        if (chore->differing_bytes == 0)
            chore->first_difference = piece.offset + at;
        chore->differing_bytes += COMPARE_UNIT;
    }
}

/* Returns whether it has sent a write. */
static bool use_piece(struct transfer *transfer, bool differs, uint64_t now)
{
    struct chore *chore = transfer->chore;
    const void *data = transfer->buffers[chore->side]->data;
    uint64_t length = current_piece(transfer).length;

    if (chore->kind == CHORE_READ) {
        if (chore->data)
            memcpy((char *)chore->data + transfer->progress, data, length);
        else
            chore->checksum = crc64_ecma_refl(chore->checksum, data, length);
        return false;
    }
    if (chore->kind == CHORE_COPY) {
        write_piece(transfer, 0, now);
        /* The application need not wait for the slower copy. */
        if (is_last_piece(transfer))
            transfer_review_trailing(transfer);
        return true;
    }
    if (!differs)
        return false;
    count_differences(transfer);
    if (!chore->repair)
        return false;
    restart_clock(transfer, now);
    write_piece(transfer, IO_FUA, now);
    return true;
}

static void fail(struct transfer *transfer, unsigned culprits, int error)
{
    struct chore *chore = transfer->chore;

    chore->culprit = first_side(culprits);
    transfer_answer(transfer, error ? error : transfer->legs[chore->culprit].error);
}

static bool has_written(const struct transfer *transfer)
{
    enum side destination = other_side(transfer->chore->side);

    return (transfer->sent & SIDE_BIT(destination)) &&
           transfer->legs[destination].io.op == IO_WRITE;
}

static bool has_read_a_difference(const struct transfer *transfer)
{
    return transfer->succeeded == BOTH_SIDES && !has_written(transfer) &&
           memcmp(transfer->buffers[SIDE_REMOTE]->data, transfer->buffers[SIDE_LOCAL]->data,
                  current_piece(transfer).length) != 0;
}

/*
 * What was read cannot count against the other copy if it may yet vanish from the target's cache,
 * or if it may differ because a cache has vanished unnoticed. A flush settles both questions.
 */
static bool needs_flush(const struct transfer *transfer, bool differs)
{
    enum side side = transfer->chore->side;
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
    transfer->chore->flushing = true;
    transfer->sent = 0;
    transfer->succeeded = 0;
    leg_send(transfer, transfer->chore->side, IO_FLUSH, 0, (struct extent){0}, NULL, now);
}

/* The local flush cannot be called back. The chore outlasts it, but holds up no write for it. */
static void await_local_flush(struct transfer *transfer, uint64_t now)
{
    struct volume_lane *lane = transfer->lane;

    if (transfer->in_table && range_is_wanted(&lane->volume->ranges, &transfer->range))
        transfer_leave_table(transfer);
    restart_clock(transfer, now);
    loop_timer_by(lane->loop, &lane->timer, transfer->due);
}

static void read_again(struct transfer *transfer, uint64_t now)
{
    transfer->chore->flushing = false;
    restart_clock(transfer, now);
    if (transfer->in_table)
        send_reads(transfer, 0, now);
    else
        transfer_answer(transfer, -EBUSY);
}

/* In this order: a lost cache is marked dirty before the doubt is withdrawn. */
static bool may_differ(const struct transfer *transfer)
{
    return transfer->mirror->doubted ||
           dirty_within(&transfer->mirror->dirty, transfer->range.extent);
}

static void continue_with_legs_done(struct transfer *transfer, uint64_t now)
{
    unsigned failed = transfer->sent & ~transfer->succeeded;
    bool differs = has_read_a_difference(transfer);

    if (needs_flush(transfer, differs)) {
        if (differs && !may_differ(transfer))
            transfer->chore->saw_difference = true;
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
    if (transfer->chore->flushing) {
        read_again(transfer, now);
        return;
    }
    if (differs && may_differ(transfer)) {
        transfer_answer(transfer, -EBUSY);
        return;
    }
    if (transfer->chore->kind != CHORE_FLUSH && !has_written(transfer) &&
        use_piece(transfer, differs, now))
        return;
    if (is_last_piece(transfer)) {
        transfer_answer(transfer, 0);
        return;
    }
    if (transfer->chore->kind == CHORE_COMPARE)
        transfer->owed = 0;
    transfer->progress += current_piece(transfer).length;
    /* If the next piece cannot even start, the copy still counts as missed. */
    transfer->succeeded = 0;
    read_piece(transfer, now);
}

static void advance(struct transfer *transfer, uint64_t now)
{
    const struct chore *chore = transfer->chore;
    struct volume_lane *lane = transfer->lane;

    loop_timer_by(lane->loop, &lane->timer, transfer->due);
    if (transfer->phase == TRANSFER_ENTERED)
        begin(transfer, now);
    else if (transfer->phase == TRANSFER_SENT && !transfer->pending)
        continue_with_legs_done(transfer, now);
    else if (now >= transfer->due && chore->flushing && chore->side == SIDE_LOCAL)
        await_local_flush(transfer, now);
    else if (now >= transfer->due)
        fail(transfer, transfer->pending, transfer->pending ? -ETIMEDOUT : -EBUSY);
}

static void start_on_worker(struct task *task)
{
    struct chore *chore = container_of(task, struct chore, start);
    struct volume_lane *lane = &chore->volume->lanes[0];
    uint64_t now = loop_now(lane->loop);
    unsigned buffers = (unsigned)__builtin_popcount(sides_read(chore));
    struct transfer *transfer;

    if (lane->background_buffers < buffers) {
        chore->error = -EBUSY;
        loop_post(chore->volume->params.loops->control, &chore->finish);
        return;
    }
    transfer = transfer_take(lane, chore->extent, advance);
    transfer->chore = chore;
    lane->background_buffers -= buffers;
    for (enum side side = 0; side < SIDES; side++)
        transfer->buffers[side] =
            sides_read(chore) & SIDE_BIT(side) ? buffer_take(lane->pool) : NULL;
    restart_clock(transfer, now);
    transfer->piece_size = chore->volume->max_transfer;
    if (chore->of_mirror)
        transfer_join_mirror(transfer);
    if (chore->kind == CHORE_COPY || chore->kind == CHORE_COMPARE)
        transfer_enter(transfer);
    advance(transfer, now);
}

void chore_return_buffers(struct transfer *transfer)
{
    for (enum side side = 0; side < SIDES; side++) {
        if (!transfer->buffers[side])
            continue;
        buffer_release(transfer->buffers[side]);
        transfer->lane->background_buffers++;
    }
}

static void finish_on_control(struct task *task)
{
    struct chore *chore = container_of(task, struct chore, finish);
    struct volume *volume = chore->volume;

    chore->running = false;
    chore->flushing = false;
    volume->chores--;
    volume->mirror_chores -= chore->of_mirror;
    chore->done(chore);
}

void chore_start(struct volume *volume, struct chore *chore)
{
    chore->volume = volume;
    chore->running = true;
    chore->started = loop_now(volume->params.loops->control);
    chore->differing_bytes = 0;
    volume->chores++;
    volume->mirror_chores += chore->of_mirror;
    task_init(&chore->start, start_on_worker);
    task_init(&chore->finish, finish_on_control);
    loop_post(volume->lanes[0].loop, &chore->start);
}
