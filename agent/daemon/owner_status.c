#include "agent/daemon/owner_status.h"

#include <inttypes.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/daemon/storage_private.h"

static struct phrase uuid_phrase(const uint8_t *id)
{
    struct phrase text = {""};

    if (!uuid_is_null(id))
        uuid_unparse_lower(id, text.text);
    return text;
}

static struct phrase host_phrase(const struct label_host *host)
{
    char name[2 * LABEL_NAME_SIZE];

    return phrase("host %s (host ID %.36s)", text_printable(name, sizeof(name), host->name),
                  uuid_phrase(host->hostid).text);
}

static bool has_rival(const struct label_status *status)
{
    return !uuid_is_null(status->rival.token);
}

static struct phrase holder_phrase(const struct storage *storage, const struct label_status *status)
{
    if (uuid_is_null(status->holder))
        return phrase("another host");
    if (uuid_compare(status->holder, storage->service->site->host.hostid) == 0)
        return phrase("another initiator with this host's ID (%.36s)",
                      uuid_phrase(status->holder).text);
    return phrase("the host with ID %.36s", uuid_phrase(status->holder).text);
}

static struct phrase who_has_it(const struct storage *storage, const struct label_status *status)
{
    const struct label_record *record = &status->record;
    struct phrase owner = host_phrase(&record->owner);

    if (status->twin)
        return phrase("%.200s owns it, and is running with a copy of this host's state directory",
                      owner.text);
    if (has_rival(status))
        return phrase("%.200s is taking it over", host_phrase(&status->rival).text);
    if (record->kind != LABEL_KIND_OWNED || (status->ours && !status->clone))
        return phrase("%.200s has reserved the namespace", holder_phrase(storage, status).text);
    if (status->clone)
        return phrase("the namespace is a clone of volume %.36s, made while %.200s owned that",
                      uuid_phrase(record->id).text, owner.text);
    if (status->same_machine && !status->ours)
        return phrase("%.200s owns it. That is this machine, or a clone of it, with another state "
                      "directory: if this one was lost or replaced, restore it",
                      owner.text);
    return phrase("%.200s owns it", owner.text);
}

static uint64_t seconds_left(const struct storage *storage, uint64_t end)
{
    uint64_t now = loop_now(storage_loop(storage));

    return end > now ? (end - now + SEC - 1) / SEC : 0;
}

static struct phrase explain_wait(const struct storage *storage, const struct label_status *status)
{
    struct remote_status remote;
    uint64_t left = seconds_left(storage, status->claim_ends);

    storage_status(storage, &remote);
    if (status->trouble.error)
        return phrase("%s; it is tried again", status->trouble.text);
    if (left)
        return phrase("claiming it; the last owner has %" PRIu64 " s more to stop", left);
    if (remote.wholly_fenced && status->state == LABEL_CLAIMING)
        return phrase("waiting out writes that an earlier user may have left on the target");
    return phrase("%s its label", status->state == LABEL_CLAIMING ? "writing" : "looking for");
}

static struct phrase explain(const struct storage *storage, const struct label_status *status)
{
    const char *name = volume_of(storage);

    switch (status->state) {
    case LABEL_FOREIGN:
        return phrase(
            "%.500s. Detach it there and run 'nvpathctl attach %s' here, or see 'nvpathctl "
            "takeover %s'.",
            who_has_it(storage, status).text, name, name);
    case LABEL_LOST:
        return phrase("this host no longer owns the volume: %.200s%s%.200s. Its I/O fails; stop "
                      "what uses it, and run 'nvpathctl detach %s --force'.",
                      status->trouble.text, has_rival(status) ? ", namely " : "",
                      has_rival(status) ? host_phrase(&status->rival).text : "", name);
    case LABEL_DAMAGED:
    case LABEL_MISSING:
        if (storage != storage->service->storage)
            return phrase("its label at byte %" PRIu64
                          " is %s. Restore the namespace; or run 'nvpathctl mirror retire %s', and "
                          "set it up anew with 'mirror init'.",
                          status->offset, status->state == LABEL_DAMAGED ? "damaged" : "gone",
                          name);
        return phrase("its label at byte %" PRIu64 " is %s, so nothing says who owns it or whether "
                      "its journal held writes. Restore the namespace; or make sure that no other "
                      "host uses it, and see 'nvpathctl label %s --remove'.",
                      status->offset, status->state == LABEL_DAMAGED ? "damaged" : "gone", name);
    case LABEL_NEWER:
        return phrase("its label is from a newer nvpath, and is left as it is. Upgrade this host.");
    case LABEL_UNCLAIMED:
        return phrase("no other host has it; 'nvpathctl attach %s' takes it", name);
    default:
        return explain_wait(storage, status);
    }
}

struct phrase owner_explain(const struct storage *storage, const struct label_status *status)
{
    return phrase("%.100s%.900s", storage_prefix(storage).text, explain(storage, status).text);
}

struct phrase owner_announce(const struct label_status *status)
{
    struct phrase text =
        phrase("This host owns the volume, in epoch %" PRIu64 ".", status->record.epoch);

    if (status->was_clone)
        text_append(text.text, sizeof(text.text),
                    " The namespace is a clone of another, and is now a volume of its own.");
    else if (status->record.epoch == 1)
        text_append(text.text, sizeof(text.text), " Its label follows %" PRIu64 " bytes of data.",
                    status->record.data_size);
    if (status->journal_bytes)
        text_append(text.text, sizeof(text.text), " Its journal has %s to replay.",
                    size_phrase(status->journal_bytes).text);
    return text;
}

static struct phrase what_could_be_lost(const struct label_status *status)
{
    const struct label_record *record = &status->record;
    char where[2 * LABEL_WHERE_SIZE];

