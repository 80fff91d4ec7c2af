#include "agent/daemon/kernel_guard.h"

#include <errno.h>
#include <libudev.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/block/claim.h"
#include "agent/block/sysfs.h"
#include "agent/runtime/log.h"

/* An unmount makes no event. */
#define RETRY_GAP SEC
/* For events that were lost, or that do not reach a container. */
#define LOOK_GAP (30 * SEC)
/* For one turn of the loop, so that a flood delays no keep-alive. */
#define UEVENT_BATCH 32

/* A device has one job at most, so one that is stuck costs one helper thread. */
enum claim_state {
    CLAIM_NONE,
    CLAIM_TAKING,
    CLAIM_TAKEN,
    CLAIM_ENDING,
};

struct kernel_device {
    struct link link;
    struct kernel_guard *guard;
    const char *sysfs;
    struct nvme_disk disk;
    char path[PATH_MAX];
    char volume[VOLUME_NAME_SIZE];
    enum claim_state state;
    bool wanted; /* else it is freed once the claim has ended */
    int error;   /* of the last try */

    struct job job;
    struct claim claim;
    int job_error;
    struct watch child_watch;
};

struct look {
    struct job job;
    struct kernel_guard *guard;
    const char *sysfs;
    struct nvme_disk *disks;
    int count; /* or a negative errno */
};

static struct loop *control_loop(const struct kernel_guard *guard)
{
    return guard->site->fabric.loops->control;
}

static void look_within(struct kernel_guard *guard, uint64_t time)
{
    struct loop *loop = control_loop(guard);

    if (!guard->stopped)
        loop_timer_by(loop, &guard->look, loop_now(loop) + time);
}

static bool is_guarded(const struct storage *storage)
{
    const struct service *service = storage->service;

    return storage->bound && !storage_is_disk(storage) && service->detachment == NOT_DETACHED &&
           (storage == service->storage || storage->needed);
}

static bool guards(const struct storage *storage, const struct nvme_disk *disk)
{
    return is_guarded(storage) &&
           (!disk || namespace_id_matches(&storage->binding.disk.id, &disk->id));
}

/* With NULL, any that is guarded. */
static const struct storage *find_storage(const struct kernel_guard *guard,
                                          const struct nvme_disk *disk)
{
    list_each (const struct service, service, &guard->site->services) {
        list_each (const struct storage, storage, &service->storages)
            if (guards(storage, disk))
                return storage;
    }
    return NULL;
}

static struct phrase describe_problem(const struct kernel_device *device)
{
    if (device->state == CLAIM_TAKEN)
        return (struct phrase){""};
    if (device->error == -EBUSY)
        return phrase("It or a partition is mounted, or in use by LVM, md, swap or a program. "
                      "Writes through it can corrupt the volume. Unmount or stop that now; "
                      "'lsblk %s' shows it.",
                      device->path);
    if (device->error < 0)
        return phrase("It cannot be opened: %s. Nothing keeps it from being mounted, so "
                      "disconnect it.",
                      strerror(-device->error));
    return phrase("It is being opened. If this lasts, the kernel's own paths are down: "
                  "disconnect it.");
}

static void await_end_work(struct job *job)
{
    claim_await_end(&container_of(job, struct kernel_device, job)->claim);
}

static void set_unclaimed(struct kernel_device *device)
{
    device->state = CLAIM_NONE;
    /* Even one that is not wanted may be so again by now. */
    look_within(device->guard, device->wanted ? RETRY_GAP : 0);
    if (device->wanted)
        return;
    list_remove(&device->link);
    free(device);
}

static void on_ended(struct task *task)
{
    set_unclaimed(container_of(task, struct kernel_device, job.done));
}

static void end_claim(struct kernel_device *device)
{
    struct loop *loop = control_loop(device->guard);

    device->state = CLAIM_ENDING;
    (void)loop_watch(loop, &device->child_watch, 0);
    close(device->claim.socket);
    loop_offload(loop, &device->job, await_end_work, on_ended);
}

static void on_child_ended(struct watch *watch, unsigned events)
{
    struct kernel_device *device = container_of(watch, struct kernel_device, child_watch);

    (void)events;
    log_event(LOG_EVENT_PROBLEM, device->volume, NULL,
              "The process that kept %s from being mounted has ended. nvpathd starts another.",
              device->path);
    end_claim(device);
}

