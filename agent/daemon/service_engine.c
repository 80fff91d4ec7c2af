/* Builds a service's remote, volume, mirror manager, latency monitor and paths, and passes news
 * between them. */
#include <string.h>

#include "agent/daemon/hotplug.h"
#include "agent/daemon/monitoring.h"
#include "agent/daemon/path_log.h"
#include "agent/daemon/rebind.h"
#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

static void on_path_event(void *context, struct path *path, enum path_event event)
{
    struct service *service = context;
    struct member *member;
    struct remote_status remote;
    struct path_status status;
    struct cause advice;
    char note[NIC_NOTE_SIZE];

    if (service->paths.closed)
        return;
    member = path_owner(path);
    path_status(path, &status);
    remote_status(service->remote, &remote);
    rebind_advise(service, &advice);
    log_path_event(service->config.name, member->config.name, &status, event, remote.usable_paths,
                   service->bound ? advice.text : NULL, nic_note(service, member, note));
    if (event == PATH_EVENT_UP)
        hotplug_locate(service->site, member);
    path_set_look_again(&service->paths);
    service_poke(service);
}

static void on_remote_changed(void *context)
{
    struct service *service = context;
    struct remote_status remote;
    struct label_status label;

    if (!service_is_running(service))
        return;
    remote_status(service->remote, &remote);
    if (service->had_path && remote.usable_paths == 0 &&
        service_label_state(service, &label) != LABEL_LOST)
        log_event(LOG_EVENT_NO_PATH, service->config.name, NULL,
                  "No path is usable. %s 'nvpathctl status %s' says what is wrong with each.",
                  local_copy_serves(service->volume) ? "The local copy serves."
                  : service->config.storage.remote.no_path_timeout == NEVER
                      ? "I/O waits until one returns."
                      : "I/O waits for one, and fails after no-path-timeout.",
                  service->config.name);
    service->had_path = remote.usable_paths > 0;
    service_poke(service);
}

static void on_part_stopped(void *context)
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
    if (event == VOLUME_READY && service->config.mirror &&
        (!service->has_device || service->state == SERVICE_READY))
        hotplug_announce_mirror(service->site, service->config.mirror);
    service_poke(service);
}

static json_object *describe_paths(void *context)
{
    return paths_evidence(context);
}

static bool paths_impaired(void *context)
{
    return path_set_impaired(&((struct service *)context)->paths);
}

static int create_remote(struct service *service)
{
    static const struct remote_events events = {
        .path_event = on_path_event,
        .changed = on_remote_changed,
        .stopped = on_part_stopped,
    };
    const struct fabric_access *fabric = &service->site->fabric;
    struct remote_params params = {
        .loops = fabric->loops,
        .connect_queue = &service->site->connect_queue,
        .arena = service->arena,
        .host = fabric->host,
        .nsid = service->config.storage.nsid,
        .write_back = service->config.write_back,
        .settings = service->config.storage.remote,
        .fence_memory = service->fences.draft.memory,
        /* Without a binding, the fences filed under this address may be another disk's. */
        .previous_fences = service->bound ? service->fences.previous : NULL,
        .previous_fences_size = service->bound ? service->fences.previous_size : 0,
        .known_quiet = service->binding.known_quiet,
        .events = &events,
        .context = service,
    };
    int error;

    memcpy(params.transports, fabric->transports, sizeof(params.transports));
    memcpy(params.subsystem, service->config.storage.nqn, sizeof(params.subsystem));
    error = remote_create(&params, &service->remote);
    explicit_bzero(&params.settings.credentials, sizeof(params.settings.credentials));
    return error;
}

static int create_volume(struct service *service)
{
    static const struct volume_events events = {on_volume_event, on_part_stopped};
    const struct volume_params params = {
        .loops = service->site->fabric.loops,
        .arena = service->arena,
        .remote = remote_copy(service->remote),
        .writes_lost = service->fences.writes_lost,
        .settings = service->config.volume,
        .events = &events,
        .context = service,
    };

    /* Without a binding, a loss filed under this address may be another disk's. */
    if (!service->bound)
        *service->fences.writes_lost = false;
    return volume_create(&params, &service->volume);
}

static int create_manager(struct service *service)
{
    const struct manager_params params = {
        .loops = service->site->fabric.loops,
        .volume = service->volume,
        .remote = service->remote,
        .label = service->label,
        .config = &service->config,
        .runtime_dir = service->site->runtime_dir,
        .changed = &service->advance,
        .device_use = service_device_use,
        .context = service,
    };

    return manager_create(&params, &service->manager);
}

static int create_latmon(struct service *service)
{
    const struct latmon_params params = {
        .loops = service->site->fabric.loops,
        .volume = service->volume,
        .remote = service->remote,
        .last_verify = manager_last_verify(service->manager),
        .config = &service->config,
        .describe_paths = describe_paths,
        .paths_impaired = paths_impaired,
        .context = service,
    };

    return latmon_create(&params, &service->latmon);
}

int service_build_engine(struct service *service, struct cause *cause)
{
    static int (*const steps[])(struct service *) = {create_remote, service_create_label,
                                                     create_volume, create_manager, create_latmon};

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        int error = steps[i](service);

        if (error < 0)
            return cause_set(cause, error, "Cannot set the volume up: %s.", strerror(-error));
    }
    if (service->bound) {
        /* The limits are settled later: the target's may have changed since they were saved. */
        struct remote_disk least = service->binding.disk;

        least.max_transfer = least.block_size;
        least.max_zero = 0;
        least.max_discard = 0;
        remote_bind(service->remote, &least);
    }
    service->paths.fabric = &service->site->fabric;
    service->paths.config = &service->config;
    service->paths.remote = service->remote;
    service->paths.volume = service->volume;
    service->paths.changed = &service->advance;
    path_set_start(&service->paths);
    return 0;
}
