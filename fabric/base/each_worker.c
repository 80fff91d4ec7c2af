#include "fabric/base/each_worker.h"

static void finish(struct task *task)
{
    struct each_worker *call = container_of(task, struct each_worker, finish);

    call->done(call);
}

static void visit_worker(struct task *task)
{
    struct each_worker_visit *visit = container_of(task, struct each_worker_visit, task);
    struct each_worker *call = visit->call;

    if (call->on_worker)
        call->on_worker(call, (unsigned)(visit - call->visits));
    if (atomic_fetch_sub(&call->missing, 1) == 1)
        loop_post(call->loops->control, &call->finish);
}

void for_each_worker(struct each_worker *call, const struct loops *loops,
                     void (*on_worker)(struct each_worker *call, unsigned worker),
                     void (*done)(struct each_worker *call))
{
    call->loops = loops;
    call->on_worker = on_worker;
    call->done = done;
    atomic_store(&call->missing, loops->worker_count);
    task_init(&call->finish, finish);
    for (unsigned worker = 0; worker < loops->worker_count; worker++) {
        call->visits[worker].call = call;
        task_init(&call->visits[worker].task, visit_worker);
        loop_post(loops->workers[worker], &call->visits[worker].task);
    }
}
