/* The steps that every request takes. They are inline for routine.c, and used by all. */
#pragma once

#include "agent/volume/data_path.h"

/* A change that finds its blocks fenced waits this share of mirror-timeout for the answer. */
#define FENCE_PATIENCE_DIVISOR 10

static inline void count_down(_Atomic uint64_t *counter)
{
    /* Release: once the control loop sees 0, it may free what the count protected. */
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) - 1,
                          memory_order_release);
}

/*
 * A request that a copy keeps needs a fresh buffer to be answered at all. The very last buffer is
 * for one request at a time, so that early retries cannot bring the lane to a stop. A resync that
 * is waited for gets room too.
 */
static inline bool has_buffers_to_spare(const struct volume_lane *lane)
{
    const struct buffer_pool *pool = lane->pool;

    if (likely(pool->free_count > pool->serving + 1 + COPIES_AT_ONCE))
        return true;
    if (pool->serving == 0)
        return pool->free_count > 0;
    return pool->free_count > pool->serving + 1 && !(lane->volume->mode & MODE_AWAIT);
}

/* Zeroing takes time by the byte. A copy gets mirror-timeout for each of these. */
#define ZERO_STRIDE (512 * KIB)

static inline bool is_large_zero(const struct request *request)
{
    return (request->op == IO_ZERO || request->op == IO_DISCARD) && request->length > ZERO_STRIDE;
}

/* A request that had to queue has less left of mirror-timeout, but a copy gets a fair chance. */
static inline uint64_t copy_deadline(const struct volume *volume, const struct request *request,
                                     uint64_t asked)
{
    uint64_t timeout = volume->mirror_timeout;

    if (is_large_zero(request))
        timeout *= (request->length + ZERO_STRIDE - 1) / ZERO_STRIDE;
    return max_u64(request->arrived + timeout, asked + timeout / 2);
}

static inline uint64_t fence_patience(const struct volume *volume, unsigned mode)
{
    if (!(mode & SIDE_BIT(SIDE_LOCAL)))
        return NEVER;
    return mode & SIDE_BIT(SIDE_REMOTE) ? volume->mirror_timeout / FENCE_PATIENCE_DIVISOR : 0;
}

static inline bool is_reserved(const struct transfer *transfer)
{
    return transfer->mirror && transfer->mirror->conflict;
}

static inline bool copies_disagree(const struct transfer *transfer)
{
    return is_reserved(transfer) || (transfer->mirror && transfer->mirror->differs);
}

/* The complete copies, but for one that may have lost its cache while the other has not. */
static inline unsigned readable_sides(const struct transfer *transfer)
{
    const struct volume *volume = transfer->lane->volume;
    const struct copy *remote = volume->copies[SIDE_REMOTE];
    /* In this order: each of the three takes over before the one above it is withdrawn. */
    unsigned unproven = remote && remote->unproven ? SIDE_BIT(SIDE_REMOTE) : 0;
    unsigned doubted = transfer->mirror ? transfer->mirror->doubted : 0;
    unsigned mode = volume->mode;
    unsigned complete = mode & BOTH_SIDES;

    if (unlikely(copies_disagree(transfer)))
        return SIDE_BIT(first_side(complete));
    /* The promoted copy will make good the loss, so no flush would report an old answer. */
    if (unlikely(mode & MODE_PROMOTING))
        return complete & ~doubted & ~unproven;
    if (complete & ~doubted)
        complete &= ~doubted;
    return complete & ~unproven ? complete & ~unproven : complete;
}

static inline struct transfer *transfer_take(struct volume_lane *lane, struct extent extent,
                                             void (*advance)(struct transfer *transfer,
                                                             uint64_t now))
{
    struct transfer *transfer = container_of(lane->unused.next, struct transfer, link);

    list_move(&lane->active, &transfer->link);
    counter_add(&lane->transfers_in_use, 1);
    transfer->advance = advance;
    transfer->phase = TRANSFER_ENTERED;
    transfer->range.extent = extent;
    transfer->range.trailed = false;
    transfer->progress = 0;
    transfer->sent = 0;
    transfer->succeeded = 0;
    transfer->owed = 0;
    return transfer;
}

/* Returns whether it has its range already. */
static inline bool transfer_enter(struct transfer *transfer)
{
    transfer->range.background = transfer->chore != NULL;
    transfer->in_table = true;
    if (!range_enter(&transfer->lane->volume->ranges, &transfer->range))
        transfer->phase = TRANSFER_QUEUED;
    return transfer->phase != TRANSFER_QUEUED;
}

/* None of these legs may be pending. */
static inline void transfer_drop_buffers(struct transfer *transfer, unsigned sides)
{
    for (enum side side = 0; side < SIDES; side++) {
        struct copy_io *io = &transfer->legs[side].io;

        if ((sides & SIDE_BIT(side)) && io->buffer) {
            buffer_release(io->buffer);
            io->buffer = NULL;
        }
    }
}

static inline void transfer_put_back(struct transfer *transfer)
{
    struct volume_lane *lane = transfer->lane;

    list_move_to_front(&lane->unused, &transfer->link);
    if (transfer->mirror) {
        count_down(&lane->mirror_users);
        transfer->mirror = NULL;
    }
    count_down(&lane->transfers_in_use);
}

/* The rest of the leg is filled in. */
static ALWAYS_INLINE void transfer_submit(struct transfer *transfer, enum side side,
                                          struct extent extent, uint64_t now)
{
    struct volume_lane *lane = transfer->lane;
    struct copy *copy = lane->volume->copies[side];
    struct copy_io *io = &transfer->legs[side].io;

    io->offset = extent.offset;
    io->length = (uint32_t)extent.length;
    io->submitted = now;
    transfer->phase = TRANSFER_SENT;
    transfer->sent |= SIDE_BIT(side);
    transfer->pending |= SIDE_BIT(side);
    copy->ops->submit(copy, lane->worker, io);
}

static inline void record_success(struct volume_lane *lane, bool write, uint32_t length,
                                  uint64_t latency)
{
    counter_add(write ? &lane->bytes_written : &lane->bytes_read, length);
    live_histogram_record(&lane->latency[LATENCY_APPLICATION][io_class_of(write, length)], latency);
}
