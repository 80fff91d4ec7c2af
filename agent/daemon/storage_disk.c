/* `device =`: a disk that the kernel attaches, which may be absent, vanish, and return. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/daemon/storage_private.h"
#include "agent/runtime/log.h"

#define LOOK_PRESENT SEC
/* Also for a killed daemon's last I/O, which keeps the disk busy. */
#define LOOK_ABSENT (200 * MSEC)

static struct remote_disk describe(struct disk *disk)
{
    const struct disk_info *info = disk_info(disk);
    return (struct remote_disk){
        .id = binding_identify_disk(info->identity),
        .size = info->size,
        .block_size = info->block_size,
        .topology = info->topology,
        .max_transfer = IO_SIZE_MAX,
        .max_zero = VOLUME_ZERO_MAX,
        /* A discard runs as a zero. */
        .max_discard = disk_copy(disk)->writes_zeroes ? 0 : VOLUME_ZERO_MAX,
    };
}

static int check_disk(const struct storage *storage, struct disk *disk, struct cause *cause)
{
    const struct remote_disk *bound = &storage->binding.disk;
    struct remote_disk shown = describe(disk);
    const char *path = storage->config.device;

    if (!shown.size)
        return cause_set(cause, -ENOSPC, "%s is empty", path);
    if (!storage->claimed)
        return 0;
    if (!namespace_id_matches(&shown.id, &bound->id))
        return cause_set(cause, -EMEDIUMTYPE,
                         "%s is another disk (%s) than the volume's (%s), and gets no I/O. If it "
                         "was replaced on purpose, run 'nvpathctl rebind %s'",
                         path, disk_info(disk)->identity, storage->binding.device_id,
                         volume_of(storage));
    if (shown.size < bound->size || shown.block_size != bound->block_size)
        return cause_set(cause, -EMEDIUMTYPE,
                         "%s now has %" PRIu64 " bytes in blocks of %u, and gets no I/O until it "
                         "has at least %" PRIu64 " in blocks of %u again",
                         path, shown.size, shown.block_size, bound->size, bound->block_size);
    return 0;
}

static void look_work(struct job *job)
{
    struct storage *storage = container_of(job, struct storage, disk.job);
    struct storage_disk *disk = &storage->disk;
    struct cause shrunk; /* its I/O then fails, and says so */

    disk->found = NULL;
    disk->gone = disk->current && disk_is_gone(disk->current);
    if (!disk->current)
        disk_open_as(storage->service->site->fabric.loops, disk->path, "device", &disk->found,
                     &disk->cause);
    else if (!disk->gone)
        (void)disk_refresh(disk->current, &shrunk);
}

static void note_problem(struct storage *storage, const struct cause *problem)
{
    if (strcmp(storage->disk.problem.text, problem->text) != 0)
        log_event(problem->error == -EMEDIUMTYPE ? LOG_EVENT_UNEXPECTED_IDENTITY
                                                 : LOG_EVENT_NO_PATH,
                  volume_of(storage), NULL, "The volume's disk cannot be used: %s", problem->text);
    storage->disk.problem = *problem;
}

static void take(struct storage *storage, struct disk *found)
{
    if (storage->disk.problem.error)
        log_event(LOG_EVENT_PATH_UP, volume_of(storage), NULL, "%s is there.",
                  storage->config.device);
    storage->disk.problem = (struct cause){0};
    if (!storage->claimed || !*storage->binding.device_id)
        memcpy(storage->binding.device_id, disk_info(found)->identity,
               sizeof(storage->binding.device_id));
    removable_insert(storage->disk.removable, found);
}

static void on_looked(struct task *task)
{
    struct storage *storage = container_of(task, struct storage, disk.job.done);
    struct storage_disk *disk = &storage->disk;
    struct loop *loop = storage_loop(storage);
    bool running = storage_is_running(storage);
    struct disk *present;

    if (disk->found && (!running || check_disk(storage, disk->found, &disk->cause) < 0)) {
        storage->pending++;
        disk_close_later(disk->found, loop, storage_step_done, storage);
        disk->found = NULL;
    }
    storage_step_done(storage);
    if (!running)
        return;
    if (disk->gone) {
        removable_eject(disk->removable);
        cause_set(&disk->cause, -ENODEV, "the kernel has removed %s; see its log", disk->path);
    }
    if (disk->found)
        take(storage, disk->found);
    present = removable_disk(disk->removable);
    if (present)
        disk->shown = describe(present);
    else
        note_problem(storage, &disk->cause);
    loop_timer_set(loop, &disk->timer, loop_now(loop) + (present ? LOOK_PRESENT : LOOK_ABSENT));
}

void storage_watch_disk(struct storage *storage)
{
    struct storage_disk *disk = &storage->disk;

    storage->pending++;
    disk->current = removable_disk(disk->removable);
    loop_offload(storage_loop(storage), &disk->job, look_work, on_looked);
}

static void on_timer(struct timer *timer)
{
    storage_watch_disk(container_of(timer, struct storage, disk.timer));
}

int storage_create_disk(struct storage *storage)
{
    struct storage_disk *disk = &storage->disk;
    int error = removable_create(storage->service->site->fabric.loops, &disk->removable);

    if (error < 0)
        return error;
    removable_set_timeout(disk->removable, storage->config.remote.no_path_timeout);
    (void)snprintf(disk->path, sizeof(disk->path), "%s", storage->config.device);
    timer_init(&disk->timer, on_timer);
    return 0;
}
