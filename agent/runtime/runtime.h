/*
 * A program's threads: the control loop on libevent, workers on an io_uring each, and helpers for
 * loop_offload(). Every thread started here has all signals blocked, so signals reach the control
 * thread, which is the one that calls these functions.
 */
#pragma once

#include <event2/event.h>
#include <sched.h>

#include "fabric/base/cause.h"
#include "fabric/base/loop.h"

struct runtime;

struct runtime_params {
    unsigned workers;      /* 0 gives a control loop alone, which needs no io_uring */
    const cpu_set_t *cpus; /* workers are pinned to these in turn; NULL or empty for no pinning */
    uint64_t busy_poll;    /* how long a worker spins after its last event, 0, or BUSY_POLL_AUTO */
};

/* The workers are running on return. */
int runtime_create(const struct runtime_params *params, struct runtime **ret_runtime,
                   struct cause *cause);
/*
 * Ends the workers, which abandons their I/O. A job that is still running is left behind and its
 * `done` never runs; its memory must stay allocated.
 */
void runtime_free(struct runtime *runtime);

const struct loops *runtime_loops(struct runtime *runtime);
/* Callbacks of events added here may use the control loop freely. */
struct event_base *runtime_event_base(struct runtime *runtime);

/* Runs the control loop until runtime_quit(). It may be run again afterwards. */
void runtime_run(struct runtime *runtime);
void runtime_quit(struct runtime *runtime);
/* Turns the control loop, deaf to descriptors and signals, until jobs are done or time is up. */
void runtime_finish_jobs(struct runtime *runtime, uint64_t timeout);

/*
 * For a watchdog, at a steady interval: returns a worker that has not turned since the previous
 * call, or -1 if all have.
 */
int runtime_stuck_worker(struct runtime *runtime);
