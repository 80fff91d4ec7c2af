#include "agent/daemon/path_set.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_admin.h"
#include "agent/daemon/path_log.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

/* By then the latency over the other paths is the volume's normal one. */
#define DOWN_FOR_GOOD (5 * MINUTE)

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

static bool sources_tried(const struct path_set *set)
{
    list_each (struct source, source, &set->sources)
        if (!source->tried)
            return false;
    return true;
}

/* A discovery controller that restarts may list nothing for a while: that must cost no I/O. */
static bool worth_keeping(const struct path_set *set, const struct member *member)
{
    return member->discovered &&
           (!sources_tried(set) || (member_is_usable(member) && !path_set_has_usable(set, member)));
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
        (void)add_member(set, &config, discovered); /* review() tries again, and reports */
    }
}

static void review(struct path_set *set)
{
    int error;

    list_each (struct member, member, &set->members)
        member->listed = false;
    (void)want_all(set, false);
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

static void on_expiry(struct timer *timer)
{
    path_admin_apply(container_of(timer, struct path_set, expiry));
}

static void on_review(struct task *task)
{
    review(container_of(task, struct path_set, review));
}

static void source_changed(struct source *source)
{
    struct path_set *set = source->set;

    source->tried = true;
    review(set);
    loop_defer(set->fabric->loops->control, set->changed);
}

static void on_listed(void *context, const struct discovery_entry *entries, size_t count,
                      bool complete)
{
    struct source *source = context;
    const struct storage_config *config = source->set->config;
    size_t plain = 0;

    source->found_count = 0;
    for (size_t i = 0; i < count && source->found_count < ARRAY_SIZE(source->found); i++) {
        if (strcmp(entries[i].subsystem, config->nqn) != 0)
            continue;
        if (discovery_entry_suits(&entries[i], &config->remote.credentials))
            source->found[source->found_count++] = entries[i].endpoint;
        else
            plain++;
    }
    if (plain > source->plain_count)
        log_event(LOG_EVENT_NOTE, source->set->volume_name, source->config.name,
                  "Left out %zu discovered port%s without TLS.", plain, plain == 1 ? "" : "s");
    source->plain_count = plain;
    if (complete)
        source->problem = (struct cause){0};
    if (complete && source->found_count == 0) {
        if (plain > 0)
            cause_set(&source->problem, -ENOENT,
                      "The discovery controller offers %s only on ports without TLS. Turn TLS on "
                      "for a TCP port of the target.",
                      config->nqn);
        else
            cause_set(
                &source->problem, -ENOENT,
                "The discovery controller does not offer %s. Check the NQN, and that the target "
                "allows this host, %s.",
                config->nqn, source->set->fabric->host.nqn);
        log_event(LOG_EVENT_PROBLEM, source->set->volume_name, source->config.name, "%s",
                  source->problem.text);
    }
    source_changed(source);
}

static void on_discovery_failed(void *context, const struct endpoint *endpoint,
                                enum failure_kind kind, const struct cause *cause)
{
    struct source *source = context;
    char name[ENDPOINT_NAME_SIZE];

    endpoint_name(endpoint, name);
    if (strcmp(source->problem.text, cause->text) != 0)
        log_discovery_failure(source->set->volume_name, name, kind, cause);
    source->problem = *cause;
    source_changed(source);
}

static void finish_closing(struct path_set *set)
{
    if (!set->closed || set->sources_leaving > 0)
        return;
    if (set->saver)
        saver_close(set->saver, set->closed);
    else
        loop_post(set->fabric->loops->control, set->closed);
}

static void on_discovery_stopped(void *context)
{
    struct source *source = context;
    struct path_set *set = source->set;

    set->sources_leaving--;
    explicit_bzero(&source->credentials, sizeof(source->credentials));
    free(source);
    finish_closing(set);
}

/* What was found with the previous TLS key stays, in case the new one is wrong. */
static void inherit_ports(struct source *source, const struct link *old)
{
    list_each (const struct source, before, old) {
        if (!same_connection(&before->config.endpoint, &source->config.endpoint) ||
            !before->credentials.tls.length || !source->credentials.tls.length)
            continue;
        memcpy(source->found, before->found, sizeof(source->found));
        source->found_count = before->found_count;
    }
}

static void start_source(struct path_set *set, const struct path_config *config,
                         const struct link *old)
{
    static const struct discovery_events events = {on_listed, on_discovery_failed,
                                                   on_discovery_stopped};
    struct source *source = calloc(1, sizeof(*source));
    struct discovery_params params = {
        .fabric = *set->fabric,
        .endpoint = config->endpoint,
        .credentials = set->config->remote.credentials,
        .connect_timeout = set->config->remote.connect_timeout,
        .persistent = true,
        .events = &events,
        .context = source,
    };

    if (source && discovery_start(&params, &source->discovery) == 0) {
        source->set = set;
        source->config = *config;
        source->credentials = params.credentials;
        inherit_ports(source, old);
        list_append(&set->sources, &source->link);
    } else {
        free(source);
        log_event(LOG_EVENT_PROBLEM, set->volume_name, config->name,
                  "Cannot start discovery: out of memory. Run 'nvpathctl reload' to try again.");
    }
    explicit_bzero(&params.credentials, sizeof(params.credentials));
}

static void stop_source(struct source *source)
{
    source->set->sources_leaving++;
    list_remove(&source->link);
    discovery_stop(source->discovery);
}

static struct source *find_source(struct link *sources, const struct path_config *config,
                                  const struct credentials *credentials)
{
    list_each (struct source, source, sources) {
        if (same_connection(&source->config.endpoint, &config->endpoint) &&
            memcmp(&source->credentials, credentials, sizeof(*credentials)) == 0)
            return source;
    }
    return NULL;
}

void path_set_configure(struct path_set *set)
{
    const struct secret *tls_key = &set->config->remote.credentials.tls;
    struct link old;

    if (memcmp(&set->tls_key, tls_key, sizeof(*tls_key)) != 0)
        list_each (struct member, member, &set->members)
            member->old_key = true;
    set->tls_key = *tls_key;
    list_take_all(&old, &set->sources);
    for (size_t i = 0; i < set->config->discover_count; i++) {
        const struct path_config *config = &set->config->discover[i];
        struct source *source = find_source(&old, config, &set->config->remote.credentials);

        if (source) {
            source->config = *config;
            list_move(&set->sources, &source->link);
        } else {
            start_source(set, config, &old);
        }
    }
    list_each_safe (struct source, unwanted, &old)
        stop_source(unwanted);
    review(set);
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
    list_each_safe (struct source, source, &set->sources)
        stop_source(source);
    finish_closing(set);
}

bool path_set_all_tried(const struct path_set *set)
{
    list_each (struct member, member, &set->members)
        if (!member_status(member).tried)
            return false;
    return sources_tried(set);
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
