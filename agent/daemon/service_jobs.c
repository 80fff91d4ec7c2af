/* The blocking steps of a service's start. They run on a helper thread. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/daemon/service_private.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/log.h"
#include "agent/runtime/saved_file.h"

/* While pages are being faulted in, no other thread can map memory or start a thread. */
#define FAULT_IN_STEP (2 * MIB)

/* No data depends on a drain or a priority, so their loss does not hold the volume back. */
static int load_overrides(struct overrides *overrides, struct service_job *work)
{
    const char *directory = work->binding.directory;
    char path[PATH_MAX];
    struct cause why;

    if (overrides_read(directory, overrides, &why) == 0)
        return 0;
    if (join_path(path, directory, OVERRIDES_FILE, &work->cause) < 0 ||
        file_set_aside(path, &work->cause) < 0)
        return work->cause.error;
    log_event(LOG_EVENT_PROBLEM, work->name, NULL,
              "Drains and priorities that were set by hand are lost; set them again. Their file "
              "is kept as " OVERRIDES_FILE SET_ASIDE_SUFFIX ": %s",
              why.text);
    return 0;
}

static int load_saved(struct service *service, struct service_job *work)
{
    struct binding saved;
    int error = binding_find_by_address(service->site->state_dir, work->binding.nqn,
                                        work->binding.nsid, &saved, &work->cause);

    if (error < 0)
        return error == -ENOENT ? 0 : error;
    work->found = true;
    work->binding = saved;
    error = export_find(binding_key(&saved), &work->device, &work->cause);
    if (error < 0 && error != -ENOENT)
        return error;
    work->has_device = error == 0;
    return load_overrides(&service->paths.overrides, work);
}

int service_load(struct service *service, struct cause *cause)
{
    struct service_job *work = &service->work;
    const struct loops *loops = service->site->fabric.loops;
    int error = load_saved(service, work);
    unsigned depth = work->has_device ? work->device.depth : work->queue_depth;

    if (error < 0)
        return error;
    error = buffer_arena_create(loops, depth, credits_for(depth), IO_BUFFER_SIZE, &service->arena);
    if (error < 0)
        return cause_set(cause, error,
                         "Cannot allocate I/O buffers: %s. Lower queue-depth or workers.",
                         strerror(-error));
    if (owner_file_open(&service->owner_file, service->site->runtime_dir, work->binding.nqn,
                        work->binding.nsid, cause) < 0)
        return cause->error;
    return fence_file_open(&service->fences, service->site->runtime_dir, work->binding.nqn,
                           work->binding.nsid, remote_fence_size(loops, service->arena), cause);
}

/* Now, rather than at first use, when memory may be short. The start has warned of a limit. */
void service_lock_work(struct job *job)
{
    struct memory_region memory = container_of(job, struct service, lock_job)->arena->memory;

    for (size_t at = 0; at < memory.size; at += FAULT_IN_STEP)
        (void)madvise((char *)memory.base + at, min_u64(FAULT_IN_STEP, memory.size - at),
                      MADV_POPULATE_WRITE);
    (void)mlock(memory.base, memory.size);
}

/* A known namespace at a new address. The fences filed under this address are not its own. */
static int move_here(struct service *service, struct binding *saved, struct service_job *work)
{
    int error = boot_file_remove(service->fences.path, &work->cause);

    memcpy(saved->nqn, work->binding.nqn, sizeof(saved->nqn));
    saved->nsid = work->binding.nsid;
    return error < 0 ? error : binding_write(saved, &work->cause);
}

/* Sets `found` if the disk turns out to have state or a device, which the service must start from.
 */
static int bind_new(struct service *service, struct service_job *work)
{
    const char *state_dir = service->site->state_dir;
    struct binding saved;
    int error = binding_find_by_identity(state_dir, &work->binding.disk, &saved, &work->cause);

    work->found = error != -ENOENT;
    if (error == 0)
        return move_here(service, &saved, work);
    if (error == -ENOENT)
        error = binding_make_directory(state_dir, &work->binding, &work->cause);
    if (error < 0)
        return error;
    /* A paused device may have outlived the state, and nothing must change its data unawares. */
    saved = work->binding;
    saved.label.fresh = false;
    work->found = export_find(binding_key(&saved), &work->device, &work->cause) == 0;
    return work->found ? move_here(service, &saved, work)
                       : binding_write(&work->binding, &work->cause);
}

int service_bind(struct service *service, struct cause *cause)
{
    struct service_job *work = &service->work;

    work->found = false;
    return work->binding.directory[0] ? binding_write(&work->binding, cause)
                                      : bind_new(service, work);
}
