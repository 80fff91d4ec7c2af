#include "agent/mirror/dirty_map.h"

#include <endian.h>

#define CHUNK_SHIFT_LEAST 12
#define CHUNKS_MOST (UINT64_C(1) << 26)

static uint64_t chunks_covering(uint64_t bytes, unsigned shift)
{
    return bytes ? ((bytes - 1) >> shift) + 1 : 0;
}

unsigned dirty_chunk_shift(uint64_t volume_size)
{
    unsigned shift = CHUNK_SHIFT_LEAST;

    while (chunks_covering(volume_size, shift) > CHUNKS_MOST)
        shift++;
    return shift;
}

size_t dirty_word_count(uint64_t volume_size)
{
    return (chunks_covering(volume_size, dirty_chunk_shift(volume_size)) + 63) / 64;
}

void dirty_map_init(struct dirty_map *map, uint64_t volume_size, _Atomic uint64_t *words)
{
    *map = (struct dirty_map){
        .size = volume_size,
        .chunk_shift = dirty_chunk_shift(volume_size),
        .word_count = dirty_word_count(volume_size),
    };
    map->words = words;
}

/* Walks the words that an extent touches, giving the bits of each that it covers. */
struct word_walk {
    uint64_t chunk;
    uint64_t end;
    size_t index;
    uint64_t mask;
};

static struct word_walk walk_over(const struct dirty_map *map, struct extent extent)
{
    return (struct word_walk){
        .chunk = extent.offset >> map->chunk_shift,
        .end = chunks_covering(min_u64(extent_end(extent), map->size), map->chunk_shift),
    };
}

static bool walk_on(struct word_walk *walk)
{
    uint64_t count;

    if (walk->chunk >= walk->end)
        return false;
    count = min_u64(64 - walk->chunk % 64, walk->end - walk->chunk);
    walk->index = walk->chunk / 64;
    walk->mask = (UINT64_MAX >> (64 - count)) << (walk->chunk % 64);
    walk->chunk += count;
    return true;
}

static void mark_bits(struct dirty_map *map, size_t index, uint64_t mask)
{
    if (mask & ~map->words[index])
        map->dirty_chunks +=
            __builtin_popcountll(mask & ~atomic_fetch_or(&map->words[index], mask));
}

void dirty_mark(struct dirty_map *map, struct extent extent)
{
    for (struct word_walk walk = walk_over(map, extent); walk_on(&walk);)
        mark_bits(map, walk.index, walk.mask);
}

void dirty_clear(struct dirty_map *map, struct extent extent)
{
    for (struct word_walk walk = walk_over(map, extent); walk_on(&walk);)
        map->dirty_chunks -=
            __builtin_popcountll(walk.mask & atomic_fetch_and(&map->words[walk.index], ~walk.mask));
}

/* The first dirty chunk of the extent, or NEVER. */
static uint64_t first_dirty(const struct dirty_map *map, struct extent extent)
{
    for (struct word_walk walk = walk_over(map, extent); walk_on(&walk);) {
        uint64_t bits = map->words[walk.index] & walk.mask;

        if (bits)
            return walk.index * 64 + (uint64_t)__builtin_ctzll(bits);
    }
    return NEVER;
}

bool dirty_within(const struct dirty_map *map, struct extent extent)
{
    return first_dirty(map, extent) != NEVER;
}

uint64_t dirty_chunks(const struct dirty_map *map)
{
    int64_t chunks = map->dirty_chunks; /* may dip below 0 while a mark races a clear */

    return chunks > 0 ? (uint64_t)chunks : 0;
}

uint64_t dirty_bytes(const struct dirty_map *map)
{
    return min_u64(dirty_chunks(map) << map->chunk_shift, map->size);
}

struct extent dirty_next(const struct dirty_map *map, uint64_t offset, uint64_t most)
{
    uint64_t chunk_size = UINT64_C(1) << map->chunk_shift;
    uint64_t chunk =
        offset < map->size ? first_dirty(map, (struct extent){offset, map->size}) : NEVER;
    struct extent run = {0};

    if (chunk == NEVER)
        return run;
    run = (struct extent){chunk << map->chunk_shift, chunk_size};
    while (run.length + chunk_size <= most &&
           dirty_within(map, (struct extent){extent_end(run), 1}))
        run.length += chunk_size;
    run.length = min_u64(run.length, map->size - run.offset);
    return run;
}

struct extent dirty_next_clean(const struct dirty_map *map, struct extent extent, uint64_t most)
{
    for (struct word_walk walk = walk_over(map, extent); walk_on(&walk);) {
        uint64_t clean = ~map->words[walk.index] & walk.mask;
        struct extent run;
        uint64_t end;

        if (!clean)
            continue;
        run.offset = (walk.index * 64 + (uint64_t)__builtin_ctzll(clean)) << map->chunk_shift;
        run.offset = max_u64(run.offset, extent.offset);
        run.length = min_u64(most, extent_end(extent) - run.offset);
        end = first_dirty(map, run);
        /* A chunk that has just become dirty is the reader's to notice. */
        if (end != NEVER && end << map->chunk_shift > run.offset)
            run.length = (end << map->chunk_shift) - run.offset;
        return run;
    }
    return (struct extent){0};
}

void dirty_merge(struct dirty_map *map, const _Atomic uint64_t *words)
{
    for (struct word_walk walk = walk_over(map, (struct extent){0, map->size}); walk_on(&walk);)
        mark_bits(map, walk.index, words[walk.index] & walk.mask);
}

/* `bits` stand for the chunks from `first` on, in a map with that `shift`. */
static void mark_runs(struct dirty_map *map, uint64_t first, uint64_t bits, unsigned shift)
{
    while (bits) {
        uint64_t run = bits & ~(bits + (bits & -bits));

        dirty_mark(map, (struct extent){(first + (uint64_t)__builtin_ctzll(run)) << shift,
                                        (uint64_t)__builtin_popcountll(run) << shift});
        bits &= ~run;
    }
}

void dirty_merge_scaled(struct dirty_map *map, uint64_t volume_size, _Atomic uint64_t *words)
{
    struct dirty_map other;

    if (volume_size == map->size) {
        dirty_merge(map, words);
        return;
    }
    dirty_map_init(&other, volume_size, words);
    for (struct word_walk walk = walk_over(&other, (struct extent){0, volume_size});
         walk_on(&walk);)
        mark_runs(map, walk.index * 64, words[walk.index] & walk.mask, other.chunk_shift);
}

void dirty_export(const struct dirty_map *map, uint64_t *words)
{
    for (size_t i = 0; i < map->word_count; i++)
        words[i] = htole64(map->words[i]);
}

void dirty_import(struct dirty_map *map, const uint64_t *words)
{
    for (struct word_walk walk = walk_over(map, (struct extent){0, map->size}); walk_on(&walk);)
        mark_bits(map, walk.index, le64toh(words[walk.index]) & walk.mask);
}
