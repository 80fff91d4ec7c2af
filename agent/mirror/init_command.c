/* When `mirror init` may start. */
#include "agent/mirror/init.h"

static bool remote_is_complete(const struct keeper *keeper)
{
    struct mirror_status status;

    return !mirror_status(keeper->volume, &status) ||
           (status.complete & ~status.changed & SIDE_BIT(SIDE_REMOTE));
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

void keeper_recover_from_local(struct keeper *keeper, struct call *call)
{
    bool known = record_has_mirror(&keeper->record);
    struct init *init;

    if (!known && !*keeper->site.disk) {
        call_fail(call, "nothing says where the local disk is; name it with `mirror =` and reload");
        return;
    }
    init = init_new(keeper, call, SIDE_LOCAL);
    if (!init)
        return;
    init->recovering = true;
    init->lost = keeper->record;
    init->plan.lost = known ? &init->lost : NULL;
    snprintf(init->plan.destination_holds, sizeof(init->plan.destination_holds), "the other copy");
    init_run(init);
}