    text_printable(where, sizeof(where), record->mirror.where);
    if (record->kind != LABEL_KIND_OWNED)
        return phrase("The holder's writes would fail from then on. Without a label of its own, "
                      "nothing says whether it has newer data in a mirror or a cache.");
    if (label_role_is_paired(record->mirror.role))
        return phrase("Its two copies have every write that it flushed. Only one that the labels "
                      "prove to be current would serve.");
    if (!record->mirror.present || record->mirror_superseded)
        return phrase(
            "It has no mirror, so the namespace has every write that it flushed; what its "
            "applications have not, is lost.");
    if (record->mirror.remote_stale)
        return phrase(
            "THE NAMESPACE IS STALE: the newest data is on that host's mirror, %.200s, and "
            "would be missing here.",
            where);
    return phrase("It has a mirror, %.200s. The namespace was complete when that host last reached "
                  "it; whatever it has written since is only there, and would be missing here.",
                  where);
}

struct phrase owner_warn_of_takeover(const struct storage *storage,
                                     const struct label_status *status)
{
    return phrase("%s: %.400s. %.380s Nothing was changed. If it cannot be detached there, add "
                  "--force.",
                  volume_of(storage), who_has_it(storage, status).text,
                  what_could_be_lost(status).text);
}

static const char *state_name(const struct label_status *status)
{
    static const char *const names[LABEL_STATES] = {
        [LABEL_UNKNOWN] = "unknown", [LABEL_CLAIMING] = "claiming",   [LABEL_ABSENT] = "claiming",
        [LABEL_OWNED] = "owned",     [LABEL_READ_ONLY] = "read-only", [LABEL_UNCLAIMED] = "owned",
        [LABEL_FOREIGN] = "foreign", [LABEL_DAMAGED] = "damaged",     [LABEL_NEWER] = "newer",
        [LABEL_MISSING] = "missing", [LABEL_LOST] = "lost",
    };

    if (status->state == LABEL_UNCLAIMED && status->record.kind != LABEL_KIND_OWNED)
        return "released";
    return names[status->state];
}

static json_object *describe_label(const struct storage *storage, const struct label_status *status)
{
    const struct label_record *record = &status->record;
    bool lost = status->state == LABEL_LOST;
    const struct label_host *owner = lost ? &status->rival : &record->owner;
    const uint8_t *hostid = lost && !has_rival(status) ? status->holder : owner->hostid;
    bool owned = record->kind == LABEL_KIND_OWNED;
    bool fine = status->state == LABEL_OWNED || status->state == LABEL_READ_ONLY ||
                status->state == LABEL_UNCLAIMED;
    uint64_t offset = status->offset ? status->offset : storage->binding.label.offset;
    json_object *object;

    if (!offset || (status->state == LABEL_ABSENT && !record->kind))
        return NULL;
    object = json_object_new_object();
    field_add_text(object, "state", state_name(status));
    field_add_text(object, "owner", owned ? owner->name : NULL);
    field_add_text(object, "owner_hostid", owned ? uuid_phrase(hostid).text : NULL);
    field_add_number(object, "epoch", record->epoch);
    field_add_text(object, "id", uuid_phrase(record->id).text);
    field_add_number(object, "offset", offset);
    field_add_number(object, "size", record->place.length);
    field_add_number(object, "generation", record->mirror.generation);
    field_add_flag(object, "clone", status->clone);
    field_add_number(object, "journal_bytes", status->journal_bytes);
    field_add_number(object, "journal_capacity", status->journal_capacity);
    field_add_number(object, "journal_writes", status->journal_writes);
    field_add_number(object, "journal_waits", status->journal_waits);
    field_add_text(object, "reason", fine ? NULL : owner_explain(storage, status).text);
    return object;
}

static struct phrase advise(const struct storage *storage, const struct label_status *status)
{
    const struct remote_disk *shown = storage_shown(storage);
    struct phrase growth = {""};
    struct offer offer;
    uint64_t needed;

    manager_offer(storage->service->manager, &offer);
    if (status->state != LABEL_ABSENT || status->busy || storage_is_disk(storage) ||
        storage != storage->service->storage || storage->service->config.no_label ||
        storage->binding.disk.read_only || offer.state != OFFER_READY)
        return growth;
    needed = label_needs_namespace(offer.size);
    if (!shown || shown->size < needed)
        growth = phrase("grow the namespace to %" PRIu64 " bytes (%" PRIu64 " MiB) or more while "
                        "the volume is attached, and ",
                        needed, needed / MIB);
    return phrase("Without a label, a write to blocks that a dead path has fenced waits for the "
                  "hold, and %s. To add one, %.200srun 'nvpathctl label %s'.",
                  status->reservation == RESERVATION_OURS
                      ? "no other host is told if the namespace is stale"
                      : "nothing keeps a second host from using the volume",
                  growth.text, volume_of(storage));
}

static json_object *describe_reservation(const struct label_status *status)
{
    static const char *const names[] = {
        [RESERVATION_FREE] = "none", [RESERVATION_OURS] = "held", [RESERVATION_THEIRS] = "foreign"};
    json_object *object;

    if (status->reservation == RESERVATION_UNKNOWN)
        return NULL;
    object = json_object_new_object();
    field_add_text(object, "state", names[status->reservation]);
    field_add_text(object, "holder", uuid_phrase(status->holder).text);
    return object;
}

void owner_add_status(json_object *object, const struct storage *storage)
{
    bool running = storage_is_running(storage) && service_is_running(storage->service);
    struct label_status status = {0};

    if (running)
        storage_label_state(storage, &status);
    json_object_object_add(object, "label", running ? describe_label(storage, &status) : NULL);
    field_add_text(object, "label_advice", running ? advise(storage, &status).text : NULL);
    json_object_object_add(object, "reservation", describe_reservation(&status));
}
