/* Stopping a service, one step at a time: device, volume, storage, and what watched them. */
#include <stdlib.h>

#include "agent/daemon/service_private.h"

static void on_use_known(struct service *service, void *context, const struct cause *in_use)
{
    (void)context;
    service->fate = in_use ? DEVICE_LEAVE : DEVICE_REMOVE;
}

static void check_use(struct service *service)
{
    if (service->fate == DEVICE_REMOVE_IF_UNUSED &&
        service_check_removable(service, on_use_known, NULL) < 0)
        service->fate = DEVICE_LEAVE;
}

static void stop_volume(struct service *service)
{
    if (service->latmon)
        latmon_stop(service->latmon);
    if (service->manager)
        manager_stop(service->manager);
    if (service->volume) {
        service->pending++;
        volume_stop(service->volume);
    }
}

static void on_part_closed(struct task *task)
{
    service_step_done(container_of(task, struct service, part_closed));
}

/* The task for a part to post once it has closed. One part at a time. */
static struct task *await_part(struct service *service)
{
    service->pending++;
    task_init(&service->part_closed, on_part_closed);
    return &service->part_closed;
}

static void stop_storages(struct service *service)
{
    bool keeps_device = service->has_device || service->rebinding ||
                        (service->fate != DEVICE_REMOVE && service->fate != DEVICE_FORCE_OUT);

    service->storage->rebinding = service->rebinding && service->stop_problem.error == 0;
    list_each (struct storage, storage, &service->storages)
        storage_stop(storage, keeps_device);
}

static bool storages_are_stopping(const struct service *service)
{
    list_each (const struct storage, storage, &service->storages)
        if (storage->state == STORAGE_STOPPING)
            return true;
    return false;
}

/* The next host takes an incomplete copy by itself, so that one need not be released. */
static void note_outcome(struct service *service)
{
    list_each (const struct storage, storage, &service->storages) {
        if (!service->kept.error && !storage_is_dispensable(storage))
            service->kept = storage->kept;
        if (!service->stop_problem.error)
            service->stop_problem = storage->stop_problem;
    }
}

static void close_next_latmon(struct service *service)
{
    if (service->move.next_latmon)
        latmon_close(service->move.next_latmon, await_part(service));
}

static void close_next_manager(struct service *service)
{
    if (service->move.next_manager)
        manager_close(service->move.next_manager, await_part(service));
}

static void close_latmon(struct service *service)
{
    if (service->latmon)
        latmon_close(service->latmon, await_part(service));
    service->latmon = NULL;
}

static void close_manager(struct service *service)
{
    if (service->manager)
        manager_close(service->manager, await_part(service));
    service->manager = NULL;
}

/* What the kernel or a hung disk can still write to is left allocated. */
static void free_engine(struct service *service)
{
    bool idle = (!service->export || export_is_idle(service->export)) &&
                (!service->volume || volume_is_idle(service->volume));

    if (idle) {
        export_free(service->export);
        volume_free(service->volume);
    }
    list_each_safe (struct storage, storage, &service->storages)
        storage_free(storage, idle);
    service->storage = service->second = NULL;
    if (idle)
        buffer_arena_free(service->arena);
}

static void finish(struct service *service)
{
    loop_cancel(service_loop(service), &service->advance);
    timer_stop(&service->timer);
    list_remove(&service->link);
    free_engine(service);
    service->site->stopped(service->site, service);
    if (service->stop_done)
        service->stop_done(service, service->stop_context,
                           service->stop_problem.error < 0 ? &service->stop_problem : NULL);
    volume_config_done(&service->config);
    free(service);
}

void service_continue_stopping(struct service *service)
{
    static void (*const steps[])(struct service *) = {
        check_use,    service_release_device, stop_volume,       stop_storages,      note_outcome,
        close_latmon, close_manager,          close_next_latmon, close_next_manager,
    };

    while (service->pending == 0 && !storages_are_stopping(service)) {
        if (service->stop_steps == ARRAY_SIZE(steps)) {
            finish(service);
            return;
        }
        steps[service->stop_steps++](service);
    }
}

void service_stop(struct service *service, enum device_fate fate, service_done_fn *done,
                  void *context)
{
    service->fate = fate;
    service->stop_done = done;
    service->stop_context = context;
    timer_stop(&service->timer);
    service_set_state(service, SERVICE_STOPPING);
}
