#include "tests/sim/medium.h"

#include <string.h>

#include "tests/sim/scheduler.h"
#include "tests/sim/setup.h"

struct stored_block {
    uint32_t current;
    uint32_t durable;
    uint64_t flushes; /* the medium's when last written; 0 if never */
};

struct mark {
    uint64_t block;
    uint64_t stamp;
};

void stamp_encode(void *data, uint64_t block, uint32_t stamp)
{
    struct mark *first = data;

    memset(data, 0, setup.block_size);
    if (stamp == STAMP_ZERO)
        return;
    *first = (struct mark){block, stamp};
    first[setup.block_size / sizeof(*first) - 1] = *first;
}

uint32_t stamp_decode(const void *data, uint64_t block)
{
    const struct mark *first = data;
    const struct mark *last = &first[setup.block_size / sizeof(*first) - 1];

    if (first->stamp != last->stamp || first->block != last->block ||
        first->block != (first->stamp == STAMP_ZERO ? 0 : block))
        return STAMP_GARBAGE;
    return (uint32_t)first->stamp;
}

void stamp_scribble(void *data, uint32_t length)
{
    struct mark *marks = data;

    for (uint32_t at = 0; at + setup.block_size <= length; at += setup.block_size)
        marks[at / sizeof(*marks)] = (struct mark){UINT64_MAX, STAMP_GARBAGE};
}

void medium_init(struct medium *medium, uint32_t blank, bool cached)
{
    *medium = (struct medium){.blocks.item_size = sizeof(struct stored_block),
                              .blank = blank,
                              .cached = cached,
                              .flushes = 1};
}

void medium_done(struct medium *medium)
{
    sparse_clear(&medium->blocks);
}

uint32_t medium_read(const struct medium *medium, uint64_t block)
{
    const struct stored_block *stored = sparse_find(&medium->blocks, block);

    return stored && stored->flushes ? stored->current : medium->blank;
}

static uint32_t durable_stamp(const struct medium *medium, const struct stored_block *stored)
{
    if (!stored || !stored->flushes)
        return medium->blank;
    return stored->flushes < medium->flushes ? stored->current : stored->durable;
}

uint32_t medium_read_durable(const struct medium *medium, uint64_t block)
{
    return durable_stamp(medium, sparse_find(&medium->blocks, block));
}

void medium_write(struct medium *medium, uint64_t block, uint32_t stamp, bool durable)
{
    struct stored_block *stored = sparse_touch(&medium->blocks, block);

    /* A cache also writes back when it pleases. */
    if (durable || !medium->cached || one_in(8))
        stored->durable = stamp;
    else
        stored->durable = durable_stamp(medium, stored);
    stored->current = stamp;
    stored->flushes = medium->flushes;
}

void medium_flush(struct medium *medium)
{
    medium->flushes++;
}

struct loss {
    const struct medium *medium;
    uint64_t blocks;
};

static void lose_block(void *item, uint64_t block, void *context)
{
    struct stored_block *stored = item;
    struct loss *loss = context;

    (void)block;
    if (stored->flushes == loss->medium->flushes && stored->current != stored->durable &&
        !one_in(4)) {
        stored->current = stored->durable;
        loss->blocks++;
    }
}

uint64_t medium_lose_cache(struct medium *medium)
{
    struct loss loss = {.medium = medium};

    sparse_each(&medium->blocks, lose_block, &loss);
    medium_flush(medium);
    return loss.blocks;
}

struct comparison {
    const struct medium *a;
    const struct medium *b;
    uint64_t first;
};

static void compare_block(void *item, uint64_t block, void *context)
{
    struct comparison *comparison = context;

    (void)item;
    if (block < min_u64(comparison->first, setup.size / setup.block_size) &&
        medium_read(comparison->a, block) != medium_read(comparison->b, block))
        comparison->first = block;
}

uint64_t medium_compare(struct medium *a, struct medium *b)
{
    struct comparison comparison = {a, b, UINT64_MAX};

    if (a->blank == b->blank) {
        sparse_each(&a->blocks, compare_block, &comparison);
        sparse_each(&b->blocks, compare_block, &comparison);
    } else {
        for (uint64_t block = 0; block < setup.size / setup.block_size; block++)
            compare_block(NULL, block, &comparison);
    }
    return comparison.first;
}
