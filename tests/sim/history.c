#include "tests/sim/history.h"

#include <inttypes.h>
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/report.h"
#include "tests/sim/setup.h"

struct version {
    uint32_t stamp;
    enum write_result result; /* once it has ended */
    uint64_t began;
    uint64_t ended;    /* or NEVER */
    uint64_t replaced; /* when readers stopped seeing it, or NEVER */
    bool gone;         /* not even a lost cache brings it back */
    bool at_risk;      /* it was in a cache that was lost */
    bool inherited;    /* unflushed by an earlier daemon */
};

struct block_history {
    struct version *versions;
    uint32_t count;
    uint32_t room;
};

static struct {
    struct sparse blocks;
    uint32_t blank;
    uint64_t first_added; /* blocks that the volume gains are zeroes */
    uint64_t tick;
} history;

#define each_version(at, block)                                                                    \
    for (struct version * (at) = (block)->versions;                                                \
         (at) && (at) < (block)->versions + (block)->count; (at)++)

void history_init(uint32_t blank)
{
    history.blocks = (struct sparse){.item_size = sizeof(struct block_history)};
    history.blank = blank;
    history.first_added = setup.size / setup.block_size;
    history.tick = 1;
}

static void free_block(void *item, uint64_t index, void *context)
{
    (void)index;
    (void)context;
    sim_free(((struct block_history *)item)->versions);
}

void history_done(void)
{
    sparse_each(&history.blocks, free_block, NULL);
    sparse_clear(&history.blocks);
}

uint64_t history_tick(void)
{
    return ++history.tick;
}

static void append(struct block_history *block, struct version version)
{
    if (block->count == block->room) {
        struct version *old = block->versions;

        block->room = block->room ? 2 * block->room : 4;
        block->versions = sim_alloc(block->room * sizeof(version));
        if (old)
            memcpy(block->versions, old, block->count * sizeof(version));
        sim_free(old);
    }
    block->versions[block->count++] = version;
}

static struct block_history *block_at(uint64_t index)
{
    struct block_history *block = sparse_touch(&history.blocks, index);

    if (!block->count)
        append(block,
               (struct version){.stamp = index < history.first_added ? history.blank : STAMP_ZERO,
                                .result = WRITE_DURABLE,
                                .ended = 1,
                                .replaced = NEVER});
    return block;
}

void history_cover(uint64_t size)
{
    for (uint64_t index = 0; index < size / setup.block_size; index++)
        block_at(index);
}

void history_begin_write(uint64_t index, uint32_t stamp, uint64_t began, uint64_t oldest_read)
{
    struct block_history *block = block_at(index);
    uint32_t kept = 0;

    each_version (version, block)
        if (!version->gone || version->replaced > oldest_read)
            block->versions[kept++] = *version;
    block->count = kept;
    append(block,
           (struct version){.stamp = stamp, .began = began, .ended = NEVER, .replaced = NEVER});
}

static void replace_older(struct block_history *block, const struct version *newer)
{
    uint64_t now = history_tick();

    each_version (version, block) {
        if (version->ended < newer->began) {
            version->replaced = min_u64(version->replaced, now);
            version->gone |= newer->result == WRITE_DURABLE;
        }
    }
}

void history_end_write(uint64_t index, uint64_t began, enum write_result result)
{
    struct block_history *block = block_at(index);

    each_version (version, block) {
        if (version->began != began)
            continue;
        version->ended = history_tick();
        version->result = result;
        if (result == WRITE_DURABLE || (result == WRITE_ACKNOWLEDGED && !version->at_risk))
            replace_older(block, version);
    }
}

void history_spoil(uint64_t index, uint32_t stamp)
{
    uint64_t now = history_tick();

    append(block_at(index), (struct version){.stamp = stamp,
                                             .result = WRITE_DOUBTFUL,
                                             .began = now,
                                             .ended = now,
                                             .replaced = NEVER,
                                             .at_risk = true});
}

static void print_versions(const struct block_history *block)
{
    static const char *const results[] = {"doubtful", "acknowledged", "durable"};

    each_version (version, block)
        trace("  stamp %" PRIu32 ": %s%s%s", version->stamp,
              version->ended == NEVER ? "under way" : results[version->result],
              version->replaced == NEVER ? "" : ", replaced", version->gone ? " for good" : "");
}

