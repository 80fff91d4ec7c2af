/*
 * Where FUA will not do, an answered change waits for a Flush that was sent after its answer.
 * It goes on the same queue, so its success also shows that the cache lasted until then.
 * If it fails or is lost, so is the attempt, and the change is made again.
 */
#include "fabric/multipath/internal.h"

static void end_wait(struct attempt *attempt)
{
    list_remove(&attempt->link);
    attempt->route = NULL;
    attempt->awaits_flush = false;
}

static void conclude(struct route *route, struct link *attempts, enum command_outcome outcome,
                     uint16_t status, uint64_t now)
{
    while (!list_empty(attempts)) {
        struct attempt *attempt = container_of(attempts->next, struct attempt, link);

        end_wait(attempt);
        attempt->command.outcome = outcome;
        attempt->command.status = status;
        operation_attempt_done(attempt, route, now);
    }
}

/* Only just after a command has left the queue, which therefore has room unless it is stopping. */
static void flush_waiting(struct route *route, uint64_t now)
{
    const struct attempt *first;

    if (route->flush.route || list_empty(&route->unflushed))
        return;
    if (!route->queue || !queue_has_room(route->queue)) {
        conclude(route, &route->unflushed, COMMAND_LOST, 0, now);
        return;
    }
    first = container_of(route->unflushed.next, struct attempt, link);
    list_take_all(&route->flushing, &route->unflushed);
    command_prepare(&route->flush, route->path, IO_FLUSH, 0, (struct extent){0});
    route_send(route, &route->flush,
               channel_late_limit(route->channel, first->operation->latency_class), now);
}

bool write_through_continue(struct attempt *attempt, struct route *route, uint64_t now)
{
    if (!command_succeeded(&attempt->command) ||
        !needs_flush_after(route->path, attempt->operation))
        return false;
    channel_return_credit(route->channel, attempt);
    attempt->changes_data = false; /* it has landed, so it needs no fence */
    attempt->awaits_flush = true;
    attempt->route = route;
    list_append(&route->unflushed, &attempt->link);
    flush_waiting(route, now);
    return true;
}

void write_through_flushed(struct route *route, uint64_t now)
{
    enum command_outcome outcome = route->flush.command.outcome;
    uint16_t status = route->flush.command.status;
    struct link covered;

    list_take_all(&covered, &route->flushing);
    flush_waiting(route, now);
    conclude(route, &covered, outcome, status, now);
}

void write_through_abandon(struct operation *operation)
{
    for (unsigned i = 0; i < ATTEMPTS_MAX; i++) {
        if (operation->attempts[i].awaits_flush) {
            end_wait(&operation->attempts[i]);
            operation->flying--;
        }
    }
}
