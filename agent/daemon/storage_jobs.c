/* The blocking steps of a storage's start. They run on a helper thread. */
#include <errno.h>
#include <string.h>

#include "agent/daemon/storage_private.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/log.h"
#include "agent/runtime/saved_file.h"

/* No data depends on a drain or a priority, so their loss does not hold the volume back. */
static int load_overrides(struct overrides *overrides, struct storage_job *work)
{
    const char *directory = work->binding.directory;
    char path[PATH_MAX];
    struct cause why;

    if (overrides_read(directory, overrides, &why) == 0)
        return 0;
    if (join_path(path, directory, OVERRIDES_FILE, &work->cause) < 0 ||
        file_set_aside(path, &work->cause) < 0)
        return work->cause.error;
    log_event(LOG_EVENT_PROBLEM, work->volume, NULL,
              "Drains and priorities that were set by hand are lost; set them again. Their file "
              "is kept as " OVERRIDES_FILE SET_ASIDE_SUFFIX ": %s",
              why.text);
    return 0;
}

int storage_load(struct storage *storage, struct cause *cause)
{
    struct storage_job *work = &storage->work;

    if (!work->binding.directory[0]) {
        struct binding saved;
        int error = binding_find_by_address(storage->service->site->state_dir, work->binding.nqn,
                                            work->binding.nsid, &saved, cause);

        if (error < 0)
            return error == -ENOENT ? 0 : error;
        work->binding = saved;
    }
    work->found = true;
    return load_overrides(&storage->paths.overrides, work);
}

int storage_open_files(struct storage *storage, struct cause *cause)
{
    const struct binding *binding = &storage->work.binding;
    const struct service *service = storage->service;
    const char *runtime_dir = service->site->runtime_dir;

    if (owner_file_open(&storage->owner_file, runtime_dir, binding->nqn, binding->nsid, cause) < 0)
        return cause->error;
    return fence_file_open(&storage->fences, runtime_dir, binding->nqn, binding->nsid,
                           remote_fence_size(service->site->fabric.loops, service->arena), cause);
}

/* A known namespace at a new address. The fences filed under this address are not its own. */
static int readdress(struct storage *storage, struct binding *saved, struct storage_job *work)
{
    int error = boot_file_remove(storage->fences.path, &work->cause);

    memcpy(saved->nqn, work->binding.nqn, sizeof(saved->nqn));
    saved->nsid = work->binding.nsid;
    memcpy(saved->device_id, work->binding.device_id, sizeof(saved->device_id));
    return error < 0 ? error : binding_write(saved, &work->cause);
}

/* Sets `found` if the disk turns out to have state or a device, which the service must start from.
 */
static int bind_new(struct storage *storage, struct storage_job *work)
{
    const char *state_dir = storage->service->site->state_dir;
    struct export_info device;
    struct binding saved;
    int error = binding_find_by_identity(state_dir, &work->binding.disk, &saved, &work->cause);

    work->found = error != -ENOENT;
    if (error == 0)
        return readdress(storage, &saved, work);
    if (error == -ENOENT)
        error = binding_make_directory(state_dir, &work->binding, &work->cause);
    if (error < 0)
        return error;
    /* A paused device may have outlived the state, and nothing must change its data unawares. */
    saved = work->binding;
    saved.label.fresh = false;
    work->found = work->is_own && export_find(binding_key(&saved), &device, &work->cause) == 0;
    return work->found ? readdress(storage, &saved, work)
                       : binding_write(&work->binding, &work->cause);
}

int storage_bind(struct storage *storage, struct cause *cause)
{
    struct storage_job *work = &storage->work;

    work->found = false;
    return work->binding.directory[0] ? binding_write(&work->binding, cause)
                                      : bind_new(storage, work);
}

int storage_save_binding(struct storage *storage, struct cause *cause)
{
    return binding_restate(&storage->work.binding, cause);
}
