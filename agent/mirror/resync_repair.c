/*
 * Mending a difference that a comparison has found. If the copy that is to lose is incomplete, the
 * piece is marked dirty like any other. A complete copy cannot always be demoted for that: it may
 * be the only one. Then resync writes that piece alone, one piece at a time. Such a write marks
 * nothing dirty if it fails, since dirty chunks are copied from the complete copy, right or wrong.
 */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

static bool mark_if_incomplete(struct mirror *mirror, const struct background_io *finding)
{
    if (mirror->wanted.complete != SIDE_BIT(finding->side))
        return false;
    intent_mark_missed(mirror, finding->extent);
    return true;
}

static void repaired(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct repair *repair = &mirror->resync.repair;
    struct background_io *finding = repair->finding;

    finding->error = bg_io->error;
    finding->culprit = bg_io->culprit;
    if (bg_io->error && !repair->marked && !mark_if_incomplete(mirror, bg_io))
        finding->differing_bytes = 0; /* the next try finds them again */
    repair->done(finding);
}

void resync_repair(struct mirror *mirror, struct background_io *finding,
                   void (*done)(struct background_io *finding))
{
    struct repair *repair = &mirror->resync.repair;
    bool wanted = finding->repair && finding->differing_bytes > 0;

    if (wanted && (finding->error || repair->bg_io.running || !verify_can_compare(mirror))) {
        finding->error = finding->error ? finding->error : -EBUSY;
        finding->differing_bytes = 0;
    } else if (wanted && !mark_if_incomplete(mirror, finding)) {
        *repair = (struct repair){.bg_io.done = repaired, .finding = finding, .done = done};
        mirror_start_bg_io(mirror, &repair->bg_io, BG_IO_REPAIR, finding->side, finding->extent,
                           mirror->volume->mirror_timeout);
        return;
    }
    done(finding);
}

/* A copy that was demoted meanwhile must not be promoted while the repair still waits. */
void resync_repair_step(struct mirror *mirror)
{
    struct repair *repair = &mirror->resync.repair;

    if (repair->bg_io.running && !repair->marked)
        repair->marked = mark_if_incomplete(mirror, &repair->bg_io);
}