static bool settled_before(const struct version *version, uint64_t tick)
{
    return version->ended < tick && version->result != WRITE_DOUBTFUL && !version->at_risk;
}

void history_check_read(uint64_t index, uint32_t stamp, uint64_t began)
{
    struct block_history *block = block_at(index);
    bool found = false;
    bool decisive = true;

    each_version (version, block) {
        if (version->replaced > began) {
            found |= version->stamp == stamp;
            decisive &= settled_before(version, began);
        }
    }
    if (!found) {
        print_versions(block);
        sim_fail("wrong data: a read of block %" PRIu64 " returned %s stamp %" PRIu32, index,
                 stamp == STAMP_GARBAGE ? "the garbage" : "stale", stamp);
    }
    if (!decisive)
        return;
    each_version (version, block)
        if (version->stamp != stamp)
            version->replaced = min_u64(version->replaced, history_tick());
}

static void flush_block(void *item, uint64_t index, void *context)
{
    struct block_history *block = item;
    const uint64_t *began = context;

    (void)index;
    each_version (version, block) {
        if (version->ended < *began && version->result == WRITE_ACKNOWLEDGED) {
            version->result = WRITE_DURABLE;
            replace_older(block, version);
        }
    }
}

void history_flushed(uint64_t began)
{
    sparse_each(&history.blocks, flush_block, &began);
}

static void doubt(struct version *version)
{
    if (version->result == WRITE_ACKNOWLEDGED)
        version->result = WRITE_DOUBTFUL;
}

static void lose_block(void *item, uint64_t index, void *context)
{
    struct block_history *block = item;

    (void)index;
    (void)context;
    each_version (version, block) {
        if (version->gone)
            continue;
        version->replaced = NEVER;
        version->at_risk |= version->result != WRITE_DURABLE;
        if (version->inherited)
            doubt(version);
    }
}

void history_cache_lost(void)
{
    sparse_each(&history.blocks, lose_block, NULL);
}

static void disown_block(void *item, uint64_t index, void *context)
{
    struct block_history *block = item;

    (void)index;
    (void)context;
    each_version (version, block) {
        if (version->at_risk)
            doubt(version);
        version->inherited = version->ended != NEVER;
    }
}

static void doubt_block(void *item, uint64_t index, void *context)
{
    struct block_history *block = item;

    (void)index;
    (void)context;
    each_version (version, block)
        doubt(version);
}

void history_flush_failed(void)
{
    sparse_each(&history.blocks, doubt_block, NULL);
}

void history_daemon_gone(void)
{
    sparse_each(&history.blocks, disown_block, NULL);
}

struct copy_check {
    const struct medium *medium;
    const char *name;
    bool current;
    overlay_fn *overlay;
};

static void check_block(void *item, uint64_t index, void *context)
{
    const struct block_history *block = item;
    const struct copy_check *check = context;
    uint32_t durable;
    uint32_t current;
    bool has_durable = false;
    bool has_current = !check->current;

    if (!block->count)
        return;
    durable = medium_read_durable(check->medium, index);
    current = medium_read(check->medium, index);
    if (check->overlay) {
        tallies[TALLY_JOURNAL_NEEDED] +=
            check->overlay(check->medium, index, current, false) != current;
        durable = check->overlay(check->medium, index, durable, true);
        current = check->overlay(check->medium, index, current, false);
    }
    each_version (version, block) {
        has_durable |= !version->gone && version->stamp == durable;
        has_current |= version->replaced == NEVER && version->stamp == current;
    }
    if (has_durable && has_current)
        return;
    print_versions(block);
    sim_fail("wrong data: the %s copy is called complete, but block %" PRIu64 " lacks %s write: it "
             "has stamp %" PRIu32 ", and durably %" PRIu32,
             check->name, index, has_current ? "a flushed" : "an acknowledged", current, durable);
}

void history_check_copy(const struct medium *medium, const char *name, bool current,
                        overlay_fn *overlay)
{
    struct copy_check check = {medium, name, current, overlay};

    tallies[TALLY_COPY_CHECK]++;
    sparse_each(&history.blocks, check_block, &check);
}
