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

void deadline_init(struct deadline *deadline, struct loop *loop,
                   void (*expired)(struct deadline *deadline))
{
    *deadline = (struct deadline){.loop = loop, .expired = expired};
    timer_init(&deadline->timer, take_step);
}

void deadline_start(struct deadline *deadline, uint64_t limit)
{
    deadline->limit = limit;
    deadline->steps_left = STEPS;
    take_step(&deadline->timer);
}

void deadline_stop(struct deadline *deadline)
{
    timer_stop(&deadline->timer);
}
