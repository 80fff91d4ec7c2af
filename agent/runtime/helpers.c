#include "agent/runtime/helpers.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/runtime/thread.h"

struct helpers {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct link jobs;
    uint64_t spare_lifetime;
    unsigned queued;
    unsigned threads;
    unsigned busy;
    bool closed;
};

/* The last one out frees the pool, since a stuck job may outlive its owner. */
static void unlock_and_leave(struct helpers *helpers)
{
    bool last = helpers->closed && helpers->threads == 0;

    pthread_mutex_unlock(&helpers->lock);
    if (!last)
        return;
    pthread_cond_destroy(&helpers->changed);
    pthread_mutex_destroy(&helpers->lock);
    free(helpers);
}

/*
 * NULL if the thread should end. One always stays, for when no other can be started. Idle threads
 * are woken in turn, so a job only counts as a need for this one if no other could have had it.
 */
static struct job *await_job(struct helpers *helpers, uint64_t *needed_at)
{
    while (!helpers->closed) {
        bool only_idle_one = helpers->threads - helpers->busy == 1;
        uint64_t end = *needed_at + helpers->spare_lifetime;
        struct timespec deadline = timespec_of(end);

        if (helpers->queued > 0) {
            if (only_idle_one)
                *needed_at = monotonic_now();
            helpers->queued--;
            return list_pop_item(struct job, &helpers->jobs);
        }
        if (only_idle_one)
            pthread_cond_wait(&helpers->changed, &helpers->lock);
        else if (monotonic_now() >= end)
            break;
        else
            pthread_cond_clockwait(&helpers->changed, &helpers->lock, CLOCK_MONOTONIC, &deadline);
    }
    return NULL;
}

static void *helper_main(void *context)
{
    struct helpers *helpers = context;
    uint64_t needed_at = monotonic_now();
    struct job *job;

    pthread_setname_np(pthread_self(), "nvpath-helper");
    thread_become_io_flusher();
    pthread_mutex_lock(&helpers->lock);
    while ((job = await_job(helpers, &needed_at))) {
        helpers->busy++;
        pthread_mutex_unlock(&helpers->lock);
        job->work(job);
        pthread_mutex_lock(&helpers->lock);
        helpers->busy--;
        if (!helpers->closed)
            loop_post(job->origin, &job->done);
    }
    helpers->threads--;
    unlock_and_leave(helpers);
    return NULL;
}

static int add_thread(struct helpers *helpers)
{
    pthread_t thread;
    cpu_set_t cpus;
    /* The main thread's, so that a pinned worker's helper does not share its CPU. */
    bool known = sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0;
    int error = thread_start(&thread, known ? &cpus : NULL, helper_main, helpers);

    if (error)
        return error;
    pthread_detach(thread);
    helpers->threads++;
    return 0;
}

int helpers_create(uint64_t spare_lifetime, struct helpers **ret_helpers)
{
    struct helpers *helpers = calloc(1, sizeof(*helpers));
    int error;

    if (!helpers)
        return -ENOMEM;
    pthread_mutex_init(&helpers->lock, NULL);
    pthread_cond_init(&helpers->changed, NULL);
    list_init(&helpers->jobs);
    helpers->spare_lifetime = spare_lifetime;

    pthread_mutex_lock(&helpers->lock);
    error = add_thread(helpers);
    pthread_mutex_unlock(&helpers->lock);
    if (error) {
        helpers_close(helpers);
        return error;
    }
    *ret_helpers = helpers;
    return 0;
}

void helpers_run(struct helpers *helpers, struct job *job)
{
    pthread_mutex_lock(&helpers->lock);
    list_append(&helpers->jobs, &job->link);
    helpers->queued++;
    /* If this fails, the job waits for the next thread that comes free. */
    if (helpers->queued > helpers->threads - helpers->busy)
        add_thread(helpers);
    pthread_cond_signal(&helpers->changed);
    pthread_mutex_unlock(&helpers->lock);
}

bool helpers_are_idle(struct helpers *helpers)
{
    bool idle;

    pthread_mutex_lock(&helpers->lock);
    idle = helpers->queued == 0 && helpers->busy == 0;
    pthread_mutex_unlock(&helpers->lock);
    return idle;
}

void helpers_close(struct helpers *helpers)
{
    pthread_mutex_lock(&helpers->lock);
    helpers->closed = true;
    pthread_cond_broadcast(&helpers->changed);
    unlock_and_leave(helpers);
}
