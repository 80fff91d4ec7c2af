/* A namespace's remote and its paths, and what they report. */
#include <string.h>

#include "agent/daemon/hotplug.h"
#include "agent/daemon/monitoring.h"
#include "agent/daemon/path_log.h"
#include "agent/daemon/rebind.h"
#include "agent/daemon/storage_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* Whether the volume can do without it. */
static bool other_copy_serves(void *context)
{
    const struct storage *storage = context;
    const struct service *service = storage->service;
    struct mirror_status mirror;

    if (storage == service->storage)
        return local_copy_serves(service->volume);
    return !mirror_status(service->volume, &mirror) || !(mirror.complete & SIDE_BIT(SIDE_LOCAL)) ||
           ((mirror.complete & SIDE_BIT(SIDE_REMOTE)) && storage_is_usable(service->storage));
}

static void on_path_event(void *context, struct path *path, enum path_event event)
{
    struct storage *storage = context;
    struct service *service = storage->service;
    struct member *member;
    struct remote_status remote;
    struct path_status status;
    struct cause advice;
    char note[NIC_NOTE_SIZE];

    if (storage->paths.closed)
        return;
    member = path_owner(path);
    path_status(path, &status);
    remote_status(storage->remote, &remote);
    rebind_advise(storage, &advice);
    /* A stop may drop its paths, and says itself what it could not finish. */
    if (storage->state != STORAGE_STOPPING && !path_set_can_spare(&storage->paths, member))
        log_path_event(volume_of(storage), member->config.name, &status, event, remote.usable_paths,
                       storage->bound ? advice.text : NULL, nic_note(service, member, note));
    if (event == PATH_EVENT_UP)
        hotplug_locate(service->site, member);
    path_set_look_again(&storage->paths);
    service_poke(service);
}

static struct phrase consequence_of_no_path(struct storage *storage)
{
    const struct service *service = storage->service;

    if (other_copy_serves(storage))
        return phrase("The %s copy serves.",
                      volume_copy_name(service->volume,
                                       storage == service->storage ? SIDE_LOCAL : SIDE_REMOTE));
    return phrase("%s", storage->config.remote.no_path_timeout == NEVER
                            ? "I/O waits until one returns."
                            : "I/O waits for one, and fails after no-path-timeout.");
}

static void on_remote_changed(void *context)
{
    struct storage *storage = context;
    struct remote_status remote;
    struct label_status label;

    if (!storage_is_running(storage) || !service_is_running(storage->service))
        return;
    remote_status(storage->remote, &remote);
    if (storage->had_path && remote.usable_paths == 0 &&
        storage_label_state(storage, &label) != LABEL_LOST)
        log_event(LOG_EVENT_NO_PATH, volume_of(storage), NULL,
                  "%sNo path is usable. %s 'nvpathctl status %s' says what is wrong with each.",
                  storage_prefix(storage).text, consequence_of_no_path(storage).text,
                  volume_of(storage));
    storage->had_path = remote.usable_paths > 0;
    service_poke(storage->service);
}

int storage_create_remote(struct storage *storage)
{
    static const struct remote_events events = {
        .path_event = on_path_event,
        .changed = on_remote_changed,
        .stopped = storage_step_done,
    };
    struct service *service = storage->service;
    const struct fabric_access *fabric = &service->site->fabric;
    struct remote_params params = {
        .loops = fabric->loops,
        .connect_queue = &service->site->connect_queue,
        .arena = service->arena,
        .host = fabric->host,
        .nsid = storage->config.nsid,
        .write_back = service->config.write_back,
        .settings = storage->config.remote,
        .fence_memory = storage->fences.draft.memory,
        /* Without a binding, the fences filed under this address may be another disk's. */
        .previous_fences = storage->bound ? storage->fences.previous : NULL,
        .previous_fences_size = storage->bound ? storage->fences.previous_size : 0,
        .known_quiet = storage->binding.known_quiet,
        .events = &events,
        .context = storage,
    };
    int error;

    memcpy(params.transports, fabric->transports, sizeof(params.transports));
    memcpy(params.subsystem, storage->config.nqn, sizeof(params.subsystem));
    error = remote_create(&params, &storage->remote);
    explicit_bzero(&params.settings.credentials, sizeof(params.settings.credentials));
    return error;
}

void storage_start_paths(struct storage *storage)
{
    struct path_set *paths = &storage->paths;

    /* A reload since the remote was made may have brought a TLS key. */
    if (storage->remote)
        remote_configure(storage->remote, &storage->config.remote);
    if (storage->bound && storage->remote) {
        /* The limits are settled later: the target's may have changed since they were saved. */
        struct remote_disk least = storage->binding.disk;

        least.max_transfer = least.block_size;
        least.max_zero = 0;
        least.max_discard = 0;
        remote_bind(storage->remote, &least);
    }
    paths->fabric = &storage->service->site->fabric;
    paths->config = &storage->config;
    paths->volume_name = volume_of(storage);
    paths->remote = storage->remote;
    paths->other_copy_serves = other_copy_serves;
    paths->context = storage;
    paths->changed = &storage->service->advance;
    storage->started = true;
    path_set_start(paths);
}
