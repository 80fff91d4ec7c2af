#include "agent/daemon/attach.h"

#include <stdlib.h>

#include "agent/base/fields.h"
#include "agent/daemon/owner_status.h"
#include "agent/daemon/status.h"
#include "agent/mirror/mirror.h"

#define POLL (20 * MSEC)
#define PATH_WAIT (15 * SEC)

enum attach_step {
    ATTACH_BEGIN,
    ATTACH_LOOKING, /* a takeover, at who has it now */
    ATTACH_WAITING,
};

struct attach {
    struct timer timer;
    struct daemon *daemon;
    struct call *call;
    const char *name;
    bool takeover;
    bool restarted;
    enum attach_step step;
    uint64_t progressed; /* when the label was last within reach */
};

static struct loop *loop_of(const struct attach *attach)
{
    return attach->daemon->site.fabric.loops->control;
}

/* Each of these returns whether the call has been answered. */

static bool fail_as_status_says(struct attach *attach, const struct service *service)
{
    json_object *status = service_status(service);

    call_fail(attach->call, "%s is not exported: %s", attach->name,
              get_text(status, "serving_reason"));
    json_object_put(status);
    return true;
}

/* A namespace of a pair that is away is not waited for. */
static bool is_at_work(const struct service *service, const struct storage *storage)
{
    struct label_status status;

    storage_label_state(storage, &status);
    return storage->claim_due ||
           (status.busy && status.state != LABEL_OWNED &&
            (storage == service_lead(service) || !storage_label_is_away(storage)));
}

static bool is_claiming(const struct service *service)
{
    each_running_storage (storage, service)
        if (is_at_work(service, storage))
            return true;
    return false;
}

static bool is_progressing(const struct service *service)
{
    const struct storage *lead = service_lead(service);

    return !storage_label_is_away(lead) && !lead->problem.error &&
           (is_claiming(service) || service->state != SERVICE_WAITING);
}

static bool await_device(struct attach *attach, struct service *service)
{
    const struct storage *lead = service_lead(service);
    struct offer offer = {.state = OFFER_PENDING};
    bool claimed = !is_claiming(service);
    struct label_status status;

    storage_label_state(lead, &status);
    if (service->state == SERVICE_WAITING)
        manager_offer(service->manager, &offer);
    if (service->state == SERVICE_READY &&
        (manager_has_pair(service->manager) ? status.state != LABEL_LOST
         : claimed                          ? label_state_serves(status.state)
                   : storage_label_is_away(lead) && local_copy_serves(service->volume))) {
        call_succeed(attach->call, NULL, "%s/%s is ready.", EXPORT_LINK_DIRECTORY, attach->name);
        return true;
    }
    if (claimed && status.state >= LABEL_FOREIGN) {
        call_fail(attach->call, "%s: %s", attach->name, owner_explain(lead, &status).text);
        return true;
    }
    if (offer.state == OFFER_NEEDS_INIT || offer.state == OFFER_REFUSED ||
        (claimed && service->detachment != NOT_DETACHED && service->state >= SERVICE_CLAIMING))
        return fail_as_status_says(attach, service);
    return false;
}

/* A second namespace whose label does not name this volume may be any other. */
static bool is_theirs(const struct storage *storage, struct label_status *ret_status)
{
    const struct service *service = storage->service;

    if (storage != service->storage &&
        (storage != service->second ||
         pair_role(manager_pair(service->manager), SIDE_LOCAL) == LABEL_ROLE_NONE))
        return false;
    return storage_label_state(storage, ret_status) == LABEL_FOREIGN ||
           ret_status->reservation == RESERVATION_THEIRS;
}

static bool decide_takeover(struct attach *attach, struct service *service)
{
    bool force = call_flag(attach->call, "force");
    struct label_status status;

    each_running_storage (storage, service) {
        if (force || !is_theirs(storage, &status))
            continue;
        call_fail(attach->call, "%s", owner_warn_of_takeover(storage, &status).text);
        return true;
    }
    if (!force && storage_label_state(service_lead(service), &status) < LABEL_FOREIGN) {
        call_fail(attach->call, "No other host has %s, so nothing was changed. %s", attach->name,
                  service->state == SERVICE_READY ? "It is exported here."
                                                  : "'nvpathctl attach' takes it.");
        return true;
    }
    service_attach(service);
    each_running_storage (storage, service) {
        if (!is_theirs(storage, &status) || status.busy || status.state == LABEL_OWNED ||
            status.state == LABEL_LOST)
            continue;
        storage->claim_due = false;
        storage->needed = true;
        storage_acquire(storage, true);
    }
    attach->step = ATTACH_WAITING;
    return false;
}

