/* Keeps the controller from timing out, and notices when it stops answering. */
#include "fabric/nvme/admin_steps.h"
#include "fabric/nvme/commands.h"

#define SENDS_PER_TIMEOUT 4
#define INTERVAL_MIN (10 * MSEC)
/* Fences last three times the timeout, so a wild one would block writes almost for good. */
#define ROUNDING_MAX (10 * MINUTE)

static void schedule(struct admin *admin)
{
    struct keep_alive *keep_alive = &admin->keep_alive;
    uint64_t timeout = min_u64(admin->params.keep_alive, keep_alive->granted);

    loop_timer_set(admin->loop, &keep_alive->timer,
                   keep_alive->sent + max_u64(timeout / SENDS_PER_TIMEOUT, INTERVAL_MIN));
}

static void answered(struct admin_request *request)
{
    if (admin_require_success(request))
        schedule(request->admin);
}

/*
 * The answer gets all the time that the controller granted, since SPDK holds keep-alives back
 * while it pauses a subsystem. A dead link is noticed sooner, by the queues' silence limit.
 */
static void send_keep_alive(struct timer *timer)
{
    struct admin *admin = container_of(timer, struct admin, keep_alive.timer);
    uint64_t timeout = max_u64(admin->params.keep_alive, admin->keep_alive.granted);

    admin->keep_alive.sent = loop_now(admin->loop);
    admin_submit(admin, &admin->keep_alive.request, "a keep-alive", command_keep_alive(), timeout,
                 answered);
}

void keep_alive_init(struct admin *admin)
{
    timer_init(&admin->keep_alive.timer, send_keep_alive);
    admin->keep_alive.sent = loop_now(admin->loop);
    admin->keep_alive.granted = admin->params.keep_alive;
}

void keep_alive_start(struct admin *admin)
{
    if (admin->params.keep_alive)
        schedule(admin);
}

int keep_alive_learn(struct admin *admin, const struct command *answer, struct failure *failure)
{
    uint64_t asked = admin->params.keep_alive;
    uint64_t granularity = admin->controller.keep_alive_granularity;
    uint64_t granted = answer->status ? (asked + granularity - 1) / granularity * granularity
                                      : MSEC * (uint32_t)answer->result;

    if (granted == 0)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the controller has turned its keep-alive timer off, so nothing limits "
                           "how late an abandoned write could land; enable it on the target");
    if (granted > time_after(asked, ROUNDING_MAX))
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the controller raised the keep-alive timeout to %.0f s, and a failover "
                           "would hold writes for three times that; lower it on the target",
                           (double)granted / (double)SEC);
    admin->keep_alive.granted = granted;
    if (admin->keep_alive.timer.due != NEVER)
        schedule(admin);
    return 0;
}
