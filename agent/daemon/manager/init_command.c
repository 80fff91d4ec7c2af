/* When `mirror init`, and `mirror accept` in place of lost state, may start. */
#include "agent/daemon/manager/init.h"

static bool remote_is_complete(const struct mirror_manager *manager)
{
    struct mirror_status status;

    return !mirror_status(manager->volume, &status) ||
           (status.complete & ~status.changed & SIDE_BIT(SIDE_REMOTE));
}

bool manager_waits_for_init(const struct mirror_manager *manager)
{
    struct offer offer;

    manager_offer(manager, &offer);
    return offer.state == OFFER_NEEDS_INIT;
}

static bool may_init(struct mirror_manager *manager, struct call *call, enum side source)
{
    const char *name = manager->name;

    if (manager->state == MANAGER_REFUSED)
        call_fail(call, "%s", manager->refusal.text);
    else if (!*manager->site.disk)
        call_fail(call, "add `mirror = DISK` to [volume %s] and run `nvpathctl reload` first",
                  name);
    else if (manager->remote_disk.read_only)
        call_fail(call, "the namespace is write-protected, so it cannot be mirrored");
    else if (manager->views[SIDE_REMOTE].moved_here && mirror_copy_name(manager->site.disk))
        call_fail(call,
                  "[volume %s] still names the namespace that it has moved from, which would "
                  "mislead another host. "
                  "Give it the settings of the one that it is on now, and reload",
                  name);
    else if (manager->state == MANAGER_PAIRING || pairing_is_due(manager))
        call_fail(call,
                  "by their labels, the copies of %s are a mirror already; see `nvpathctl status`",
                  name);
    else if (manager->state == MANAGER_MIRRORED &&
             (manager_has_pair(manager) || mirror_copy_name(manager->site.disk)))
        call_fail(
            call,
            "%s has a mirror already, on %s; end that with `nvpathctl mirror retire %s` first",
            name, manager->record.disk, name);
    else if (manager->state == MANAGER_MIRRORED && source == SIDE_LOCAL)
        call_fail(call,
                  "%s has a mirror already, on %s. Replace that with --from remote, or end it with "
                  "`mirror retire`",
                  name, manager->record.disk);
    else if (!remote_is_complete(manager))
        call_fail(call,
                  "replacing the mirror needs a complete remote. Roll forward if %s is rolled "
                  "back, and run `nvpathctl wait %s in-sync`; if the local disk is gone for good, "
                  "see `mirror accept %s remote`",
                  name, name, name);
    else if (manager_waits_for_init(manager) && manager_device_use(manager) == DEVICE_IN_USE)
        call_fail(call,
                  "%s has a device in use, but no state that says which copy served it. Run "
                  "`nvpathctl detach %s --force`, then `nvpathctl mirror accept %s %s|remote`",
                  name, name, name, manager_side_name(manager, SIDE_LOCAL));
    else if (source == SIDE_LOCAL && manager_device_use(manager) != DEVICE_ABSENT)
        call_fail(call,
                  "%s is exported with the remote's data, so only --from remote is possible. To "
                  "overwrite that data with the %s disk's, run `nvpathctl detach %s` first",
                  name, manager_side_name(manager, SIDE_LOCAL), name);
    else
        return true;
    return false;
}

void init_begin(struct mirror_manager *manager, struct call *call, enum side source)
{
    if (may_init(manager, call, source))
        init_start(manager, call, source, false);
}

void manager_call_init(struct mirror_manager *manager, struct call *call)
{
    enum side source;

    if (manager_admit(manager, call, manager_call_init) &&
        call_side(manager, call, "from", &source) && ownership_allows(manager, call))
        init_begin(manager, call, source);
}

static bool may_recover(struct mirror_manager *manager, struct call *call, enum side side)
{
    bool serves_remote = manager->state == MANAGER_UNMIRRORED && !manager_waits_for_init(manager);
    enum device_use use = manager_device_use(manager);
    const char *name = manager->name;

    if (serves_remote && (side == SIDE_REMOTE || !*manager->site.disk))
        return manager_require_mirror(manager, call);
    if (side == SIDE_LOCAL && manager_copy_name(manager))
        call_fail(call,
                  "its label does not call it a copy of %s; `nvpathctl mirror init %s --from %s` "
                  "makes it one",
                  name, name, manager_copy_name(manager));
    else if (side == SIDE_LOCAL && !record_has_mirror(&manager->record) && !*manager->site.disk)
        call_fail(call, "nothing says where the local disk is; name it with `mirror =` and reload");
    else if (side == SIDE_LOCAL && manager->remote_disk.read_only)
        call_fail(call, "the namespace is write-protected, so it cannot be mirrored");
    else if (use == DEVICE_IN_USE)
        call_fail(call,
                  "Any writes that only the %s copy has would be lost. That would change the data "
                  "under a device in use: unmount it, or run `nvpathctl detach %s --force`",
                  side_name(other_side(side)), name);
    else if (use == DEVICE_IDLE && manager->state == MANAGER_UNMIRRORED)
        call_fail(call,
                  "%s has a device, whose data and size may change; run `nvpathctl detach %s`",
                  name, name);
    else
        return true;
    return false;
}

void init_recover(struct mirror_manager *manager, struct call *call, enum side side)
{
    if (may_recover(manager, call, side))
        init_start(manager, call, side, true);
}
