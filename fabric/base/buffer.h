/*
 * A volume's I/O buffers: one block of memory, registered once per RDMA device and divided among
 * the workers. Whoever can still touch a buffer holds a reference. A pool and its buffers belong
 * to one worker, so nothing here locks.
 *
 * A pool cannot run dry. Each request owns one buffer, and background and label I/O, which are
 * worker 0's, a few. Any other reference is an attempt's, which first takes one of its copy's
 * credits, and each credit is backed by a buffer.
 */
#pragma once

#include <stdint.h>

#include "fabric/base/loop.h"
#include "fabric/base/speed.h"

struct memory_region {
    void *base;
    size_t size;
};

struct buffer {
    _Alignas(CACHE_LINE) void *data; /* page-aligned */
    struct buffer_pool *pool;
    struct buffer *next_free;
    unsigned references;
};

struct buffer_pool {
    _Alignas(CACHE_LINE) struct buffer *free;
    unsigned free_count;
};
ASSERT_WHOLE_LINES(struct buffer_pool);

struct buffer_arena {
    struct memory_region memory;
    uint32_t buffer_size;
    unsigned depth;   /* requests a worker takes at once */
    unsigned credits; /* of each copy, on each worker */
    struct buffer *buffers;
    struct buffer_pool *pools; /* one a worker */
    void *zeroes;              /* one more buffer's worth in `memory`, shared and never written */
};

#define BACKGROUND_BUFFERS 12
#define LABEL_BUFFERS 8
/* Beyond one for each request: for early retries, probes and background I/O. */
#define SPARE_CREDITS 16

static inline unsigned credits_for(unsigned depth)
{
    return depth + SPARE_CREDITS;
}

static inline unsigned buffers_in_pool(unsigned worker, unsigned depth, unsigned credits)
{
    return depth + 2 * credits + (worker == 0 ? BACKGROUND_BUFFERS + 2 * LABEL_BUFFERS : 0);
}

size_t buffer_arena_size(unsigned workers, unsigned depth, unsigned credits, uint32_t buffer_size);
int buffer_arena_create(const struct loops *loops, unsigned depth, unsigned credits,
                        uint32_t buffer_size, struct buffer_arena **ret_arena);
void buffer_arena_free(struct buffer_arena *arena);

/* Returns a buffer with one reference. Only for a request, background I/O or a credit. */
struct buffer *buffer_take(struct buffer_pool *pool);
/* For buffer_release(): drops the last reference. */
void buffer_recycle(struct buffer *buffer);
/* Whether anyone besides the caller can still touch it. */
bool buffer_is_shared(const struct buffer *buffer);

static inline struct buffer *buffer_ref(struct buffer *buffer)
{
    buffer->references++;
    return buffer;
}

static inline void buffer_release(struct buffer *buffer)
{
    if (buffer->references > 1)
        buffer->references--;
    else
        buffer_recycle(buffer);
}

/* For an attempt that has its credit. A read gets a buffer that no other attempt can touch. */
static inline struct buffer *buffer_for_attempt(struct buffer *owners, bool read)
{
    return read && buffer_is_shared(owners) ? buffer_take(owners->pool) : buffer_ref(owners);
}

/* Gives up the reference at `*slot`, and puts the caller's there. */
static inline void buffer_replace(struct buffer **slot, struct buffer *buffer)
{
    buffer_release(*slot);
    *slot = buffer;
}
