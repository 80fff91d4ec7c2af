/* Stopping a service, one step at a time: device, volume, remote, saved state. */
#include <stdlib.h>

#include "agent/daemon/service_private.h"
#include "agent/runtime/log.h"

static void on_use_known(struct service *service, void *context, const struct cause *in_use)
{
    (void)context;
    service->fate = in_use ? DEVICE_LEAVE : DEVICE_REMOVE;
}

static void check_use(struct service *service)
{
    if (service->fate == DEVICE_REMOVE_IF_UNUSED &&
        service_check_unused(service, on_use_known, NULL) < 0)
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

static void stop_remote(struct service *service)
{
    if (service->latmon)
        path_set_close(&service->paths, await_part(service));
    if (service->remote) {
        service->pending++;
        remote_stop(service->remote);
    }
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

static void on_quiet_saved(struct service *service, const struct cause *cause)
{
    if (cause)
        log_event(LOG_EVENT_STATE_UNWRITABLE, service->config.name, NULL,
                  "The clean stop is not on record, so writes may wait a few seconds after a "
                  "reboot: %s",
                  cause->text);
}

static int restate_binding(struct service *service, struct cause *cause)
{
    return binding_restate(&service->work.binding, cause);
}

static void save_quiet(struct service *service)
{
    bool quiet =
        service->binding.known_quiet || (service->remote && remote_is_quiet(service->remote));

    if (!service->bound || (quiet == service->binding.known_quiet && !service->binding_unsaved))
        return;
    service->binding.known_quiet = quiet;
    service_offload(service, restate_binding, on_quiet_saved);
}

static int release_binding(struct service *service, struct cause *cause)
{
    struct binding *binding = &service->work.binding;
    const char *state_dir = service->site->state_dir;
    int error = binding_release(state_dir, binding->nqn, binding->nsid, cause);

    /* A disk that has a directory is not new, so no unreadable binding holds it back. */
    if (error == 0 && service->claimed && !service->bound)
        error = binding_make_directory(state_dir, binding, cause);
    return error;
}

static void on_released(struct service *service, const struct cause *cause)
{
    if (cause)
        service->stop_problem = *cause;
    else
        log_event(LOG_EVENT_NOTE, service->config.name, NULL,
                  "The operator released the volume's binding.");
}

static void save_binding(struct service *service)
{
    if (service->rebinding && service->stop_problem.error == 0)
        service_offload(service, release_binding, on_released);
    else
        save_quiet(service);
}

/* What the kernel or a hung disk can still write to is left allocated. */
static void free_engine(struct service *service)
{
    bool export_idle = !service->export || export_is_idle(service->export);
    bool volume_idle = !service->volume || volume_is_idle(service->volume);

    if (!export_idle || !volume_idle)
        return;
    export_free(service->export);
    volume_free(service->volume);
    remote_free(service->remote);
    label_free(service->label);
    boot_file_unmap(&service->owner_file);
    fence_file_close(&service->fences);
    buffer_arena_free(service->arena);
}

static void finish(struct service *service)
{
    loop_cancel(service_loop(service), &service->advance);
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
        check_use,          service_release_device,
        stop_volume,        service_plan_farewell,
        service_stop_label, stop_remote,
        close_latmon,       close_manager,
        save_binding,
    };

    while (service->pending == 0) {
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
