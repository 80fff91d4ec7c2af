/*
 * Everything in a channel that waits is looked at here, on one timer: late attempts, waiting
 * requests and lingering fences. A healthy request never touches a timer of its own.
 */
#include <errno.h>

#include "fabric/multipath/internal.h"

/* A request with no path for this long counts as overdue. */
#define OVERDUE_WITHOUT_PATH (100 * MSEC)

static void note_overdue(struct channel *channel, const struct operation *operation, uint64_t now)
{
    if (!(operation->flags & IO_BACKGROUND) && channel->overdue_since == 0)
        channel->overdue_since = now;
}

/* A path that only has the end of its rest to wait for is there. */
static void note_paths(struct channel *channel, uint64_t now)
{
    if (route_exists(channel, 0, NEVER))
        channel->pathless_since = 0;
    else if (channel->pathless_since == 0)
        channel->pathless_since = now;
}

static uint64_t review_waiting(struct operation *operation, uint64_t now)
{
    struct channel *channel = operation->channel;
    uint64_t due = NEVER;

    if (channel->remote->revoked && !(operation->flags & IO_UNLEASED))
        operation_finish(operation, -EBADE);
    else
        operation_dispatch(operation, now);
    if (!operation->io || operation->flying > 0)
        return NEVER;
    if (channel->pathless_since)
        due = time_after(channel->pathless_since, channel->remote->no_path_timeout);
    if (now >= due) {
        operation_finish(operation, -ETIMEDOUT);
        return NEVER;
    }
    if (!operation->admitted)
        return due;
    if (channel->pathless_since) {
        if (now >= operation->started + OVERDUE_WITHOUT_PATH)
            note_overdue(channel, operation, now);
        else
            due = min_u64(due, operation->started + OVERDUE_WITHOUT_PATH);
    }
    return now < operation->not_before ? min_u64(due, operation->not_before) : due;
}

static uint64_t review_flying(struct operation *operation, uint64_t now)
{
    if (now >= operation->late_at) {
        note_overdue(operation->channel, operation, now);
        operation_retry_early(operation, now);
    }
    if (now < operation->late_at)
        return operation->late_at;
    /* No retry was possible. Look again, ever less often. */
    return now + max_u64(MSEC, (now - operation->started) / 2);
}

/* Visits each operation once, although a visit may move it to the end of the same list. */
static uint64_t review_each(struct link *operations,
                            uint64_t (*review)(struct operation *operation, uint64_t now),
                            uint64_t now)
{
    struct link unvisited;
    uint64_t due = NEVER;

    list_take_all(&unvisited, operations);
    for (struct link *link; (link = list_put_back(operations, &unvisited));)
        due = min_u64(due, review(container_of(link, struct operation, link), now));
    return due;
}

void channel_review(struct channel *channel)
{
    uint64_t now = loop_now(channel->loop);
    uint64_t due = NEVER;

    if (channel->stopped)
        return;
    list_each (struct route, route, &channel->routes)
        due = min_u64(due, route_review(route, now));
    note_paths(channel, now);
    due = min_u64(due, review_each(&channel->lingering, operation_retire, now));
    due = min_u64(due, review_each(&channel->flying, review_flying, now));
    due = min_u64(due, review_each(&channel->waiting, review_waiting, now));
    channel_admit_starved(channel);
    if (list_empty(&channel->flying) && list_empty(&channel->waiting))
        channel->overdue_since = 0;
    loop_timer_by(channel->loop, &channel->timer, due);
}
