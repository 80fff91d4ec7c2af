/*
 * Everything in a lane that waits is looked at here, on one timer: late attempts, waiting
 * requests and lingering fences. A healthy request never touches a timer of its own.
 */
#include <errno.h>

#include "fabric/multipath/internal.h"

/* A request with no path for this long counts as overdue. */
#define OVERDUE_WITHOUT_PATH (100 * MSEC)

/* The longest that a request waits while some path seems to work. */
static uint64_t last_moment(const struct lane *lane, uint64_t started)
{
    const struct remote *remote = lane->remote;
    uint64_t patience = max_u64(remote->no_path_timeout, remote->io_timeout);

    return time_after(time_after(started, patience), remote->hold);
}

static void note_overdue(struct lane *lane, const struct operation *operation, uint64_t now)
{
    if (!(operation->flags & IO_BACKGROUND) && lane->overdue_since == 0)
        lane->overdue_since = now;
}

/* A path that only has the end of its rest to wait for is there. */
static void note_paths(struct lane *lane, uint64_t now)
{
    if (route_exists(lane, 0, NEVER))
        lane->pathless_since = 0;
    else if (lane->pathless_since == 0)
        lane->pathless_since = now;
}

static uint64_t review_waiting(struct operation *operation, uint64_t now)
{
    struct lane *lane = operation->lane;
    uint64_t due = last_moment(lane, operation->started);

    operation_dispatch(operation, now);
    if (!operation->io || operation->flying > 0)
        return NEVER;
    if (lane->pathless_since)
        due = min_u64(due, time_after(lane->pathless_since, lane->remote->no_path_timeout));
    if (now >= due) {
        operation_finish(operation, -ETIMEDOUT);
        return NEVER;
    }
    if (!operation->admitted) {
        uint64_t out_of_patience = time_after(operation->started, operation->io->fence_patience);

        if (now < out_of_patience)
            return min_u64(due, out_of_patience);
        operation_finish(operation, -EBUSY);
        return NEVER;
    }
    if (lane->pathless_since) {
        if (now >= operation->started + OVERDUE_WITHOUT_PATH)
            note_overdue(lane, operation, now);
        else
            due = min_u64(due, operation->started + OVERDUE_WITHOUT_PATH);
    }
    return now < operation->not_before ? min_u64(due, operation->not_before) : due;
}

static uint64_t review_flying(struct operation *operation, uint64_t now)
{
    struct lane *lane = operation->lane;
    uint64_t due = last_moment(lane, operation->started);

    if (now >= due) {
        operation_finish(operation, -ETIMEDOUT);
        return NEVER;
    }
    if (now >= operation->late_at) {
        note_overdue(lane, operation, now);
        operation_retry_early(operation, now);
    }
    if (now < operation->late_at)
        return min_u64(due, operation->late_at);
    /* No retry was possible. Look again, ever less often. */
    return min_u64(due, now + max_u64(MSEC, (now - operation->started) / 2));
}

static uint64_t review_starved(struct lane *lane, uint64_t now)
{
    lane_admit_starved(lane);
    while (!list_empty(&lane->starved)) {
        struct copy_io *io = container_of(lane->starved.next, struct copy_io, link);
        uint64_t due = last_moment(lane, io->scratch[SCRATCH_STARVED_AT]);

        if (now < due)
            return due;
        lane_give_up(lane, io, -ETIMEDOUT);
    }
    return NEVER;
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

void lane_review(struct lane *lane)
{
    uint64_t now = loop_now(lane->loop);
    uint64_t due = NEVER;

    if (lane->stopped)
        return;
    list_each (link, &lane->routes)
        due = min_u64(due, route_review(container_of(link, struct route, link), now));
    note_paths(lane, now);
    due = min_u64(due, review_each(&lane->lingering, operation_retire, now));
    due = min_u64(due, review_each(&lane->flying, review_flying, now));
    due = min_u64(due, review_each(&lane->waiting, review_waiting, now));
    due = min_u64(due, review_starved(lane, now));
    if (list_empty(&lane->flying) && list_empty(&lane->waiting))
        lane->overdue_since = 0;
    loop_timer_by(lane->loop, &lane->timer, due);
}
