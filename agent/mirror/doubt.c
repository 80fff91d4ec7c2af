/*
 * Doubt: the copies should be equal outside the dirty chunks, but that is not known. A comparison
 * in the background settles it. It only finds differences: resync or the operator mends them.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/mirror/regions.h"

#define BUSY_RETRY (20 * MSEC)

void doubt_extent(struct mirror *mirror, struct extent extent)
{
    regions_set(mirror, mirror->wanted.doubt.unchecked, extent, true);
    mirror->comparison.left.length = 0;
}

void doubt_everything(struct mirror *mirror)
{
    doubt_extent(mirror, (struct extent){0, mirror->saved.binding.size});
}

void doubt_forget(struct mirror *mirror)
{
    memset(&mirror->wanted.doubt, 0, sizeof(mirror->wanted.doubt));
    mirror->comparison.left.length = 0;
    mirror->comparison.differing_bytes = 0;
}

void doubt_note_changed(struct mirror *mirror, enum side side)
{
    if (mirror->wanted.changed & SIDE_BIT(side))
        return;
    mirror->wanted.changed |= SIDE_BIT(side);
    mirror->changed_untold |= SIDE_BIT(side);
}

void doubt_note_difference(struct mirror *mirror, struct extent extent, uint64_t bytes)
{
    regions_set(mirror, mirror->wanted.doubt.differing, extent, true);
    regions_set(mirror, mirror->verification.differing, extent, true);
    mirror->comparison.differing_bytes += bytes;
}

static struct phrase remedy(const struct mirror *mirror)
{
    if (mirror->wanted.doubt.compare_first)
        return phrase("nothing is copied until `nvpathctl mirror accept` names the copy to keep");
    return phrase("keep one copy with `nvpathctl mirror verify --repair --from %s|remote`",
                  mirror_side_name(mirror, SIDE_LOCAL));
}

void doubt_ask(struct mirror *mirror, const struct background_io *bg_io)
{
    if (!doubt_has_differences(mirror))
        volume_tell(mirror->volume, VOLUME_MISMATCH,
                    "the copies differ at byte %" PRIu64
                    ", and nvpath is not known to have caused it; %s",
                    bg_io->first_difference, remedy(mirror).text);
    doubt_note_difference(mirror, bg_io->extent, bg_io->differing_bytes);
}

bool doubt_has_differences(const struct mirror *mirror)
{
    return regions_any(mirror->wanted.doubt.differing);
}

bool doubt_exists(const struct mirror *mirror)
{
    return regions_any(mirror->wanted.doubt.unchecked) || doubt_has_differences(mirror) ||
           recheck_is_due(mirror);
}

uint64_t doubt_bytes_left(const struct mirror *mirror)
{
    struct extent left = mirror->comparison.left;
    uint64_t bytes = recheck_bytes_left(mirror);

    for (uint64_t region = 0; region < region_count(mirror); region++) {
        struct extent extent = region_extent(mirror, region);

        if (region_is_set(mirror->wanted.doubt.unchecked, region))
            bytes += left.length && extents_overlap(extent, left) ? left.length : extent.length;
    }
    return min_u64(bytes, mirror->saved.binding.size);
}

void doubt_explain(const struct mirror *mirror, struct cause *reason)
{
    const struct doubt *doubt = &mirror->wanted.doubt;
    const char *why = "either may have been written while nvpath did not hold it";

    if (doubt->restored && mirror->wanted.changed == BOTH_SIDES) {
        cause_set(reason, 0,
                  "in doubt: the metadata was restored or copied and the copies differ, so nothing "
                  "says which is newer; choose the copy to keep with `nvpathctl mirror accept`");
        return;
    }
    if (doubt_has_differences(mirror)) {
        cause_set(reason, 0, "in doubt: the copies differ; %s", remedy(mirror).text);
        return;
    }
    if (mirror->comparison.trouble.error) {
        cause_set(reason, 0, "in doubt: %s; if that lasts, see `nvpathctl mirror accept`",
                  mirror->comparison.trouble.text);
        return;
    }
    if (doubt->restored)
        why = "the metadata was restored, copied or moved, and may be out of date";
    else if (!regions_any(doubt->unchecked))
        why = "the target may have run an abandoned write late";
    cause_set(reason, 0, "in doubt until the copies have been compared: %s", why);
}

/* After a crash, what a local copy that nobody has touched lacks is another host's newer data. */
static bool remote_is_right(const struct mirror *mirror)
{
    const struct doubt *doubt = &mirror->wanted.doubt;

    return doubt->crashed && !doubt->local_may_be_right && !doubt_has_differences(mirror);
}

static void follow_remote(struct mirror *mirror, uint64_t offset)
{
    volume_tell(mirror->volume, VOLUME_MISMATCH,
                "the remote copy was written after nvpath crashed, at byte %" PRIu64
                " and maybe elsewhere; it is kept, and copied to the %s one",
                offset, mirror_side_name(mirror, SIDE_LOCAL));
    mirror_demote(mirror, SIDE_LOCAL, "lacks what another host wrote");
    for (uint64_t region = 0; region < region_count(mirror); region++)
        if (region_is_set(mirror->wanted.doubt.unchecked, region))
            intent_mark_missed(mirror, region_extent(mirror, region));
    /* Only now is it safe to stop doubting: both go into one record. */
    doubt_forget(mirror);
}

static void finish_region(struct mirror *mirror, uint64_t offset)
{
    region_set(mirror->wanted.doubt.unchecked, offset >> mirror->link.region_shift, false);
    mirror->comparison.left.length = 0;
}

