/* mirror verify, retire and accept. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/mirror/internal.h"
#include "agent/telemetry/log.h"

bool call_side(struct call *call, const char *name, enum side *ret_side)
{
    const char *text = call_string(call, name);

    for (unsigned side = 0; text && side < SIDES; side++) {
        if (strcmp(text, side_name(side)) == 0) {
            *ret_side = side;
            return true;
        }
    }
    call_fail(call, "name the copy that has the right data: local or remote");
    return false;
}

static bool require_mirror(const struct keeper *keeper, struct call *call)
{
    if (keeper->state == KEEPER_MIRRORED)
        return true;
    if (keeper->state == KEEPER_REFUSED)
        call_fail(call, "%s", keeper->refusal.text);
    else
        call_fail(call, "%s has no mirror; `mirror =` and `nvpathctl mirror init` set one up",
                  keeper->name);
    return false;
}

static void report_differences(struct keeper *keeper, struct call *call, uint64_t first)
{
    const struct verify_record *result = &keeper->record.verify;
    char text[CAUSE_TEXT_MAX];
    int length = snprintf(text, sizeof(text), "The copies differ in %s, first at byte %" PRIu64,
                          size_phrase(result->differing_bytes).text, first);

    if (result->repaired)
        snprintf(text + length, sizeof(text) - (size_t)length, "; repaired from the %s copy",
                 call_string(call, "from"));
    else
        snprintf(text + length, sizeof(text) - (size_t)length,
                 "; mend that with `nvpathctl mirror verify %s --repair --from local|remote`",
                 keeper->name);
    log_event(LOG_EVENT_COPIES_DIFFER, keeper->name, NULL, "%s", text);
    if (result->repaired)
        call_succeed(call, verify_record_to_json(result), "%s", text);
    else
        call_fail(call, "%s", text);
}

static void verified(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;
    struct verify_record *result = &keeper->record.verify;
    struct call *call = keeper->verify;
    struct mirror_status status;

    keeper->verify = NULL;
    if (cause || !mirror_status(keeper->volume, &status)) {
        call_fail(call, "the comparison did not finish: %s",
                  cause ? cause->text : "the mirror was retired");
        return;
    }
    *result = (struct verify_record){
        .time = (uint64_t)time(NULL),
        .compared_bytes = status.verify.compared_bytes,
        .differing_bytes = status.verify.differing_bytes,
        .repaired = status.verify.differing_bytes && call_flag(call, "repair"),
    };
    keeper_save(keeper);
    if (result->differing_bytes)
        report_differences(keeper, call, status.verify.first_difference);
    else
        call_succeed(call, verify_record_to_json(result), "The copies are equal: compared %s",
                     size_phrase(result->compared_bytes).text);
}

void keeper_call_verify(struct keeper *keeper, struct call *call)
{
    bool repair = call_flag(call, "repair");
    enum side source = SIDE_REMOTE;
    struct cause cause;

    if (!keeper_admit(keeper, call, keeper_call_verify) || !require_mirror(keeper, call) ||
        (repair && !call_side(call, "from", &source)))
        return;
    if (keeper->verify)
        call_fail(call, "a comparison is already running; `nvpathctl status` shows its progress");
    else if (mirror_verify(keeper->volume, repair, source, verified, keeper, &cause) < 0)
        call_fail(call, "%s", cause.text);
    else
        keeper->verify = call;
}

static void begin_command(struct keeper *keeper, struct call *call)
{
    keeper->command = call;
    keeper_begin(keeper, ACTIVITY_COMMAND);
}

static void fail_command(struct keeper *keeper, const struct cause *cause)
{
    call_fail(keeper->command, "%s", cause->text);
    keeper_end(keeper);
}

static void retire_released(void *context)
{
    struct keeper *keeper = context;

    log_event(LOG_EVENT_NOTE, keeper->name, NULL, "The mirror on %s is retired",
              keeper->record.disk);
    call_succeed(keeper->command, NULL,
                 "The mirror is retired: %s runs on the remote alone and can no longer roll back. "
                 "%s is released and goes stale; wipe it, so that nothing mounts it by its UUID, "
                 "and remove `mirror =`",
                 keeper->name, *keeper->record.disk ? keeper->record.disk : "The local disk");
    keeper_end(keeper);
}

static void retire_saved(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;

    /* Until it is saved, the metadata says the same. */
    keeper->record_unsaved = cause != NULL;
    keeper_release(keeper, keeper->disk, keeper->store, retire_released, keeper);
    keeper->disk = NULL;
    keeper->store = NULL;
}

static void retired(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;

    if (cause) {
        fail_command(keeper, cause);
        return;
    }
    keeper_mark_retired(keeper);
    saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, retire_saved,
                    keeper);
}

void keeper_call_retire(struct keeper *keeper, struct call *call)
{
    struct cause cause;

    if (!keeper_admit(keeper, call, keeper_call_retire) || !require_mirror(keeper, call))
        return;
    begin_command(keeper, call);
    if (mirror_retire(keeper->volume, retired, keeper, &cause) < 0)
        fail_command(keeper, &cause);
}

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
        fail_command(keeper, cause);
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
        (keeper->state != KEEPER_REFUSED && !require_mirror(keeper, call)) ||
        !may_accept(keeper, call, side))
        return;
    if (keeper->state == KEEPER_REFUSED && side == SIDE_LOCAL) {
        keeper_recover_from_local(keeper, call);
        return;
    }
    begin_command(keeper, call);
    if (keeper->state == KEEPER_REFUSED)
        abandon_mirror(keeper);
    else if (mirror_accept(keeper->volume, side, accepted, keeper, &cause) < 0)
        fail_command(keeper, &cause);
}