static void drop(struct kernel_device *device)
{
    device->wanted = false;
    if (device->state == CLAIM_TAKEN)
        end_claim(device);
    else if (device->state == CLAIM_NONE)
        set_unclaimed(device);
}

static void take_work(struct job *job)
{
    struct kernel_device *device = container_of(job, struct kernel_device, job);

    device->job_error = claim_take(device->path, &device->claim);
    if (nvme_disk_is_present(device->sysfs, &device->disk))
        return;
    /* Its name may be another disk's by now. */
    if (device->job_error == 0) {
        close(device->claim.socket);
        claim_await_end(&device->claim);
    }
    device->job_error = -ESTALE;
}

static void note_result(struct kernel_device *device, int error)
{
    if (error == device->error || error == -ESTALE || !device->wanted)
        return;
    device->error = error;
    if (error < 0)
        log_event(LOG_EVENT_KERNEL_ATTACHED, device->volume, NULL,
                  "nvpathd cannot hold the kernel's %s, and keeps trying. %s", device->path,
                  describe_problem(device).text);
    else
        log_event(LOG_EVENT_NOTE, device->volume, NULL,
                  "nvpathd now holds the kernel's %s, so nothing can mount it.", device->path);
}

static void on_taken(struct task *task)
{
    struct kernel_device *device = container_of(task, struct kernel_device, job.done);

    note_result(device, device->job_error);
    if (device->job_error < 0) {
        set_unclaimed(device);
        return;
    }
    device->state = CLAIM_TAKEN;
    device->child_watch = (struct watch){.fd = device->claim.socket, .ready = on_child_ended};
    if (!device->wanted ||
        loop_watch(control_loop(device->guard), &device->child_watch, POLLIN) < 0)
        end_claim(device);
}

static struct kernel_device *add_device(struct kernel_guard *guard, const struct nvme_disk *disk,
                                        const struct storage *storage)
{
    struct kernel_device *device = malloc(sizeof(*device));

    if (!device)
        return NULL;
    *device = (struct kernel_device){
        .guard = guard, .sysfs = guard->sysfs, .disk = *disk, .wanted = true};
    (void)snprintf(device->path, sizeof(device->path), "%s/%s", guard->dev, disk->name);
    (void)snprintf(device->volume, sizeof(device->volume), "%s", storage->service->config.name);
    list_append(&guard->devices, &device->link);
    log_event(LOG_EVENT_KERNEL_ATTACHED, device->volume, NULL,
              "This host's kernel has attached the namespace too, as %s. Writes through that would "
              "bypass nvpath, so nvpathd opens it exclusively. Run 'nvme disconnect -n %s', and "
              "take the target out of /etc/nvme/discovery.conf and config.json.",
              device->path, storage->config.nqn);
    return device;
}

static struct kernel_device *find_device(const struct kernel_guard *guard,
                                         const struct nvme_disk *disk)
{
    list_each (struct kernel_device, device, &guard->devices)
        if (device->disk.sequence == disk->sequence)
            return device;
    return NULL;
}

static void claim_if_guarded(struct kernel_guard *guard, const struct nvme_disk *disk)
{
    const struct storage *storage = find_storage(guard, disk);
    struct kernel_device *device = find_device(guard, disk);

    if (!storage)
        return;
    if (!device)
        device = add_device(guard, disk, storage);
    if (!device)
        return;
    device->wanted = true;
    if (device->state != CLAIM_NONE)
        return;
    device->state = CLAIM_TAKING;
    loop_offload(control_loop(guard), &device->job, take_work, on_taken);
}

static bool was_found(const struct look *look, const struct nvme_disk *disk)
{
    for (int i = 0; i < look->count; i++)
        if (look->disks[i].sequence == disk->sequence)
            return true;
    return false;
}

static void follow(struct kernel_guard *guard, const struct look *look)
{
    list_each_safe (struct kernel_device, device, &guard->devices) {
        if (!device->wanted || was_found(look, &device->disk))
            continue;
        log_event(LOG_EVENT_NOTE, device->volume, NULL, "The kernel's %s is gone.", device->path);
        drop(device);
    }
    for (int i = 0; i < look->count; i++)
        claim_if_guarded(guard, &look->disks[i]);
}

