/* A storage's state machine, from loading to open. */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_admin.h"
#include "agent/daemon/storage_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* How long paths that have neither connected nor failed may hold the volume back. */
#define PATH_GRACE SEC

bool same_address(const struct storage_config *a, const struct storage_config *b)
{
    if (a->device || b->device)
        return a->device && b->device && strcmp(a->device, b->device) == 0;
    return a->nsid == b->nsid && strcmp(a->nqn, b->nqn) == 0;
}

static bool is_own(const struct storage *storage)
{
    return storage == storage->service->storage;
}

const char *storage_name(const struct storage *storage)
{
    return is_own(storage) || !*storage->config.name ? side_name(SIDE_REMOTE)
                                                     : storage->config.name;
}

struct phrase storage_prefix(const struct storage *storage)
{
    return is_own(storage) ? (struct phrase){""} : phrase("Copy %s: ", storage_name(storage));
}

void storage_set_state(struct storage *storage, enum storage_state state)
{
    assert(state == storage->state + 1 || (state >= STORAGE_FAILED && state > storage->state) ||
           (state == STORAGE_CONNECTING && storage->state == STORAGE_BINDING));
    storage->state = state;
    service_poke(storage->service);
    storage->service->site->changed(storage->service->site);
}

void storage_fail(struct storage *storage, const struct cause *cause)
{
    if (storage->state >= STORAGE_FAILED)
        return;
    storage->problem = *cause;
    storage_set_state(storage, STORAGE_FAILED);
    if (is_own(storage))
        service_fail(storage->service, cause);
    else
        log_event(LOG_EVENT_PROBLEM, volume_of(storage), NULL,
                  "Copy %s cannot be used ('nvpathctl reload' tries again): %s",
                  storage_name(storage), cause->text);
}

static void run_work(struct job *job)
{
    struct storage *storage = container_of(job, struct storage, work.job);

    storage->work.cause.error = storage->work.run(storage, &storage->work.cause);
}

static void on_work_done(struct task *task)
{
    struct storage *storage = container_of(task, struct storage, work.job.done);

    storage_step_done(storage);
    storage->work.then(storage, storage->work.cause.error < 0 ? &storage->work.cause : NULL);
}

static void offload_with(struct storage *storage, const struct binding *binding,
                         storage_work_fn *work, storage_then_fn *then)
{
    storage->pending++;
    storage->work.run = work;
    storage->work.then = then;
    storage->work.binding = *binding;
    storage->work.is_own = is_own(storage);
    memcpy(storage->work.volume, volume_of(storage), sizeof(storage->work.volume));
    loop_offload(storage_loop(storage), &storage->work.job, run_work, on_work_done);
}

void storage_offload(struct storage *storage, storage_work_fn *work, storage_then_fn *then)
{
    offload_with(storage, &storage->binding, work, then);
}

void storage_step_done(void *storage)
{
    ((struct storage *)storage)->pending--;
    service_poke(((struct storage *)storage)->service);
}

bool storage_reached(struct storage *storage, uint64_t moment)
{
    return service_reached(storage->service, moment);
}

struct copy *storage_copy(const struct storage *storage)
{
    if (storage->disk.removable)
        return removable_copy(storage->disk.removable);
    return storage->label ? remote_copy(storage->remote) : NULL;
}

const struct remote_disk *storage_shown(const struct storage *storage)
{
    if (storage->remote)
        return remote_disk(storage->remote);
    return storage->disk.shown.size ? &storage->disk.shown : NULL;
}

bool storage_is_usable(const struct storage *storage)
{
    if (storage->disk.removable)
        return removable_disk(storage->disk.removable) != NULL;
    return path_set_has_usable(&storage->paths, NULL);
}

void storage_status(const struct storage *storage, struct remote_status *ret_status)
{
    if (storage->remote)
        remote_status(storage->remote, ret_status);
    else
        *ret_status = (struct remote_status){.usable_paths = storage_is_usable(storage)};
}

static const struct storage *find_user(const struct storage *storage, const struct namespace_id *id)
{
    list_each (const struct service, service, &storage->service->site->services) {
        list_each (const struct storage, other, &service->storages)
            if (other != storage && other->claimed &&
                namespace_id_matches(&other->binding.disk.id, id))
                return other;
    }
    return NULL;
}

static int claim(struct storage *storage, const struct namespace_id *id, struct cause *cause)
{
    const struct storage *other = find_user(storage, id);

    if (namespace_id_is_empty(id))
        return cause_set(cause, -ENXIO,
                         "The namespace has no UUID, NGUID or EUI-64, so it could not be told from "
                         "another disk. Give it one on the target.");
    if (other)
        return cause_set(cause, -EEXIST,
                         "It is the same namespace as %svolume %s, and two devices on one disk "
                         "would corrupt it. Remove one of them from the configuration.",
                         is_own(other) ? "" : "a copy of ", volume_of(other));
    storage->claimed = true;
    storage->binding.disk.id = *id;
    return 0;
}

