/*
 * `move`: a mirror on the new namespace, a rollback to it once it is in sync, and its label's word
 * that the volume is there for good. The wish is on record, so a later daemon carries on with it.
 */
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/daemon/manager/init.h"

void move_fail(struct mirror_manager *manager, const char *why)
{
    if (manager->move.call)
        call_fail(manager->move.call, "%s has not moved yet: %s", manager->name, why);
    manager->move.call = NULL;
}

void move_await(struct mirror_manager *manager, struct call *call)
{
    move_fail(manager, "another command now waits for that");
    manager->move.call = call;
    manager_announce(manager);
}

static void rolled_back(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    (void)cause; /* the next step sees what is left to do */
    manager->move.busy = false;
    manager_announce(manager);
}

static void moved(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    manager->move.busy = false;
    manager->move.recorded = !cause;
    manager_announce(manager);
}

void move_continue(struct mirror_manager *manager)
{
    struct mirror_status status;
    struct cause not_yet;

    if (!manager->record.moving || manager->move.busy || manager->move.recorded ||
        manager->activity != ACTIVITY_NONE || !mirror_status(manager->volume, &status))
        return;
    if (status.conflict || status.changed || status.differs)
        move_fail(manager,
                  phrase("%s. It moves once that is settled, unless `mirror retire` calls that off",
                         status.reason)
                      .text);
    else if (status.rolled_back)
        manager->move.busy = mirror_move(manager->volume, moved, manager, &not_yet) == 0;
    else if (status.in_sync || status.complete == SIDE_BIT(SIDE_LOCAL))
        manager->move.busy = mirror_rollback(manager->volume, rolled_back, manager, &not_yet) == 0;
}

void manager_record_after_move(const struct mirror_manager *manager,
                               struct mirror_record *ret_record)
{
    bool mirrored = manager_has_pair(manager);

    *ret_record = (struct mirror_record){
        .state = RECORD_RETIRED,
        .exported = true,
        .size = mirrored ? manager->record.size : 0,
        .block_size = mirrored ? manager->record.block_size : 0,
        .generation = label_note(manager->pair.labels[SIDE_LOCAL]).mirror.generation,
    };
}

void manager_note_moved(struct mirror_manager *manager)
{
    if (manager->move.call)
        call_succeed(
            manager->move.call, NULL,
            "%s has moved to %s, and the old namespace is stale. The configuration can stay "
            "as it is; to tidy it, give the volume that copy's settings and remove `mirror =`",
            manager->name, manager->pair.name);
    manager->move.call = NULL;
    manager->move.finished = true;
    manager_stop(manager);
}

static void wish_saved(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    manager->record.moving = !cause;
    if (cause) {
        manager_fail_command(manager, cause);
        return;
    }
    if (manager->stopping)
        call_fail(manager->command, "the volume is stopping, and moves after its next start");
    else
        move_await(manager, manager->command);
    manager_end(manager);
}

void manager_call_move(struct mirror_manager *manager, struct call *call)
{
    const char *to = call_string(call, "to");
    const char *name = manager_copy_name(manager);
    struct offer offer;

    if (!manager_admit(manager, call, manager_call_move) || !ownership_allows(manager, call))
        return;
    manager_offer(manager, &offer);
    if (manager->state == MANAGER_MIRRORED && !manager_has_pair(manager)) {
        call_fail(call, "%s has a mirror on %s; end that with `nvpathctl mirror retire %s` first",
                  manager->name, manager->record.disk, manager->name);
    } else if (!to || !name || strcmp(to, name) != 0) {
        call_fail(
            call,
            "put a [copy NAME] section for the new namespace into the configuration and "
            "`mirror = copy:NAME` into [volume %s], run `nvpathctl reload`, and give --to NAME%s%s",
            manager->name, name ? "; its copy now is " : "", name ? name : "");
    } else if (manager_has_pair(manager)) {
        manager->record.moving = true;
        manager_begin_command(manager, call);
        saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION,
                        wish_saved, manager);
    } else if (manager->state != MANAGER_UNMIRRORED) {
        call_fail(call, "%s", offer.reason);
    } else {
        init_begin(manager, call, SIDE_REMOTE);
    }
}