static void look_work(struct job *job)
{
    struct look *look = container_of(job, struct look, job);

    look->count = nvme_disks_list(look->sysfs, &look->disks);
}

static void on_looked(struct task *task)
{
    struct look *look = container_of(task, struct look, job.done);
    struct kernel_guard *guard = look->guard;

    guard->looking = false;
    if (!guard->stopped && look->count >= 0)
        follow(guard, look);
    if (guard->look_again)
        look_within(guard, 0);
    free(look->disks);
    free(look);
}

static void drop_unguarded(struct kernel_guard *guard)
{
    list_each_safe (struct kernel_device, device, &guard->devices)
        if (guard->stopped || !find_storage(guard, &device->disk))
            drop(device);
}

static void on_look(struct timer *timer)
{
    struct kernel_guard *guard = container_of(timer, struct kernel_guard, look);
    struct look *look;

    look_within(guard, LOOK_GAP);
    drop_unguarded(guard);
    guard->look_again = guard->looking;
    if (guard->looking || !find_storage(guard, NULL))
        return;
    look = malloc(sizeof(*look));
    if (!look)
        return;
    *look = (struct look){.guard = guard, .sysfs = guard->sysfs};
    guard->looking = true;
    loop_offload(control_loop(guard), &look->job, look_work, on_looked);
}

void kernel_guard_update(struct kernel_guard *guard)
{
    look_within(guard, 0);
}

static void on_uevents(struct watch *watch, unsigned events)
{
    struct kernel_guard *guard = container_of(watch, struct kernel_guard, uevents_watch);

    (void)events;
    for (unsigned i = 0; i < UEVENT_BATCH; i++) {
        struct udev_device *device = udev_monitor_receive_device(guard->uevents);
        const char *name = device ? udev_device_get_sysname(device) : NULL;

        if (name ? strncmp(name, "nvme", strlen("nvme")) == 0 : errno == ENOBUFS)
            kernel_guard_update(guard);
        if (!device)
            return;
        udev_device_unref(device);
    }
}

/* The kernel's own events: they need no udevd, and come before its rules activate LVM or md. */
static int listen_for_uevents(struct kernel_guard *guard)
{
    int error;

    guard->udev = udev_new();
    guard->uevents = guard->udev ? udev_monitor_new_from_netlink(guard->udev, "kernel") : NULL;
    if (!guard->uevents)
        return -errno;
    error = udev_monitor_enable_receiving(guard->uevents);
    guard->uevents_watch =
        (struct watch){.fd = udev_monitor_get_fd(guard->uevents), .ready = on_uevents};
    return error < 0 ? error : loop_watch(control_loop(guard), &guard->uevents_watch, POLLIN);
}

void kernel_guard_start(struct kernel_guard *guard, struct site *site, const char *sysfs,
                        const char *dev)
{
    int error;

    *guard = (struct kernel_guard){.site = site, .sysfs = sysfs, .dev = dev};
    list_init(&guard->devices);
    timer_init(&guard->look, on_look);
    error = listen_for_uevents(guard);
    if (error < 0)
        log_event(LOG_EVENT_PROBLEM, NULL, NULL,
                  "Only a timer will notice if the kernel attaches a volume's namespace. Cannot "
                  "listen for its events: %s. Let nvpathd use AF_NETLINK sockets.",
                  strerror(-error));
    kernel_guard_update(guard);
}

void kernel_guard_stop(struct kernel_guard *guard)
{
    guard->stopped = true;
    timer_stop(&guard->look);
    drop_unguarded(guard);
    (void)loop_watch(control_loop(guard), &guard->uevents_watch, 0);
    udev_monitor_unref(guard->uevents);
    udev_unref(guard->udev);
}

json_object *kernel_guard_status(const struct kernel_guard *guard, const struct storage *storage)
{
    json_object *array = json_object_new_array();

    list_each (const struct kernel_device, device, &guard->devices) {
        json_object *object;

        if (!device->wanted || !guards(storage, &device->disk))
            continue;
        object = json_object_new_object();
        field_add_text(object, "device", device->path);
        field_add_flag(object, "held", device->state == CLAIM_TAKEN);
        field_add_text(object, "problem", describe_problem(device).text);
        json_object_array_add(array, object);
    }
    return array;
}
