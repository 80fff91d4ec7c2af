/*
 * The end of a move. The second namespace's label says that it is the volume's only storage, so
 * whatever a crash interrupts here is done again at the next start.
 */
#include <errno.h>
#include <string.h>

#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

#define RETRY_AFTER SEC

static void try_again(struct service *service, enum move_step step, const char *why)
{
    if (!service->move.retry_at)
        log_event(LOG_EVENT_PROBLEM, service->config.name, NULL,
                  "The move is not finished, and is tried again: %s", why);
    service->move.step = step;
    service->move.retry_at = loop_now(service_loop(service)) + RETRY_AFTER;
    service_poke(service);
}

/* The old binding last: from then on a start goes straight to the new namespace. */
static int record_work(struct service *service, struct cause *cause)
{
    const struct service_move *move = &service->move;

    if (record_start_over(move->binding.directory, service->site->runtime_dir, &move->record,
                          cause) < 0 ||
        binding_write(&move->binding, cause) < 0)
        return cause->error;
    service->work.binding.device_key[0] = '\0';
    return binding_write(&service->work.binding, cause);
}

static void on_recorded(struct service *service, const struct cause *cause)
{
    service->storage->saving_binding = service->second->saving_binding = false;
    if (!cause) {
        service->move.step = MOVE_RECORDED;
        return;
    }
    service->storage->binding.moved_nqn[0] = '\0';
    try_again(service, MOVE_NOT, cause->text);
}

static void record(struct service *service)
{
    struct storage *old = service->storage;
    struct storage *new = service->second;

    if (old->saving_binding || new->saving_binding || service->state == SERVICE_EXPORTING)
        return;
    old->saving_binding = new->saving_binding = true;
    memcpy(old->binding.moved_nqn, new->config.nqn, sizeof(old->binding.moved_nqn));
    old->binding.moved_nsid = new->config.nsid;
    new->binding.moved_nqn[0] = '\0';
    (void)snprintf(new->binding.device_key, sizeof(new->binding.device_key), "%s",
                   service->has_device ? binding_device_key(&old->binding) : "");
    /* The device's limits stay, and the next daemon must be able to meet them. */
    if (service->has_device)
        new->binding.disk.max_transfer = service->device.max_transfer;

    ((struct owner_file *)new->owner_file.memory)->attached = service->detachment == NOT_DETACHED;
    service->move.binding = new->binding;
    manager_record_after_move(service->manager, &service->move.record);
    service->move.step = MOVE_RECORDING;
    service_offload(service, record_work, on_recorded);
}

static void on_manager_closed(struct task *task)
{
    struct service *service = container_of(task, struct service, move.closed);

    service->move.step = MOVE_NOT;
    service->move.retry_at = 0;
    storage_stop(service->move.storage, false);
    service_step_done(service);
}

static void on_latmon_closed(struct task *task)
{
    struct service *service = container_of(task, struct service, move.closed);

    task_init(task, on_manager_closed);
    manager_close(service->move.manager, task);
}

static void swap_parts(struct service *service)
{
    struct service_move *move = &service->move;

    move->storage = service->storage;
    move->manager = service->manager;
    service->storage = service->second;
    service->second = NULL;
    move->storage->binding.device_key[0] = '\0';
    service->manager = move->next_manager;
    manager_note_moved(move->manager);
    task_init(&move->closed, on_latmon_closed);
    latmon_close(service->latmon, &move->closed);
    service->latmon = move->next_latmon;
    move->next_manager = NULL;
    move->next_latmon = NULL;
}

static void on_handed_over(void *context, const struct cause *cause)
{
    struct service *service = context;
    const struct binding *binding = &service->second->binding;

    if (cause) {
        try_again(service, MOVE_RECORDED, cause->text);
        service_step_done(service);
        return;
    }
    swap_parts(service);
    service_follow_move(service);
    log_event(LOG_EVENT_NOTE, service->config.name, NULL, "The volume has moved to %s.",
              service->storage->config.name);

    volume_set_limits(service->volume, binding->disk.max_transfer, binding->disk.max_zero > 0);
    manager_configure(service->manager, &service->config);
    latmon_open(service->latmon, binding->directory);
    service_open_manager(service);
    service->site->changed(service->site);
}

static void hand_over(struct service *service)
{
    struct service_move *move = &service->move;
    struct storage *new = service->second;
    int error = move->next_manager ? 0 : service_create_manager(service, new, &move->next_manager);

    if (!error && !move->next_latmon)
        error = service_create_latmon(service, new, move->next_manager, &move->next_latmon);
    if (!error)
        error = volume_hand_over(service->volume, storage_copy(new), new->fences.writes_lost,
                                 on_handed_over, service);
    if (error < 0) {
        try_again(service, MOVE_RECORDED, strerror(-error));
        return;
    }
    service->pending++;
    move->step = MOVE_HANDING_OVER;
}

void service_continue_move(struct service *service)
{
    if (!service->second || !manager_wishes(service->manager).moved ||
        !service_reached(service, service->move.retry_at))
        return;
    if (service->move.step == MOVE_NOT)
        record(service);
    else if (service->move.step == MOVE_RECORDED)
        hand_over(service);
}
