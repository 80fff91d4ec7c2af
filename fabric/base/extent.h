/* Byte ranges of a disk. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "policy/units.h"

struct extent {
    uint64_t offset;
    uint64_t length;
};

static inline uint64_t extent_end(struct extent extent)
{
    return extent.offset + extent.length;
}

static inline bool extents_overlap(struct extent a, struct extent b)
{
    return a.offset < extent_end(b) && b.offset < extent_end(a);
}

/* The least that covers both. */
static inline struct extent extent_hull(struct extent a, struct extent b)
{
    uint64_t offset = min_u64(a.offset, b.offset);

    return (struct extent){offset, max_u64(extent_end(a), extent_end(b)) - offset};
}

/* For two that overlap. */
static inline struct extent extent_common(struct extent a, struct extent b)
{
    uint64_t offset = max_u64(a.offset, b.offset);

    return (struct extent){offset, min_u64(extent_end(a), extent_end(b)) - offset};
}

/* For one that was read from a file. An empty one fits anywhere. */
static inline bool extent_fits(struct extent extent, uint64_t size)
{
    return extent.length == 0 || (extent.offset < size && extent.length <= size - extent.offset);
}

/* An extent in a file that is mapped, and never outlives a boot. A length of 0 is none. */
struct extent_slot {
    _Atomic uint64_t offset;
    _Atomic uint64_t length;
};

static inline void extent_slot_set(struct extent_slot *slot, struct extent extent)
{
    atomic_store_explicit(&slot->offset, extent.offset, memory_order_release);
    /* Second, so that a process killed in between leaves an empty slot, not a wrong one. */
    atomic_store_explicit(&slot->length, extent.length, memory_order_release);
}

static inline void extent_slot_clear(struct extent_slot *slot)
{
    atomic_store_explicit(&slot->length, 0, memory_order_release);
}

#define EXTENT_SET_MAX 256

/* Covers at least what was added: once full, it widens its last extent. */
struct extent_set {
    unsigned count;
    struct extent extents[EXTENT_SET_MAX];
};

static inline void extent_set_add(struct extent_set *set, struct extent extent)
{
    struct extent *last = &set->extents[EXTENT_SET_MAX - 1];

    if (set->count < EXTENT_SET_MAX)
        set->extents[set->count++] = extent;
    else
        *last = extent_hull(*last, extent);
}
