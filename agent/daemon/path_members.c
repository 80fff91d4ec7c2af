#include "agent/daemon/path_members.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_admin.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

static struct member *find_member(const struct path_set *set, const struct endpoint *endpoint)
{
    list_each (struct member, member, &set->members)
        if (endpoint_same_path(&member->config.endpoint, endpoint))
            return member;
    return NULL;
}

static void remove_member(struct member *member)
{
    path_remove(member->path);
    list_remove(&member->link);
    free(member);
}

static int add_member(struct path_set *set, const struct path_config *config, bool discovered)
{
    const struct override *override = overrides_find(&set->overrides, &config->endpoint);
    struct member *member = malloc(sizeof(*member));
    uint64_t now = wall_clock();
    struct path_params params = {
        .endpoint = config->endpoint,
        .name = config->name,
        .priority = override_priority(override, config->priority, now),
        .drained = override_drains(override, now),
        .owner = member,
    };
    int error;

    if (!member)
        return -ENOMEM;
    *member = (struct member){.config = *config,
                              .discovered = discovered,
                              .listed = true,
                              .has_tls = set->tls_key.length > 0};
    error = remote_add_path(set->remote, &params, &member->path);
    if (error < 0) {
        free(member);
        return error;
    }
    list_append(&set->members, &member->link);
    return 0;
}

/* A configured path also stands for a discovered one that differs only on this host's side. */
static bool is_configured(const struct path_set *set, const struct endpoint *found)
{
    for (size_t i = 0; i < set->config->path_count; i++) {
        struct endpoint configured = set->config->paths[i].endpoint;

        if (!found->host_traddr[0] && !found->host_iface[0]) {
            configured.host_traddr[0] = '\0';
            configured.host_iface[0] = '\0';
        }
        if (endpoint_same_path(&configured, found))
            return true;
    }
    return false;
}

/* Marks the member for this path as listed. With `may_add`, also makes one that is missing. */
static int want(struct path_set *set, const struct path_config *config, bool discovered,
                bool may_add)
{
    struct member *member = find_member(set, &config->endpoint);

    if (member && member->listed)
        return 0;
    if (member && same_connection(&member->config.endpoint, &config->endpoint)) {
        member->config = *config;
        member->discovered = discovered;
        member->listed = true;
        return 0;
    }
    if (member)
        remove_member(member);
    if (!may_add)
        return 0;

    int error = add_member(set, config, discovered);

    if (error == 0 && discovered)
        log_event(LOG_EVENT_NOTE, set->volume_name, config->name, "Discovered a path.");
    return error;
}

static int want_all(struct path_set *set, bool may_add)
{
    int failure = 0;

    for (size_t i = 0; i < set->config->path_count; i++) {
        int error = want(set, &set->config->paths[i], false, may_add);

        failure = error < 0 ? error : failure;
    }
    list_each (const struct source, source, &set->sources) {
        for (size_t i = 0; i < source->found_count; i++) {
            struct path_config config = {source->found[i], "", source->config.priority};
            int error;

            endpoint_name(&config.endpoint, config.name);
            error = is_configured(set, &config.endpoint) ? 0 : want(set, &config, true, may_add);
            failure = error < 0 ? error : failure;
        }
    }
    return failure;
}

bool path_members_are_all_known(const struct path_set *set)
{
    list_each (struct source, source, &set->sources)
        if (!source->tried)
            return false;
    return true;
}

/* A discovery controller that restarts may list nothing for a while: that must cost no I/O. */
static bool worth_keeping(const struct path_set *set, const struct member *member)
{
    return member->discovered && (!path_members_are_all_known(set) ||
                                  (member_is_usable(member) && !path_set_has_usable(set, member)));
}

/*
 * Plain text ends at once. A changed key is tried on one path while the others serve, and the rest
 * follow when it works: so a wrong key shows at once, and costs no I/O.
 */
static bool may_reconnect(const struct path_set *set, const struct member *member)
{
    bool all_live = true;

    if (member->has_tls != (set->tls_key.length > 0) || member_status(member).state != PATH_LIVE)
        return true;
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a member leaves the list before it is freed */
    list_each (const struct member, other, &set->members) {
        if (!other->old_key && member_is_usable(other))
            return true;
        all_live = all_live && member_status(other).state == PATH_LIVE;
    }
    return all_live && path_set_has_usable(set, member);
}

static void apply_tls_key(struct path_set *set)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a member leaves the list before it is freed */
    list_each_safe (struct member, member, &set->members) {
        struct path_config config = member->config;
        bool discovered = member->discovered;

        if (!member->old_key || !may_reconnect(set, member))
            continue;
        remove_member(member);
        if (config.endpoint.transport != TRANSPORT_TCP) {
            log_event(LOG_EVENT_NOTE, set->volume_name, config.name,
                      "Removed the path: it cannot carry TLS.");
            continue;
        }
        log_event(LOG_EVENT_NOTE, set->volume_name, config.name, "The path connects again, %s.",
                  set->tls_key.length ? "with the new TLS key" : "without TLS");
        (void)add_member(set, &config, discovered); /* the review tries again, and reports */
    }
}

void path_members_review(struct path_set *set)
{
    int error;

    list_each (struct member, member, &set->members)
        member->listed = false;
    (void)want_all(set, false);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a member leaves the list before it is freed */
    list_each_safe (struct member, member, &set->members) {
        if (member->listed || worth_keeping(set, member))
            continue;
        log_event(LOG_EVENT_NOTE, set->volume_name, member->config.name,
                  "Removed the path: it is no longer %s.",
                  member->discovered ? "offered by discovery" : "configured");
        remove_member(member);
    }
    apply_tls_key(set);
    error = want_all(set, true);
    if (error == -E2BIG && !set->overflowed)
        log_event(LOG_EVENT_PROBLEM, set->volume_name, NULL,
                  "A volume takes %d paths at most, so some are left out. List the wanted ones "
                  "with 'path ='.",
                  REMOTE_PATHS_MAX);
    else if (error < 0 && error != -E2BIG)
        log_event(LOG_EVENT_PROBLEM, set->volume_name, NULL,
                  "Cannot add a path: %s. Run 'nvpathctl reload' to try again.", strerror(-error));
    set->overflowed = error == -E2BIG;
    path_admin_apply(set);
}
