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

static bool is_progressing(const struct service *service, const struct label_status *status)
{
    return !service_label_is_away(service) && !service->problem.error &&
           (status->busy || service->state != SERVICE_WAITING);
}

static bool await_device(struct attach *attach, struct service *service,
                         const struct label_status *status)
{
    struct offer offer = {.state = OFFER_PENDING};
    bool claimed = !service->claim_due && !status->busy;

    if (service->state == SERVICE_WAITING)
        manager_offer(service->manager, &offer);
    if (service->state == SERVICE_READY &&
        (claimed ? label_state_serves(status->state)
                 : service_label_is_away(service) && local_copy_serves(service->volume))) {
        call_succeed(attach->call, NULL, "%s/%s is ready.", EXPORT_LINK_DIRECTORY, attach->name);
        return true;
    }
    if (claimed && status->state >= LABEL_FOREIGN) {
        call_fail(attach->call, "%s: %s", attach->name, owner_explain(service, status).text);
        return true;
    }
    if (offer.state == OFFER_NEEDS_INIT || offer.state == OFFER_REFUSED ||
        (claimed && service->detachment != NOT_DETACHED && service->state >= SERVICE_CLAIMING))
        return fail_as_status_says(attach, service);
    return false;
}

static bool decide_takeover(struct attach *attach, struct service *service,
                            const struct label_status *status)
{
    bool force = call_flag(attach->call, "force");
    bool theirs = status->state == LABEL_FOREIGN || status->reservation == RESERVATION_THEIRS;

    if (theirs && !force) {
        call_fail(attach->call, "%s", owner_warn_of_takeover(service, status).text);
        return true;
    }
    if (!force && status->state < LABEL_FOREIGN) {
        call_fail(attach->call, "No other host has %s, so nothing was changed. %s", attach->name,
                  service->state == SERVICE_READY ? "It is exported here."
                                                  : "'nvpathctl attach' takes it.");
        return true;
    }
    service_attach(service);
    if (theirs) {
        service->claim_due = false;
        service_acquire(service, true);
    }
    attach->step = ATTACH_WAITING;
    return false;
}

/* A takeover that the operator has been told failed must not happen later. */
static bool give_up(struct attach *attach, struct service *service,
                    const struct label_status *status)
{
    bool force = attach->takeover && call_flag(attach->call, "force");

    if (status->busy && service->goal.force && !service->label_task)
        service_acquire(service, false);
    if (!force || service->state != SERVICE_CLAIMING || !service->binding.label.released)
        return fail_as_status_says(attach, service);
    /* Any mirror serves, until the label can say whether it may go on. */
    service->binding.label.released = false;
    service_attach(service);
    attach->step = ATTACH_WAITING;
    attach->progressed = loop_now(loop_of(attach));
    return false;
}

static bool advance(struct attach *attach, struct service *service)
{
    uint64_t now = loop_now(loop_of(attach));
    struct label_status status;

    service_label_state(service, &status);
    if (is_progressing(service, &status))
        attach->progressed = now;
    if (attach->step == ATTACH_BEGIN && !attach->takeover) {
        service_attach(service);
        attach->step = ATTACH_WAITING;
    } else if (attach->step == ATTACH_WAITING && await_device(attach, service, &status)) {
        return true;
    } else if (attach->step != ATTACH_WAITING && service->state >= SERVICE_CLAIMING &&
               !status.busy) {
        if (status.state == LABEL_LOST)
            return await_device(attach, service, &status);
        if (attach->step == ATTACH_LOOKING || status.state == LABEL_OWNED ||
            service->state > SERVICE_WAITING)
            return decide_takeover(attach, service, &status);
        service_look_at_owner(service);
        attach->step = ATTACH_LOOKING;
    }
    return now >= attach->progressed + PATH_WAIT && give_up(attach, service, &status);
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
