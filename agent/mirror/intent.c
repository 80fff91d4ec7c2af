/*
 * The coarse, durable record of where the copies may differ. A region is marked before it is
 * written, and stays marked while it is in use, so steady writing needs no metadata I/O.
 *
 * To clear one: disarm it, so that new writes must ask; see that no older write is under way and
 * that nothing in it is dirty; flush both copies; and clear it unless somebody has asked since.
 */
#include <string.h>

#include "agent/mirror/regions.h"

#define CHECKPOINT_EVERY (5 * SEC)
#define IDLE_BEFORE_CLEARING (10 * MINUTE)
#define FLUSH_TIMEOUT (30 * SEC)

static void keep_marked(void *context, struct extent extent)
{
    struct mirror *mirror = context;

    regions_set(mirror, mirror->checkpoint.clearing, extent, false);
}

void intent_mark_missed(struct mirror *mirror, struct extent extent)
{
    regions_set(mirror, mirror->wanted.intent, extent, true);
    keep_marked(mirror, extent);
    dirty_mark(&mirror->link.dirty, extent);
}

void intent_spoil(struct mirror *mirror)
{
    struct doubt *doubt = &mirror->wanted.doubt;

    for (uint64_t region = 0; region < region_count(mirror); region++) {
        if (!region_is_set(mirror->wanted.intent, region))
            continue;
        /* Copying it would answer a question that is the operator's. */
        if (region_is_set(doubt->differing, region))
            doubt->compare_first = true;
        else
            intent_mark_missed(mirror, region_extent(mirror, region));
    }
}

void intent_keep_dirty_only(struct mirror *mirror)
{
    for (uint64_t region = 0; region < region_count(mirror); region++)
        region_set(mirror->wanted.intent, region,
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
        volume_wake_channels(mirror->volume);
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

static void choose_idle_regions(struct mirror *mirror, uint64_t now)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;

    for (uint64_t region = 0; region < region_count(mirror); region++) {
        uint64_t *touched = &checkpoint->last_touched[region];

        if (mirror->link.touched[region] && atomic_exchange(&mirror->link.touched[region], false))
            *touched = now;
        region_set(checkpoint->clearing, region,
                   region_is_set(mirror->wanted.intent, region) &&
                       (*touched == 0 || now - *touched >= IDLE_BEFORE_CLEARING));
    }
}

static void keep_dirty_regions(struct mirror *mirror)
{
    for (uint64_t region = 0; region < region_count(mirror); region++)
        if (region_is_set(mirror->checkpoint.clearing, region) &&
            dirty_within(&mirror->link.dirty, region_extent(mirror, region)))
            region_set(mirror->checkpoint.clearing, region, false);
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
    if (!regions_any(checkpoint->clearing))
        return;
    intent_arm(mirror);
    range_table_visit(&mirror->volume->ranges, keep_marked, mirror);
    keep_dirty_regions(mirror);
    if (!regions_any(checkpoint->clearing)) {
        volume_wake_channels(mirror->volume);
        return;
    }
    checkpoint->running = true;
    for (enum side side = 0; side < SIDES; side++)
        mirror_start_bg_io(mirror, &checkpoint->flushes[side], BG_IO_FLUSH, side,
                           (struct extent){0}, mirror_timeout_for(mirror, side, FLUSH_TIMEOUT));
}

static void finish_checkpoint(struct mirror *mirror)
{
    struct checkpoint *checkpoint = &mirror->checkpoint;
    const struct background_io *flushes = checkpoint->flushes;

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
        mirror->volume->state == VOLUME_RUNNING && mirror->admin_op.kind == ADMIN_OP_NONE &&
        mirror_reached(mirror, checkpoint->next))
        start_checkpoint(mirror);
}
