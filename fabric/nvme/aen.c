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

static uint64_t next_in_burst(struct notices *notices, uint64_t now)
{
    if (now - notices->burst_start >= BURST_PERIOD) {
        notices->burst_start = now;
        notices->burst_count = 0;
    }
    return ++notices->burst_count < BURST_MAX ? now : notices->burst_start + BURST_PERIOD;
}

static void answered(struct admin_request *request)
{
    struct notices *notices = container_of(request, struct notices, request);
    struct loop *loop = notices->admin->params.loop;
    uint64_t due = loop_now(loop);
    uint32_t events;

    if (request->command.status) {
        /* Anything may have been missed, so a target that always fails these ends up polled. */
        events = notices->subscribed;
        due += backoff_delay(RETRY_FIRST, RETRY_MOST, notices->errors++, loop_random(loop));
    } else {
        events = event_of(request->command.result);
        notices->errors = 0;
        due = next_in_burst(notices, due);
    }
    loop_timer_set(loop, &notices->repost, due);
    if (events)
        notices->noticed(notices, events);
}

static void post(struct timer *timer)
{
    struct notices *notices = container_of(timer, struct notices, repost);

    admin_submit(notices->admin, &notices->request, "an event request", command_async_event(),
                 NEVER, answered);
}

static void subscribed(struct admin_request *request)
{
    struct notices *notices = container_of(request, struct notices, request);

    if (request->command.status)
        notices->subscribed = 0;
    else
        post(&notices->repost);
    notices->started(notices);
}

void notices_init(struct notices *notices, struct admin *admin,
                  void (*started)(struct notices *notices),
                  void (*noticed)(struct notices *notices, uint32_t events))
{
    *notices = (struct notices){.admin = admin, .started = started, .noticed = noticed};
    timer_init(&notices->repost, post);
}

void notices_start(struct notices *notices, uint32_t wanted)
{
    struct admin *admin = notices->admin;

    /* Linux refuses the whole request if it names an event that was not offered. */
    notices->subscribed = wanted & admin->controller.events;
    if (notices->subscribed)
        admin_submit(admin, &notices->request, "Set Features (events)",
                     command_set_feature(NVME_FEAT_FID_ASYNC_EVENT, notices->subscribed, NULL, 0),
                     admin->params.introduction.step_timeout, subscribed);
    else
        notices->started(notices);
}

void notices_stop(struct notices *notices)
{
    timer_stop(&notices->repost);
}
