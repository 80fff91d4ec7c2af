#include "fabric/label/journal_map.h"

#include <assert.h>
#include <string.h>

#include "fabric/label/format.h"

struct journal_entry *journal_map_seek(struct journal_map *map, uint64_t offset)
{
    unsigned low = 0;
    unsigned high = map->count;

    while (low < high) {
        unsigned middle = (low + high) / 2;

        if (extent_end(map->entries[middle].extent) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return &map->entries[low];
}

static struct journal_entry part_of(struct journal_entry entry, uint64_t from, uint64_t to,
                                    const char *data)
{
    if (entry.position != JOURNAL_ZEROES) {
        entry.position += (uint32_t)(from - entry.extent.offset);
        entry.checksum = label_checksum(data + entry.position, to - from);
    }
    entry.extent = (struct extent){from, to - from};
    return entry;
}

void journal_map_put(struct journal_map *map, struct journal_entry entry, const char *data)
{
    uint64_t from = entry.extent.offset;
    uint64_t to = extent_end(entry.extent);
    struct journal_entry *end = map->entries + map->count;
    struct journal_entry *first = journal_map_seek(map, from);
    struct journal_entry *after = first;
    struct journal_entry parts[3];
    size_t count = 0;

    assert(map->count + 2 <= JOURNAL_ENTRIES_MAX);
    while (after < end && after->extent.offset < to)
        after++;
    if (first < after && first->extent.offset < from)
        parts[count++] = part_of(*first, first->extent.offset, from, data);
    parts[count++] = part_of(entry, from, to, data);
    if (first < after && extent_end(after[-1].extent) > to)
        parts[count++] = part_of(after[-1], to, extent_end(after[-1].extent), data);
    memmove(first + count, after, (size_t)(end - after) * sizeof(entry));
    memcpy(first, parts, count * sizeof(entry));
    map->count = (unsigned)(first - map->entries + (end - after)) + (unsigned)count;
}

void journal_map_purge(struct journal_map *map, uint64_t version)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < map->count; i++)
        if (!map->entries[i].erased || map->entries[i].version > version)
            map->entries[kept++] = map->entries[i];
    map->count = kept;
}
