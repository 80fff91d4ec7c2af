/* What the mirror manager tells the daemon and the operator. */
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/daemon/manager/internal.h"

static void explain(struct offer *offer, enum offer_state state, const char *reason)
{
    offer->state = state;
    snprintf(offer->reason, sizeof(offer->reason), "%s", reason);
}

static void offer_mirrored(const struct mirror_manager *manager, struct offer *offer)
{
    struct mirror_status status;
    bool present = mirror_status(manager->volume, &status);

    if (present && status.conflict && status.conflict_kind != CONFLICT_RESERVED &&
        manager_device_use(manager) == DEVICE_ABSENT) {
        explain(offer, OFFER_REFUSED, status.reason);
    } else if (!present || status.ready || manager->served) {
        offer->state = OFFER_READY;
    } else if (!status.local_present && status.complete == SIDE_BIT(SIDE_LOCAL)) {
        offer->state = OFFER_REFUSED;
        snprintf(offer->reason, sizeof(offer->reason),
                 "only the local copy is complete, and %.400s. If it is gone for good, see "
                 "`nvpathctl mirror accept %s remote`",
                 manager->disk_problem.text, manager->name);
    } else {
        explain(offer, status.changed ? OFFER_REFUSED : OFFER_PENDING, status.reason);
    }
}

static void ask_for_init(const struct mirror_manager *manager, const char *sources, char *text,
                         size_t size)
{
    snprintf(text, size,
             "the mirror is not set up; name the copy that has the data with "
             "`nvpathctl mirror init %s --from %.80s`",
             manager->name, sources);
}

static void offer_unmirrored(const struct mirror_manager *manager, struct offer *offer)
{
    if (pairing_is_due(manager)) {
        explain(offer, OFFER_PENDING, "reading the labels of both copies");
        return;
    }
    if (!*manager->site.disk || manager->record.exported) {
        offer->state = OFFER_READY;
        return;
    }
    offer->state = OFFER_NEEDS_INIT;
    ask_for_init(manager, phrase("%s|remote", manager_side_name(manager, SIDE_LOCAL)).text,
                 offer->reason, sizeof(offer->reason));
    if (!manager_copy_name(manager))
        text_append(offer->reason, sizeof(offer->reason),
                    ". If it had a mirror and its state was lost, use `nvpathctl mirror accept %s "
                    "local|remote`",
                    manager->name);
}

void manager_offer(const struct mirror_manager *manager, struct offer *ret_offer)
{
    struct offer *offer = memset(ret_offer, 0, sizeof(*ret_offer));
    const struct mirror_record *record = &manager->record;

    offer->size = record->size ? record->size : manager->remote_disk.size;
    offer->block_size = record->size ? record->block_size : manager->remote_disk.block_size;
    if (manager->activity == ACTIVITY_ADOPTING)
        explain(offer, OFFER_PENDING, "setting up the mirror from the local disk");
    else if (manager->state == MANAGER_UNBOUND)
        explain(offer, OFFER_PENDING, "no path has reached the namespace yet");
    else if (manager->state == MANAGER_SURVEYING)
        explain(offer, OFFER_PENDING, "reading the saved state");
    else if (manager->state == MANAGER_REFUSED)
        explain(offer, OFFER_REFUSED, manager->refusal.text);
    else if (manager->state == MANAGER_PAIRING)
        pairing_offer(manager, offer);
    else if (manager->state == MANAGER_MIRRORED)
        offer_mirrored(manager, offer);
    else
        offer_unmirrored(manager, offer);
}

const struct verify_record *manager_last_verify(const struct mirror_manager *manager)
{
    return &manager->record.verify;
}

static json_object *running_verify(const struct verify_status *verify)
{
    json_object *object;

    if (!verify->running)
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "compared_bytes", verify->compared_bytes);
    field_add_number(object, "differing_bytes", verify->differing_bytes);
    return object;
}

static json_object *describe_doubt(const struct mirror_status *status)
{
    json_object *object;

    if (!status->in_doubt)
        return NULL;
    object = json_object_new_object();
    field_add_text(object, "reason", status->doubt);
    field_add_number(object, "bytes_left", status->doubt_bytes);
    field_add_number(object, "differing_bytes", status->differing_bytes);
    field_add_flag(object, "differs", status->differs);
    return object;
}

