/* What every thread of the agent has in common. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/time.h>
#include <time.h>

/* Starts a thread with all signals blocked. With `cpus` NULL it inherits the caller's. */
int thread_start(pthread_t *ret_thread, const cpu_set_t *cpus, void *(*run)(void *), void *context);
/* False, with the thread detached, if it has not ended in time. */
bool thread_join_within(pthread_t thread, uint64_t timeout);
/* Moves every thread of the process to `cpus`. */
int threads_confine(const cpu_set_t *cpus);
/* Keeps this thread's allocations from waiting on writeback, which may depend on this thread. */
void thread_become_io_flusher(void);

uint64_t monotonic_now(void);
/* Nanoseconds since 1970. */
uint64_t wall_clock(void);
struct timespec timespec_of(uint64_t time);
struct timeval timeval_of(uint64_t time);
void thread_sleep(uint64_t time);

/* For jitter, not for secrets. */
uint64_t random_seed(void);
uint64_t random_next(uint64_t *state);
