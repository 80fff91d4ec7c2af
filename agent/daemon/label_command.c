#include "agent/daemon/label_command.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/daemon/owner_status.h"
#include "agent/daemon/storage_private.h"

/* For the path to come back, and the fences to end. */
#define ANSWER_WITHIN (90 * SEC)

static struct call *take_call(struct storage *storage)
{
    struct call *call = storage->label_call;

    timer_stop(&storage->label_deadline);
    storage->label_call = NULL;
    return call;
}

static void on_deadline(struct timer *timer)
{
    struct storage *storage = container_of(timer, struct storage, label_deadline);

    call_fail(take_call(storage),
              "The label of %s is not done yet, and the work goes on; see "
              "'nvpathctl status'.",
              volume_of(storage));
}

static void begin_task(struct storage *storage, enum label_task task, struct call *call)
{
    struct loop *loop = storage_loop(storage);

    storage->label_task = task;
    storage->label_call = call;
    timer_init(&storage->label_deadline, on_deadline);
    loop_timer_set(loop, &storage->label_deadline, loop_now(loop) + ANSWER_WITHIN);
}

/* Returns the call, unless it has been answered. */
static struct call *end_task(struct storage *storage)
{
    storage->label_task = LABEL_TASK_NONE;
    service_poke(storage->service);
    return take_call(storage);
}

static void on_added(void *context, const struct cause *cause)
{
    struct storage *storage = context;
    struct call *call = end_task(storage);
    const char *name = volume_of(storage);
    struct label_status status;

    if (!call)
        return;
    storage_label_state(storage, &status);
    if (cause)
        call_fail(call, "%s has no label: %s.%s", name, cause->text,
                  cause->error == -ENOTEMPTY ? " If nothing there is needed, add --force."
                  : cause->error == -ENOSPC
                      ? " Grow it on the target, while the volume is attached."
                      : "");
    else if (status.state == LABEL_OWNED)
        call_succeed(call, NULL,
                     "%s has a label at byte %" PRIu64 ", and this host owns it. Its "
                     "size stays %" PRIu64 " bytes.",
                     name, status.offset, status.record.data_size);
    else if (status.state == LABEL_ABSENT && call_flag(call, "dry_run"))
        call_succeed(call, NULL,
                     "%s would get a label of %s at byte %" PRIu64 ", and keep its size. Nothing "
                     "was changed.",
                     name, size_phrase(status.planned.length).text, status.planned.offset);
    else if (status.state == LABEL_ABSENT)
        call_fail(call, "%s has no label: something else writes to its place.", name);
    else
        call_fail(call, "%s: %s", name, owner_explain(storage, &status).text);
}

static void add(struct storage *storage, struct call *call, const struct label_status *status)
{
    const char *name = volume_of(storage);
    struct offer offer;

    manager_offer(storage->service->manager, &offer);
    if (status->state == LABEL_OWNED) {
        call_succeed(call, NULL, "%s has a label already.", name);
    } else if (status->state != LABEL_ABSENT) {
        call_fail(call, "%s: %s", name, owner_explain(storage, status).text);
    } else if (storage->service->detachment != NOT_DETACHED) {
        call_fail(call, "%s is detached; run 'nvpathctl attach %s' first.", name, name);
    } else if (offer.state != OFFER_READY) {
        call_fail(call, "%s cannot be labelled yet: %s", name, offer.reason);
    } else {
        const struct label_goal goal = {
            .claim = true,
            .in_use = true,
            .making = LABEL_MAKE_BEYOND,
            .data_size = offer.size,
            .erase = call_flag(call, "force"),
            .dry_run = call_flag(call, "dry_run"),
        };

        begin_task(storage, LABEL_TASK_ADD, call);
        label_acquire(storage->label, &goal, on_added, storage);
    }
}

static void on_removed(void *context, const struct cause *cause)
{
    struct storage *storage = context;
    struct call *call = end_task(storage);

    if (!cause) {
        storage->claim_due = storage->goal.claim;
        storage->goal.claim = false;
    }
    if (call && cause)
        call_fail(call, "%s may still have its label: %s.", volume_of(storage), cause->text);
    else if (call)
        call_succeed(call, NULL,
                     "%s is a plain namespace now. Unless it has had a mirror, its device takes "
                     "the namespace's whole size from the next attach on.",
                     volume_of(storage));
}

