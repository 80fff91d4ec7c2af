#include "fabric/nvme/deadline.h"

#define STEPS 4

static void take_step(struct timer *timer)
{
    struct deadline *deadline = container_of(timer, struct deadline, timer);

    if (deadline->steps_left == 0) {
        deadline->expired(deadline);
        return;
    }
    deadline->steps_left--;
    loop_timer_set(deadline->loop, timer,
                   time_after(loop_now(deadline->loop), deadline->limit / STEPS));
}

void deadline_start(struct deadline *deadline, struct loop *loop, uint64_t limit,
                    void (*expired)(struct deadline *deadline))
{
    deadline_stop(deadline);
    *deadline =
        (struct deadline){.loop = loop, .limit = limit, .steps_left = STEPS, .expired = expired};
    timer_init(&deadline->timer, take_step);
    take_step(&deadline->timer);
}

void deadline_stop(struct deadline *deadline)
{
    if (deadline->loop)
        timer_stop(&deadline->timer);
}
