/*
 * One thread's event loop, as the engine sees it. The control thread, the workers and the
 * simulator each supply the operations; the engine has no other source of time or chance.
 * Only loop_post() may be called from another thread. Tasks and timers never allocate.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "fabric/base/list.h"
#include "policy/units.h"

struct loop;

struct task {
    struct link link;
    void (*run)(struct task *task);
};

struct timer {
    struct link link;
    uint64_t due;
    void (*fire)(struct timer *timer);
    struct task *task;
};

/* Level-triggered. `events` are POLLIN and POLLOUT; `ready` may also get POLLERR and POLLHUP. */
struct watch {
    int fd;
    void (*ready)(struct watch *watch, unsigned events);
    /*
     * For a stream socket that is watched for POLLIN alone, a loop may save a system call by
     * reading up to `read_ahead` bytes itself. It then calls `received` in place of `ready`, with
     * the result of recv() or a negative errno. Removing the watch may lose such bytes.
     */
    void (*received)(struct watch *watch, const uint8_t *bytes, int size);
    size_t read_ahead; /* may change, but counts for no more than when the watch began */
    void *backend;     /* the loop's own; starts as NULL */
};

/* Blocking work. `work` runs on a helper thread, then `done` runs on the loop that asked. */
struct job {
    struct link link;
    void (*work)(struct job *job);
    struct task done;
    struct loop *origin;
};

struct loop_ops {
    uint64_t (*now)(struct loop *loop); /* monotonic, never 0 */
    uint64_t (*random)(struct loop *loop);
    /* Makes the loop call loop_turn() soon. From any thread. */
    void (*wake)(struct loop *loop);
    int (*watch)(struct loop *loop, struct watch *watch, unsigned events);
    void (*offload)(struct loop *loop, struct job *job);
};

struct loop {
    const struct loop_ops *ops;
    pthread_mutex_t inbox_lock;
    struct link inbox;
    atomic_bool has_mail;
    struct link deferred;
    struct link timers; /* soonest first */
    uint64_t turn;      /* how many have ended */
    unsigned ios;       /* under way on it; they tell a wait for an answer from a wait for work */
    bool spinning;      /* it turns without sleeping, so nobody needs to ask for an interrupt */
};

#define WORKERS_MAX 64

/* The threads of one daemon. */
struct loops {
    struct loop *control;
    struct loop *workers[WORKERS_MAX];
    unsigned worker_count;
};

void loop_init(struct loop *loop, const struct loop_ops *ops);
void loop_done(struct loop *loop);

/*
 * For implementations, after handling descriptors and before each sleep: runs posted tasks, due
 * timers and deferred tasks. Returns when to come back at the latest; 0 means at once.
 */
uint64_t loop_turn(struct loop *loop);

void task_init(struct task *task, void (*run)(struct task *task));
/* Tasks run in the order posted. Posting one that is still queued does nothing. */
void loop_post(struct loop *loop, struct task *task);
/* A cheaper loop_post() for the loop's own thread. A task is either posted or deferred, never both.
 */
void loop_defer(struct loop *loop, struct task *task);
/* Withdraws a posted or deferred task, if it is queued. */
void loop_cancel(struct loop *loop, struct task *task);

void timer_init(struct timer *timer, void (*fire)(struct timer *timer));
/* For work that is due now at some times, and later at others: firing runs the task. */
void timer_init_for(struct timer *timer, struct task *task);
/* Sets or moves the timer; NEVER stops it. */
void loop_timer_set(struct loop *loop, struct timer *timer, uint64_t due);
void timer_stop(struct timer *timer);

/* Sets the timer unless it would fire by `due` anyway. */
static inline void loop_timer_by(struct loop *loop, struct timer *timer, uint64_t due)
{
    if (due < timer->due)
        loop_timer_set(loop, timer, due);
}

/* A job cannot be withdrawn: it must stay allocated until `done` has run. */
void loop_offload(struct loop *loop, struct job *job, void (*work)(struct job *job),
                  void (*done)(struct task *task));

static inline uint64_t loop_now(struct loop *loop)
{
    return loop->ops->now(loop);
}

static inline uint64_t loop_random(struct loop *loop)
{
    return loop->ops->random(loop);
}

/* With `events` 0, `ready` is not called again, and the descriptor may be closed and `watch` freed.
 */
static inline int loop_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    return loop->ops->watch(loop, watch, events);
}
