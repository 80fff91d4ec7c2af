/* mirror accept: the operator names the copy to keep. */
#include "agent/base/phrase.h"
#include "agent/daemon/manager/init.h"
#include "agent/runtime/log.h"

static bool changes_data(const struct mirror_status *status, enum side side)
{
    if (!(status->complete & ~status->changed & SIDE_BIT(side)))
        return true;
    /* Under a conflict, the remote has whatever the other host wrote. */
    if (status->conflict)
        return side == SIDE_REMOTE;
    /* Reads come from the remote while it is complete. */
    return status->in_doubt && side != first_side(status->complete);
}

static struct phrase describe_conflict(const struct mirror_status *status, enum side side,
                                       const char *mirror)
{
    static const char *const causes[] = {
        [CONFLICT_RESERVED] = "Another host has reserved the namespace. Whatever it wrote there",
        [CONFLICT_TAKEN] = "Another host has had the volume. Whatever it wrote to the namespace",
        [CONFLICT_RESTORED] =
            "The restored metadata may be out of date. Whatever only the namespace has",
    };

    if (side == SIDE_REMOTE)
        return phrase("%s becomes the volume's data, and whatever differs on the %s copy is lost",
                      causes[status->conflict_kind], mirror);
    return phrase("%s is lost when the remote is overwritten%s", causes[status->conflict_kind],
                  status->complete & SIDE_BIT(side)
                      ? ""
                      : ", and so are the writes that the incomplete copy lacks");
}

static struct phrase describe_loss(const struct mirror_manager *manager,
                                   const struct mirror_status *status, enum side side)
{
    const char *chosen = manager_side_name(manager, side);
    const char *other = manager_side_name(manager, other_side(side));

    if (status->conflict)
        return describe_conflict(status, side, manager_side_name(manager, SIDE_LOCAL));
    if (!(status->complete & SIDE_BIT(side)) && status->in_doubt)
        return phrase(
            "The %s copy is incomplete, and how much it lacks is not known. Whatever only "
            "the %s copy has is lost when that is overwritten; check the filesystem "
            "afterwards",
            chosen, other);
    if (!(status->complete & SIDE_BIT(side)))
        return phrase(
            "The %s copy is incomplete%s. Up to %s that only the %s copy has is lost when "
            "that is overwritten; check the filesystem afterwards",
            chosen, status->initialising ? ": its first copy never finished" : "",
            size_phrase(status->dirty_bytes).text, other);
    if (status->changed & SIDE_BIT(side))
        return phrase(
            "The %s copy was changed outside nvpath. Those changes become the volume's data, "
            "and whatever differs on the %s copy is lost",
            chosen, other);
    if (status->changed)
        return phrase("The changes made to the %s copy outside nvpath are lost", other);
    if (status->differs)
        return phrase("The copies differ. Whatever differs on the %s copy is lost", other);
    if (status->in_doubt)
        return phrase("The copies may differ, and have not been compared yet. Whatever differs on "
                      "the %s copy is lost",
                      other);
    return phrase("Nothing is lost: the %s copy is complete. The %s copy is written again in full, "
                  "and is no fallback until that ends",
                  chosen, other);
}

static void accepted(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;
    const char *side = call_string(manager->command, "side");

    if (cause) {
        manager_fail_command(manager, cause);
        return;
    }
    manager->record.verify = (struct verify_record){0};
    manager_save(manager);
    manager_announce(manager);
    log_event(LOG_EVENT_NOTE, manager->name, NULL, "The operator accepted the %s copy", side);
    call_succeed(manager->command, NULL,
                 "%s now serves the %s copy's data; the other copy is overwritten with it as soon "
                 "as it answers",
                 manager->name, side);
    manager_end(manager);
}

static bool may_accept(struct mirror_manager *manager, struct call *call,
                       const struct mirror_status *status, enum side side)
{
    struct phrase loss = describe_loss(manager, status, side);

    if (side == SIDE_LOCAL && !status->local_present)
        call_fail(call, "the %s copy cannot be used: %s", manager_side_name(manager, side),
                  manager->disk_problem.text);
    else if (manager_has_pair(manager) && manager->views[side].problem.error)
        call_fail(call, "the %s copy cannot be used: %s", manager_side_name(manager, side),
                  manager->views[side].problem.text);
    else if (changes_data(status, side) && manager_device_use(manager) == DEVICE_IN_USE)
        call_fail(call,
                  "%s. That would change the data under a device in use: unmount it, or run "
                  "`nvpathctl detach %s --force`, then add --force",
                  loss.text, manager->name);
    else if (!call_flag(call, "force"))
        call_fail(call, "%s. Nothing was changed; add --force to go ahead", loss.text);
    else
        return true;
    return false;
}

void manager_call_accept(struct mirror_manager *manager, struct call *call)
{
    struct mirror_status status;
    struct cause cause;
    enum side side;

    if (!manager_admit(manager, call, manager_call_accept) ||
        !call_side(manager, call, "side", &side) || !ownership_allows(manager, call))
        return;
    if (manager->state == MANAGER_PAIRING) {
        pairing_accept(manager, call, side);
        return;
    }
    if (manager->state != MANAGER_MIRRORED || !mirror_status(manager->volume, &status)) {
        init_recover(manager, call, side);
        return;
    }
    if (!may_accept(manager, call, &status, side))
        return;
    manager_begin_command(manager, call);
    if (mirror_accept(manager->volume, side, accepted, manager, &cause) < 0)
        manager_fail_command(manager, &cause);
}
