/* Builds a service's volume, mirror manager and latency monitor, and passes news between them. */
#include <string.h>

#include "agent/daemon/hotplug.h"
#include "agent/daemon/monitoring.h"
#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"

static void on_volume_stopped(void *context)
{
    service_step_done(context);
}

static void on_volume_event(void *context, enum volume_event event, const char *text)
{
    struct service *service = context;
    char note[NIC_NOTE_SIZE];
    char noted[2 * CAUSE_TEXT_MAX + NIC_NOTE_SIZE];

    if (event == VOLUME_ROLLED_BACK || event == VOLUME_DEMOTED) {
        (void)snprintf(noted, sizeof(noted), "%s%s", text, nic_note(service, NULL, note));
        text = noted;
    }
    if (service->manager)
        manager_volume_event(service->manager, event, text);
    /* A paused device is served first, since udev's work would delay it. */
    if (event == VOLUME_READY && (!service->has_device || service->state == SERVICE_READY))
        hotplug_announce_disks(service);
    service_poke(service);
}

static json_object *describe_paths(void *context)
{
    return paths_evidence(context);
}

static bool paths_impaired(void *context)
{
    const struct storage *storage = ((struct service *)context)->storage;

    return !storage_is_usable(storage) || path_set_impaired(&storage->paths);
}

static int create_volume(struct service *service)
{
    static const struct volume_events events = {on_volume_event, on_volume_stopped};
    const struct volume_params params = {
        .loops = service->site->fabric.loops,
        .arena = service->arena,
        .remote = storage_copy(service->storage),
        .writes_lost = service->storage->fences.writes_lost,
        .settings = service->config.volume,
        .events = &events,
        .context = service,
    };

    return volume_create(&params, &service->volume);
}

int service_create_manager(struct service *service, const struct storage *storage,
                           struct mirror_manager **ret_manager)
{
    const struct manager_params params = {
        .loops = service->site->fabric.loops,
        .volume = service->volume,
        .remote = storage->remote,
        .label = storage->label,
        .on_disk = storage_is_disk(storage),
        .config = &service->config,
        .runtime_dir = service->site->runtime_dir,
        .changed = &service->advance,
        .device_use = service_device_use,
        .grow_device = service_grow_device,
        .context = service,
    };

    return manager_create(&params, ret_manager);
}

int service_create_latmon(struct service *service, const struct storage *storage,
                          struct mirror_manager *manager, struct latency_monitor **ret_latmon)
{
    const struct latmon_params params = {
        .loops = service->site->fabric.loops,
        .volume = service->volume,
        .remote = storage->remote,
        .last_verify = manager_last_verify(manager),
        .config = &service->config,
        .describe_paths = describe_paths,
        .paths_impaired = paths_impaired,
        .context = service,
    };

    return latmon_create(&params, ret_latmon);
}

int service_build_engine(struct service *service, struct cause *cause)
{
    int error = create_volume(service);

    if (!error)
        error = service_create_manager(service, service->storage, &service->manager);
    if (!error)
        error =
            service_create_latmon(service, service->storage, service->manager, &service->latmon);
    return error < 0 ? cause_set(cause, error, "Cannot set the volume up: %s.", strerror(-error))
                     : 0;
}
