/*
 * While the local disk stands in for a remote that has only fallen behind, a moment's failure of it
 * is waited out, as a remote's would be: without the mirror, the request would have waited too.
 *
 * A failed flush cannot be repeated, since the disk's cache may be gone. So at first every change
 * is written through, which leaves a flush nothing to do.
 */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

#define RETRY_AFTER (50 * MSEC)
/* Longer than a failover and its fences. An outage that lasts gets the disk's full speed. */
#define WRITE_THROUGH_FOR MINUTE
/* A request that is being retried keeps a remote that is back from becoming complete. */
#define RETRY_BESIDE_REMOTE (30 * SEC)

static bool stands_in(const struct mirror *mirror)
{
    const struct metadata *saved = &mirror->saved;

    return saved->complete == SIDE_BIT(SIDE_LOCAL) && !is_networked(mirror, SIDE_LOCAL) &&
           !saved->rolled_back && !saved->initialising && !saved->accepted && !saved->conflict &&
           !saved->changed;
}

unsigned stand_in_mode(struct mirror *mirror)
{
    if (!stands_in(mirror)) {
        mirror->write_through_until = 0;
        return 0;
    }
    if (!mirror->write_through_until)
        mirror->write_through_until = loop_now(mirror->loop) + WRITE_THROUGH_FOR;
    /* With `write-cache = back`, the operator has chosen speed. */
    if (copy_is_write_back(mirror->volume->params.remote) ||
        loop_now(mirror->loop) >= mirror->write_through_until)
        return MODE_STANDING_IN;
    return MODE_STANDING_IN | MODE_WRITE_THROUGH;
}

bool stand_in_retries(struct transfer *transfer, unsigned mode, uint64_t now)
{
    const struct leg *leg = &transfer->legs[SIDE_LOCAL];
    unsigned ended = transfer->sent & ~transfer->pending;

    if (!(mode & MODE_STANDING_IN) || !(ended & SIDE_BIT(SIDE_LOCAL)) || leg->io.op == IO_FLUSH ||
        leg->error == 0 || leg->error == -ENOSPC ||
        ((mode & MODE_FOLLOW) && now >= transfer->request->arrived + RETRY_BESIDE_REMOTE))
        return false;
    if (!transfer->retry_at)
        transfer->retry_at = now + RETRY_AFTER;
    return true;
}

bool stand_in_is_flushed(struct transfer *transfer, unsigned mode)
{
    if (!transfer->mirror)
        return false;
    transfer->flushes = 1 + VOLUME_COUNT(transfer->channel->volume, cached_changes);
    return (mode & MODE_STANDING_IN) && transfer->flushes == transfer->mirror->local_flushed;
}

/* A disk may flush for a FUA change. Neither a retry nor the next flush would show what that lost.
 */
static bool may_have_lost_cache(const struct transfer *transfer)
{
    const struct volume *volume = transfer->channel->volume;
    const struct leg *leg = &transfer->legs[SIDE_LOCAL];

    return transfer->mirror && !volume->copies[SIDE_LOCAL]->networked && (leg->io.flags & IO_FUA) &&
           leg->error != -ECANCELED && leg->error != -ESHUTDOWN &&
           1 + VOLUME_COUNT(volume, cached_changes) != transfer->mirror->local_flushed;
}

void stand_in_note_leg(struct transfer *transfer)
{
    const struct leg *leg = &transfer->legs[SIDE_LOCAL];

    if (leg->error) {
        if (may_have_lost_cache(transfer))
            cache_loss_note_failed_flush(transfer, SIDE_LOCAL);
        return;
    }
    if (io_changes_data(leg->io.op) && !(leg->io.flags & IO_FUA))
        counter_add(&transfer->channel->cached_changes, 1);
    else if (leg->io.op == IO_FLUSH && transfer->flushes)
        transfer->mirror->local_flushed = transfer->flushes; /* an older count only costs a flush */
}
