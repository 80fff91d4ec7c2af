#include "tests/threads/journal.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/threads/target.h"

struct entry {
    uint64_t stamp;
    uint64_t began;
    uint64_t ended;
    uint64_t latest_start; /* of this write and all that ended before it */
};

struct entries {
    struct entry *at;
    size_t count;
    size_t room;
};

static struct entries writes[RIG_WORKERS_MAX][RIG_BLOCKS];
static struct entries reads[RIG_WORKERS_MAX][RIG_BLOCKS];
/* Relaxed, so it orders no threads. */
static atomic_size_t memory;

static void append(struct entries *entries, struct entry entry)
{
    if (entries->count == entries->room) {
        size_t more = entries->room + 4;

        entries->room += more;
        entries->at = reallocarray(entries->at, entries->room, sizeof(entry));
        REQUIRE(entries->at);
        atomic_fetch_add_explicit(&memory, more * sizeof(entry), memory_order_relaxed);
    }
    entries->at[entries->count++] = entry;
}

void journal_write(unsigned worker, unsigned block, uint64_t stamp, uint64_t began, uint64_t ended)
{
    append(&writes[worker][block], (struct entry){stamp, began, ended, 0});
}

void journal_read(unsigned worker, unsigned block, const uint64_t *words, uint64_t began,
                  uint64_t ended)
{
    for (size_t i = 0; i < RIG_BLOCK / sizeof(*words); i++)
        if (i == 0 || words[i] != words[i - 1])
            append(&reads[worker][block], (struct entry){words[i], began, ended, 0});
}

size_t journal_memory(void)
{
    return atomic_load_explicit(&memory, memory_order_relaxed);
}

static void take_all(struct entries journals[][RIG_BLOCKS], unsigned block, struct entries *all)
{
    for (unsigned worker = 0; worker < RIG_WORKERS_MAX; worker++) {
        struct entries *own = &journals[worker][block];

        for (size_t i = 0; i < own->count; i++)
            append(all, own->at[i]);
        free(own->at);
        *own = (struct entries){0};
    }
}

static int by_end(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return (a->ended > b->ended) - (a->ended < b->ended);
}

static size_t count_ended_before(const struct entries *sorted, uint64_t time)
{
    size_t low = 0, high = sorted->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (sorted->at[middle].ended < time)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool is_explained(const struct entries *sorted, const struct entry *read)
{
    uint64_t replaced_before = sorted->at[count_ended_before(sorted, read->began) - 1].latest_start;

    for (size_t i = count_ended_before(sorted, replaced_before); i < sorted->count; i++)
        if (sorted->at[i].stamp == read->stamp && sorted->at[i].began <= read->ended)
            return true;
    return false;
}

static size_t check_block(unsigned block)
{
    struct entries written = {0}, seen = {0};

    append(&written, (struct entry){0}); /* the disk starts as zeroes */
    take_all(writes, block, &written);
    take_all(reads, block, &seen);
    qsort(written.at, written.count, sizeof(*written.at), by_end);
    for (size_t i = 1; i < written.count; i++)
        written.at[i].latest_start = max_u64(written.at[i].began, written.at[i - 1].latest_start);
    for (size_t i = 0; i < seen.count; i++)
        if (!is_explained(&written, &seen.at[i]))
            rig_fail("block %u held %#" PRIx64 " at %" PRIu64 " ns: stale, or never written there",
                     block, seen.at[i].stamp, seen.at[i].began);
    free(written.at);
    free(seen.at);
    return seen.count;
}

size_t journal_check(void)
{
    size_t count = 0;

    for (unsigned block = 0; block < RIG_BLOCKS; block++)
        count += check_block(block);
    return count;
}

size_t journal_check_with_target(void)
{
    static uint64_t disk[RIG_BLOCKS][RIG_BLOCK / sizeof(uint64_t)];
    uint64_t now = monotonic_now();

    target_copy_disk(disk);
    for (unsigned block = 0; block < RIG_BLOCKS; block++)
        journal_read(0, block, disk[block], now, now);
    return journal_check();
}
