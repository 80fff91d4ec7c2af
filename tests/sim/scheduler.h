/*
 * Virtual time, seeded chance and each host's threads, all on one real thread. Nothing else in
 * the simulator has a source of time or chance, so a seed replays exactly.
 */
#pragma once

#include "fabric/base/loop.h"

#define SIM_WORKERS_MAX 3
#define HOSTS_MAX 3

struct event {
    uint64_t due;
    uint64_t order;
    size_t position;   /* 0 unless scheduled */
    struct loop *loop; /* if set, the event runs on that thread, and dies with the daemon */
    void (*fire)(struct event *event);
};

void scheduler_reset(uint64_t seed);
uint64_t sim_now(void);
/* Differs between two runs that did not take the same steps at the same times. */
uint64_t sim_digest(void);
/* Runs the next event. If none is due by `limit`, moves the clock there and returns false. */
bool sim_step(uint64_t limit);

void event_after(struct event *event, uint64_t delay);
void event_cancel(struct event *event);

uint64_t random_between(uint64_t low, uint64_t high);
/* Every order of magnitude is about as likely as any other. */
uint64_t random_scale(uint64_t low, uint64_t high);
unsigned random_below(unsigned limit);
bool one_in(unsigned odds);

const struct loops *threads_start(unsigned host, unsigned workers);
/* From now on their loops may be touched from anywhere, to free things. */
void threads_join(unsigned host);
/* Drops their events and jobs. Returns nonzero if jobs, tasks or timers were left. */
unsigned threads_end(unsigned host);
/* All of them, as in a virtual machine that is suspended. Not while they are paused already. */
void threads_pause(unsigned host, uint64_t duration, bool clock_stops);
/* What that host's clock shows. */
uint64_t host_now(unsigned host);
/* Whose thread is running; 0 if none is. */
unsigned running_host(void);
void thread_stall(struct loop *loop, uint64_t duration);
/* When the last one ends or has ended; 0 if there was none. */
uint64_t thread_stalls_end(void);
/* Brackets calls into the daemon from outside an event of its own. */
void thread_enter(struct loop *loop);
void thread_leave(void);
void thread_expect(const struct loop *loop, const char *what);
/* Offloaded jobs take up to this much longer. */
void threads_slow_jobs(uint64_t delay);