static void on_loaded(struct storage *storage, const struct cause *failure)
{
    const struct storage_job *work = &storage->work;
    struct cause cause;

    if (work->found && claim(storage, &work->binding.disk.id, &cause) < 0) {
        storage_fail(storage, &cause);
        return;
    }
    if (work->found) {
        storage->binding = work->binding;
        storage->bound = true;
    }
    if (failure)
        storage_fail(storage, failure);
    else if (storage->state == STORAGE_LOADING)
        storage_set_state(storage, STORAGE_LOADED);
}

struct storage *storage_create(struct service *service, const struct storage_config *config)
{
    struct storage *storage = calloc(1, sizeof(*storage));
    const struct binding *saved;

    if (!storage)
        return NULL;
    storage->service = service;
    storage_config_copy(config, &storage->config);
    storage->grace_end = NEVER;
    binding_set_address(&storage->binding, config->nqn, config->nsid, config->device);
    list_init(&storage->paths.members);
    list_init(&storage->paths.sources);
    list_append(&service->storages, &storage->link);
    saved =
        binding_list_find(&service->site->bindings, storage->binding.nqn, storage->binding.nsid);
    offload_with(storage, saved ? saved : &storage->binding, storage_load, on_loaded);
    return storage;
}

static void on_files_open(struct storage *storage, const struct cause *failure)
{
    struct cause cause;
    int error;

    if (failure)
        storage_fail(storage, failure);
    if (storage->state != STORAGE_LOADED)
        return;
    storage_recall_owner(storage);
    error =
        storage_is_disk(storage) ? storage_create_disk(storage) : storage_create_remote(storage);
    if (!error && storage->remote)
        error = storage_create_label(storage);
    if (error < 0) {
        cause_set(&cause, error, "Cannot set the volume up: %s.", strerror(-error));
        storage_fail(storage, &cause);
    }
}

void storage_prepare(struct storage *storage)
{
    storage_offload(storage, storage_open_files, on_files_open);
}

static int publish_fences(struct storage *storage, struct cause *cause)
{
    return fence_file_publish(&storage->fences, cause);
}

static void on_published(struct storage *storage, const struct cause *cause)
{
    if (cause)
        storage_fail(storage, cause);
    else if (storage->state == STORAGE_LOADED)
        storage_set_state(storage, STORAGE_CONNECTING);
}

void storage_connect(struct storage *storage)
{
    struct cause cause;

    volume_welcome_copy(storage->service->volume, storage_copy(storage));
    storage_start_paths(storage);
    if (storage_is_disk(storage))
        storage_watch_disk(storage);
    if (storage->bound && path_admin_open(&storage->paths, storage->binding.directory, &cause) < 0)
        storage_fail(storage, &cause);
    else
        storage_offload(storage, publish_fences, on_published);
}

void storage_configure(struct storage *storage, const struct storage_config *config)
{
    bool no_reservation = storage->config.no_reservation;

    storage_config_done(&storage->config);
    storage_config_copy(config, &storage->config);
    storage->config.no_reservation = no_reservation;
    if (!storage_is_running(storage))
        return;
    if (storage_is_disk(storage)) {
        removable_set_timeout(storage->disk.removable, config->remote.no_path_timeout);
        return;
    }
    remote_configure(storage->remote, &config->remote);
    label_configure(storage->label, config->remote.keep_alive);
    path_set_configure(&storage->paths);
}

static void open_bound(struct storage *storage)
{
    struct cause cause;

    if (path_admin_open(&storage->paths, storage->binding.directory, &cause) < 0) {
        storage_fail(storage, &cause);
        return;
    }
    storage->problem = (struct cause){0};
    storage->told_size = storage->binding.disk.size;
    storage_open_label(storage);
    storage_set_state(storage, STORAGE_OPEN);
}

static void retry_binding(struct storage *storage, const struct cause *cause)
{
    if (storage->problem.error != cause->error)
        log_event(LOG_EVENT_STATE_UNWRITABLE, volume_of(storage), NULL,
                  "The volume waits until its binding can be saved: %s", cause->text);
    storage->problem = *cause;
    storage->retry_at = loop_now(storage_loop(storage)) + SAVE_RETRY;
    storage_set_state(storage, STORAGE_CONNECTING);
}

