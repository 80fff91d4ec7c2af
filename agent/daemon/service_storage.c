/* A service's second storage, which comes and goes as the mirror manager wants it. */
#include <errno.h>
#include <string.h>

#include "agent/daemon/owner_status.h"
#include "agent/daemon/rebind.h"
#include "agent/daemon/service_private.h"
#include "agent/daemon/status.h"

const struct storage_config *service_find_storage(const struct service *service,
                                                  const struct volume_config *config)
{
    const struct storage_config *own = &service->storage->config;
    const struct config *whole = config->whole;

    if (same_address(&config->storage, own))
        return &config->storage;
    for (size_t i = 0; i < whole->copy_count; i++)
        if (same_address(&config->storage, &service->config.storage) &&
            same_address(&whole->copies[i], own))
            return &whole->copies[i];
    return NULL;
}

void service_follow_move(struct service *service)
{
    const char *name = mirror_copy_name(service->config.mirror);

    if (name && strcmp(name, service->storage->config.name) == 0)
        service->config.mirror = NULL;
}

static void drop_second(struct service *service, bool stays_owned)
{
    storage_stop(service->second, stays_owned);
    service->second = NULL;
    manager_forget_copy(service->manager);
}

void service_restart_storage(struct storage *storage)
{
    if (storage == storage->service->second)
        drop_second(storage->service, true);
    else if (storage->service->state != SERVICE_STOPPING)
        service_stop(storage->service, DEVICE_LEAVE, NULL, NULL);
}

void service_configure_storages(struct service *service, const struct storage_config *own)
{
    struct storage *second = service->second;
    const struct storage_config *config =
        second ? config_find_copy(service->site->config, second->config.name) : NULL;
    bool same = config && same_address(config, &second->config);

    storage_configure(service->storage, own);
    if (!second)
        return;
    /* One that the mirror uses stays, whatever has become of its section. */
    if (second->state == STORAGE_FAILED || (!same && !manager_wishes(service->manager).uses_copy))
        drop_second(service, second->state == STORAGE_FAILED);
    else if (same)
        storage_configure(second, config);
}

/* Two at once would need more buffers than the volume has. */
static bool another_is_leaving(const struct service *service)
{
    list_each (const struct storage, storage, &service->storages)
        if (storage != service->storage && storage != service->second)
            return true;
    return false;
}

static void start_second(struct service *service, const char *name)
{
    const struct storage_config *config = config_find_copy(service->site->config, name);

    if (config && !same_address(config, &service->storage->config) && !another_is_leaving(service))
        service->second = storage_create(service, config);
}

static void bring_up(struct storage *second)
{
    if (second->state != STORAGE_LOADED || second->pending || second->started)
        return;
    if (storage_copy(second))
        storage_connect(second);
    else
        storage_prepare(second);
}

static enum label_role role_of(const struct service *service, enum side side)
{
    return pair_role(manager_pair(service->manager), side);
}

/* A host that has never seen the volume's own namespace can still learn which one it is. */
static void learn_from_second(struct service *service)
{
    struct storage *own = service->storage;
    struct remote_disk disk = service->second->binding.disk;
    struct label_note note = label_note(service->second->label);

    if (role_of(service, SIDE_LOCAL) == LABEL_ROLE_NONE || storage_is_usable(own))
        return;
    if (own->state == STORAGE_OPEN && !own->binding.label.paired && !service_is_in_use(service) &&
        label_note(own->label).state == LABEL_UNKNOWN) {
        own->binding.label.paired = true;
        service_poke(service);
    }
    if (own->state != STORAGE_CONNECTING || own->bound || storage_shown(own) ||
        !path_set_all_tried(&own->paths))
        return;
    disk.id = note.mirror.peer;
    disk.size = note.data_size;
    if (note.mirror.max_transfer)
        disk.max_transfer = (uint32_t)min_u64(disk.max_transfer, note.mirror.max_transfer);
    storage_bind_unseen(own, &disk);
}

/* While another host runs the volume from its own namespace, the second is left to it. */
static bool second_is_needed(const struct service *service, const struct manager_wishes *wishes)
{
    const struct storage *own = service->storage;
    struct label_status status;

    if (!wishes->claims_copy && role_of(service, SIDE_LOCAL) == LABEL_ROLE_NONE)
        return false;
    if (service->has_device || storage_is_dispensable(own))
        return true;
    return own->state == STORAGE_OPEN &&
           (storage_label_state(own, &status) == LABEL_UNKNOWN ? storage_label_is_away(own)
                                                               : label_state_serves(status.state));
}

static void tend_second(struct service *service)
{
    struct manager_wishes wishes = manager_wishes(service->manager);
    struct storage *second = service->second;

    if (second && strcmp(second->config.name, wishes.copy) != 0 && service->move.step == MOVE_NOT) {
        drop_second(service, false);
    } else if (!second && *wishes.copy) {
        start_second(service, wishes.copy);
    } else if (second && wishes.takes_any_namespace && rebind_is_called_for(second)) {
        second->rebinding = true;
        drop_second(service, true);
    } else if (second) {
        bring_up(second);
        if (second->state == STORAGE_OPEN)
            learn_from_second(service);
        if (!second->needed && second_is_needed(service, &wishes)) {
            second->needed = true;
            storage_claim_again(second);
        }
        /* A namespace that the volume once left is a copy of it again. */
        if (wishes.is_copy && *second->binding.moved_nqn) {
            second->binding.moved_nqn[0] = '\0';
            second->binding_unsaved = true;
        }
    }
}

static struct storage_view view_of(const struct storage *storage)
{
    struct storage_view view = {.away = true};
    struct label_status status;

    if (!storage || !storage_is_running(storage)) {
        if (storage)
            view.problem = storage->problem;
        return view;
    }
    view.moved_here = storage == storage->service->storage && *storage->config.name;
    view.paired = storage->binding.label.paired;
    view.away = storage_label_is_away(storage);
    if (storage->state == STORAGE_OPEN) {
        storage_label_state(storage, &status);
        view.copy = storage_copy(storage);
        view.remote = storage->remote;
        view.label = storage->label;
        view.disk = storage->binding.disk;
        view.settled = !status.busy && !storage->claim_due;
        /* A mere look resumes an ownership that an earlier daemon of this boot left. */
        view.claimed = view.settled && (storage->goal.claim || status.state == LABEL_OWNED);
        view.size = storage_shown(storage) ? storage_shown(storage)->size : 0;
        (void)snprintf(view.where, sizeof(view.where), "%.100s nsid %u", storage->config.nqn,
                       storage->config.nsid);
    }
    if (!storage_is_usable(storage))
        cause_set(&view.problem, -ENOLINK, "%.500s", status_explain_no_path(storage).text);
    else if (storage->state == STORAGE_OPEN && !label_state_serves(status.state))
        cause_set(&view.problem, -EBUSY, "%.500s", owner_explain(storage, &status).text);
    return view;
}

void service_tend_storages(struct service *service)
{
    struct storage_view views[SIDES];
    const char *wanted;

    tend_second(service);
    views[SIDE_REMOTE] = view_of(service->storage);
    views[SIDE_LOCAL] = view_of(service->second);
    wanted = manager_wishes(service->manager).copy;
    if (*wanted && !service->second && !config_find_copy(service->site->config, wanted))
        cause_set(&views[SIDE_LOCAL].problem, -ENOENT,
                  "the configuration has no [copy %s]; put it back, and reload", wanted);
    manager_see_storage(service->manager, views);
}
