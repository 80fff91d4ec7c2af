/* Comparing the ranges where a target may have run a write late. A local disk is right. */
#include <inttypes.h>
#include <string.h>

#include "agent/mirror/regions.h"

/* A write that outlived its hold is late already; this gives it more time still to show. */
#define RECHECK_DELAY (10 * SEC)

bool recheck_is_due(const struct mirror *mirror)
{
    return mirror->verification.rechecks.count > 0 || mirror->verification.rechecking.length > 0;
}

uint64_t recheck_bytes_left(const struct mirror *mirror)
{
    const struct extent_set *set = &mirror->verification.rechecks;
    uint64_t bytes = mirror->verification.rechecking.length;

    for (unsigned i = 0; i < set->count; i++)
        bytes += set->extents[i].length;
    return bytes;
}

void recheck_add(struct mirror *mirror, struct extent extent)
{
    if (mirror->verification.rechecks.count == 0)
        mirror->verification.recheck_at = loop_now(mirror->loop) + RECHECK_DELAY;
    extent_set_add(&mirror->verification.rechecks, extent);
}

void recheck_resume(struct mirror *mirror)
{
    const struct extent *stored = mirror->saved.doubt.rechecks;

    for (unsigned i = 0; i < RECHECKS_STORED; i++)
        if (stored[i].length)
            recheck_add(mirror, stored[i]);
}

bool recheck_overflows_record(const struct mirror *mirror)
{
    const struct verification *verification = &mirror->verification;

    /* Restored metadata has everything compared, and no recheck runs until then. */
    return !mirror->wanted.doubt.restored &&
           verification->rechecks.count + (verification->rechecking.length > 0) > RECHECKS_STORED;
}

void recheck_record(struct mirror *mirror)
{
    const struct extent_set *set = &mirror->verification.rechecks;
    struct doubt *doubt = &mirror->wanted.doubt;
    struct extent *stored = doubt->rechecks;

    memset(doubt->rechecks, 0, sizeof(doubt->rechecks));
    if (mirror->verification.rechecking.length)
        *stored++ = mirror->verification.rechecking;
    for (unsigned i = 0; i < set->count; i++) {
        if (stored < doubt->rechecks + RECHECKS_STORED)
            *stored++ = set->extents[i];
        else if (recheck_overflows_record(mirror))
            regions_set(mirror, doubt->unchecked, set->extents[i], true);
    }
}

void recheck_forget(struct mirror *mirror)
{
    mirror->verification.rechecks.count = 0;
    mirror->verification.rechecking.length = 0;
}

static void piece_rechecked(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct extent *left = &mirror->verification.rechecking;

    mirror_poke(mirror);
    if (bg_io->differing_bytes && bg_io->repair)
        volume_tell(mirror->volume, VOLUME_MISMATCH,
                    "the remote copy differed at byte %" PRIu64 " after a fence had ended, and is "
                    "repaired from the %s one; the target ran a write late, so raise quiesce-time",
                    bg_io->first_difference, mirror_side_name(mirror, SIDE_LOCAL));
    else if (bg_io->differing_bytes)
        doubt_ask(mirror, bg_io);
    if (bg_io->error) {
        mirror->verification.recheck_at = loop_now(mirror->loop) + SEC;
        doubt_note_failure(mirror, bg_io);
        return;
    }
    *left =
        (struct extent){extent_end(bg_io->extent), extent_end(*left) - extent_end(bg_io->extent)};
}

static void piece_compared(struct background_io *bg_io)
{
    resync_repair(bg_io->volume->mirror, bg_io, piece_rechecked);
}

/* Whether a difference here could only be a late write of ours. */
static bool may_repair(const struct mirror *mirror, uint64_t offset)
{
    const struct doubt *doubt = &mirror->wanted.doubt;
    uint64_t region = offset >> mirror->link.region_shift;

    /* On a second node, either copy may be the one that ran it. */
    return !mirror->volume->pair && !doubt->compare_first &&
           !region_is_set(doubt->differing, region) &&
           !(doubt->crashed && region_is_set(doubt->unchecked, region));
}

void recheck_step(struct mirror *mirror)
{
    struct verification *verification = &mirror->verification;
    struct extent_set *set = &verification->rechecks;
    struct extent piece;

    if (verification->recheck.running || mirror->resync.repair.bg_io.running ||
        !recheck_is_due(mirror) || !verify_can_compare(mirror) ||
        !mirror_reached(mirror, verification->recheck_at))
        return;
    if (verification->rechecking.length == 0)
        verification->rechecking = set->extents[--set->count];
    piece = verification->rechecking;
    /* Nothing is being copied yet, so a dirty chunk would stay so. */
    if (mirror->wanted.doubt.compare_first)
        piece = dirty_next_clean(&mirror->link.dirty, piece, piece.length);
    if (piece.length == 0) {
        verification->rechecking.length = 0;
        mirror_poke(mirror);
        return;
    }
    verification->recheck.done = piece_compared;
    verification->recheck.side = SIDE_LOCAL;
    verification->recheck.repair = may_repair(mirror, piece.offset);
    verify_compare(mirror, &verification->recheck, piece);
}
