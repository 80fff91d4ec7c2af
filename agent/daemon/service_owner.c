/* A service as the owner of its namespace: claiming it, and keeping that on record. */
#include <uuid.h>

#include "agent/daemon/owner_status.h"
#include "agent/daemon/service_private.h"
#include "agent/runtime/log.h"

/* How often a volume that is not this host's looks whose it is, for status. */
#define LOOK_INTERVAL (10 * SEC)
#define NEXT_COMMAND_WAIT (5 * SEC)
#define SAVE_RETRY (5 * SEC)

static struct owner_file *owner_file(const struct service *service)
{
    return service->owner_file.memory;
}

enum label_state service_label_state(const struct service *service, struct label_status *ret_status)
{
    label_status(service->label, ret_status);
    return ret_status->state;
}

void service_set_detachment(struct service *service, enum detachment detachment)
{
    service->detachment = detachment;
    if (service->state > SERVICE_LOADING && owner_file(service))
        owner_file(service)->attached = detachment == NOT_DETACHED && !service->removed;
    service->site->changed(service->site);
    service_poke(service);
}

void service_recall_owner(struct service *service)
{
    struct owner_file *file = owner_file(service);
    uint8_t *token = service->binding.label.token;

    if (service->bound && !service->binding.label.fresh && !service->binding.label.offset)
        service->served_size = service->binding.disk.size;
    if (uuid_is_null(file->token))
        uuid_generate_random(file->token);
    if (uuid_is_null(token)) {
        uuid_copy(token, file->token);
        service->binding_unsaved = service->bound;
    }
    uuid_copy(file->token, token);
    if (service->config.manual_start && !file->attached && !service->has_device)
        service->detachment = DETACHED_UNTIL_SETTLED;
    file->attached = service->detachment == NOT_DETACHED;
}

int service_save_binding(struct service *service, struct cause *cause)
{
    return binding_restate(&service->work.binding, cause);
}

static void on_saved(struct service *service, const struct cause *cause)
{
    service->saving_binding = false;
    if (cause && !service->save_at)
        log_event(LOG_EVENT_STATE_UNWRITABLE, service->config.name, NULL,
                  "Who owns the volume is not on record here, and it is tried again: %s",
                  cause->text);
    service->binding_unsaved |= cause != NULL;
    service->save_at = cause ? loop_now(service_loop(service)) + SAVE_RETRY : 0;
}

static void save_if_due(struct service *service)
{
    struct loop *loop = service_loop(service);

    if (!service->binding_unsaved || service->saving_binding)
        return;
    if (loop_now(loop) < service->save_at) {
        loop_timer_by(loop, &service->timer, service->save_at);
        return;
    }
    service->binding_unsaved = false;
    service->saving_binding = true;
    service_offload(service, service_save_binding, on_saved);
}

static void note_label(struct service *service, const struct bound_label *label)
{
    struct bound_label *known = &service->binding.label;

    service->binding_unsaved |= label->fresh != known->fresh || label->offset != known->offset ||
                                label->data_size != known->data_size ||
                                label->search_from != known->search_from ||
                                label->released != known->released;
    *known = *label;
}

void service_follow_label(struct service *service, const struct label_status *status)
{
    struct bound_label label = service->binding.label;

    if (status->record.kind) {
        label.offset = status->record.place.offset;
        label.data_size = status->record.data_size;
        label.fresh = false;
    }
    if (status->state == LABEL_OWNED && service->label_task != LABEL_TASK_REMOVE) {
        label.released = false;
    } else if (status->state == LABEL_FOREIGN || status->state == LABEL_LOST) {
        label.released = label.offset != 0;
    } else if (status->state == LABEL_ABSENT && !status->busy) {
        label.offset = label.data_size = 0;
        label.released = false;
        label.fresh &= !service->goal.claim;
        /* The search was cut short for a device that had the room. */
        if (!service->goal.in_use)
            label.search_from = binding_search_floor(service->binding.disk.size);
    }
    if (service->label_task != LABEL_TASK_REMOVE)
        note_label(service, &label);
}

static bool is_in_use(const struct service *service)
{
    return service->has_device || service->export_running;
}

void service_acquire(struct service *service, bool force)
{
    bool first_use = service->binding.label.fresh && !service->has_device;

    service->goal = (struct label_goal){
        .claim = service->detachment == NOT_DETACHED || service->needs_namespace,
        .force = force,
        .in_use = is_in_use(service),
    };
    /* With `mirror =`, the data may be the disk's, so `mirror init` decides. */
    if (service->goal.claim && first_use && !service->config.no_label && !service->config.mirror)
        service->goal.making = LABEL_MAKE_IF_BLANK;
    service->told_state = service->goal.claim ? LABEL_UNKNOWN : service->told_state;
    service->look_at = loop_now(service_loop(service)) + LOOK_INTERVAL;
    label_acquire(service->label, &service->goal, NULL, NULL);
}

void service_open_label(struct service *service)
{
    const struct binding *binding = &service->binding;
    struct label_binding params = {
        .disk = binding->disk,
        .host = service->site->host,
        .session = &owner_file(service)->session,
        .booted = 0, /* as CLOCK_MONOTONIC counts */
        .known_offset = binding->label.offset,
        .search_from = max_u64(binding->label.search_from,
                               service->has_device ? service->device.geometry.size : 0),
        .served_size = service->served_size,
        .reserve = !service->config.storage.no_reservation,
    };

    uuid_copy(params.host.token, binding->label.token);
    label_open(service->label, &params);
    service_acquire(service, false);
}

