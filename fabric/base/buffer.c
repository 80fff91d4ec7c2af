#include "fabric/base/buffer.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "fabric/base/pages.h"

static void fill_pool(struct buffer_arena *arena, unsigned worker)
{
    struct buffer_pool *pool = &arena->pools[worker];

    for (size_t i = 0; i < arena->per_worker; i++) {
        size_t index = (size_t)worker * arena->per_worker + i;
        struct buffer *buffer = &arena->buffers[index];

        buffer->data = (char *)arena->memory.base + index * arena->buffer_size;
        buffer->pool = pool;
        buffer_release(buffer_ref(buffer));
    }
}

int buffer_arena_create(const struct loops *loops, unsigned depth, unsigned credits,
                        uint32_t buffer_size, struct buffer_arena **ret_arena)
{
    struct buffer_arena *arena = calloc(1, sizeof(*arena));
    size_t count;

    if (!arena)
        return -ENOMEM;
    arena->buffer_size = buffer_size;
    arena->depth = depth;
    arena->credits = credits;
    arena->per_worker = buffers_per_worker(depth, credits);
    count = (size_t)loops->worker_count * arena->per_worker;
    arena->buffers = calloc_lines(count, sizeof(*arena->buffers));
    arena->pools = calloc_lines(loops->worker_count, sizeof(*arena->pools));
    arena->memory.size = (count + 1) * buffer_size;
    arena->memory.base = pages_allocate(arena->memory.size);
    if (!arena->buffers || !arena->pools || !arena->memory.base) {
        buffer_arena_free(arena);
        return -ENOMEM;
    }
    arena->zeroes = (char *)arena->memory.base + count * buffer_size;
    for (unsigned worker = 0; worker < loops->worker_count; worker++)
        fill_pool(arena, worker);
    *ret_arena = arena;
    return 0;
}

void buffer_arena_free(struct buffer_arena *arena)
{
    if (!arena)
        return;
    pages_free(arena->memory.base, arena->memory.size);
    free(arena->pools);
    free(arena->buffers);
    free(arena);
}

struct buffer *buffer_take(struct buffer_pool *pool)
{
    struct buffer *buffer = pool->free;

    assert(buffer);
    pool->free = buffer->next_free;
    pool->free_count--;
    return buffer_ref(buffer);
}

void buffer_recycle(struct buffer *buffer)
{
    struct buffer_pool *pool = buffer->pool;

    assert(buffer->references == 1);
    buffer->references = 0;
    buffer->next_free = pool->free;
    pool->free = buffer;
    pool->free_count++;
}

bool buffer_is_shared(const struct buffer *buffer)
{
    return buffer->references > 1;
}
