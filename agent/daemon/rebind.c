#include "agent/daemon/rebind.h"

#include <errno.h>
#include <inttypes.h>
#include <uuid.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/mirror/mirror.h"

bool rebind_is_called_for(const struct storage *storage)
{
    bool other_disk = false;

    if (!storage->bound || !storage_is_running(storage))
        return false;
    if (storage_is_disk(storage))
        return storage->disk.problem.error == -EMEDIUMTYPE;
    list_each (struct member, member, &storage->paths.members) {
        struct path_status status = member_status(member);

        if (status.state == PATH_LIVE)
            return false;
        other_disk |= status.last_failure == FAILURE_IDENTITY;
    }
    return other_disk;
}

static void append_hex(struct phrase *to, const char *name, const uint8_t *bytes, size_t size)
{
    uint8_t any = 0;

    for (size_t i = 0; i < size; i++)
        any |= bytes[i];
    if (!any)
        return;
    text_append(to->text, sizeof(to->text), "%s ", name);
    for (size_t i = 0; i < size; i++)
        text_append(to->text, sizeof(to->text), "%02x", bytes[i]);
    text_append(to->text, sizeof(to->text), ", ");
}

/* Every identifier must agree, so all are given, in the form that targets take. */
static struct phrase identity_phrase(const struct remote_disk *disk)
{
    struct phrase identity = {""};
    char uuid[UUID_STR_LEN];

    uuid_unparse_lower(disk->id.uuid, uuid);
    if (!uuid_is_null(disk->id.uuid))
        identity = phrase("UUID %s, ", uuid);
    append_hex(&identity, "NGUID", disk->id.nguid, sizeof(disk->id.nguid));
    append_hex(&identity, "EUI-64", disk->id.eui64, sizeof(disk->id.eui64));
    return phrase("%s%" PRIu64 " bytes in blocks of %u", identity.text, disk->size,
                  disk->block_size);
}

/* Empty without a mirror. */
static struct phrase newer_copy(const struct storage *storage)
{
    const struct service *service = storage->service;
    enum side side = storage == service->storage ? SIDE_REMOTE : SIDE_LOCAL;
    struct mirror_status status;
    const char *other;

    if (!service_is_running(service) || !mirror_status(service->volume, &status))
        return (struct phrase){""};
    other = volume_copy_name(service->volume, other_side(side));
    if (status.complete == SIDE_BIT(other_side(side)))
        return phrase(" The %s copy is newer than the namespace: it alone has every write.", other);
    if (status.complete == SIDE_BIT(side))
        return phrase(" The old namespace is newer than the %s copy: it alone has every write.",
                      other);
    return phrase(" The %s copy is complete, and is the newer one from the next write on.", other);
}

static struct phrase first_remedy(const struct storage *storage)
{
    return phrase("If the namespace still has the volume's data, restore its identity on the "
                  "target (%.200s), and the paths return by themselves.%.200s",
                  identity_phrase(&storage->binding.disk).text, newer_copy(storage).text);
}

void rebind_advise(const struct storage *storage, struct cause *ret_advice)
{
    const struct service *service = storage->service;
    const char *name = service->config.name;
    struct phrase steps = phrase("'nvpathctl rebind %s'", name);

    if (storage != service->storage)
        steps = phrase("'nvpathctl mirror retire %s', and 'mirror init'", name);
    else if (service->second && manager_has_pair(service->manager))
        steps = phrase("'nvpathctl move %s --to %s'", name, service->second->config.name);
    cause_set(ret_advice, -ESTALE, "%s If it was replaced on purpose, run %s.",
              first_remedy(storage).text, steps.text);
}

static void on_rebound(const struct service *service, void *call, const struct cause *cause)
{
    const char *name = service->config.name;

    if (cause)
        call_fail(call, "%s", cause->text);
    else if (mirror_copy_name(service->config.mirror))
        call_succeed(call, NULL,
                     "%s starts again with the disk that the target now shows. If that is new, "
                     "'nvpathctl mirror init %s --from %s' fills it.",
                     name, name, mirror_copy_name(service->config.mirror));
    else
        call_succeed(call, NULL,
                     "%s starts again with the disk that the target now shows. If it has "
                     "'mirror =' and that disk is new, name the copy to keep with 'nvpathctl "
                     "mirror accept %s local|remote'.",
                     name, name);
}

/* Whether or not its state can be read. */
static bool has_mirror(const struct service *service)
{
    struct mirror_status status;
    struct offer offer;

    /* A released volume's state is read only once it is claimed, and its mirror has nothing newer.
     */
    if (service->state == SERVICE_CLAIMING && service->storage->binding.label.released)
        return service->config.mirror != NULL;
    manager_offer(service->manager, &offer);
    return mirror_status(service->volume, &status) || offer.state == OFFER_REFUSED ||
           offer.state == OFFER_PENDING;
}

void rebind_call(struct service *service, struct call *call, const struct cause *in_use)
{
    bool unclear = service->state == SERVICE_FAILED && service->problem.error == -ENOTUNIQ;
    bool force = call_flag(call, "force");
    const char *name = service->config.name;

    if (unclear && !force)
        call_fail(call, "%s", service->problem.text);
    else if (!unclear && !rebind_is_called_for(service->storage))
        call_fail(call,
                  "Nothing was changed: %s can be bound anew only when its target shows another "
                  "disk, and no path shows its own. See 'nvpathctl status %s'.",
                  name, name);
    else if (in_use)
        call_fail(call,
                  "%s is in use, and would become another disk. Unmount it, or run 'nvpathctl "
                  "detach %s --force': %s",
                  name, name, in_use->text);
    else if (!force && has_mirror(service))
        call_fail(call,
                  "%s Binding %s anew leaves its mirror behind with the old namespace; 'nvpathctl "
                  "mirror %s' can then copy that to the new one. Nothing was changed; "
                  "add --force to go ahead.",
                  first_remedy(service->storage).text, name,
                  service->second
                      ? phrase("init %s --from %s", name, service->second->config.name).text
                      : phrase("accept %s local", name).text);
    else
        service_rebind(service, on_rebound, call);
}