uint64_t service_data_size(const struct service *service)
{
    const struct binding *binding = &service->binding;

    return binding->label.offset ? binding->label.data_size : binding->disk.size;
}

static void tell_refusal(struct service *service, const struct label_status *status)
{
    enum log_event event = status->state == LABEL_LOST      ? LOG_EVENT_OWNERSHIP_LOST
                           : status->state == LABEL_FOREIGN ? LOG_EVENT_OWNED_ELSEWHERE
                                                            : LOG_EVENT_LABEL_UNREADABLE;

    /* A volume that was only looked at may well be another host's. */
    if (status->state != LABEL_FOREIGN || service->goal.claim)
        log_event(event, service->config.name, NULL, "%s", owner_explain(service, status).text);
}

/* The engine has been told that the namespace is not its own, so only a new one could serve. */
static bool must_start_again(const struct service *service, enum label_state state)
{
    return (state == LABEL_LOST || (state == LABEL_FOREIGN && service->state > SERVICE_CLAIMING)) &&
           !is_in_use(service);
}

static void react(struct service *service, const struct label_status *status)
{
    if (status->state == service->told_state || status->busy)
        return;
    service->told_state = status->state;
    if (status->state < LABEL_FOREIGN)
        return;
    tell_refusal(service, status);
    if (status->state != LABEL_FOREIGN && status->state != LABEL_LOST)
        return;
    service->needs_namespace = false;
    manager_note_disowned(service->manager);
    /* Or it would take the volume by itself at the next reload. */
    if (service->config.manual_start && !service->has_device)
        service_set_detachment(service, DETACHED_UNTIL_SETTLED);
}

/* A detached volume that was claimed for a command is not to keep other hosts out for good. */
static bool is_done_with_namespace(struct service *service, const struct label_status *status)
{
    struct loop *loop = service_loop(service);

    if (!service->needs_namespace || service->detachment == NOT_DETACHED ||
        (status->state != LABEL_OWNED && status->reservation != RESERVATION_OURS))
        return false;
    if (status->busy || manager_is_busy(service->manager))
        service->needed_until = loop_now(loop) + NEXT_COMMAND_WAIT;
    loop_timer_by(loop, &service->timer, service->needed_until);
    return loop_now(loop) >= service->needed_until;
}

bool service_tend_owner(struct service *service)
{
    struct loop *loop = service_loop(service);
    struct label_status status;
    enum label_state state = service_label_state(service, &status);

    service_follow_label(service, &status);
    react(service, &status);
    save_if_due(service);
    if (must_start_again(service, state)) {
        service_stop(service, DEVICE_LEAVE, NULL, NULL);
        return false;
    }
    if (is_done_with_namespace(service, &status)) {
        service_detach(service, DEVICE_REMOVE, NULL, NULL);
        return false;
    }
    /* The mirror has begun to serve, so the claim under way may no longer follow another owner. */
    service->claim_due |=
        is_in_use(service) && !service->goal.in_use && status.busy && !label_state_serves(state);
    service->goal.force &= status.busy;
    if (service->claim_due && !(status.busy && label_state_serves(state))) {
        service->claim_due = false;
        if (state != LABEL_OWNED && state != LABEL_LOST && !service->label_task)
            service_acquire(service, false);
    } else if (!status.busy && (state == LABEL_FOREIGN || state == LABEL_UNCLAIMED) &&
               service->state == SERVICE_CLAIMING) {
        if (loop_now(loop) >= service->look_at)
            service_look_at_owner(service);
        loop_timer_by(loop, &service->timer, service->look_at);
    }
    return true;
}

void service_look_at_owner(struct service *service)
{
    service->goal = (struct label_goal){.in_use = is_in_use(service)};
    service->look_at = loop_now(service_loop(service)) + LOOK_INTERVAL;
    label_acquire(service->label, &service->goal, NULL, NULL);
}

void service_need_namespace(struct service *service)
{
    service->needs_namespace = true;
    service->needed_until = loop_now(service_loop(service)) + NEXT_COMMAND_WAIT;
    service->claim_due = service->state >= SERVICE_CLAIMING && !service->goal.claim;
    service_poke(service);
}

bool service_owns_namespace(const struct service *service)
{
    struct label_status status;

    return label_state_serves(service_label_state(service, &status)) && !status.busy &&
           !service->claim_due && !service->saving_binding &&
           (service->goal.claim || status.state == LABEL_OWNED);
}

bool service_label_is_away(const struct service *service)
{
    struct label_status status;

    service_label_state(service, &status);
    return !path_set_has_usable(&service->paths, NULL) || (status.busy && status.trouble.error);
}

/* The label's events */

static void on_changed(void *context)
{
    service_poke(context);
}

static void on_settled(void *context)
{
    struct service *service = context;
    struct label_status status;

    if (service_label_state(service, &status) == LABEL_OWNED)
        log_event(LOG_EVENT_NOTE, service->config.name, NULL, "%s", owner_announce(&status).text);
    manager_label_settled(service->manager, status.record.kind ? status.record.data_size : 0);
}

static void on_note(void *context, const char *text)
{
    log_event(LOG_EVENT_PROBLEM, ((struct service *)context)->config.name, NULL, "%s", text);
}

int service_create_label(struct service *service)
{
    static const struct label_events events = {on_changed, on_settled, on_note};
    const struct label_params params = {
        .loops = service->site->fabric.loops,
        .arena = service->arena,
        .remote = service->remote,
        .events = &events,
        .context = service,
    };
    int error = label_create(&params, &service->label);

    if (!error)
        label_configure(service->label, service->config.storage.remote.keep_alive);
    return error;
}
