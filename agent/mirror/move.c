/* The end of a move: the second namespace's label says so, and then it takes the remote's place. */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

/* The old label calls its copy no more than unproven as it is, so this is a courtesy. */
#define STALE_MARK_WAIT (2 * SEC)

int mirror_move(struct volume *volume, mirror_done_fn *done, void *context, struct cause *cause)
{
    struct mirror *mirror = volume->mirror;

    if (admin_ops_check_serving(volume, cause) < 0)
        return cause->error;
    if (!volume->pair || !mirror->saved.rolled_back || !mirror->wanted.rolled_back ||
        mirror->link.conflict || mirror->wanted.changed)
        return cause_set(cause, -EINVAL, "the volume does not run on a second namespace alone");
    admin_ops_place(mirror, ADMIN_OP_MOVE, SIDE_LOCAL, done, context);
    mirror->admin_op.deadline = loop_now(mirror->loop) + STALE_MARK_WAIT;
    return 0;
}

bool move_is_recorded(struct mirror *mirror)
{
    if (!mirror->labels.moved) {
        if (!commit_is_current(mirror) || (!labels_have_recorded(mirror, SIDE_REMOTE) &&
                                           !(mirror->link.unclaimed & SIDE_BIT(SIDE_REMOTE)) &&
                                           !mirror_reached(mirror, mirror->admin_op.deadline)))
            return false;
        mirror->labels.moved = true;
        labels_step(mirror);
    }
    return labels_have_recorded(mirror, SIDE_LOCAL);
}

static int swap_copies(struct volume *volume)
{
    const struct hand_over *hand_over = &volume->hand_over;
    struct mirror *mirror = volume->mirror;

    if (volume->bg_ios > 0 ||
        (mirror && (mirror->committing || mirror->map_busy || volume->cache_loss.doubted)))
        return -EAGAIN;
    if (mirror) {
        verify_abandon(mirror, "the volume has moved");
        mirror_free(mirror);
    }
    volume->pair = NULL;
    *hand_over->writes_lost = *volume->cache_loss.unreported;
    volume->params.writes_lost = volume->cache_loss.unreported = hand_over->writes_lost;
    volume->params.remote = hand_over->copy;
    volume_set_copy(volume, SIDE_REMOTE, hand_over->copy);
    volume->mode = SIDE_BIT(SIDE_REMOTE);
    return 0;
}

static void handed_over(struct volume *volume, int error)
{
    struct cause cause;

    cause_set(&cause, error, "%s",
              error == -ESHUTDOWN ? "the volume is stopping"
                                  : "I/O that is under way has not ended");
    volume->hand_over.done(volume->hand_over.context, error ? &cause : NULL);
}

int volume_hand_over(struct volume *volume, struct copy *copy, atomic_bool *writes_lost,
                     mirror_done_fn *done, void *context)
{
    if (volume->state != VOLUME_RUNNING)
        return -ESHUTDOWN;
    if (volume_is_suspending(volume))
        return -EBUSY;
    assert(!volume->mirror || volume->mirror->labels.moved);
    volume->hand_over = (struct hand_over){copy, writes_lost, done, context};
    volume_suspend(volume, swap_copies, handed_over);
    return 0;
}
