/* What the code on the path of every I/O tells the compiler and the allocator. */
#pragma once

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define unlikely(condition) __builtin_expect(!!(condition), 0)
/* Also for a function that is compiled once for each value of a constant argument. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
/* For rare work, whose registers its caller would otherwise save every time. */
#define OUT_OF_LINE __attribute__((noinline))

/* What one thread writes for every I/O must not share one of these with what another uses. */
#define CACHE_LINE 64

/* For members `first` up to, but not including, `next`. The type must come from calloc_lines(). */
#define ASSERT_OWN_LINES(type, first, next)                                                        \
    static_assert(offsetof(type, first) % CACHE_LINE == 0 &&                                       \
                      offsetof(type, next) % CACHE_LINE == 0,                                      \
                  #type ": " #first " shares a cache line")
/* For a type of which each worker has one, in an array. */
#define ASSERT_WHOLE_LINES(type)                                                                   \
    static_assert(_Alignof(type) % CACHE_LINE == 0, #type " shares a cache line")

/* Like calloc(), but shares no cache line with other memory. The product must not overflow. */
static inline void *calloc_lines(size_t count, size_t size)
{
    size_t total = (count * size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    void *memory = aligned_alloc(CACHE_LINE, total);

    return memory ? memset(memory, 0, total) : NULL;
}
