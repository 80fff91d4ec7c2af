#include "fabric/multipath/layer.h"

#include <errno.h>

#include "fabric/multipath/internal.h"

void remote_set_layer(struct remote *remote, struct remote_layer *layer)
{
    remote->layer = layer;
}

void remote_intercept(struct remote *remote, bool intercept)
{
    remote->intercepted = intercept;
}

bool remote_is_fenced(struct remote *remote, struct extent extent)
{
    return fence_stands(&remote->fence, true) &&
           fence_blocks(&remote->fence, extent.offset, extent.length, true);
}

bool remote_has_route(struct remote *remote, unsigned worker)
{
    struct channel *channel = &remote->channels[worker];

    return route_exists(channel, 0, loop_now(channel->loop));
}

uint64_t remote_hold(const struct remote *remote)
{
    return remote->hold;
}

bool remote_is_connected(const struct remote *remote)
{
    list_each (const struct path, path, &remote->paths)
        if (path->state == PATH_LIVE && path->info.namespace_known)
            return true;
    return false;
}

uint64_t remote_connects(const struct remote *remote)
{
    return remote->connects;
}

void remote_set_lease(struct remote *remote, uint64_t connects, uint64_t end)
{
    uint64_t unleased = end == NEVER ? 0 : UINT64_MAX;
    uint64_t old_unleased;
    uint64_t old_end;

    list_each (const struct path, path, &remote->paths)
        if (path->state == PATH_LIVE && path->connect_number <= connects)
            unleased &= ~path_bit(path);
    old_unleased = atomic_exchange(&remote->unleased_paths, unleased);
    old_end = atomic_exchange(&remote->lease_end, end);
    /* The clock is read last, so this is no earlier than when a worker found the lease over. */
    if ((old_unleased & ~unleased) || loop_now(remote->params.loops->control) >= old_end)
        remote_wake_channels(remote);
}

void remote_disconnect(struct remote *remote, const char *why)
{
    struct cause cause;

    cause_set(&cause, -ECONNABORTED, "%s", why);
    list_each (struct path, path, &remote->paths)
        path_drop(path, FAILURE_NETWORK, &cause);
}

void remote_revoke_lease(struct remote *remote)
{
    remote->lease_end = 0;
    remote->revoked = true;
    remote_disconnect(remote, "disconnected, since this host no longer owns the volume");
    remote_wake_channels(remote);
}

void remote_shorten_hold(struct remote *remote, uint64_t end)
{
    if (!fence_is_whole(&remote->fence))
        return;
    remote->inherited_end = min_u64(remote->inherited_end, end);
    remote_note_hold(remote, remote->hold);
}

bool remote_take_conflict(struct remote *remote)
{
    return atomic_exchange(&remote->met_reservation, false);
}

bool remote_is_reservable(const struct remote *remote)
{
    list_each (const struct path, path, &remote->paths)
        if (path->state == PATH_LIVE && path->info.reservable)
            return true;
    return false;
}
