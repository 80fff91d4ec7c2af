#include "tests/sim/tail.h"

#include <assert.h>
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/report.h"
#include "tests/sim/target.h"

#define SECTOR 512

/* The label, parsed again only when one of its blocks has changed. */
struct view {
    uint32_t stamps[LABEL_JOURNAL / SECTOR];
    char image[LABEL_JOURNAL];
    enum label_verdict verdict;
    struct label_contents contents;
};

/* Both arrays are by whether it is what is durable. */
struct tail {
    unsigned growths;
    uint64_t later_places[TAIL_GROWTHS];
    struct view views[2][TAIL_GROWTHS + 1];
    struct label_contents *found[2];
};

static struct sparse contents; /* a pointer a stamp */
static uint32_t next_stamp;
static struct tail tails[NODES_MAX];

static void forget(struct view *view)
{
    memset(view->stamps, 0xff, sizeof(view->stamps));
}

void tail_init(void)
{
    contents = (struct sparse){.item_size = sizeof(void *)};
    next_stamp = STAMP_FIRST_WRITE;
    for (struct tail *tail = tails; tail < tails + NODES_MAX; tail++) {
        tail->growths = 0;
        for (unsigned durable = 0; durable < 2; durable++) {
            forget(&tail->views[durable][0]);
            tail->found[durable] = &tail->views[durable][0].contents;
        }
    }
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

static uint64_t place_at(const struct target *node, unsigned index)
{
    return index ? tails[node->number].later_places[index - 1] : tail_label_offset();
}

void tail_grown(const struct target *node)
{
    struct tail *tail = &tails[node->number];
    uint64_t place = label_place_in(node->size).offset;

    if (place <= place_at(node, tail->growths))
        return;
    assert(tail->growths < TAIL_GROWTHS);
    tail->later_places[tail->growths++] = place;
    for (unsigned durable = 0; durable < 2; durable++)
        forget(&tail->views[durable][tail->growths]);
}

uint64_t tail_place_of(const struct target *node, uint64_t offset)
{
    uint64_t place = 0;

    for (unsigned i = 0; i <= tails[node->number].growths && place_at(node, i) <= offset; i++)
        place = place_at(node, i);
    return place;
}

static struct view *view_at(const struct target *node, unsigned index, bool durable)
{
    struct label_source source = {place_at(node, index), node->size, setup.block_size};
    struct view *view = &tails[node->number].views[durable][index];
    bool changed = false;

    for (size_t i = 0; i < LABEL_JOURNAL / setup.block_size; i++) {
        uint32_t stamp = stamp_at(node, source.offset + i * setup.block_size, durable);

        if (stamp != view->stamps[i]) {
            tail_encode(view->image + i * setup.block_size, stamp);
            view->stamps[i] = stamp;
            changed = true;
        }
    }
    if (changed)
        view->verdict = label_parse(view->image, &source, &view->contents);
    return view;
}

unsigned tail_label_count(const struct target *node, bool durable)
{
    static struct label_contents none;
    struct tail *tail = &tails[node->number];
    uint64_t forwards[TAIL_GROWTHS + 1];
    unsigned count = 0;

    tail->found[durable] = &none;
    for (unsigned i = 0; i <= tail->growths; i++) {
        struct view *view = view_at(node, i, durable);
        bool counts = view->verdict == LABEL_IS_VALID;

        forwards[i] = label_moved_to(view->image + LABEL_CONFIRMATION, place_at(node, i));
        for (unsigned from = 0; from < i && view->verdict == LABEL_IS_PROVISIONAL; from++)
            counts |= view->contents.record.other_place.offset == place_at(node, from) &&
                      forwards[from] == place_at(node, i);
        if (counts)
            tail->found[durable] = &view->contents;
        count += counts;
    }
    return count;
}

struct label_contents *tail_label_of(const struct target *node, bool durable)
{
    tail_label_count(node, durable);
    return tails[node->number].found[durable];
}

struct label_contents *tail_label(bool durable)
{
    return tail_label_of(&target, durable);
}

uint32_t tail_overlay(const struct medium *medium, uint64_t block, uint32_t stamp, bool durable)
{
    const struct target *node = medium == &target.medium ? &target : &second_target;
    struct extent extent = {block * setup.block_size, setup.block_size};
    struct label_contents *label = tails[node->number].found[durable];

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
