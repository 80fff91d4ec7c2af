/*
 * Runs a function on every worker, then another on the control loop. As tasks run in order,
 * whatever was posted to a worker before the roll call has run by then.
 */
#pragma once

#include "fabric/base/loop.h"

struct roll_call;

struct roll_call_visit {
    struct task task;
    struct roll_call *call;
};

struct roll_call {
    const struct loops *loops;
    void (*on_worker)(struct roll_call *call, unsigned worker);
    void (*done)(struct roll_call *call);
    atomic_uint missing;
    struct task finish;
    struct roll_call_visit visits[WORKERS_MAX];
};

/* On the control loop, and not again before `done`. `on_worker` may be NULL. */
void roll_call_start(struct roll_call *call, const struct loops *loops,
                     void (*on_worker)(struct roll_call *call, unsigned worker),
                     void (*done)(struct roll_call *call));
