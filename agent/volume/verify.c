/* Comparing the copies online: all of them on request, and ranges whose fence ended by timer. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/volume/mirror_state.h"

#define BUSY_RETRY (20 * MSEC)
#define STALL_LIMIT MINUTE
/* A write that outlived its hold is late already; this gives it more time still to show. */
#define RECHECK_DELAY (10 * SEC)

/* Chunks that are not dirty should be equal. */
static bool can_compare(const struct mirror *mirror)
{
    return mirror->ready && mirror->volume->state == VOLUME_RUNNING &&
           mirror->order.kind == ORDER_NONE && mirror->wanted.complete == mirror->saved.complete &&
           (mirror->saved.complete == BOTH_SIDES || resync_is_following(mirror));
}

/* The application's writes wait for a comparison, so it gives up on a silent copy early. */
static bool compare(struct mirror *mirror, struct chore *chore, struct extent left,
                    enum side source)
{
    struct volume *volume = mirror->volume;
    struct extent piece = {left.offset, min_u64(left.length, volume->max_transfer)};

    if (!mirror_pace(mirror, piece.length))
        return false;
    mirror_start_chore(mirror, chore, CHORE_COMPARE, source, piece, volume->mirror_timeout);
    return true;
}

/* A repair that failed has left its blocks dirty, and intent must be on record for those. */
static void note_failed_repair(struct mirror *mirror, const struct chore *chore)
{
    if (!chore->error || !chore->repair || chore->differing_bytes == 0)
        return;
    mirror_demote(mirror, other_side(chore->side), "could not be repaired");
    intent_mark_missed(mirror, chore->extent);
}

void verify_abandon(struct mirror *mirror, const char *why)
{
    struct verification *verification = &mirror->verification;
    struct cause cause;

    if (!verification->status.running)
        return;
    verification->status.running = false;
    cause_set(&cause, -EIO, "the comparison stopped at byte %" PRIu64 ": %s",
              verification->status.compared_bytes, why);
    completion_run(&verification->completion, &cause);
}

static void piece_compared(struct chore *chore)
{
    struct mirror *mirror = chore->volume->mirror;
    struct verification *verification = &mirror->verification;
    struct verify_status *status = &verification->status;
    struct cause why;

    mirror_poke(mirror);
    note_failed_repair(mirror, chore);
    if (!status->running)
        return;
    if (status->differing_bytes == 0)
        status->first_difference = chore->differing_bytes ? chore->first_difference : 0;
    status->differing_bytes += chore->differing_bytes;
    if (chore->error == 0) {
        status->compared_bytes += chore->extent.length;
        verification->last_progress = loop_now(mirror->loop);
    } else if (chore->error == -EBUSY || chore->error == -ETIMEDOUT || chore->error == -ECANCELED) {
        verification->retry_at =
            loop_now(mirror->loop) + (chore->error == -EBUSY ? BUSY_RETRY : SEC);
    } else {
        cause_set(&why, chore->error, "the %s copy failed (%s)", side_name(chore->culprit),
                  strerror(-chore->error));
        verify_abandon(mirror, why.text);
    }
}

static const char *describe_stall(const struct mirror *mirror)
{
    const struct chore *chore = &mirror->verification.chore;

    if (chore->flushing || mirror->verification.recheck.flushing)
        return "a flush has taken a minute";
    if (can_compare(mirror) && !chore->running && chore->error == -EBUSY)
        return "for a minute there was no buffer to spare, or the blocks were being written or "
               "fenced; try again under a lighter load";
    return "one copy has been away or behind for a minute";
}

static void continue_verify(struct mirror *mirror)
{
    struct verification *verification = &mirror->verification;
    uint64_t done = verification->status.compared_bytes;
    uint64_t size = mirror->saved.binding.size;

    if (done == size) {
        verification->status.running = false;
        completion_run(&verification->completion, NULL);
    } else if (mirror->saved.rolled_back) {
        verify_abandon(mirror, "the volume was rolled back");
    } else if (mirror->yielding) {
        return;
    } else if (mirror_reached(mirror, verification->last_progress + STALL_LIMIT)) {
        verify_abandon(mirror, describe_stall(mirror));
    } else if (!verification->chore.running && !verification->recheck.flushing &&
               can_compare(mirror) && mirror_reached(mirror, verification->retry_at)) {
        verification->chore.done = piece_compared;
        verification->chore.repair = verification->repair;
        compare(mirror, &verification->chore, (struct extent){done, size - done},
                verification->source);
    }
}

