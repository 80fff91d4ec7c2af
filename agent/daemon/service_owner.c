/* Whether a volume is to be this host's, and what follows if another host has it. */
#include "agent/daemon/service_private.h"

#define NEXT_COMMAND_WAIT (5 * SEC)

void service_set_detachment(struct service *service, enum detachment detachment)
{
    struct owner_file *file = service->volume ? service->storage->owner_file.memory : NULL;

    service->detachment = detachment;
    if (file)
        file->attached = detachment == NOT_DETACHED && !service->removed;
    service->site->changed(service->site);
    service_poke(service);
}

void service_recall_detachment(struct service *service)
{
    struct owner_file *file = service->storage->owner_file.memory;

    if (service->config.manual_start && !file->attached && !service->has_device)
        service->detachment = DETACHED_UNTIL_SETTLED;
    file->attached = service->detachment == NOT_DETACHED;
}

/* The engine learns of no refusal of a second namespace or a pair: it gets only what is owned. */
static bool engine_is_refused(const struct storage *storage, enum label_state state)
{
    return state == LABEL_LOST || (state == LABEL_FOREIGN && storage == storage->service->storage &&
                                   !storage->binding.label.paired);
}

void service_note_other_owner(struct storage *storage, enum label_state state)
{
    struct service *service = storage->service;

    if (engine_is_refused(storage, state))
        manager_note_disowned(service->manager);
    else if (storage_is_dispensable(storage))
        return;
    service->needs_namespace = false;
    /* Or it would take the volume by itself at the next reload. */
    if (service->config.manual_start && !service->has_device)
        service_set_detachment(service, DETACHED_UNTIL_SETTLED);
}

/* The engine has been told that the namespace is not its own, so only a new one could serve. */
static bool must_start_again(const struct service *service)
{
    each_running_storage (storage, service) {
        struct label_status status;
        enum label_state state = storage_label_state(storage, &status);

        if (engine_is_refused(storage, state) && !service_is_in_use(service) &&
            (state == LABEL_LOST || service->state > SERVICE_CLAIMING))
            return true;
    }
    return false;
}

/* A detached volume that was claimed for a command is not to keep other hosts out for good. */
static bool is_done_with_namespace(struct service *service)
{
    bool busy = manager_is_busy(service->manager) || service->move.step != MOVE_NOT;
    bool held = false;

    if (!service->needs_namespace || service->detachment == NOT_DETACHED)
        return false;
    each_running_storage (storage, service) {
        struct label_status status;

        held |= storage_label_state(storage, &status) == LABEL_OWNED ||
                status.reservation == RESERVATION_OURS;
        busy |= status.busy && storage_is_usable(storage);
    }
    if (busy || !held)
        service->needed_until = loop_now(service_loop(service)) + NEXT_COMMAND_WAIT;
    return held && service_reached(service, service->needed_until);
}

bool service_tend_owner(struct service *service)
{
    if (must_start_again(service))
        service_stop(service, DEVICE_LEAVE, NULL, NULL);
    else if (is_done_with_namespace(service))
        service_detach(service, DEVICE_REMOVE, NULL, NULL);
    return service->state != SERVICE_STOPPING;
}

void service_need_namespace(struct service *service)
{
    service->needs_namespace = true;
    service->needed_until = loop_now(service_loop(service)) + NEXT_COMMAND_WAIT;
    each_running_storage (storage, service)
        storage->claim_due = storage->state == STORAGE_OPEN && !storage->goal.claim &&
                             (storage == service->storage || storage->needed);
    service_poke(service);
}

struct storage *service_lead(const struct service *service)
{
    struct storage *own = service->storage;
    struct storage *second = service->second;
    struct label_status status;
    struct label_status other;

    if (!second || second->state != STORAGE_OPEN || storage_label_state(own, &status) == LABEL_LOST)
        return own;
    if (storage_label_state(second, &other) == LABEL_LOST || storage_is_dispensable(own))
        return second;
    if (storage_is_dispensable(second) || status.state >= LABEL_FOREIGN)
        return own;
    return other.state >= LABEL_FOREIGN || status.state == LABEL_UNKNOWN ? second : own;
}