static void judge_difference(struct mirror *mirror, const struct background_io *bg_io)
{
    struct cause reason;

    if (mirror->wanted.doubt.restored) {
        mirror->wanted.changed = BOTH_SIDES;
        doubt_explain(mirror, &reason);
        volume_tell(mirror->volume, VOLUME_COPY_CHANGED, "%s", reason.text);
    } else if (recheck_is_due(mirror)) {
        mirror->comparison.retry_at = loop_now(mirror->loop) + SEC; /* it may be a late write */
    } else if (remote_is_right(mirror)) {
        follow_remote(mirror, bg_io->first_difference);
    } else {
        doubt_ask(mirror, bg_io);
        finish_region(mirror, bg_io->extent.offset);
    }
}

static void pass(struct mirror *mirror, uint64_t end)
{
    struct extent *left = &mirror->comparison.left;

    *left = (struct extent){end, extent_end(*left) - end};
    if (left->length > 0)
        return;
    finish_region(mirror, end - 1);
    region_set(mirror->wanted.doubt.differing, (end - 1) >> mirror->link.region_shift, false);
}

void doubt_note_failure(struct mirror *mirror, const struct background_io *bg_io)
{
    if (bg_io->error == -EBUSY || bg_io->error == -ECANCELED)
        return;
    if (mirror->resync.state == SYNC_COMPARING && bg_io->culprit == mirror->resync.behind)
        resync_back_off(mirror);
    if (bg_io->error != -ETIMEDOUT)
        cause_set(&mirror->comparison.trouble, bg_io->error,
                  "the %s copy cannot be read at byte %" PRIu64 " to be compared",
                  mirror_side_name(mirror, bg_io->culprit), bg_io->extent.offset);
}

static void piece_compared(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct comparison *comparison = &mirror->comparison;

    mirror_poke(mirror);
    if (comparison->left.length == 0) /* it has been settled, or begun anew */
        return;
    if (bg_io->error) {
        comparison->retry_at = loop_now(mirror->loop) + (bg_io->error == -EBUSY ? BUSY_RETRY : SEC);
        doubt_note_failure(mirror, bg_io);
        return;
    }
    comparison->trouble.error = 0;
    if (bg_io->differing_bytes)
        judge_difference(mirror, bg_io);
    else
        pass(mirror, extent_end(bg_io->extent));
}

bool doubt_can_be_settled(const struct mirror *mirror)
{
    if (mirror->wanted.doubt.restored)
        return mirror->volume->state == VOLUME_RUNNING && mirror->admin_op.kind == ADMIN_OP_NONE &&
               mirror_has(mirror, SIDE_LOCAL) && !mirror->wanted.changed;
    /* Catching up comes first: it is what gives the volume its second copy back. */
    return verify_can_compare(mirror) &&
           !(resync_is_following(mirror) && resync_wants_promotion(mirror));
}

static void continue_comparison(struct mirror *mirror)
{
    struct comparison *comparison = &mirror->comparison;
    struct extent piece;

    for (uint64_t region = 0; comparison->left.length == 0; region++)
        if (region_is_set(mirror->wanted.doubt.unchecked, region))
            comparison->left = region_extent(mirror, region);
    piece = dirty_next_clean(&mirror->link.dirty, comparison->left, mirror->volume->max_transfer);
    if (piece.length == 0) {
        pass(mirror, extent_end(comparison->left));
        mirror_poke(mirror);
        return;
    }
    comparison->bg_io.done = piece_compared;
    verify_compare(mirror, &comparison->bg_io, piece);
}

static void tell_of_changes(struct mirror *mirror)
{
    for (enum side side = 0; side < SIDES; side++)
        if (mirror->changed_untold & SIDE_BIT(side))
            volume_tell(mirror->volume, VOLUME_COPY_CHANGED,
                        "the %s copy was changed while nvpath was stopped or did not hold it; "
                        "choose the copy to keep with `nvpathctl mirror accept`",
                        mirror_side_name(mirror, side));
    mirror->changed_untold = 0;
}

static void announce(struct mirror *mirror)
{
    bool exists = doubt_exists(mirror);
    struct cause reason;

    if (exists == mirror->comparison.announced || mirror->volume->state != VOLUME_RUNNING)
        return;
    mirror->comparison.announced = exists;
    doubt_explain(mirror, &reason);
    if (exists)
        volume_tell(mirror->volume, VOLUME_IN_DOUBT, "the mirror is %s", reason.text);
    else
        volume_tell(mirror->volume, VOLUME_DOUBT_SETTLED, "the mirror is no longer in doubt");
}

void doubt_step(struct mirror *mirror)
{
    struct comparison *comparison = &mirror->comparison;
    struct doubt *doubt = &mirror->wanted.doubt;

    tell_of_changes(mirror);
    /* An application that has seen only the local copy may have built on what is there. */
    doubt->local_may_be_right |= !(mirror->wanted.complete & SIDE_BIT(SIDE_REMOTE));
    if (!regions_any(doubt->unchecked) && !doubt_has_differences(mirror)) {
        if (doubt->compare_first || doubt->restored)
            mirror_poke(mirror);
        doubt_forget(mirror);
    }
    recheck_record(mirror);
    announce(mirror);
    if (!doubt_exists(mirror))
        comparison->trouble.error = 0;
    /* Its regions stand in for the rechecks, and would be marked again as soon as compared. */
    if (recheck_overflows_record(mirror))
        return;
    if (regions_any(doubt->unchecked) && !comparison->bg_io.running && !mirror->yielding &&
        !mirror->verification.status.running && doubt_can_be_settled(mirror) &&
        mirror_reached(mirror, comparison->retry_at))
        continue_comparison(mirror);
}
