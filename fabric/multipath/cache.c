/* write-cache = back: which controllers hold unflushed writes, and noticing when one is lost. */
#include "fabric/multipath/internal.h"

/*
 * One worker may complete a write while another sees the path go down. Each sets its own mark
 * before it looks at the other's, so at least one of them notices.
 */
void cache_check_loss(struct path *path)
{
    struct remote *remote = path->remote;

    if (!path->closing || !ledger_owes(&path->cache))
        return;
    remote->cache.written++; /* whatever survived is still unflushed */
    remote->cache_losses++;
    remote_request_review(remote);
}

bool cache_loss_is_untold(const struct remote *remote)
{
    return remote->cache_losses_told != remote->cache_losses;
}

void cache_note_write(struct path *path)
{
    path->cache.written++;
    cache_check_loss(path);
}

void cache_note_flush(struct cache_ledger *ledger, uint64_t covers)
{
    uint64_t flushed = ledger->flushed;

    while (flushed < covers && !atomic_compare_exchange_weak(&ledger->flushed, &flushed, covers)) {
    }
}

static bool may_hold_cached_writes(const struct path *path)
{
    return path->state == PATH_LIVE || path->state == PATH_STOPPING;
}

/*
 * A path may be up because the target has restarted, which the others have yet to notice. Each of
 * them must answer again, or stop, before what is read shows that no cached write was lost.
 */
void cache_question_others(struct path *path)
{
    struct remote *remote = path->remote;
    struct loop *control = remote->params.loops->control;

    if (!remote->params.write_back)
        return;
    remote->copy.unproven = true;
    list_each (struct path, other, &remote->paths) {
        if (!may_hold_cached_writes(other))
            continue;
        other->questioned_at = loop_now(control);
        loop_post(control, &other->refresh);
    }
}

void cache_review(struct remote *remote)
{
    unsigned losses = remote->cache_losses;

    if (losses != remote->cache_losses_told) {
        remote->copy.user->cache_lost(remote->copy.user, &remote->copy);
        remote->cache_losses_told = losses;
    }
    if (!remote->copy.unproven)
        return;
    list_each (const struct path, path, &remote->paths)
        if (path->info.alive_at < path->questioned_at && may_hold_cached_writes(path))
            return;
    if (!cache_loss_is_untold(remote))
        remote->copy.unproven = false;
}
