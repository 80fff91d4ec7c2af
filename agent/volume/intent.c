/*
 * The coarse, durable record of where the copies may differ. A region is marked before it is
 * written, and stays marked while it is in use, so steady writing needs no metadata I/O.
 *
 * To clear one: disarm it, so that new writes must ask; see that no older write is under way and
 * that nothing in it is dirty; flush both copies; and clear it unless somebody has asked since.
 */
#include <string.h>

#include "agent/volume/mirror_state.h"

#define CHECKPOINT_EVERY (5 * SEC)
#define IDLE_BEFORE_CLEARING (10 * MINUTE)
#define FLUSH_TIMEOUT (30 * SEC)

static bool has_bit(const uint64_t *words, uint64_t region)
{
    return words[region / 64] >> (region % 64) & 1;
}

static void set_bit(uint64_t *words, uint64_t region, bool value)
{
    uint64_t bit = UINT64_C(1) << (region % 64);

    words[region / 64] = value ? words[region / 64] | bit : words[region / 64] & ~bit;
}

static uint64_t region_count(const struct mirror *mirror)
{
    return ((mirror->saved.binding.size - 1) >> mirror->link.region_shift) + 1;
}

static struct extent region_extent(const struct mirror *mirror, uint64_t region)
{
    unsigned shift = mirror->link.region_shift;

    return (struct extent){region << shift, UINT64_C(1) << shift};
}

static void keep_marked(void *context, struct extent extent)
{
    struct mirror *mirror = context;
    unsigned shift = mirror->link.region_shift;
    uint64_t end = min_u64(((extent_end(extent) - 1) >> shift) + 1, region_count(mirror));

    for (uint64_t region = extent.offset >> shift; region < end; region++)
        set_bit(mirror->checkpoint.clearing, region, false);
}

void intent_mark_missed(struct mirror *mirror, struct extent extent)
{
    unsigned shift = mirror->link.region_shift;
    uint64_t end = min_u64(((extent_end(extent) - 1) >> shift) + 1, region_count(mirror));

    for (uint64_t region = extent.offset >> shift; region < end; region++)
        set_bit(mirror->wanted.intent, region, true);
    keep_marked(mirror, extent);
    dirty_mark(&mirror->link.dirty, extent);
}

void intent_spoil(struct mirror *mirror)
{
    for (uint64_t region = 0; region < region_count(mirror); region++)
        if (has_bit(mirror->wanted.intent, region))
            intent_mark_missed(mirror, region_extent(mirror, region));
}

void intent_keep_dirty_only(struct mirror *mirror)
{
    for (uint64_t region = 0; region < region_count(mirror); region++)
        set_bit(mirror->wanted.intent, region,
                dirty_within(&mirror->link.dirty, region_extent(mirror, region)));
}

void intent_arm(struct mirror *mirror)
{
    bool gained = false;

    for (unsigned i = 0; i < INTENT_WORDS; i++) {
        uint64_t armed =
            mirror->saved.intent[i] & mirror->wanted.intent[i] & ~mirror->checkpoint.clearing[i];

        if (mirror->committing)
            armed &= mirror->staged.intent[i];
        if (mirror->overpromised)
            armed = 0;
        if (armed == mirror->link.armed[i])
            continue;
        gained |= (armed & ~mirror->link.armed[i]) != 0;
        mirror->link.armed[i] = armed;
    }
    if (gained)
        volume_wake_lanes(mirror->volume);
}

static void take_requests(struct mirror *mirror)
{
    for (unsigned i = 0; i < INTENT_WORDS; i++) {
        uint64_t requested =
            mirror->link.requested[i] ? atomic_exchange(&mirror->link.requested[i], 0) : 0;

        mirror->wanted.intent[i] |= requested;
        mirror->checkpoint.clearing[i] &= ~requested;
    }
}

static bool is_clearing(const struct checkpoint *checkpoint)
{
    for (unsigned i = 0; i < INTENT_WORDS; i++)
        if (checkpoint->clearing[i])
            return true;
    return false;
}

static void choose_idle_regions(struct mirror *mirror, uint64_t now)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;

    for (uint64_t region = 0; region < region_count(mirror); region++) {
        uint64_t *touched = &checkpoint->last_touched[region];

        if (mirror->link.touched[region] && atomic_exchange(&mirror->link.touched[region], false))
            *touched = now;
        set_bit(checkpoint->clearing, region,
                has_bit(mirror->wanted.intent, region) &&
                    (*touched == 0 || now - *touched >= IDLE_BEFORE_CLEARING));
    }
}

static void keep_dirty_regions(struct mirror *mirror)
{
    for (uint64_t region = 0; region < region_count(mirror); region++)
        if (has_bit(mirror->checkpoint.clearing, region) &&
            dirty_within(&mirror->link.dirty, region_extent(mirror, region)))
            set_bit(mirror->checkpoint.clearing, region, false);
}

static void start_checkpoint(struct mirror *mirror)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;
    uint64_t now = loop_now(mirror->loop);

    checkpoint->next = now + CHECKPOINT_EVERY;
    choose_idle_regions(mirror, now);
    /*
     * A copy under way has cleared its dirty bits, and sets them again if it fails. Looking both
     * before and after the range table catches it at any stage.
     */
    keep_dirty_regions(mirror);
    if (!is_clearing(checkpoint))
        return;
    intent_arm(mirror);
    range_table_visit(&mirror->volume->ranges, keep_marked, mirror);
    keep_dirty_regions(mirror);
    if (!is_clearing(checkpoint)) {
        volume_wake_lanes(mirror->volume);
        return;
    }
    checkpoint->running = true;
    /* The local flush cannot be called back, and a shortage must not hand over while it lasts. */
    for (enum side side = 0; side < SIDES; side++)
        mirror_start_chore(mirror, &checkpoint->flushes[side], CHORE_FLUSH, side,
                           (struct extent){0}, side == SIDE_LOCAL ? NEVER : FLUSH_TIMEOUT);
}

static void finish_checkpoint(struct mirror *mirror)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;
    const struct chore *flushes = checkpoint->flushes;

    if (flushes[SIDE_REMOTE].running || flushes[SIDE_LOCAL].running)
        return;
    if (!flushes[SIDE_REMOTE].error && !flushes[SIDE_LOCAL].error)
        for (unsigned i = 0; i < INTENT_WORDS; i++)
            mirror->wanted.intent[i] &= ~checkpoint->clearing[i];
    memset(checkpoint->clearing, 0, sizeof(checkpoint->clearing));
    checkpoint->running = false;
}

void intent_step(struct mirror *mirror)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;
    bool both_written = mirror->wanted.complete == BOTH_SIDES || resync_is_following(mirror);

    take_requests(mirror);
    if (checkpoint->running)
        finish_checkpoint(mirror);
    if (!checkpoint->running && mirror->ready && both_written &&
        mirror->volume->state == VOLUME_RUNNING && mirror->order.kind == ORDER_NONE &&
        mirror_reached(mirror, checkpoint->next))
        start_checkpoint(mirror);
}