/* A takeover that the operator has been told failed must not happen later. */
static bool give_up(struct attach *attach, struct service *service)
{
    struct bound_label *known = &service->storage->binding.label;
    bool force = attach->takeover && call_flag(attach->call, "force");

    each_running_storage (storage, service) {
        struct label_status status;

        storage_label_state(storage, &status);
        if (status.busy && storage->goal.force && !storage->label_task)
            storage_acquire(storage, false);
    }
    if (!force || service->state != SERVICE_CLAIMING || !known->released)
        return fail_as_status_says(attach, service);
    /* Any mirror serves, until the label can say whether it may go on. */
    known->released = false;
    service_attach(service);
    attach->step = ATTACH_WAITING;
    attach->progressed = loop_now(loop_of(attach));
    return false;
}

/* Returns whether any is looked at. */
static bool look_at_owners(struct service *service)
{
    bool any = false;

    each_running_storage (storage, service) {
        struct label_status status;
        enum label_state state = storage_label_state(storage, &status);

        if (storage->state != STORAGE_OPEN || status.busy || state == LABEL_OWNED ||
            state == LABEL_LOST || (service->state > SERVICE_WAITING && label_state_serves(state)))
            continue;
        storage_look_at_owner(storage);
        any = true;
    }
    return any;
}

static bool advance(struct attach *attach, struct service *service)
{
    uint64_t now = loop_now(loop_of(attach));
    struct label_status status;

    if (is_progressing(service))
        attach->progressed = now;
    if (attach->step == ATTACH_BEGIN && !attach->takeover) {
        service_attach(service);
        attach->step = ATTACH_WAITING;
    } else if (attach->step == ATTACH_WAITING && await_device(attach, service)) {
        return true;
    } else if (attach->step != ATTACH_WAITING && service->state >= SERVICE_CLAIMING &&
               !is_claiming(service) && !manager_awaits_labels(service->manager)) {
        if (storage_label_state(service_lead(service), &status) == LABEL_LOST)
            return await_device(attach, service);
        if (attach->step == ATTACH_LOOKING || !look_at_owners(service))
            return decide_takeover(attach, service);
        attach->step = ATTACH_LOOKING;
    }
    return now >= attach->progressed + PATH_WAIT && give_up(attach, service);
}

static bool look(struct attach *attach)
{
    struct service *service = daemon_find_service(attach->daemon, attach->name);

    if (!service || attach->daemon->stopping) {
        call_fail(attach->call, "%s has been stopped meanwhile.", attach->name);
        return true;
    }
    if (service->state == SERVICE_FAILED && attach->restarted)
        return fail_as_status_says(attach, service);
    if (service->state == SERVICE_FAILED) {
        attach->restarted = true;
        service_stop(service, DEVICE_LEAVE, NULL, NULL);
    }
    return service->state > SERVICE_LOADING && service_is_running(service) &&
           advance(attach, service);
}

static void on_timer(struct timer *timer)
{
    struct attach *attach = container_of(timer, struct attach, timer);
    struct daemon *daemon = attach->daemon;

    if (!look(attach)) {
        loop_timer_set(loop_of(attach), timer, loop_now(loop_of(attach)) + POLL);
        return;
    }
    free(attach);
    daemon->calls_put_off--;
    daemon->site.changed(&daemon->site);
}

static void start(struct daemon *daemon, struct call *call, bool takeover)
{
    struct attach *attach = malloc(sizeof(*attach));

    if (!attach) {
        call_fail(call, "nvpathd is out of memory.");
        return;
    }
    *attach = (struct attach){
        .daemon = daemon, .call = call, .name = call_string(call, "volume"), .takeover = takeover};
    attach->progressed = loop_now(loop_of(attach));
    daemon->calls_put_off++;
    timer_init(&attach->timer, on_timer);
    on_timer(&attach->timer);
}

void attach_call(struct daemon *daemon, struct call *call)
{
    start(daemon, call, false);
}

void takeover_call(struct daemon *daemon, struct call *call)
{
    start(daemon, call, true);
}
