/* Holding all new I/O for a moment, as dm's suspend does, to change what the workers rely on. */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

#define DRAIN_POLL (200 * USEC)
#define DRAIN_LEAST (500 * MSEC)

static void resume(struct volume *volume, int error)
{
    struct suspension *suspension = &volume->suspension;

    timer_stop(&suspension->timer);
    suspension->act = NULL;
    volume->suspended = false;
    volume_wake_channels(volume);
    suspension->ended(volume, error);
}

static void poll_drained(struct timer *timer)
{
    struct volume *volume = container_of(timer, struct volume, suspension.timer);
    struct suspension *suspension = &volume->suspension;
    uint64_t now = loop_now(control_of(volume));
    int result = VOLUME_COUNT(volume, transfers_in_use) ? -EAGAIN : suspension->act(volume);

    if (result != -EAGAIN || now >= suspension->deadline)
        resume(volume, result);
    else
        loop_timer_set(control_of(volume), timer, now + DRAIN_POLL);
}

static void abort_bg_ios(struct each_worker *call, unsigned worker)
{
    struct volume *volume = container_of(call, struct volume, suspension.each_worker);

    volume_channel_abort_bg_ios(&volume->channels[worker], false);
}

static void workers_told(struct each_worker *call)
{
    struct volume *volume = container_of(call, struct volume, suspension.each_worker);

    volume->suspension.calling = false;
    if (volume->suspension.act)
        poll_drained(&volume->suspension.timer);
}

void volume_suspend(struct volume *volume, int (*act)(struct volume *volume),
                    void (*ended)(struct volume *volume, int error))
{
    struct suspension *suspension = &volume->suspension;

    assert(!volume_is_suspending(volume));
    suspension->act = act;
    suspension->ended = ended;
    suspension->calling = true;
    /* Long enough for a silent copy to be demoted. */
    suspension->deadline =
        loop_now(control_of(volume)) + max_u64(2 * volume->mirror_timeout, DRAIN_LEAST);
    timer_init(&suspension->timer, poll_drained);
    volume->suspended = true;
    for_each_worker(&suspension->each_worker, volume->params.loops, abort_bg_ios, workers_told);
}

void volume_cancel_suspension(struct volume *volume)
{
    if (volume->suspension.act)
        resume(volume, -ESHUTDOWN);
}
