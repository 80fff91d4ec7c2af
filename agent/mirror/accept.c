/* mirror accept: the operator names the copy to keep. */
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/mirror/internal.h"
#include "agent/telemetry/log.h"

/* Returns whether the volume's data would change. */
static bool describe_loss(const struct keeper *keeper, enum side side, char *text, size_t size)
{
    const char *chosen = side_name(side);
    const char *other = side_name(other_side(side));
    struct mirror_status status;

    text[0] = '\0';
    if (keeper->state != KEEPER_MIRRORED || !mirror_status(keeper->volume, &status)) {
        text_append(
            text, size,
            "Without its metadata, nothing says which copy is newer. Any writes that only the "
            "%s copy has are lost, and %s",
            other,
            side == SIDE_LOCAL ? "the remote and the metadata are overwritten"
                               : "the mirror ends; the local disk is left as it is");
        return true;
    }
    if (!(status.complete & SIDE_BIT(side)))
        text_append(text, size,
                    "The %s copy is incomplete%s. Up to %s that only the %s copy has is lost when "
                    "that is overwritten; check the filesystem afterwards",
                    chosen, status.initialising ? ": its first copy never finished" : "",
                    size_phrase(status.dirty_bytes).text, other);
    else if (status.changed & SIDE_BIT(side))
        text_append(
            text, size,
            "The %s copy was changed outside nvpath. Those changes become the volume's data, "
            "and whatever differs on the %s copy is lost",
            chosen, other);
    else if (status.changed)
        text_append(text, size, "The changes made to the %s copy outside nvpath are lost", other);
    else
        text_append(
            text, size,
            "Nothing is lost: the %s copy is complete. The %s copy is written again in full, "
            "and is no fallback until that ends",
            chosen, other);
    return !(status.complete & ~status.changed & SIDE_BIT(side));
}

static void accepted(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;
    const char *side = call_string(keeper->command, "side");

    if (cause) {
        keeper_fail_command(keeper, cause);
        return;
    }
    keeper->record.verify = (struct verify_record){0};
    keeper_save(keeper);
    keeper_announce(keeper);
    log_event(LOG_EVENT_NOTE, keeper->name, NULL, "The operator accepted the %s copy", side);
    call_succeed(keeper->command, NULL, "%s now serves the %s copy's data%s", keeper->name, side,
                 keeper->state == KEEPER_MIRRORED
                     ? "; the other copy is overwritten with it as soon as it answers"
                     : " and has no mirror; `mirror init --from remote` sets up a new one");
    keeper_end(keeper);
}

static void abandoned(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;

    if (!cause)
        keeper_mark_retired(keeper);
    accepted(keeper, cause);
}

/* The record is the only witness here, so nothing is served before it is durable. */
static void abandon_mirror(struct keeper *keeper)
{
    struct mirror_record record = keeper->record;

    record.state = RECORD_RETIRED;
    record.exported = true;
    saver_save_json(keeper->saver, record_to_json(&record), RECORD_VERSION, abandoned, keeper);
}

static bool may_accept(struct keeper *keeper, struct call *call, enum side side)
{
    char loss[CAUSE_TEXT_MAX];
    bool changes_data = describe_loss(keeper, side, loss, sizeof(loss));

    if (side == SIDE_LOCAL && keeper->state == KEEPER_MIRRORED && !keeper->disk)
        call_fail(call, "the local copy cannot be used: %s", keeper->disk_problem.text);
    else if (changes_data && keeper_device_use(keeper) == DEVICE_IN_USE)
        call_fail(call,
                  "%s. That would change the data under a device in use: unmount it, or run "
                  "`nvpathctl detach %s --force`, then add --force",
                  loss, keeper->name);
    else if (!call_flag(call, "force"))
        call_fail(call, "%s. Nothing was changed; add --force to go ahead", loss);
    else
        return true;
    return false;
}

void keeper_call_accept(struct keeper *keeper, struct call *call)
{
    struct cause cause;
    enum side side;

    if (!keeper_admit(keeper, call, keeper_call_accept) || !call_side(call, "side", &side) ||
        (keeper->state != KEEPER_REFUSED && !keeper_require_mirror(keeper, call)) ||
        !may_accept(keeper, call, side))
        return;
    if (keeper->state == KEEPER_REFUSED && side == SIDE_LOCAL) {
        keeper_recover_from_local(keeper, call);
        return;
    }
    keeper_begin_command(keeper, call);
    if (keeper->state == KEEPER_REFUSED)
        abandon_mirror(keeper);
    else if (mirror_accept(keeper->volume, side, accepted, keeper, &cause) < 0)
        keeper_fail_command(keeper, &cause);
}
