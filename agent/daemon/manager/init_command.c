/* When `mirror init`, and `mirror accept` in place of lost state, may start. */
#include "agent/daemon/manager/init.h"

static bool remote_is_complete(const struct keeper *keeper)
{
    struct mirror_status status;

    return !mirror_status(keeper->volume, &status) ||
           (status.complete & ~status.changed & SIDE_BIT(SIDE_REMOTE));
}

static bool waits_for_init(const struct keeper *keeper)
{
    struct offer offer;

    keeper_offer(keeper, &offer);
    return offer.state == OFFER_NEEDS_INIT;
}

static bool may_init(struct keeper *keeper, struct call *call, enum side source)
{
    const char *name = keeper->name;

    if (keeper->state == KEEPER_REFUSED)
        call_fail(call, "%s", keeper->refusal.text);
    else if (!*keeper->site.disk)
        call_fail(call, "add `mirror = DISK` to [volume %s] and run `nvpathctl reload` first",
                  name);
    else if (keeper->remote_disk.read_only)
        call_fail(call, "the namespace is write-protected, so it cannot be mirrored");
    else if (keeper->state == KEEPER_MIRRORED && source == SIDE_LOCAL)
        call_fail(call,
                  "%s has a mirror already, on %s. Replace that with --from remote, or end it with "
                  "`mirror retire`",
                  name, keeper->record.disk);
    else if (!remote_is_complete(keeper))
        call_fail(call,
                  "replacing the mirror needs a complete remote. Roll forward if %s is rolled "
                  "back, and run `nvpathctl wait %s in-sync`; if the local disk is gone for good, "
                  "see `mirror accept %s remote`",
                  name, name, name);
    else if (waits_for_init(keeper) && keeper_device_use(keeper) == DEVICE_IN_USE)
        call_fail(call,
                  "%s has a device in use, but no state that says which copy served it. Run "
                  "`nvpathctl detach %s --force`, then `nvpathctl mirror accept %s local|remote`",
                  name, name, name);
    else if (source == SIDE_LOCAL && keeper_device_use(keeper) != DEVICE_ABSENT)
        call_fail(call,
                  "%s is exported with the remote's data, so only --from remote is possible. To "
                  "overwrite that data with the local disk's, run `nvpathctl detach %s` first",
                  name, name);
    else
        return true;
    return false;
}

void keeper_call_init(struct keeper *keeper, struct call *call)
{
    struct init *init;
    enum side source;

    if (!keeper_admit(keeper, call, keeper_call_init) || !call_side(call, "from", &source) ||
        !may_init(keeper, call, source))
        return;
    init = init_new(keeper, call, source);
    if (!init)
        return;
    init->dry_run = call_flag(call, "dry_run");
    init->force = call_flag(call, "force");
    init_run(init);
}

static bool may_recover(struct keeper *keeper, struct call *call, enum side side)
{
    bool serves_remote = keeper->state == KEEPER_UNMIRRORED && !waits_for_init(keeper);
    enum device_use use = keeper_device_use(keeper);
    const char *name = keeper->name;

    if (serves_remote && (side == SIDE_REMOTE || !*keeper->site.disk))
        return keeper_require_mirror(keeper, call);
    if (side == SIDE_LOCAL && !record_has_mirror(&keeper->record) && !*keeper->site.disk)
        call_fail(call, "nothing says where the local disk is; name it with `mirror =` and reload");
    else if (side == SIDE_LOCAL && keeper->remote_disk.read_only)
        call_fail(call, "the namespace is write-protected, so it cannot be mirrored");
    else if (use == DEVICE_IN_USE)
        call_fail(call,
                  "Any writes that only the %s copy has would be lost. That would change the data "
                  "under a device in use: unmount it, or run `nvpathctl detach %s --force`",
                  side_name(other_side(side)), name);
    else if (use == DEVICE_IDLE && keeper->state == KEEPER_UNMIRRORED)
        call_fail(call,
                  "%s has a device, whose data and size may change; run `nvpathctl detach %s`",
                  name, name);
    else
        return true;
    return false;
}

void init_recover(struct keeper *keeper, struct call *call, enum side side)
{
    struct init *init = may_recover(keeper, call, side) ? init_new(keeper, call, side) : NULL;

    if (!init)
        return;
    init->recovering = true;
    init->force = call_flag(call, "force");
    init->lost = keeper->record;
    init->plan.lost = &init->lost;
    init_run(init);
}