static const char *describe_running(const struct mirror_status *status)
{
    if (status->changed || status->conflict)
        return "changed";
    if (status->rolled_back)
        return "rolled-back";
    if (status->in_sync)
        return "in-sync";
    if (status->copying)
        return status->initialising ? "initialising" : "resyncing";
    if (status->comparing)
        return "in-doubt";
    return status->ready ? "degraded" : "starting";
}

/* Fills in the reason, and returns the state; NULL if there is no mirror to speak of. */
static const char *describe_absent(const struct mirror_manager *manager,
                                   struct mirror_status *status)
{
    const struct mirror_record *record = &manager->record;
    struct offer offer;

    if (manager->state != MANAGER_REFUSED && manager->state != MANAGER_PAIRING &&
        (!*manager->site.disk ||
         (record->state == RECORD_RETIRED &&
          (!*record->disk || strcmp(record->disk, manager->site.disk) == 0))))
        return NULL;
    manager_offer(manager, &offer);
    if (offer.state == OFFER_READY)
        ask_for_init(manager, "remote", status->reason, sizeof(status->reason));
    else
        memcpy(status->reason, offer.reason, sizeof(status->reason));
    if (offer.state == OFFER_PENDING)
        return "starting";
    return offer.state == OFFER_REFUSED ? "refused" : "needs-init";
}

static void add_progress(json_object *object, const struct mirror_status *status)
{
    uint64_t left = min_u64(status->dirty_bytes, status->size);

    field_add_number(object, "dirty_bytes", status->dirty_bytes);
    field_add_flag(object, "in_sync", status->in_sync);
    field_add_flag(object, "initialising", status->initialising);
    field_add_flag(object, "copying", status->copying);
    field_add_flag(object, "paused", status->yielding);
    json_object_object_add(
        object, "progress",
        status->size ? json_object_new_double(1 - (double)left / (double)status->size) : NULL);
    field_add_optional(object, "seconds_left", status->copying && status->seconds_left != NEVER,
                       status->seconds_left);
    field_add_number(object, "copied_bytes", status->copied_bytes);
}

static const char *name_sides(const struct mirror_manager *manager, unsigned sides)
{
    if (!sides)
        return NULL;
    return sides == BOTH_SIDES ? sides_name(sides) : manager_side_name(manager, first_side(sides));
}

json_object *manager_status(const struct mirror_manager *manager)
{
    const struct mirror_record *record = &manager->record;
    bool recorded = record_has_mirror(record);
    struct mirror_status status = {0};
    json_object *object;
    const char *state;

    if (manager->state == MANAGER_MIRRORED && mirror_status(manager->volume, &status))
        state = describe_running(&status);
    else
        state = describe_absent(manager, &status);
    if (!state)
        return NULL;

    object = json_object_new_object();
    field_add_text(object, "state", state);
    field_add_text(object, "complete", name_sides(manager, status.complete));
    field_add_text(object, "reason", status.reason);
    add_progress(object, &status);
    field_add_text(object, "disk", recorded ? record->disk : manager->site.disk);
    field_add_text(object, "copy", manager_copy_name(manager));
    field_add_flag(object, "moving", record->moving);
    field_add_text(object, "disk_problem", manager->disk_problem.text);
    field_add_text(
        object, "metadata",
        site_metadata_path(&manager->site, recorded ? record->metadata : manager->site.metadata));
    field_add_text(object, "changed", name_sides(manager, status.changed));
    json_object_object_add(object, "doubt", describe_doubt(&status));
    field_add_flag(object, "conflict", status.conflict);
    field_add_flag(object, "local_present", status.local_present);
    field_add_flag(object, "local_failing", status.local_failing);
    field_add_flag(object, "metadata_failing", status.metadata_failing);
    field_add_number(object, "local_demotions", status.demotions[SIDE_LOCAL]);
    field_add_number(object, "remote_demotions", status.demotions[SIDE_REMOTE]);
    field_add_number(object, "metadata_writes", status.metadata_writes);
    field_add_number(object, "tracking_bytes", status.tracking_bytes);
    json_object_object_add(object, "verify", running_verify(&status.verify));
    json_object_object_add(object, "last_verify", verify_record_to_json(&record->verify));
    return object;
}