static int save_binding(struct storage *storage, struct cause *cause)
{
    return binding_write(&storage->work.binding, cause);
}

static bool can_be_removed(enum label_state state)
{
    return state == LABEL_OWNED || state == LABEL_DAMAGED || state == LABEL_MISSING;
}

static void on_forgotten(struct storage *storage, const struct cause *cause)
{
    struct label_status status;
    struct call *call;

    storage->saving_binding = false;
    if (!cause && storage_is_running(storage) &&
        can_be_removed(storage_label_state(storage, &status)) && !status.busy) {
        label_remove(storage->label, on_removed, storage);
        return;
    }
    call = end_task(storage);
    if (call)
        call_fail(call, "Nothing was changed: %s",
                  cause ? cause->text : "the volume's state has, meanwhile.");
}

/* First, so that a crash leaves a label that is found again, and not one that is missed. */
static void forget(struct storage *storage, struct call *call, const struct label_status *status)
{
    struct bound_label *known = &storage->binding.label;

    known->search_from =
        status->state == LABEL_MISSING ? 0 : min_u64(known->search_from, status->offset);
    known->offset = known->data_size = 0;
    known->fresh = known->released = false;
    begin_task(storage, LABEL_TASK_REMOVE, call);
    storage->saving_binding = true;
    storage_offload(storage, save_binding, on_forgotten);
}

static void remove_label(struct storage *storage, struct call *call,
                         const struct label_status *status)
{
    const char *name = volume_of(storage);
    struct cause stale;

    if (status->state == LABEL_ABSENT)
        call_succeed(call, NULL, "%s has no label.", name);
    else if (!can_be_removed(status->state))
        call_fail(call, "Only its owner can remove the label of %s: %s", name,
                  owner_explain(storage, status).text);
    else if (storage->binding.label.paired &&
             (status->state == LABEL_OWNED || manager_has_pair(storage->service->manager)))
        call_fail(call,
                  "The label of %s says which of its two copies is current. End the mirror first, "
                  "with 'mirror retire' or 'move'.",
                  name);
    else if (status->state != LABEL_OWNED && !call_flag(call, "force"))
        call_fail(call,
                  "Without its label, nothing says whether another host uses %s or has newer data, "
                  "and any writes in its journal are lost. Nothing was changed; add --force to go "
                  "ahead.",
                  name);
    else if (call_flag(call, "dry_run"))
        call_succeed(call, NULL,
                     "The label at byte %" PRIu64 " would be erased. Nothing was changed.",
                     status->offset);
    else if (status->state == LABEL_OWNED && !call_flag(call, "force") &&
             manager_check_remote(storage->service->manager, &stale) < 0)
        call_fail(call,
                  "The label of %s keeps other hosts from stale data: %s. Nothing was changed; add "
                  "--force to go ahead.",
                  name, stale.text);
    else
        forget(storage, call, status);
}

void label_call(struct service *service, struct call *call)
{
    struct storage *storage = service->storage;
    struct label_status status;

    storage_label_state(storage, &status);
    if (storage_is_disk(storage))
        call_fail(
            call,
            "%s is on a disk that the kernel attaches, and only a namespace can have a label.",
            volume_of(storage));
    else if (manager_has_command(service->manager))
        call_fail(call, "Another command is at work on %s. Try again when it has ended.",
                  volume_of(storage));
    else if (service->state < SERVICE_CLAIMING || !path_set_has_usable(&storage->paths, NULL))
        call_fail(call, "No path to %s is usable; 'nvpathctl status' says why.",
                  volume_of(storage));
    else if (status.busy || storage->label_task || storage->saving_binding)
        call_fail(call, "The label of %s is being read or written. Try again in a moment.",
                  volume_of(storage));
    else if (storage->binding_unsaved)
        call_fail(call, "The state directory cannot be written; see the journal.");
    else if (call_flag(call, "remove"))
        remove_label(storage, call, &status);
    else
        add(storage, call, &status);
}
