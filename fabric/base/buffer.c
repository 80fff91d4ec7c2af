#include "fabric/base/buffer.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "fabric/base/pages.h"

/* In the pools of the workers below this one. */
static size_t buffers_before(unsigned worker, unsigned depth, unsigned credits)
{
    size_t count = 0;

    for (unsigned i = 0; i < worker; i++)
        count += buffers_in_pool(i, depth, credits);
    return count;
}

size_t buffer_arena_size(unsigned workers, unsigned depth, unsigned credits, uint32_t buffer_size)
{
    return (buffers_before(workers, depth, credits) + 1) * buffer_size; /* and the zeroes */
}

static void fill_pool(struct buffer_arena *arena, unsigned worker)
{
    struct buffer_pool *pool = &arena->pools[worker];
    size_t first = buffers_before(worker, arena->depth, arena->credits);

    for (size_t i = 0; i < buffers_in_pool(worker, arena->depth, arena->credits); i++) {
        size_t index = first + i;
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
    size_t count = buffers_before(loops->worker_count, depth, credits);

    if (!arena)
        return -ENOMEM;
    arena->buffer_size = buffer_size;
    arena->depth = depth;
    arena->credits = credits;
    arena->buffers = calloc_lines(count, sizeof(*arena->buffers));
    arena->pools = calloc_lines(loops->worker_count, sizeof(*arena->pools));
    arena->memory.size = buffer_arena_size(loops->worker_count, depth, credits, buffer_size);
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
