/* Claiming a namespace for this host, and keeping that on record. */
#include <uuid.h>

#include "agent/daemon/owner_status.h"
#include "agent/daemon/storage_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* How often a namespace that is not this host's is looked at, for status. */
#define LOOK_INTERVAL (10 * SEC)

enum label_state storage_label_state(const struct storage *storage, struct label_status *ret_status)
{
    if (storage->label)
        label_status(storage->label, ret_status);
    else
        *ret_status =
            (struct label_status){.state = storage_is_disk(storage) ? LABEL_ABSENT : LABEL_UNKNOWN};
    return ret_status->state;
}

void storage_recall_owner(struct storage *storage)
{
    struct owner_file *file = storage->owner_file.memory;
    uint8_t *token = storage->binding.label.token;

    if (storage->bound && !storage->binding.label.fresh && !storage->binding.label.offset)
        storage->served_size = storage->binding.label.paired ? 0 : storage->binding.disk.size;
    if (uuid_is_null(file->token))
        uuid_generate_random(file->token);
    if (uuid_is_null(token)) {
        uuid_copy(token, file->token);
        storage->binding_unsaved = storage->bound;
    }
    uuid_copy(file->token, token);
    /* Without a binding, a loss filed under this address may be another disk's. */
    if (!storage->bound)
        *storage->fences.writes_lost = false;
}

static void on_saved(struct storage *storage, const struct cause *cause)
{
    storage->saving_binding = false;
    if (cause && !storage->save_at)
        log_event(LOG_EVENT_STATE_UNWRITABLE, volume_of(storage), NULL,
                  "Who owns the volume is not on record here, and it is tried again: %s",
                  cause->text);
    storage->binding_unsaved |= cause != NULL;
    storage->save_at = cause ? loop_now(storage_loop(storage)) + SAVE_RETRY : 0;
}

static void save_if_due(struct storage *storage)
{
    if (!storage->binding_unsaved || storage->saving_binding ||
        !storage_reached(storage, storage->save_at))
        return;
    storage->binding_unsaved = false;
    storage->saving_binding = true;
    storage_offload(storage, storage_save_binding, on_saved);
}

static void note_label(struct storage *storage, const struct bound_label *label)
{
    struct bound_label *known = &storage->binding.label;

    storage->binding_unsaved |=
        label->fresh != known->fresh || label->offset != known->offset ||
        label->data_size != known->data_size || label->search_from != known->search_from ||
        label->released != known->released || label->paired != known->paired;
    *known = *label;
}

void storage_follow_label(struct storage *storage, const struct label_status *status)
{
    struct bound_label label = storage->binding.label;

    if (status->record.kind) {
        label.offset = status->record.place.offset;
        label.data_size = status->record.data_size;
        label.fresh = false;
        label.paired = label_role_is_paired(status->record.mirror.role);
    }
    if (status->state == LABEL_OWNED && storage->label_task != LABEL_TASK_REMOVE) {
        label.released = false;
    } else if (status->state == LABEL_FOREIGN || status->state == LABEL_LOST) {
        label.released = label.offset != 0;
    } else if (status->state == LABEL_ABSENT && !status->busy) {
        label.offset = label.data_size = 0;
        label.released = label.paired = false;
        label.fresh &= !storage->goal.claim;
        /* The search was cut short for a device that had the room. */
        if (!storage->goal.in_use)
            label.search_from = binding_search_floor(storage->binding.disk.size);
    }
    if (storage->label_task != LABEL_TASK_REMOVE)
        note_label(storage, &label);
}

/* Of a pair, the mirror judges what another owner has done to either namespace. */
static bool must_be_untouched(const struct storage *storage)
{
    return storage == storage->service->storage && !storage->binding.label.paired &&
           service_is_in_use(storage->service);
}

static bool is_wanted(const struct storage *storage)
{
    const struct service *service = storage->service;

    return (service->detachment == NOT_DETACHED || service->needs_namespace) &&
           (storage == service->storage || storage->needed);
}

