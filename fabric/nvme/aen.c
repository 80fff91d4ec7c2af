#include "fabric/nvme/aen.h"

#include <nvme/types.h>

#include "fabric/nvme/commands.h"
#include "policy/backoff.h"

#define RETRY_FIRST SEC
#define RETRY_MOST (30 * SEC)
/* A target that answers every request at once must not keep the loop busy. */
#define BURST_MAX 8
#define BURST_PERIOD (100 * MSEC)

static uint32_t event_of(uint64_t result)
{
    if ((result & 7) != NVME_AER_NOTICE)
        return 0;
    switch ((uint8_t)(result >> 8)) {
    case NVME_AER_NOTICE_NS_CHANGED:
        return NVME_CTRL_OAES_NA;
    case NVME_AER_NOTICE_ANA:
        return NVME_CTRL_OAES_ANA;
    case NVME_AER_NOTICE_DISC_CHANGED:
        return (uint32_t)NVME_CTRL_OAES_DL;
    default:
        return 0;
    }
}

static uint64_t next_in_burst(struct aen *aen, uint64_t now)
{
    if (now - aen->burst_start >= BURST_PERIOD) {
        aen->burst_start = now;
        aen->burst_count = 0;
    }
    return ++aen->burst_count < BURST_MAX ? now : aen->burst_start + BURST_PERIOD;
}

static void answered(struct admin_request *request)
{
    struct aen *aen = container_of(request, struct aen, request);
    struct loop *loop = aen->admin->loop;
    uint64_t due = loop_now(loop);
    uint32_t events;

    if (request->command.status) {
        /* Anything may have been missed, so a target that always fails these ends up polled. */
        events = aen->subscribed;
        due += backoff_delay(RETRY_FIRST, RETRY_MOST, aen->errors++, loop_random(loop));
    } else {
        events = event_of(request->command.result);
        aen->errors = 0;
        due = next_in_burst(aen, due);
    }
    loop_timer_set(loop, &aen->repost, due);
    if (events)
        aen->noticed(aen, events);
}

static void post(struct timer *timer)
{
    struct aen *aen = container_of(timer, struct aen, repost);

    admin_submit(aen->admin, &aen->request, "an event request", command_async_event(), NEVER,
                 answered);
}

static void subscribed(struct admin_request *request)
{
    struct aen *aen = container_of(request, struct aen, request);

    if (request->command.status)
        aen->subscribed = 0;
    else
        post(&aen->repost);
    aen->started(aen);
}

void aen_start(struct aen *aen, struct admin *admin, uint32_t wanted,
               void (*started)(struct aen *aen), void (*noticed)(struct aen *aen, uint32_t events))
{
    *aen = (struct aen){.admin = admin, .started = started, .noticed = noticed};
    timer_init(&aen->repost, post);
    /* Linux refuses the whole request if it names an event that was not offered. */
    aen->subscribed = wanted & admin->controller.events;
    if (aen->subscribed)
        admin_submit(admin, &aen->request, "Set Features (events)",
                     command_set_feature(NVME_FEAT_FID_ASYNC_EVENT, aen->subscribed, NULL, 0),
                     admin->params.connect_timeout, subscribed);
    else
        aen->started(aen);
}

void aen_stop(struct aen *aen)
{
    if (aen->admin)
        timer_stop(&aen->repost);
}
