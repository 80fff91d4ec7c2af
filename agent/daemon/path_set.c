#include "agent/daemon/path_set.h"

#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_admin.h"
#include "agent/daemon/path_members.h"
#include "agent/daemon/path_sources.h"

/* By then the latency over the other paths is the volume's normal one. */
#define DOWN_FOR_GOOD (5 * MINUTE)

static void on_expiry(struct timer *timer)
{
    path_admin_apply(container_of(timer, struct path_set, expiry));
}

static void on_review(struct task *task)
{
    path_members_review(container_of(task, struct path_set, review));
}

void path_set_configure(struct path_set *set)
{
    const struct secret *tls_key = &set->config->remote.credentials.tls;

    if (memcmp(&set->tls_key, tls_key, sizeof(*tls_key)) != 0)
        list_each (struct member, member, &set->members)
            member->old_key = true;
    set->tls_key = *tls_key;
    path_sources_configure(set);
    path_members_review(set);
}

void path_set_start(struct path_set *set)
{
    list_init(&set->members);
    list_init(&set->sources);
    task_init(&set->review, on_review);
    timer_init(&set->expiry, on_expiry);
    path_set_configure(set);
}

void path_set_look_again(struct path_set *set)
{
    loop_defer(set->fabric->loops->control, &set->review);
}

void path_set_close(struct path_set *set, struct task *closed)
{
    set->closed = closed;
    explicit_bzero(&set->tls_key, sizeof(set->tls_key));
    loop_cancel(set->fabric->loops->control, &set->review);
    timer_stop(&set->expiry);
    list_each_safe (struct member, member, &set->members)
        free(member);
    list_init(&set->members);
    path_sources_close(set);
}

bool path_set_all_tried(const struct path_set *set)
{
    list_each (struct member, member, &set->members)
        if (!member_status(member).tried)
            return false;
    return path_members_are_all_known(set);
}

static bool has_connected_like(const struct path_set *set, const struct member *member,
                               bool (*alike)(const struct endpoint *a, const struct endpoint *b))
{
    list_each (const struct member, other, &set->members)
        if (alike(&other->config.endpoint, &member->config.endpoint) &&
            member_status(other).has_connected)
            return true;
    return false;
}

bool path_set_can_spare(const struct path_set *set, const struct member *member)
{
    struct path_status status = member_status(member);

    if (!member->discovered || status.has_connected || status.use != PATH_DOWN ||
        (status.tried && status.last_failure != FAILURE_NETWORK))
        return false;
    /* Each end works with another partner, so this is no dead NIC and no dead port. */
    return has_connected_like(set, member, endpoint_same_port) &&
           has_connected_like(set, member, endpoint_same_source);
}

bool path_set_impaired(const struct path_set *set)
{
    uint64_t now = loop_now(set->fabric->loops->control);

    list_each (struct member, member, &set->members) {
        struct path_status status = member_status(member);
        bool newly_down = status.use == PATH_DOWN && now - status.last_live < DOWN_FOR_GOOD &&
                          !path_set_can_spare(set, member);

        if (!status.drained && (newly_down || status.use == PATH_SLOW ||
                                status.use == PATH_SUSPECT || status.use == PATH_LAST_RESORT))
            return true;
    }
    return false;
}

bool path_set_has_usable(const struct path_set *set, const struct member *except)
{
    list_each (const struct member, member, &set->members)
        if (member != except && member_is_usable(member))
            return true;
    return false;
}
