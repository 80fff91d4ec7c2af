#include "fabric/nvme/controller_group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/failure.h"

struct member {
    struct controller_group *group;
    struct controller *controller; /* NULL once stopped */
    struct controller_info info;   /* zeroed until it is up */
};

struct controller_group {
    struct controller_params params;
    bool stopping;
    unsigned served; /* workers that have a queue */
    unsigned first_scans;
    unsigned count;
    unsigned running;
    struct member members[]; /* each is started when the one before it is up */
};

static int add_member(struct controller_group *group);

static bool is_up(const struct member *member)
{
    return member->info.queues > 0;
}

void controller_group_stop(struct controller_group *group, bool graceful)
{
    group->stopping = true;
    for (unsigned i = 0; i < group->count; i++)
        if (group->members[i].controller)
            controller_stop(group->members[i].controller, graceful);
}

static void fail(struct controller_group *group, enum failure_kind kind, const struct cause *cause)
{
    controller_group_stop(group, false);
    group->params.events->failed(group->params.context, kind, cause);
}

static void fail_over_shortage(struct controller_group *group, enum failure_kind kind,
                               const struct cause *cause)
{
    unsigned granted = group->members[0].info.queues;
    struct cause whole;

    cause_set(
        &whole, cause->error,
        "the target grants %u I/O queues for %u workers, so set `workers = %u`, or mend why a "
        "further controller fails: %s",
        granted, group->params.loops->worker_count, granted, cause->text);
    fail(group, kind, &whole);
}

static int check_pair(const struct controller_info *a, const struct controller_info *b,
                      struct failure *failure)
{
    /* A restart between the two does this too, so it is no reason to retry slowly. */
    if (a->cntlid == b->cntlid)
        return failure_set(failure, FAILURE_NETWORK,
                           "both got controller ID %u; unless the target has just restarted, check "
                           "that the address leads to one target",
                           a->cntlid);
    if (a->keep_alive != b->keep_alive || a->quiesce_time != b->quiesce_time ||
        a->volatile_cache != b->volatile_cache || a->honours_fua != b->honours_fua ||
        a->max_transfer != b->max_transfer)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "it has other timeouts, limits or caching than the first; check that "
                           "the address leads to one target");
    if (a->namespace_known && b->namespace_known &&
        (!namespace_id_matches(&a->id, &b->id) || a->block_size != b->block_size))
        return failure_set(failure, FAILURE_PROTOCOL,
                           "it shows another disk than the first; check that the address leads to "
                           "one target");
    return 0;
}

static int check_member(const struct member *member, struct failure *failure)
{
    const struct controller_group *group = member->group;
    const struct controller_info *info = &member->info;
    int error = 0;

    if (info->namespace_known && !info->shareable &&
        info->queues < group->params.loops->worker_count)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the namespace cannot be shared between controllers; make it shareable, "
                           "or allow more queues on the target");
    for (unsigned i = 0; i < group->count && !error; i++)
        if (&group->members[i] != member && is_up(&group->members[i]))
            error = check_pair(&group->members[i].info, info, failure);
    return error;
}

static void lower(struct controller_info *least, const struct controller_info *info)
{
    if (!least->namespace_known)
        return;
    if (!info->namespace_known) {
        *least = *info;
        return;
    }
    /* Apart from "unknown", a higher state is a worse one. */
    if (least->ana != ANA_UNKNOWN && (info->ana == ANA_UNKNOWN || info->ana > least->ana))
        least->ana = info->ana;
    least->size = min_u64(least->size, info->size);
    least->max_zero = (uint32_t)min_u64(least->max_zero, info->max_zero);
    least->max_discard = (uint32_t)min_u64(least->max_discard, info->max_discard);
    least->takes_deallocate &= info->takes_deallocate;
    least->zeroes_cheaply &= info->zeroes_cheaply;
    least->read_only |= info->read_only;
}

static void report(struct controller_group *group)
{
    const struct controller_info *first = &group->members[0].info;
    struct controller_info least = *first;

    for (unsigned i = 1; i < group->count && is_up(&group->members[i]); i++)
        lower(&least, &group->members[i].info);
    least.cntlid = first->cntlid;
    least.connected_at = first->connected_at;
    least.alive_at = first->alive_at;
    least.scans = group->first_scans;
    least.queues = first->queues;
    group->params.events->updated(group->params.context, &least);
}

static void on_updated(void *context, const struct controller_info *info)
{
    struct member *member = context;
    struct controller_group *group = member->group;
    bool is_new = !is_up(member);
    struct failure failure;

    member->info = *info;
    group->first_scans += member == group->members;
    if (check_member(member, &failure)) {
        fail_over_shortage(group, failure.kind, &failure.cause);
        return;
    }
    report(group);
    if (!is_new || group->stopping)
        return;
    group->served += info->queues;
    if (group->served < group->params.loops->worker_count && add_member(group) < 0) {
        cause_set(&failure.cause, -ENOMEM, "out of memory for a connection");
        fail(group, FAILURE_NETWORK, &failure.cause);
    }
}

static void on_queue_up(void *context, unsigned worker, struct queue *queue)
{
    const struct member *member = context;
    const struct controller_params *params = &member->group->params;

    params->events->queue_up(params->context, worker, queue);
}

static void on_queue_down(void *context, unsigned worker)
{
    const struct member *member = context;
    const struct controller_params *params = &member->group->params;

    params->events->queue_down(params->context, worker);
}

static void on_failed(void *context, enum failure_kind kind, const struct cause *cause)
{
    struct member *member = context;

    if (member != member->group->members && !is_up(member))
        fail_over_shortage(member->group, kind, cause);
    else
        fail(member->group, kind, cause);
}

static void group_free(struct controller_group *group)
{
    explicit_bzero(&group->params, sizeof(group->params));
    free(group);
}

static void on_stopped(void *context)
{
    struct member *member = context;
    struct controller_group *group = member->group;

    member->controller = NULL;
    if (--group->running > 0)
        return;
    group->params.events->stopped(group->params.context);
    group_free(group);
}

static int add_member(struct controller_group *group)
{
    static const struct controller_events events = {on_updated, on_queue_up, on_queue_down,
                                                    on_failed, on_stopped};
    struct member *member = &group->members[group->count];
    struct controller_params params = group->params;
    int error;

    member->group = group;
    params.first_worker = group->served;
    params.events = &events;
    params.context = member;
    error = controller_start(&params, &member->controller);
    explicit_bzero(&params.credentials, sizeof(params.credentials));
    if (error)
        return error;
    group->count++;
    group->running++;
    return 0;
}

int controller_group_start(const struct controller_params *params,
                           struct controller_group **ret_group)
{
    struct controller_group *group =
        calloc(1, sizeof(*group) + params->loops->worker_count * sizeof(group->members[0]));
    int error;

    if (!group)
        return -ENOMEM;
    group->params = *params;
    error = add_member(group);
    if (error) {
        group_free(group);
        return error;
    }
    *ret_group = group;
    return 0;
}

struct round_trip controller_group_round_trip(const struct controller_group *group)
{
    return group->stopping ? (struct round_trip){0}
                           : controller_round_trip(group->members[0].controller);
}

void controller_group_refresh(struct controller_group *group)
{
    for (unsigned i = 0; i < group->count && !group->stopping; i++)
        controller_refresh(group->members[i].controller);
}
