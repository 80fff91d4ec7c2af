#include "agent/runtime/runtime.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/runtime/helpers.h"
#include "agent/runtime/thread.h"
#include "agent/runtime/worker.h"

#define SPARE_HELPER_LIFETIME (30 * SEC)

struct runtime {
    struct loop control;
    struct loops loops;
    struct helpers *helpers;
    struct event_base *base;
    struct event *wake; /* ends the wait, for mail or a timer; loop_turn() does the work */
    int wake_fd;
    uint64_t random;
    bool quitting;
};

static struct runtime *runtime_of(struct loop *loop)
{
    return container_of(loop, struct runtime, control);
}

static uint64_t control_now(struct loop *loop)
{
    (void)loop;
    return monotonic_now();
}

static uint64_t control_random(struct loop *loop)
{
    return random_next(&runtime_of(loop)->random);
}

static void control_wake(struct loop *loop)
{
    eventfd_write(runtime_of(loop)->wake_fd, 1);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct watch *watch = context;

    (void)fd;
    watch->ready(watch, (what & EV_READ ? POLLIN : 0U) | (what & EV_WRITE ? POLLOUT : 0U));
}

static int control_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    short what =
        (short)(EV_PERSIST | (events & POLLIN ? EV_READ : 0) | (events & POLLOUT ? EV_WRITE : 0));
    struct event *old = watch->backend;
    struct event *event = NULL;

    if (old && event_get_events(old) == what)
        return 0;
    if (events) {
        event = event_new(runtime_of(loop)->base, watch->fd, what, on_ready, watch);
        if (!event)
            return -ENOMEM;
        errno = 0;
        if (event_add(event, NULL) < 0) {
            int error = errno ? -errno : -EIO;

            event_free(event);
            return error;
        }
    }
    if (old)
        event_free(old);
    watch->backend = event;
    return 0;
}

static void control_offload(struct loop *loop, struct job *job)
{
    helpers_run(runtime_of(loop)->helpers, job);
}

static const struct loop_ops control_ops = {
    .now = control_now,
    .random = control_random,
    .wake = control_wake,
    .watch = control_watch,
    .offload = control_offload,
};

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    eventfd_t count;

    (void)context;
    if (what & EV_READ)
        eventfd_read(fd, &count);
}

static int open_control_loop(struct runtime *runtime, struct cause *cause)
{
    struct event_config *config;

    runtime->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (runtime->wake_fd < 0)
        return cause_set(cause, -errno, "cannot make an eventfd: %m");
    config = event_config_new();
    if (config) {
        event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_IGNORE_ENV);
        runtime->base = event_base_new_with_config(config);
        event_config_free(config);
    }
    if (runtime->base)
        runtime->wake =
            event_new(runtime->base, runtime->wake_fd, EV_READ | EV_PERSIST, on_wake, NULL);
    if (!runtime->wake || event_add(runtime->wake, NULL) < 0)
        return cause_set(cause, -ENOMEM,
                         "cannot set up the event loop: out of memory or file descriptors");
    return 0;
}

static int cpu_for_worker(const cpu_set_t *cpus, unsigned index)
{
    unsigned skip;

    if (!cpus || CPU_COUNT(cpus) == 0)
        return -1;
    skip = index % (unsigned)CPU_COUNT(cpus);
    for (size_t cpu = 0;; cpu++)
        if (CPU_ISSET(cpu, cpus) && skip-- == 0)
            return (int)cpu;
}

static int start_threads(struct runtime *runtime, const struct runtime_params *params,
                         struct cause *cause)
{
    int error = helpers_create(SPARE_HELPER_LIFETIME, &runtime->helpers);

    if (error)
        return cause_set(cause, error,
                         "cannot start a thread: %s. Raise the limits on tasks and locked memory "
                         "(TasksMax=, LimitMEMLOCK=)",
                         strerror(-error));
    if (params->workers > 0)
        thread_become_io_flusher();
    for (unsigned i = 0; i < params->workers; i++) {
        struct worker_params worker = {
            .index = i,
            .cpu = cpu_for_worker(params->cpus, i),
            .busy_poll = params->busy_poll,
            .helpers = runtime->helpers,
        };

        error = worker_start(&worker, &runtime->loops.workers[i], cause);
        if (error)
            return error;
        runtime->loops.worker_count++;
    }
    return 0;
}

int runtime_create(const struct runtime_params *params, struct runtime **ret_runtime,
                   struct cause *cause)
{
    struct runtime *runtime;
    int error;

    if (params->workers > WORKERS_MAX)
        return cause_set(cause, -EINVAL, "%u workers are too many. Set `workers` to at most %d",
                         params->workers, WORKERS_MAX);
    runtime = calloc(1, sizeof(*runtime));
    if (!runtime)
        return cause_set(cause, -ENOMEM, "out of memory");
    loop_init(&runtime->control, &control_ops);
    runtime->loops.control = &runtime->control;
    runtime->random = random_seed();
    error = open_control_loop(runtime, cause);
    if (!error)
        error = start_threads(runtime, params, cause);
    if (error) {
        runtime_free(runtime);
        return error;
    }
    *ret_runtime = runtime;
    return 0;
}

void runtime_free(struct runtime *runtime)
{
    bool stopped = true;

    if (!runtime)
        return;
    for (unsigned i = 0; i < runtime->loops.worker_count; i++)
        stopped &= worker_stop(runtime->loops.workers[i]);
    if (!stopped)
        return; /* a stuck worker may yet post to any loop */
    if (runtime->helpers)
        helpers_close(runtime->helpers);
    for (unsigned i = 0; i < runtime->loops.worker_count; i++)
        worker_free(runtime->loops.workers[i]);
    if (runtime->wake)
        event_free(runtime->wake);
    if (runtime->base)
        event_base_free(runtime->base);
    if (runtime->wake_fd >= 0)
        close(runtime->wake_fd);
    loop_done(&runtime->control);
    free(runtime);
}

const struct loops *runtime_loops(struct runtime *runtime)
{
    return &runtime->loops;
}

struct event_base *runtime_event_base(struct runtime *runtime)
{
    return runtime->base;
}

static void set_alarm(struct runtime *runtime, uint64_t due)
{
    uint64_t now = monotonic_now();
    struct timeval span = timeval_of(due > now ? due - now + USEC : 0);

    if (due == NEVER)
        event_remove_timer(runtime->wake);
    /* Every time: libevent drops even a persistent event when a timeout of zero expires. */
    event_add(runtime->wake, due == NEVER ? NULL : &span);
}

void runtime_run(struct runtime *runtime)
{
    while (!runtime->quitting) {
        uint64_t due = loop_turn(&runtime->control);

        if (runtime->quitting)
            break;
        set_alarm(runtime, due);
        event_base_loop(runtime->base, EVLOOP_ONCE);
    }
    runtime->quitting = false;
}

void runtime_quit(struct runtime *runtime)
{
    runtime->quitting = true;
}

void runtime_finish_jobs(struct runtime *runtime, uint64_t timeout)
{
    uint64_t end = monotonic_now() + timeout;

    /* In this order, since a job that ends becomes mail. */
    while ((!helpers_are_idle(runtime->helpers) || atomic_load(&runtime->control.has_mail)) &&
           monotonic_now() < end) {
        thread_sleep(MSEC);
        loop_turn(&runtime->control);
    }
}

int runtime_stuck_worker(struct runtime *runtime)
{
    int stuck = -1;

    for (unsigned i = 0; i < runtime->loops.worker_count; i++)
        if (!worker_take_heartbeat(runtime->loops.workers[i]))
            stuck = (int)i;
    return stuck;
}
