/*
 * Runs a function on every worker, then another on the control loop. As tasks run in order,
 * whatever was posted to a worker before the call has run by then.
 */
#pragma once

#include "fabric/base/loop.h"

struct each_worker;

struct each_worker_visit {
    struct task task;
    struct each_worker *call;
};

struct each_worker {
    const struct loops *loops;
    void (*on_worker)(struct each_worker *call, unsigned worker);
    void (*done)(struct each_worker *call);
    atomic_uint missing;
    struct task finish;
    struct each_worker_visit visits[WORKERS_MAX];
};

/* On the control loop, and not again before `done`. `on_worker` may be NULL. */
void for_each_worker(struct each_worker *call, const struct loops *loops,
                     void (*on_worker)(struct each_worker *call, unsigned worker),
                     void (*done)(struct each_worker *call));