int mirror_verify(struct volume *volume, bool repair, enum side source, mirror_done_fn *done,
                  void *context, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;
    struct mirror_status status;

    if (!mirror_status(volume, &status))
        return cause_set(cause, -ENOENT, "the volume has no mirror; see `nvpathctl mirror init`");
    if (status.verify.running || mirror->verification.chore.running)
        return cause_set(cause, -EBUSY, "a comparison is already under way");
    if (!can_compare(mirror) || status.initialising)
        return cause_set(cause, -EAGAIN, "the copies are not expected to be equal yet: %s",
                         status.reason);
    mirror->verification.status = (struct verify_status){.running = true};
    mirror->verification.completion = (struct completion){done, context};
    mirror->verification.repair = repair;
    mirror->verification.source = source;
    mirror->verification.last_progress = loop_now(mirror->loop);
    mirror_poke(mirror);
    return 0;
}

void volume_recheck(struct volume *volume, uint64_t offset, uint64_t length)
{
    struct mirror *mirror = volume->mirror;
    uint64_t size = mirror ? mirror->saved.binding.size : 0;

    if (offset >= size || volume->state != VOLUME_RUNNING)
        return;
    if (mirror->verification.rechecks.count == 0)
        mirror->verification.recheck_at = loop_now(mirror->loop) + RECHECK_DELAY;
    extent_set_add(&mirror->verification.rechecks,
                   (struct extent){offset, min_u64(length, size - offset)});
    mirror_poke(mirror);
}

static void tell_of_late_write(struct mirror *mirror, const char *where, uint64_t offset)
{
    mirror_tell(mirror, VOLUME_MISMATCH,
                "the remote copy differed %s byte %" PRIu64 " after a fence had ended, and is "
                "repaired from the local one; the target ran a write late, so raise quiesce-time",
                where, offset);
}

static void piece_rechecked(struct chore *chore)
{
    struct mirror *mirror = chore->volume->mirror;
    struct verification *verification = &mirror->verification;

    mirror_poke(mirror);
    note_failed_repair(mirror, chore);
    if (chore->differing_bytes)
        tell_of_late_write(mirror, "at", chore->first_difference);
    if (chore->differing_bytes || chore->error == 0)
        chore->saw_difference = false;
    if (chore->error) {
        verification->recheck_at = loop_now(mirror->loop) + SEC;
        return;
    }
    verification->rechecking.offset += chore->extent.length;
    verification->rechecking.length -= chore->extent.length;
}

void verify_mark_unrepaired(struct mirror *mirror)
{
    struct chore *recheck = &mirror->verification.recheck;

    if (!atomic_exchange(&recheck->saw_difference, false))
        return;
    intent_mark_missed(mirror, recheck->extent);
    tell_of_late_write(mirror, "at or just after", recheck->extent.offset);
}

void verify_pause(struct mirror *mirror, uint64_t until)
{
    struct verification *verification = &mirror->verification;

    verification->retry_at = max_u64(verification->retry_at, until);
    verification->recheck_at = max_u64(verification->recheck_at, until);
}

static void continue_rechecks(struct mirror *mirror)
{
    struct verification *verification = &mirror->verification;
    struct extent_set *set = &verification->rechecks;

    if ((set->count == 0 && verification->rechecking.length == 0) || !can_compare(mirror) ||
        !mirror_reached(mirror, verification->recheck_at))
        return;
    if (verification->rechecking.length == 0)
        verification->rechecking = set->extents[--set->count];
    verification->recheck.done = piece_rechecked;
    verification->recheck.repair = true;
    verification->recheck.urgent = true; /* until it has run, the remote may hold stale data */
    compare(mirror, &verification->recheck, verification->rechecking, SIDE_LOCAL);
}

void verify_step(struct mirror *mirror)
{
    if (mirror->verification.status.running)
        continue_verify(mirror);
    if (!mirror->verification.recheck.running)
        continue_rechecks(mirror);
}