static void start_acquiring(struct storage *storage, struct label_goal goal)
{
    storage->goal = goal;
    storage->goal.in_use = must_be_untouched(storage);
    storage->look_at = loop_now(storage_loop(storage)) + LOOK_INTERVAL;
    if (storage->label)
        label_acquire(storage->label, &storage->goal, NULL, NULL);
}

void storage_acquire(struct storage *storage, bool force)
{
    const struct service *service = storage->service;
    bool first_use =
        storage->binding.label.fresh && !service->has_device && storage == service->storage;
    struct label_goal goal = {.claim = force || is_wanted(storage), .force = force};

    /* With `mirror =`, the data may be the other copy's, so `mirror init` decides. */
    if (goal.claim && first_use && !service->config.no_label && !service->config.mirror)
        goal.making = LABEL_MAKE_IF_BLANK;
    storage->told_state = goal.claim ? LABEL_UNKNOWN : storage->told_state;
    start_acquiring(storage, goal);
}

void storage_look_at_owner(struct storage *storage)
{
    start_acquiring(storage, (struct label_goal){0});
}

void storage_claim_again(struct storage *storage)
{
    struct label_status status;

    if (storage->state != STORAGE_OPEN)
        return;
    storage_label_state(storage, &status);
    if (!status.busy && status.state >= LABEL_UNCLAIMED)
        storage->goal.claim = false;
    storage->claim_due = !storage->goal.claim;
    service_poke(storage->service);
}

void storage_open_label(struct storage *storage)
{
    const struct service *service = storage->service;
    const struct binding *binding = &storage->binding;
    struct owner_file *file = storage->owner_file.memory;
    struct label_binding params = {
        .disk = binding->disk,
        .host = service->site->host,
        .session = &file->session,
        .booted = 0, /* as CLOCK_MONOTONIC counts */
        .known_offset = binding->label.offset,
        .search_from = max_u64(
            binding->label.search_from,
            service->has_device && storage == service->storage ? service->device.geometry.size : 0),
        .served_size = storage->served_size,
        .reserve = !storage->config.no_reservation,
    };

    uuid_copy(params.host.token, binding->label.token);
    if (storage->label)
        label_open(storage->label, &params);
    storage_acquire(storage, false);
}

uint64_t storage_data_size(const struct storage *storage)
{
    const struct binding *binding = &storage->binding;

    return binding->label.offset ? binding->label.data_size : binding->disk.size;
}

static enum side side_of(const struct storage *storage)
{
    return storage == storage->service->storage ? SIDE_REMOTE : SIDE_LOCAL;
}

bool storage_is_dispensable(const struct storage *storage)
{
    const struct service *service = storage->service;
    enum label_role other;

    if (!service->manager)
        return false;
    other = pair_role(manager_pair(service->manager), other_side(side_of(storage)));
    if (storage == service->storage)
        return other == LABEL_ROLE_ALONE || other == LABEL_ROLE_MOVED_HERE;
    return other != LABEL_ROLE_BOTH && other != LABEL_ROLE_STALE &&
           (other != LABEL_ROLE_NONE || !service->storage->binding.label.paired);
}

static void tell_refusal(struct storage *storage, const struct label_status *status)
{
    enum log_event event = status->state == LABEL_LOST      ? LOG_EVENT_OWNERSHIP_LOST
                           : status->state == LABEL_FOREIGN ? LOG_EVENT_OWNED_ELSEWHERE
                                                            : LOG_EVENT_LABEL_UNREADABLE;

    /* A volume that was only looked at may well be another host's. */
    if (status->state != LABEL_FOREIGN || storage->goal.claim)
        log_event(event, volume_of(storage), NULL, "%s", owner_explain(storage, status).text);
}

/* The host that left it behind must not keep the volume from having two copies again. */
static bool may_take_by_force(const struct storage *storage, const struct label_status *status)
{
    return status->state == LABEL_FOREIGN && !status->busy && is_wanted(storage) &&
           pair_may_take(manager_pair(storage->service->manager), side_of(storage));
}

