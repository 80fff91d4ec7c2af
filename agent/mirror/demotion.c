/* Deciding that a copy is no longer complete. */
#include <errno.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

bool mirror_demote(struct mirror *mirror, enum side side, const char *why)
{
    /* In a conflict no write is acknowledged, so both copies keep all that were. */
    if (mirror->wanted.complete != BOTH_SIDES ||
        (mirror->link.conflict && (mirror->ready || side == SIDE_REMOTE)))
        return false;
    /* The application has been reading the primary, and would find other data. */
    if (side == mirror->volume->params.primary && mirror->ready && doubt_has_differences(mirror)) {
        side = other_side(side);
        why = "is in doubt, so it cannot stand in for the copy that was read";
    }
    mirror->wanted.complete = SIDE_BIT(other_side(side));
    mirror->trouble.error = 0;
    if (why)
        cause_set(&mirror->trouble, -EIO, "the %s copy %s", mirror_side_name(mirror, side), why);
    mirror_poke(mirror);
    return true;
}

struct phrase mirror_describe_error(const struct mirror *mirror, int error)
{
    if (error == -ETIMEDOUT)
        return phrase("did not answer within %u ms",
                      (unsigned)(mirror->volume->mirror_timeout / MSEC));
    return phrase("failed (%s)", strerror(-error));
}

void mirror_blame(struct mirror *mirror, enum side side, int error)
{
    bool following = resync_is_following(mirror) && mirror->resync.behind == side;
    struct phrase why = mirror_describe_error(mirror, error);

    if (!mirror_demote(mirror, side, why.text) && !following) {
        if (side == SIDE_LOCAL && error != -ETIMEDOUT)
            local_watch_distrust(mirror, error);
        return;
    }
    if (following)
        cause_set(&mirror->trouble, error, "the %s copy %s", mirror_side_name(mirror, side),
                  why.text);
    resync_back_off(mirror);
    if (side == SIDE_LOCAL) {
        local_watch_distrust(mirror, error);
    } else {
        mirror->remote_faulted = true;
        mirror->remote_faults++;
    }
}

static void hear(struct mirror *mirror, enum side side, enum fault fault, int error)
{
    const struct copy *copy = mirror->volume->copies[side];

    if (fault == FAULT_MISSED) {
        mirror_demote(mirror, side,
                      error == -EBUSY ? phrase("missed a write, as %s", mirror->link.postponed).text
                                      : "missed a write");
        return;
    }
    mirror_blame(mirror, side, error);
    if (fault == FAULT_ERROR && copy && copy->volatile_cache)
        intent_spoil(mirror);
    /* Writing the blocks again is what mends a bad sector. */
    if (fault == FAULT_UNREADABLE && !(mirror->wanted.complete & SIDE_BIT(side)))
        intent_mark_missed(
            mirror, (struct extent){mirror->link.unreadable_offset, mirror->volume->max_transfer});
}

void demotion_step(struct mirror *mirror)
{
    /* The gravest first, so that it gives the reason. */
    for (enum fault fault = 0; fault < FAULTS; fault++) {
        for (enum side side = 0; side < SIDES; side++) {
            atomic_int *slot = &mirror->link.faults[side][fault];
            int error = *slot ? atomic_exchange(slot, 0) : 0;

            if (error)
                hear(mirror, side, fault, error);
        }
    }
    cache_loss_step(mirror);
    if (mirror->ready && mirror->volume->params.settings.behind && !mirror->rollback.done &&
        mirror->saved.complete == BOTH_SIDES)
        mirror_demote(mirror, SIDE_LOCAL, NULL);
}
