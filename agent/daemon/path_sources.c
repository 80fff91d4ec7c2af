#include "agent/daemon/path_sources.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_log.h"
#include "agent/daemon/path_members.h"
#include "agent/runtime/log.h"

static void source_changed(struct source *source)
{
    struct path_set *set = source->set;

    source->tried = true;
    path_members_review(set);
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

void path_sources_configure(struct path_set *set)
{
    struct link old;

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
}

void path_sources_close(struct path_set *set)
{
    list_each_safe (struct source, source, &set->sources)
        stop_source(source);
    finish_closing(set);
}
