#include "agent/daemon/monitoring.h"

#include "agent/base/fields.h"
#include "agent/daemon/status.h"
#include "agent/runtime/log.h"

static uint64_t list_paths(void *context, struct nic_watch *watch)
{
    struct daemon *daemon = context;
    uint64_t commands = 0;

    placement_review(&daemon->placement, &daemon->site); /* by what the watch last found */
    list_each (const struct service, service, &daemon->site.services) {
        each_running_storage (storage, service) {
            struct remote_status remote;

            list_each (struct member, member, &storage->paths.members)
                nic_watch_want(watch, &member->config.endpoint);
            storage_status(storage, &remote);
            commands += remote.commands;
        }
    }
    return commands;
}

static void on_pause_storm(void *context, const char *text)
{
    (void)context;
    log_event(LOG_EVENT_PAUSE_STORM, NULL, NULL, "%s", text);
}

static void view_paths(const struct storage *storage, const char *copy, struct volume_view *view)
{
    list_each (const struct member, member, &storage->paths.members) {
        struct path_view *path = &view->paths[view->path_count];

        if (view->path_count == ARRAY_SIZE(view->paths))
            break;
        *path = (struct path_view){
            .name = member->config.name, .copy = copy, .endpoint = &member->config.endpoint};
        path_latency(member->path, &path->reads, &path->writes);
        view->path_count++;
    }
}

static bool view_next(void *context, const char *name, struct volume_view *view)
{
    const struct daemon *daemon = context;
    const struct service *service = NULL;

    list_each (const struct service, other, &daemon->site.services)
        if (strcmp(other->config.name, name) > 0 &&
            (!service || strcmp(other->config.name, service->config.name) < 0))
            service = other;
    if (!service)
        return false;
    view->name = service->config.name;
    view->status = service_status(service);
    view->running = service_is_running(service);
    view->path_count = 0;
    if (!view->running)
        return true;
    volume_stats(service->volume, &view->stats);
    view_paths(service->storage, NULL, view);
    if (service->second)
        view_paths(service->second, service->second->config.name, view);
    return true;
}

int monitoring_open(struct daemon *daemon, struct cause *cause)
{
    const struct nic_watch_params watch = {daemon->site.fabric.loops->control, &nic_this_host,
                                           list_paths, on_pause_storm, daemon};
    struct metrics_source source = {watch.control, view_next, daemon, NULL, WINDOW_STEP};
    struct cause already_logged;
    int error = nic_watch_create(&watch, &daemon->site.nics);

    source.nics = daemon->site.nics;
    if (error == 0)
        error = metrics_create(runtime_event_base(daemon->runtime), &source, &daemon->metrics);
    if (error < 0)
        return cause_set(cause, error, "Cannot set the metrics up: %s.", strerror(-error));
    (void)metrics_listen(daemon->metrics, &daemon->config->agent.metrics, &already_logged);
    return 0;
}

void monitoring_close(struct daemon *daemon)
{
    metrics_free(daemon->metrics);
    nic_watch_free(daemon->site.nics);
}

const char *nic_note(const struct service *service, const struct member *only,
                     char note[NIC_NOTE_SIZE])
{
    const struct endpoint *endpoints[REMOTE_PATHS_MAX];
    char text[NIC_TEXT_SIZE] = "";
    size_t count = 0;

    if (!service_is_running(service))
        return "";
    each_running_storage (storage, service) {
        list_each (const struct member, member, &storage->paths.members)
            if ((!only || member == only) && count < ARRAY_SIZE(endpoints))
                endpoints[count++] = &member->config.endpoint;
    }
    nic_watch_describe(service->site->nics, endpoints, count, text);
    (void)snprintf(note, NIC_NOTE_SIZE, " [NIC counters just before: %s]", text);
    return *text ? note : "";
}

json_object *paths_evidence(const struct service *service)
{
    json_object *paths = paths_status(&service->storage->paths);
    size_t index = 0;

    list_each (struct member, member, &service->storage->paths.members) {
        const struct endpoint *endpoint = &member->config.endpoint;
        char text[NIC_TEXT_SIZE];

        nic_watch_describe(service->site->nics, &endpoint, 1, text);
        field_add_text(json_object_array_get_idx(paths, index++), "nic", text);
    }
    return paths;
}
