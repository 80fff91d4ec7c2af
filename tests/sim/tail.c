#include "tests/sim/tail.h"

#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/report.h"
#include "tests/sim/target.h"

#define SECTOR 512

/* The label, parsed again only when one of its blocks has changed. */
struct view {
    uint32_t stamps[LABEL_JOURNAL / SECTOR];
    char image[LABEL_JOURNAL];
    struct label_contents contents;
};

static struct sparse contents; /* a pointer a stamp */
static uint32_t next_stamp;
static struct view views[NODES_MAX][2];

void tail_init(void)
{
    contents = (struct sparse){.item_size = sizeof(void *)};
    next_stamp = STAMP_FIRST_WRITE;
    for (size_t node = 0; node < NODES_MAX; node++)
        for (size_t i = 0; i < ARRAY_SIZE(views[node]); i++)
            memset(views[node][i].stamps, 0xff, sizeof(views[node][i].stamps));
}

static void free_content(void *item, uint64_t index, void *context)
{
    (void)index, (void)context;
    sim_free(*(void **)item);
}

void tail_done(void)
{
    sparse_each(&contents, free_content, NULL);
    sparse_clear(&contents);
}

uint32_t tail_decode(const void *data)
{
    if (label_is_blank(data, setup.block_size))
        return STAMP_ZERO;
    *(void **)sparse_touch(&contents, next_stamp) =
        memcpy(sim_alloc(setup.block_size), data, setup.block_size);
    return next_stamp++;
}

static const void *content_of(uint32_t stamp)
{
    return *(void **)sparse_find(&contents, stamp);
}

void tail_encode(void *data, uint32_t stamp)
{
    if (stamp == STAMP_ZERO)
        memset(data, 0, setup.block_size);
    else
        memcpy(data, content_of(stamp), setup.block_size);
}

uint64_t tail_label_offset(void)
{
    return label_place_in(label_needs_namespace(setup_room())).offset;
}

static uint32_t stamp_at(const struct target *node, uint64_t offset, bool durable)
{
    return (durable ? medium_read_durable : medium_read)(&node->tail, offset / setup.block_size);
}

struct label_contents *tail_label_of(const struct target *node, bool durable)
{
    struct label_source source = {tail_label_offset(), node->size, setup.block_size};
    struct view *view = &views[node->number][durable];
    bool changed = false;

    for (size_t i = 0; i < LABEL_JOURNAL / setup.block_size; i++) {
        uint32_t stamp = stamp_at(node, source.offset + i * setup.block_size, durable);

        if (stamp != view->stamps[i]) {
            tail_encode(view->image + i * setup.block_size, stamp);
            view->stamps[i] = stamp;
            changed = true;
        }
    }
    if (changed && label_parse(view->image, &source, &view->contents) != LABEL_IS_VALID) {
        view->contents.record.kind = LABEL_KIND_NONE;
        view->contents.journal.count = 0;
    }
    return &view->contents;
}

struct label_contents *tail_label(bool durable)
{
    return tail_label_of(&target, durable);
}

uint32_t tail_overlay(const struct medium *medium, uint64_t block, uint32_t stamp, bool durable)
{
    const struct target *node = medium == &target.medium ? &target : &second_target;
    struct extent extent = {block * setup.block_size, setup.block_size};
    struct label_contents *label = &views[node->number][durable].contents;

    journal_map_each (entry, &label->journal, extent) {
        uint64_t at = label->record.place.offset + LABEL_JOURNAL + entry->position + extent.offset -
                      entry->extent.offset;
        uint32_t kept =
            entry->position == JOURNAL_ZEROES ? STAMP_ZERO : stamp_at(node, at, durable);

        return kept == STAMP_ZERO ? STAMP_ZERO : stamp_decode(content_of(kept), block);
    }
    return stamp;
}

void tail_read(uint64_t offset, void *data, size_t size)
{
    for (size_t at = 0; at < size; at += setup.block_size)
        tail_encode((char *)data + at, stamp_at(&target, offset + at, false));
}

void tail_write(uint64_t offset, const void *data, size_t size)
{
    for (size_t at = 0; at < size; at += setup.block_size)
        medium_write(&target.tail, (offset + at) / setup.block_size,
                     tail_decode((const char *)data + at), true);
}
