/* A volume's regions, which the metadata's bitmaps stand for. */
#pragma once

#include "agent/mirror/mirror_state.h"

static inline bool region_is_set(const uint64_t *words, uint64_t region)
{
    return words[region / 64] >> (region % 64) & 1;
}

static inline void region_set(uint64_t *words, uint64_t region, bool value)
{
    uint64_t bit = UINT64_C(1) << (region % 64);

    words[region / 64] = value ? words[region / 64] | bit : words[region / 64] & ~bit;
}

static inline bool regions_any(const uint64_t *words)
{
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        if (words[i])
            return true;
    return false;
}

static inline uint64_t region_count(const struct mirror *mirror)
{
    return ((mirror->saved.binding.size - 1) >> mirror->link.region_shift) + 1;
}

static inline struct extent region_extent(const struct mirror *mirror, uint64_t region)
{
    unsigned shift = mirror->link.region_shift;
    uint64_t offset = region << shift;

    return (struct extent){offset,
                           min_u64(UINT64_C(1) << shift, mirror->saved.binding.size - offset)};
}

/* Every region that the extent touches. */
static inline void regions_set(const struct mirror *mirror, uint64_t *words, struct extent extent,
                               bool value)
{
    unsigned shift = mirror->link.region_shift;
    uint64_t end = min_u64(((extent_end(extent) - 1) >> shift) + 1, region_count(mirror));

    for (uint64_t region = extent.offset >> shift; region < end; region++)
        region_set(words, region, value);
}
