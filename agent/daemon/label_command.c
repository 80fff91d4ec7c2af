#include "agent/daemon/label_command.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/daemon/owner_status.h"
#include "agent/daemon/service_private.h"

/* For the path to come back, and the fences to end. */
#define ANSWER_WITHIN (90 * SEC)

static struct call *take_call(struct service *service)
{
    struct call *call = service->label_call;

    timer_stop(&service->label_deadline);
    service->label_call = NULL;
    return call;
}

static void on_deadline(struct timer *timer)
{
    struct service *service = container_of(timer, struct service, label_deadline);

    call_fail(take_call(service),
              "The label of %s is not done yet, and the work goes on; see "
              "'nvpathctl status'.",
              service->config.name);
}

static void begin_task(struct service *service, enum label_task task, struct call *call)
{
    struct loop *loop = service_loop(service);

    service->label_task = task;
    service->label_call = call;
    timer_init(&service->label_deadline, on_deadline);
    loop_timer_set(loop, &service->label_deadline, loop_now(loop) + ANSWER_WITHIN);
}

/* Returns the call, unless it has been answered. */
static struct call *end_task(struct service *service)
{
    service->label_task = LABEL_TASK_NONE;
    service_poke(service);
    return take_call(service);
}

static void on_added(void *context, const struct cause *cause)
{
    struct service *service = context;
    struct call *call = end_task(service);
    const char *name = service->config.name;
    struct label_status status;

    if (!call)
        return;
    service_label_state(service, &status);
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
        call_fail(call, "%s: %s", name, owner_explain(service, &status).text);
}

static void add(struct service *service, struct call *call, const struct label_status *status)
{
    const char *name = service->config.name;
    struct offer offer;

    manager_offer(service->manager, &offer);
    if (status->state == LABEL_OWNED) {
        call_succeed(call, NULL, "%s has a label already.", name);
    } else if (status->state != LABEL_ABSENT) {
        call_fail(call, "%s: %s", name, owner_explain(service, status).text);
    } else if (service->detachment != NOT_DETACHED) {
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

        begin_task(service, LABEL_TASK_ADD, call);
        label_acquire(service->label, &goal, on_added, service);
    }
}

static void on_removed(void *context, const struct cause *cause)
{
    struct service *service = context;
    struct call *call = end_task(service);

    if (!cause) {
        service->claim_due = service->goal.claim;
        service->goal.claim = false;
    }
    if (call && cause)
        call_fail(call, "%s may still have its label: %s.", service->config.name, cause->text);
    else if (call)
        call_succeed(call, NULL,
                     "%s is a plain namespace now. Unless it has had a mirror, its device takes "
                     "the namespace's whole size from the next attach on.",
                     service->config.name);
}

static int save_binding(struct service *service, struct cause *cause)
{
    return binding_write(&service->work.binding, cause);
}

static bool can_be_removed(enum label_state state)
{
    return state == LABEL_OWNED || state == LABEL_DAMAGED || state == LABEL_MISSING;
}

static void on_forgotten(struct service *service, const struct cause *cause)
{
    struct label_status status;
    struct call *call;

    service->saving_binding = false;
    if (!cause && service_is_running(service) &&
        can_be_removed(service_label_state(service, &status)) && !status.busy) {
        label_remove(service->label, on_removed, service);
        return;
    }
    call = end_task(service);
    if (call)
        call_fail(call, "Nothing was changed: %s",
                  cause ? cause->text : "the volume's state has, meanwhile.");
}

/* First, so that a crash leaves a label that is found again, and not one that is missed. */
static void forget(struct service *service, struct call *call, const struct label_status *status)
{
    struct bound_label *known = &service->binding.label;

    known->search_from =
        status->state == LABEL_MISSING ? 0 : min_u64(known->search_from, status->offset);
    known->offset = known->data_size = 0;
    known->fresh = known->released = false;
    begin_task(service, LABEL_TASK_REMOVE, call);
    service->saving_binding = true;
    service_offload(service, save_binding, on_forgotten);
}

static void remove_label(struct service *service, struct call *call,
                         const struct label_status *status)
{
    const char *name = service->config.name;
    struct cause stale;

    if (status->state == LABEL_ABSENT)
        call_succeed(call, NULL, "%s has no label.", name);
    else if (!can_be_removed(status->state))
        call_fail(call, "Only its owner can remove the label of %s: %s", name,
                  owner_explain(service, status).text);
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
             manager_check_remote(service->manager, &stale) < 0)
        call_fail(call,
                  "The label of %s keeps other hosts from stale data: %s. Nothing was changed; add "
                  "--force to go ahead.",
                  name, stale.text);
    else
        forget(service, call, status);
}

void label_call(struct service *service, struct call *call)
{
    struct label_status status;

    service_label_state(service, &status);
    if (service->state < SERVICE_CLAIMING || !path_set_has_usable(&service->paths, NULL))
        call_fail(call, "No path to %s is usable; 'nvpathctl status' says why.",
                  service->config.name);
    else if (status.busy || service->label_task || service->saving_binding)
        call_fail(call, "The label of %s is being read or written. Try again in a moment.",
                  service->config.name);
    else if (service->binding_unsaved)
        call_fail(call, "The state directory cannot be written; see the journal.");
    else if (call_flag(call, "remove"))
        remove_label(service, call, &status);
    else
        add(service, call, &status);
}
