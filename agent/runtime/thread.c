#include "agent/runtime/thread.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <unistd.h>

#include "agent/runtime/files.h"
#include "policy/units.h"

/* Small, because the daemon locks its memory. */
#define STACK_SIZE (512 * KIB)

int thread_start(pthread_t *ret_thread, const cpu_set_t *cpus, void *(*run)(void *), void *context)
{
    pthread_attr_t attributes;
    sigset_t all;
    int error = pthread_attr_init(&attributes);

    if (error)
        return -error;
    sigfillset(&all);
    error = pthread_attr_setsigmask_np(&attributes, &all);
    if (!error)
        error = pthread_attr_setstacksize(&attributes, STACK_SIZE);
    if (!error && cpus)
        error = pthread_attr_setaffinity_np(&attributes, sizeof(*cpus), cpus);
    if (!error)
        error = pthread_create(ret_thread, &attributes, run, context);
    pthread_attr_destroy(&attributes);
    return -error;
}

bool thread_join_within(pthread_t thread, uint64_t timeout)
{
    struct timespec deadline = timespec_of(monotonic_now() + timeout);

    if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline) == 0)
        return true;
    pthread_detach(thread);
    return false;
}

int threads_confine(const cpu_set_t *cpus)
{
    glob_t threads;

    /* The main thread first, since new helpers take after it. */
    if (sched_setaffinity(getpid(), sizeof(*cpus), cpus) < 0)
        return -errno;
    list_paths(&threads, "/proc/self/task/*");
    /* One may have ended, and io_uring's own threads refuse. */
    for (size_t i = 0; i < threads.gl_pathc; i++)
        (void)sched_setaffinity((pid_t)strtol(basename(threads.gl_pathv[i]), NULL, 10),
                                sizeof(*cpus), cpus);
    globfree(&threads);
    return 0;
}

void thread_become_io_flusher(void)
{
    (void)prctl(PR_SET_IO_FLUSHER, 1UL, 0UL, 0UL, 0UL); /* needs CAP_SYS_RESOURCE */
}

/* No system call, and not cached: times taken on different threads must be comparable. */
uint64_t monotonic_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec;
}

uint64_t wall_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec;
}

struct timespec timespec_of(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / SEC), .tv_nsec = (long)(time % SEC)};
}

struct timeval timeval_of(uint64_t time)
{
    return (struct timeval){(time_t)(time / SEC), (suseconds_t)(time % SEC / USEC)};
}

void thread_sleep(uint64_t time)
{
    struct timespec span = timespec_of(time);

    nanosleep(&span, NULL);
}

uint64_t random_seed(void)
{
    uint64_t seed = 0;

    /* With this flag it neither waits nor fails, however early in the boot. */
    (void)!getrandom(&seed, sizeof(seed), GRND_INSECURE);
    return seed;
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}
