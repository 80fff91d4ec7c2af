/* mirror verify and retire, and what the commands share. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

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

bool keeper_require_mirror(const struct keeper *keeper, struct call *call)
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

    if (!keeper_admit(keeper, call, keeper_call_verify) || !keeper_require_mirror(keeper, call) ||
        (repair && !call_side(call, "from", &source)))
        return;
    if (keeper->verify)
        call_fail(call, "a comparison is already running; `nvpathctl status` shows its progress");
    else if (mirror_verify(keeper->volume, repair, source, verified, keeper, &cause) < 0)
        call_fail(call, "%s", cause.text);
    else
        keeper->verify = call;
}

void keeper_begin_command(struct keeper *keeper, struct call *call)
{
    keeper->command = call;
    keeper_begin(keeper, ACTIVITY_COMMAND);
}

void keeper_fail_command(struct keeper *keeper, const struct cause *cause)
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
        keeper_fail_command(keeper, cause);
        return;
    }
    keeper_mark_retired(keeper);
    saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, retire_saved,
                    keeper);
}

void keeper_call_retire(struct keeper *keeper, struct call *call)
{
    struct cause cause;

    if (!keeper_admit(keeper, call, keeper_call_retire) || !keeper_require_mirror(keeper, call))
        return;
    keeper_begin_command(keeper, call);
    if (mirror_retire(keeper->volume, retired, keeper, &cause) < 0)
        keeper_fail_command(keeper, &cause);
}
