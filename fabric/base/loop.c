#include "fabric/base/loop.h"

#include "fabric/base/speed.h"

/* Bounds one turn, so that a task that keeps queueing itself cannot starve descriptors. */
#define TASKS_PER_TURN 1024

void loop_init(struct loop *loop, const struct loop_ops *ops)
{
    loop->ops = ops;
    pthread_mutex_init(&loop->inbox_lock, NULL);
    list_init(&loop->inbox);
    atomic_init(&loop->has_mail, false);
    list_init(&loop->deferred);
    list_init(&loop->timers);
    loop->turn = 0;
    loop->ios = 0;
    loop->spinning = false;
}

void loop_done(struct loop *loop)
{
    pthread_mutex_destroy(&loop->inbox_lock);
}

void task_init(struct task *task, void (*run)(struct task *task))
{
    list_init(&task->link);
    task->run = run;
}

void loop_post(struct loop *loop, struct task *task)
{
    bool had_mail;

    pthread_mutex_lock(&loop->inbox_lock);
    if (!list_linked(&task->link))
        list_append(&loop->inbox, &task->link);
    had_mail = atomic_exchange(&loop->has_mail, true);
    pthread_mutex_unlock(&loop->inbox_lock);
    if (!had_mail)
        loop->ops->wake(loop);
}

void loop_defer(struct loop *loop, struct task *task)
{
    if (!list_linked(&task->link))
        list_append(&loop->deferred, &task->link);
}

void loop_cancel(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->inbox_lock);
    list_remove(&task->link);
    pthread_mutex_unlock(&loop->inbox_lock);
}

void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
    list_init(&timer->link);
    timer->due = NEVER;
    timer->fire = fire;
}

void timer_init_for(struct timer *timer, struct task *task)
{
    timer_init(timer, NULL);
    timer->task = task;
}

void timer_stop(struct timer *timer)
{
    list_remove(&timer->link);
    timer->due = NEVER;
}

void loop_timer_set(struct loop *loop, struct timer *timer, uint64_t due)
{
    struct link *later;

    timer_stop(timer);
    if (due == NEVER)
        return;
    later = loop->timers.next;
    while (later != &loop->timers && container_of(later, struct timer, link)->due <= due)
        later = later->next;
    timer->due = due;
    list_append(later, &timer->link);
}

void loop_offload(struct loop *loop, struct job *job, void (*work)(struct job *job),
                  void (*done)(struct task *task))
{
    list_init(&job->link);
    job->work = work;
    job->origin = loop;
    task_init(&job->done, done);
    loop->ops->offload(loop, job);
}

static OUT_OF_LINE void run_inbox(struct loop *loop)
{
    for (unsigned i = 0; i < TASKS_PER_TURN && atomic_load(&loop->has_mail); i++) {
        struct link *first;

        pthread_mutex_lock(&loop->inbox_lock);
        first = list_pop(&loop->inbox);
        if (!first)
            atomic_store(&loop->has_mail, false);
        pthread_mutex_unlock(&loop->inbox_lock);
        if (first) {
            struct task *task = container_of(first, struct task, link);

            task->run(task);
        }
    }
}

static uint64_t next_due(const struct loop *loop)
{
    if (list_empty(&loop->timers))
        return NEVER;
    return container_of(loop->timers.next, struct timer, link)->due;
}

static OUT_OF_LINE void run_timers(struct loop *loop, uint64_t now)
{
    for (unsigned i = 0; i < TASKS_PER_TURN && next_due(loop) <= now; i++) {
        struct timer *timer = container_of(loop->timers.next, struct timer, link);

        timer_stop(timer);
        if (timer->fire)
            timer->fire(timer);
        else
            timer->task->run(timer->task);
    }
}

static void run_deferred(struct loop *loop)
{
    for (unsigned i = 0; i < TASKS_PER_TURN && !list_empty(&loop->deferred); i++) {
        struct task *task = list_pop_item(struct task, &loop->deferred);

        task->run(task);
    }
}

uint64_t loop_turn(struct loop *loop)
{
    if (unlikely(atomic_load(&loop->has_mail)))
        run_inbox(loop);
    if (!list_empty(&loop->timers)) {
        uint64_t now = loop_now(loop);

        if (unlikely(next_due(loop) <= now))
            run_timers(loop, now);
    }
    run_deferred(loop);
    loop->turn++;
    if (atomic_load(&loop->has_mail) || !list_empty(&loop->deferred))
        return 0;
    return next_due(loop);
}