static void react(struct storage *storage, const struct label_status *status)
{
    if (status->state == storage->told_state || status->busy)
        return;
    storage->told_state = status->state;
    if (status->state < LABEL_FOREIGN || may_take_by_force(storage, status))
        return;
    tell_refusal(storage, status);
    if (status->state == LABEL_LOST || status->state == LABEL_FOREIGN)
        service_note_other_owner(storage, status->state);
}

/* No more often than a look, should another host keep taking it back. */
static void take_left_behind(struct storage *storage)
{
    if (!storage_reached(storage, storage->take_at))
        return;
    storage->take_at = loop_now(storage_loop(storage)) + LOOK_INTERVAL;
    log_event(LOG_EVENT_NOTE, volume_of(storage), NULL,
              "The %s copy is incomplete, and is taken over from the host that had it last.",
              storage_name(storage));
    storage_acquire(storage, true);
}

void storage_tend_owner(struct storage *storage)
{
    struct label_status status;
    enum label_state state = storage_label_state(storage, &status);
    bool watched = storage->service->state == SERVICE_CLAIMING || storage->binding.label.paired ||
                   storage != storage->service->storage;

    storage_follow_label(storage, &status);
    react(storage, &status);
    save_if_due(storage);
    /* The mirror has begun to serve, so the claim under way may no longer follow another owner. */
    storage->claim_due |= must_be_untouched(storage) && !storage->goal.in_use && status.busy &&
                          !label_state_serves(state);
    storage->goal.force &= status.busy;
    if (storage->claim_due && !(status.busy && label_state_serves(state))) {
        storage->claim_due = false;
        if (state != LABEL_OWNED && state != LABEL_LOST && !storage->label_task)
            storage_acquire(storage, false);
    } else if (may_take_by_force(storage, &status)) {
        take_left_behind(storage);
    } else if (!status.busy && (state == LABEL_FOREIGN || state == LABEL_UNCLAIMED) && watched &&
               storage_reached(storage, storage->look_at)) {
        /* A running volume takes its other copy as soon as that is free. */
        if (storage->service->state == SERVICE_READY && is_wanted(storage))
            start_acquiring(storage, (struct label_goal){.claim = true});
        else
            storage_look_at_owner(storage);
    }
}

bool storage_is_owned(const struct storage *storage)
{
    struct label_status status;

    return label_state_serves(storage_label_state(storage, &status)) && !status.busy &&
           !storage->claim_due && !storage->saving_binding &&
           (storage->goal.claim || status.state == LABEL_OWNED);
}

bool storage_label_is_away(const struct storage *storage)
{
    struct label_status status;

    storage_label_state(storage, &status);
    return !storage_is_usable(storage) || (status.busy && status.trouble.error);
}

/* The label's events */

static void on_changed(void *context)
{
    struct service *service = ((struct storage *)context)->service;

    if (service->volume)
        mirror_labels_changed(service->volume);
    service_poke(service);
}

static void on_settled(void *context)
{
    struct storage *storage = context;
    struct service *service = storage->service;
    struct label_status status;

    if (storage_label_state(storage, &status) == LABEL_OWNED)
        log_event(LOG_EVENT_NOTE, volume_of(storage), NULL, "%s%s", storage_prefix(storage).text,
                  owner_announce(&status).text);
    if (storage == service->storage)
        manager_label_settled(service->manager, status.record.kind ? status.record.data_size : 0);
}

static void on_note(void *context, const char *text)
{
    log_event(LOG_EVENT_PROBLEM, volume_of(context), NULL, "%s%s", storage_prefix(context).text,
              text);
}

int storage_create_label(struct storage *storage)
{
    static const struct label_events events = {on_changed, on_settled, on_note};
    const struct label_params params = {
        .loops = storage->service->site->fabric.loops,
        .arena = storage->service->arena,
        .remote = storage->remote,
        .events = &events,
        .context = storage,
    };
    int error = label_create(&params, &storage->label);

    if (!error)
        label_configure(storage->label, storage->config.remote.keep_alive);
    return error;
}
