/* Comparing the copies online, on request. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

#define BUSY_RETRY (20 * MSEC)
#define STALL_LIMIT MINUTE

bool verify_can_compare(const struct mirror *mirror)
{
    return mirror->ready && mirror->volume->state == VOLUME_RUNNING && !mirror->wanted.conflict &&
           mirror->admin_op.kind == ADMIN_OP_NONE &&
           mirror->wanted.complete == mirror->saved.complete &&
           (mirror->saved.complete == BOTH_SIDES || resync_is_following(mirror) ||
            mirror->resync.state == SYNC_COMPARING);
}

/* The application's writes wait for a comparison, so it gives up on a silent copy early. */
void verify_compare(struct mirror *mirror, struct background_io *bg_io, struct extent left)
{
    struct volume *volume = mirror->volume;
    struct extent piece = {left.offset, min_u64(left.length, volume->max_transfer)};

    if (!mirror->resync.repair.bg_io.running && mirror_pace(mirror, piece.length))
        mirror_start_bg_io(mirror, bg_io, BG_IO_COMPARE, bg_io->side, piece,
                           volume->mirror_timeout);
}

void verify_abandon(struct mirror *mirror, const char *why)
{
    struct verification *verification = &mirror->verification;
    struct cause cause;

    if (!verification->status.running)
        return;
    verification->status.running = false;
    if (verification->unrepaired_bytes)
        doubt_note_difference(mirror, verification->bg_io.extent, verification->unrepaired_bytes);
    cause_set(&cause, -EIO, "the comparison stopped at byte %" PRIu64 ": %s",
              verification->status.compared_bytes, why);
    completion_run(&verification->completion, &cause);
}

static void piece_done(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct verification *verification = &mirror->verification;
    struct verify_status *status = &verification->status;
    struct cause why;

    mirror_poke(mirror);
    if (!status->running)
        return;
    if (bg_io->differing_bytes || bg_io->error == 0)
        verification->unrepaired_bytes = 0;
    if (status->differing_bytes == 0)
        status->first_difference = bg_io->differing_bytes ? bg_io->first_difference : 0;
    status->differing_bytes += bg_io->differing_bytes;
    if (bg_io->differing_bytes && !bg_io->repair)
        doubt_note_difference(mirror, bg_io->extent, bg_io->differing_bytes);
    if (bg_io->error == 0) {
        status->compared_bytes += bg_io->extent.length;
        verification->last_progress = loop_now(mirror->loop);
    } else if (bg_io->error == -EBUSY || bg_io->error == -ETIMEDOUT || bg_io->error == -ECANCELED) {
        verification->retry_at =
            loop_now(mirror->loop) + (bg_io->error == -EBUSY ? BUSY_RETRY : SEC);
    } else {
        cause_set(&why, bg_io->error, "the %s copy failed (%s)",
                  mirror_side_name(mirror, bg_io->culprit), strerror(-bg_io->error));
        verify_abandon(mirror, why.text);
    }
}

static void piece_compared(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;

    mirror_poke(mirror);
    if (!mirror->verification.status.running)
        return;
    if (bg_io->differing_bytes)
        mirror->verification.unrepaired_bytes = bg_io->differing_bytes;
    resync_repair(mirror, bg_io, piece_done);
}

static const char *describe_stall(const struct mirror *mirror)
{
    const struct background_io *bg_io = &mirror->verification.bg_io;

    if (mirror->resync.repair.bg_io.running)
        return "a flush has taken a minute";
    if (verify_can_compare(mirror) && !bg_io->running && bg_io->error == -EBUSY)
        return "for a minute the blocks were being written or fenced; try again under a lighter "
               "load";
    return "one copy has been away or behind for a minute";
}

/* The run has seen every block, so only what it found is left in doubt. */
static void settle_doubt(struct mirror *mirror)
{
    const struct verification *verification = &mirror->verification;

    doubt_forget(mirror);
    memcpy(mirror->wanted.doubt.differing, verification->differing,
           sizeof(verification->differing));
    if (!verification->bg_io.repair)
        mirror->comparison.differing_bytes = verification->status.differing_bytes;
}

static void continue_verify(struct mirror *mirror)
{
    struct verification *verification = &mirror->verification;
    uint64_t done = verification->status.compared_bytes;
    uint64_t size = mirror->saved.binding.size;

    if (done == size) {
        verification->status.running = false;
        settle_doubt(mirror);
        completion_run(&verification->completion, NULL);
    } else if (mirror->saved.rolled_back) {
        verify_abandon(mirror, "the volume was rolled back");
    } else if (mirror->yielding) {
        return;
    } else if (mirror_reached(mirror, verification->last_progress + STALL_LIMIT)) {
        verify_abandon(mirror, describe_stall(mirror));
    } else if (!verification->bg_io.running && verify_can_compare(mirror) &&
               mirror_reached(mirror, verification->retry_at)) {
        verify_compare(mirror, &verification->bg_io, (struct extent){done, size - done});
    }
}

int mirror_verify(struct volume *volume, bool repair, enum side source, mirror_done_fn *done,
                  void *context, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;
    struct mirror_status status;

    if (!mirror_status(volume, &status))
        return cause_set(cause, -ENOENT, "the volume has no mirror; see `nvpathctl mirror init`");
    if (status.verify.running || mirror->verification.bg_io.running ||
        (mirror->resync.repair.bg_io.running &&
         mirror->resync.repair.finding == &mirror->verification.bg_io))
        return cause_set(cause, -EBUSY, "a comparison is already under way");
    if (!verify_can_compare(mirror) || status.initialising || mirror->wanted.doubt.compare_first)
        return cause_set(cause, -EAGAIN, "the copies are not expected to be equal yet: %s",
                         status.reason);
    mirror->verification.status = (struct verify_status){.running = true};
    mirror->verification.completion = (struct completion){done, context};
    memset(mirror->verification.differing, 0, sizeof(mirror->verification.differing));
    mirror->verification.bg_io =
        (struct background_io){.side = source, .repair = repair, .done = piece_compared};
    mirror->verification.unrepaired_bytes = 0;
    mirror->verification.last_progress = loop_now(mirror->loop);
    mirror_poke(mirror);
    return 0;
}

void verify_step(struct mirror *mirror)
{
    if (mirror->verification.status.running)
        continue_verify(mirror);
}
