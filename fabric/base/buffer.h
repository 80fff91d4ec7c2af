/*
 * A volume's I/O buffers: one block of memory, registered once per RDMA device and divided among
 * the workers. Whoever can still touch a buffer holds a reference. A pool and its buffers belong
 * to one worker, so nothing here locks.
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
    _Alignas(CACHE_LINE / 2) void *data; /* page-aligned */
    struct buffer_pool *pool;
    struct buffer *next_free;
    unsigned references;
};

struct buffer_pool {
    _Alignas(CACHE_LINE) struct buffer *free;
    unsigned free_count;
    unsigned serving; /* requests under way: each may need a free buffer, so others leave them */
    struct loop *loop;
    struct task *on_free; /* if set, deferred once when a buffer next comes back */
};
ASSERT_WHOLE_LINES(struct buffer_pool);

struct buffer_arena {
    struct memory_region memory;
    uint32_t buffer_size;
    unsigned depth;      /* requests a worker takes at once */
    unsigned per_worker; /* buffers in each pool */
    struct buffer *buffers;
    struct buffer_pool *pools; /* one a worker */
    void *zeroes;              /* one more buffer's worth in `memory`, shared and never written */
};

/*
 * Each request has a buffer, and another in reserve in case a silent copy keeps the first.
 * These come on top, for early retries, probes and background copying.
 */
#define BUFFER_EXTRAS 24

static inline unsigned buffers_per_worker(unsigned depth)
{
    return 2 * depth + BUFFER_EXTRAS;
}

int buffer_arena_create(const struct loops *loops, unsigned depth, uint32_t buffer_size,
                        struct buffer_arena **ret_arena);
void buffer_arena_free(struct buffer_arena *arena);

/* A pool of one buffer outside the arena. It is not registered, so no path may be given it. */
struct lone_buffer {
    struct buffer_pool pool;
    struct buffer buffer;
    size_t size;
};

int lone_buffer_init(struct lone_buffer *lone, size_t size);
void lone_buffer_done(struct lone_buffer *lone);

/* Returns a buffer with one reference, or NULL unless more than `reserve` are free. */
struct buffer *buffer_take(struct buffer_pool *pool, unsigned reserve);
/* For buffer_release(): drops the last reference. */
void buffer_recycle(struct buffer *buffer);
/* Whether anyone besides the caller can still touch it. */
bool buffer_is_shared(const struct buffer *buffer);

static inline struct buffer *buffer_hold(struct buffer *buffer)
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
