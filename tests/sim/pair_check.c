#include "tests/sim/pair_check.h"

#include <inttypes.h>

#include "tests/sim/history.h"
#include "tests/sim/pair_host.h"
#include "tests/sim/report.h"
#include "tests/sim/store.h"
#include "tests/sim/tail.h"

struct label_note real_label_note(const struct label *label) __asm__("__real_label_note");
struct label_note wrap_label_note(const struct label *label) __asm__("__wrap_label_note");

/* Their addresses stand for the labels of a host that has just taken over. */
static struct label_note imagined[SIDES];
/* Each node's present record, and its durable one. */
static const struct label_record *records[SIDES][2];

struct label_note wrap_label_note(const struct label *label)
{
    each_side (side)
        if ((const void *)label == &imagined[side])
            return imagined[side];
    return real_label_note(label);
}

/* The copies that such a host would serve. Those in `restarted` have lost their caches. */
static unsigned served_by_a_stranger(unsigned reachable, unsigned restarted)
{
    struct pair pair = {0};
    struct pair_ruling ruling;

    each_side (side) {
        const struct label_record *record = records[side][restarted >> side & 1];

        if (!(reachable & SIDE_BIT(side)) || !record->kind)
            continue;
        imagined[side] = (struct label_note){.state = LABEL_OWNED,
                                             .mirror = record->mirror,
                                             .data_size = record->data_size,
                                             .recorded = true};
        pair.labels[side] = (void *)&imagined[side];
        pair.ids[side] = node_of(side)->id;
    }
    ruling = pair_judge(&pair, NULL, false);
    if (ruling.verdict > PAIR_UNPAIRED) {
        if (pair.labels[SIDE_REMOTE] && pair.labels[SIDE_LOCAL])
            sim_fail("a new host would serve nothing although it has both labels: verdict %d",
                     ruling.verdict);
        return 0;
    }
    each_side (side)
        if ((ruling.complete & SIDE_BIT(side)) && imagined[side].data_size < setup.size)
            sim_fail("wrong data: a new host would find a volume of only %" PRIu64 " bytes",
                     imagined[side].data_size);
    return ruling.complete;
}

static void check_copy(enum side side, const char *name)
{
    history_check_copy(&node_of(side)->medium, name, !setup.write_back, tail_overlay);
}

void pair_check_copies(void)
{
    unsigned recorded = pair_host.metadata_is_current ? store_complete_sides() : 0;
    unsigned served = 0;

    each_side (side)
        for (unsigned durable = 0; durable < 2; durable++)
            records[side][durable] = &tail_label_of(node_of(side), durable)->record;
    if (records[SIDE_REMOTE][false]->mirror.role == LABEL_ROLE_STALE &&
        records[SIDE_LOCAL][false]->mirror.role == LABEL_ROLE_STALE)
        sim_fail("both labels call their copies stale");
    for (unsigned reachable = 1; reachable <= BOTH_SIDES; reachable++)
        for (unsigned restarted = 0; restarted <= BOTH_SIDES; restarted++)
            if (!(reachable & pair_host.forfeited) && !(restarted & ~reachable))
                served |= served_by_a_stranger(reachable, restarted);
    tallies[TALLY_STRANGER_CHECK]++;
    each_side (side) {
        if (served & SIDE_BIT(side))
            check_copy(side, side ? "second label's" : "first label's");
        else if (recorded & SIDE_BIT(side))
            check_copy(side, side ? "metadata's second" : "metadata's first");
    }
}

/* A label that has said too much must not get away with it by being corrected. */
static void before_change(const struct exchange *exchange, struct extent extent)
{
    (void)exchange;
    if (is_in_tail(extent.offset / setup.block_size) &&
        extent.offset < tail_label_offset() + LABEL_JOURNAL)
        pair_check_copies();
}

void pair_check_resync(enum side side)
{
    if (tail_label_of(node_of(side), true)->record.mirror.role != LABEL_ROLE_STALE)
        sim_fail("the %s copy is being overwritten, and its label does not say so",
                 side_name(side));
}

void pair_check_init(void)
{
    history_cover(setup.size);
    each_side (side) {
        node_of(side)->on_change = before_change;
        node_of(side)->tail_written = pair_check_copies;
    }
}

void pair_check_overrule(enum side side)
{
    const struct target *node = node_of(side);

    pair_host.forfeited = SIDE_BIT(other_side(side));
    pair_host.metadata_is_current = false;
    for (unsigned durable = 0; durable < 2; durable++) {
        tail_label_of(node, durable);
        for (uint64_t block = 0; block < setup.size / setup.block_size; block++) {
            uint32_t stamp = (durable ? medium_read_durable : medium_read)(&node->medium, block);

            history_spoil(block, tail_overlay(&node->medium, block, stamp, durable));
        }
    }
}
