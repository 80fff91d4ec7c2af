/* Which blocks the journal has newer data for, and where. Entries are in order, and never overlap.
 */
#pragma once

#include "fabric/base/extent.h"

#define JOURNAL_ENTRIES_MAX 640
#define JOURNAL_ZEROES UINT32_MAX

struct journal_entry {
    struct extent extent;
    uint32_t position; /* in the journal's data, or JOURNAL_ZEROES */
    uint32_t checksum;

    /* Not stored. */
    bool erased;      /* it has been replayed, but the newest record may still name it */
    uint64_t version; /* the first of the journal's that has it as it is now */
};

struct journal_map {
    unsigned count;
    struct journal_entry entries[JOURNAL_ENTRIES_MAX];
};

/* Of length 0 for zeroes. */
static inline struct extent journal_entry_data(const struct journal_entry *entry)
{
    if (entry->position == JOURNAL_ZEROES)
        return (struct extent){0};
    return (struct extent){entry->position, entry->extent.length};
}

/* The first entry that ends after `offset`, or the end of the map. */
struct journal_entry *journal_map_seek(struct journal_map *map, uint64_t offset);

#define journal_map_each(entry, map, range)                                                        \
    for (struct journal_entry *entry = journal_map_seek(map, (range).offset);                      \
         entry < (map)->entries + (map)->count && entry->extent.offset < extent_end(range);        \
         entry++)

/*
 * In place of whatever it overlaps. Needs room for two more. `data` is the journal's, from which
 * the checksums of this entry, and of what is left of others, are taken.
 */
void journal_map_put(struct journal_map *map, struct journal_entry entry, const char *data);
/* Removes the entries that were erased by that version. */
void journal_map_purge(struct journal_map *map, uint64_t version);