static void on_bound(struct storage *storage, const struct cause *cause)
{
    const struct storage_job *work = &storage->work;
    int error = cause ? cause->error : 0;

    if (!cause && !work->found) {
        storage->binding = work->binding;
        storage->bound = true;
        storage->binding_unsaved = false;
    }
    if (storage->state != STORAGE_BINDING || storage->service->state == SERVICE_STOPPING)
        return;
    if (error == -ENOSPC || error == -EDQUOT || error == -EROFS) {
        retry_binding(storage, cause);
    } else if (cause) {
        storage_fail(storage, cause);
    } else if (work->found) {
        log_event(LOG_EVENT_NOTE, volume_of(storage), NULL,
                  "%sThis disk has been used here before, so its saved state applies.",
                  storage_prefix(storage).text);
        service_restart_storage(storage);
    } else {
        open_bound(storage);
    }
}

static bool same_shape(const struct remote_disk *a, const struct remote_disk *b)
{
    return a->size == b->size && a->max_transfer == b->max_transfer && a->max_zero == b->max_zero &&
           a->max_discard == b->max_discard && a->read_only == b->read_only &&
           topology_equals(a->topology, b->topology);
}

/* `shown` is NULL to go by the saved binding. */
static void bind_disk(struct storage *storage, const struct remote_disk *shown)
{
    struct binding *binding = &storage->binding;
    struct remote_disk disk = shown ? *shown : binding->disk;
    struct cause cause;
    bool on_record;

    if (!storage->claimed && claim(storage, &disk.id, &cause) < 0) {
        storage_fail(storage, &cause);
        return;
    }
    disk.id = binding->disk.id;
    disk.max_transfer = (uint32_t)min_u64(disk.max_transfer, IO_SIZE_MAX);
    /* The other node was found to take this much, and may not be there to ask again. */
    if (storage->bound && binding->label.paired)
        disk.max_transfer = (uint32_t)min_u64(disk.max_transfer, binding->disk.max_transfer);
    disk.max_zero = (uint32_t)min_u64(disk.max_zero, VOLUME_ZERO_MAX);
    disk.max_discard = (uint32_t)min_u64(disk.max_discard, VOLUME_ZERO_MAX);
    on_record = storage->bound && storage->problem.error == 0 && !binding->known_quiet &&
                same_shape(&disk, &binding->disk) &&
                (storage->service->has_device || !storage->binding_unsaved);
    binding->disk = disk;
    binding->known_quiet = false;
    binding->label.fresh |= !storage->bound && !binding->label.paired && !storage_is_disk(storage);
    if (storage->remote)
        remote_bind(storage->remote, &disk);
    storage_set_state(storage, STORAGE_BINDING);
    if (on_record)
        open_bound(storage);
    else
        storage_offload(storage, storage_bind, on_bound);
}

void storage_bind_unseen(struct storage *storage, const struct remote_disk *disk)
{
    if (!storage_reached(storage, storage->retry_at))
        return;
    storage->binding.label.paired = true;
    bind_disk(storage, disk);
}

void storage_require_size(struct storage *storage, uint64_t size)
{
    if (size <= storage->binding.disk.size)
        return;
    storage->binding.disk.size = size;
    storage->binding_unsaved = true;
    if (storage->remote)
        remote_bind(storage->remote, &storage->binding.disk);
    service_poke(storage->service);
}

static void await_disk(struct storage *storage)
{
    /* A device that waits for this daemon has its limits already. */
    bool hurried = storage->service->has_device && storage->bound;
    const struct remote_disk *shown = hurried ? NULL : storage_shown(storage);
    uint64_t due = storage->retry_at;

    if (!shown && !storage->bound)
        return;
    storage->grace_end = min_u64(storage->grace_end, loop_now(storage_loop(storage)) + PATH_GRACE);
    if (!hurried && !(shown && path_set_all_tried(&storage->paths)))
        due = max_u64(due, storage->grace_end);
    if (storage_reached(storage, due))
        bind_disk(storage, shown);
}

static void tell_of_growth(struct storage *storage)
{
    const struct remote_disk *shown = storage_shown(storage);

    if (!shown || shown->size <= storage->told_size)
        return;
    storage->told_size = shown->size;
    log_event(LOG_EVENT_NOTE, volume_of(storage), NULL,
              "%sThe %s has grown to %" PRIu64 " bytes; 'nvpathctl grow %s' gives the volume what "
              "every copy can hold.",
              storage_prefix(storage).text, storage_is_disk(storage) ? "disk" : "namespace",
              shown->size, volume_of(storage));
}

void storage_step(struct storage *storage)
{
    if (storage->state == STORAGE_CONNECTING) {
        await_disk(storage);
    } else if (storage->state == STORAGE_OPEN) {
        tell_of_growth(storage);
        storage_tend_owner(storage);
    } else if (storage->state == STORAGE_STOPPING) {
        storage_continue_stopping(storage);
    }
}
