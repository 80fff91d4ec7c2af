/* mirror verify and retire, and what the commands share. */
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "agent/base/phrase.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

const char *manager_side_name(const struct mirror_manager *manager, enum side side)
{
    const char *copy = side == SIDE_LOCAL ? manager_copy_name(manager) : NULL;

    return copy ? copy : side_name(side);
}

bool call_side(const struct mirror_manager *manager, struct call *call, const char *name,
               enum side *ret_side)
{
    const char *text = call_string(call, name);

    for (unsigned side = 0; text && side < SIDES; side++) {
        if (strcmp(text, manager_side_name(manager, side)) == 0) {
            *ret_side = side;
            return true;
        }
    }
    call_fail(call, "name the copy that has the right data: %s or remote",
              manager_side_name(manager, SIDE_LOCAL));
    return false;
}

bool manager_require_mirror(const struct mirror_manager *manager, struct call *call)
{
    struct offer offer;

    if (manager->state == MANAGER_MIRRORED)
        return true;
    manager_offer(manager, &offer);
    if (manager->state == MANAGER_REFUSED || manager->state == MANAGER_PAIRING)
        call_fail(call, "%s", offer.reason);
    else
        call_fail(call, "%s has no mirror; `mirror =` and `nvpathctl mirror init` set one up",
                  manager->name);
    return false;
}

static void report_differences(struct mirror_manager *manager, struct call *call, uint64_t first)
{
    const struct verify_record *result = &manager->record.verify;
    struct phrase remedy =
        result->repaired
            ? phrase("repaired from the %s copy", call_string(call, "from"))
            : phrase("mend that with `nvpathctl mirror verify %s --repair --from %s|remote`",
                     manager->name, manager_side_name(manager, SIDE_LOCAL));
    struct phrase report = phrase("The copies differ in %s, first at byte %" PRIu64 "; %s",
                                  size_phrase(result->differing_bytes).text, first, remedy.text);

    log_event(LOG_EVENT_COPIES_DIFFER, manager->name, NULL, "%s", report.text);
    if (result->repaired)
        call_succeed(call, verify_record_to_json(result), "%s", report.text);
    else
        call_fail(call, "%s", report.text);
}

static void verified(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;
    struct verify_record *result = &manager->record.verify;
    struct call *call = manager->verify;
    struct mirror_status status;

    manager->verify = NULL;
    if (cause || !mirror_status(manager->volume, &status)) {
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
    manager_save(manager);
    if (result->differing_bytes)
        report_differences(manager, call, status.verify.first_difference);
    else
        call_succeed(call, verify_record_to_json(result), "The copies are equal: compared %s",
                     size_phrase(result->compared_bytes).text);
}

void manager_call_verify(struct mirror_manager *manager, struct call *call)
{
    bool repair = call_flag(call, "repair");
    enum side source = SIDE_REMOTE;
    struct cause cause;

    if (!manager_admit(manager, call, manager_call_verify) ||
        !manager_require_mirror(manager, call) ||
        (repair && !call_side(manager, call, "from", &source)))
        return;
    if (manager->verify)
        call_fail(call, "a comparison is already running; `nvpathctl status` shows its progress");
    else if (mirror_verify(manager->volume, repair, source, verified, manager, &cause) < 0)
        call_fail(call, "%s", cause.text);
    else
        manager->verify = call;
}

void manager_begin_command(struct mirror_manager *manager, struct call *call)
{
    manager->command = call;
    manager_begin(manager, ACTIVITY_COMMAND);
}

void manager_fail_command(struct mirror_manager *manager, const struct cause *cause)
{
    call_fail(manager->command, "%s", cause->text);
    manager_end(manager);
}

static void retire_released(void *context)
{
    struct mirror_manager *manager = context;

    log_event(LOG_EVENT_NOTE, manager->name, NULL, "The mirror on %s is retired",
              manager->record.disk);
    if (mirror_copy_name(manager->record.disk))
        call_succeed(
            manager->command, NULL,
            "The mirror is retired: %s runs on the remote alone and can no longer roll back. "
            "%s goes stale, and is released if it can be reached; remove `mirror =`",
            manager->name, manager->record.disk);
    else
        call_succeed(
            manager->command, NULL,
            "The mirror is retired: %s runs on the remote alone and can no longer roll back. "
            "%s is released and goes stale; wipe it, so that nothing mounts it by its UUID, "
            "and remove `mirror =`",
            manager->name, *manager->record.disk ? manager->record.disk : "The local disk");
    manager_end(manager);
}

static void retire_saved(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    /* Until it is saved, the metadata says the same. */
    manager->record_unsaved = cause != NULL;
    manager_release(manager, manager->disk, manager->store, retire_released, manager);
    manager->disk = NULL;
    manager->store = NULL;
}

static void retired(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    if (cause) {
        manager_fail_command(manager, cause);
        return;
    }
    manager_mark_retired(manager);
    ownership_judge(manager);
    saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION, retire_saved,
                    manager);
}

void manager_call_retire(struct mirror_manager *manager, struct call *call)
{
    struct cause cause;

    if (!manager_admit(manager, call, manager_call_retire) ||
        !manager_require_mirror(manager, call))
        return;
    manager_begin_command(manager, call);
    if (mirror_retire(manager->volume, retired, manager, &cause) < 0)
        manager_fail_command(manager, &cause);
}
