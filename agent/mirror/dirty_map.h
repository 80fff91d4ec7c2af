/* The chunks that the incomplete copy lacks: a bit each, in at most 8 MiB. From any thread. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "fabric/base/extent.h"

struct dirty_map {
    uint64_t size; /* of the volume */
    unsigned chunk_shift;
    size_t word_count;
    _Atomic uint64_t *words;
    _Atomic int64_t dirty_chunks;
};

/* These two are part of the stored format. */
unsigned dirty_chunk_shift(uint64_t volume_size);
size_t dirty_word_count(uint64_t volume_size);

/* `words` are dirty_word_count() zeroes, and stay the caller's. */
void dirty_map_init(struct dirty_map *map, uint64_t volume_size, _Atomic uint64_t *words);

/* Both affect every chunk that the extent touches. */
void dirty_mark(struct dirty_map *map, struct extent extent);
void dirty_clear(struct dirty_map *map, struct extent extent);
bool dirty_within(const struct dirty_map *map, struct extent extent);
uint64_t dirty_chunks(const struct dirty_map *map);
uint64_t dirty_bytes(const struct dirty_map *map);
/* The first dirty run from `offset` on: one chunk, or several up to `most` bytes. Empty if none. */
struct extent dirty_next(const struct dirty_map *map, uint64_t offset, uint64_t most);
/* The first run within `extent` that is not dirty, of up to `most` bytes. Empty if none. */
struct extent dirty_next_clean(const struct dirty_map *map, struct extent extent, uint64_t most);

/* Adds the words of another map of this size. */
void dirty_merge(struct dirty_map *map, const _Atomic uint64_t *words);
/* The same for those of a volume of any size. */
void dirty_merge_scaled(struct dirty_map *map, uint64_t volume_size, _Atomic uint64_t *words);
/* As little-endian words. Importing adds to what is marked. */
void dirty_export(const struct dirty_map *map, uint64_t *words);
void dirty_import(struct dirty_map *map, const uint64_t *words);
