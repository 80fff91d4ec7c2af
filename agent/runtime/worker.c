#include "agent/runtime/worker.h"

#include <errno.h>
#include <linux/capability.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/runtime/polls.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/thread.h"
#include "policy/spin.h"

#define SUBMISSION_ENTRIES 512
#define COMPLETION_ENTRIES 4096
#define STOP_TIMEOUT (3 * SEC)

/* From Linux 6.15. Without it, an idle worker is accounted as waiting for I/O. */
#define FEATURE_NO_IOWAIT (1U << 17)
#define ENTER_NO_IOWAIT (1U << 7)

struct worker {
    struct loop loop;
    struct worker_params params;
    struct io_uring ring;
    uint16_t unprivileged; /* a personality of the ring's, or 0 */
    pthread_t thread;
    uint64_t random;
    struct polls polls;

    struct ring_op alarm;
    struct __kernel_timespec alarm_time;
    uint64_t alarm_due; /* NEVER unless the kernel has it */

    struct spin for_answer;
    struct spin for_work;
    struct spin *trying; /* which of those the spin under way belongs to, if any */
    uint64_t spin_began;

    int wake_fd;
    uint64_t wake_count;
    struct ring_op wake_op;
    atomic_bool stopping;
    atomic_bool has_turned;

    sem_t started;
    int start_error;
};

static _Thread_local struct worker *this_worker;

static struct worker *worker_of(struct loop *loop)
{
    return container_of(loop, struct worker, loop);
}

/* Submits, and waits for `wanted` completions. liburing's own waits can take two system calls. */
static void enter(struct worker *worker, unsigned flags, unsigned wanted)
{
    struct io_uring *ring = &worker->ring;
    int result;

    if (ring->features & FEATURE_NO_IOWAIT)
        flags |= ENTER_NO_IOWAIT;
    ring->sq.sqe_head = ring->sq.sqe_tail;
    io_uring_smp_store_release(ring->sq.ktail, ring->sq.sqe_tail);
    result = io_uring_enter((unsigned)ring->ring_fd, io_uring_sq_ready(ring), wanted, flags, NULL);
    /* The kernel is short of memory. What it did not take stays queued. */
    if (result < 0 && result != -EINTR)
        thread_sleep(MSEC);
}

static void ring_flush(struct loop *worker)
{
    while (io_uring_sq_ready(&worker_of(worker)->ring) > 0)
        enter(worker_of(worker), 0, 0);
}

void ring_queue(struct loop *worker, const struct io_uring_sqe *sqe, struct ring_op *op)
{
    struct io_uring_sqe *slot;

    while (!(slot = io_uring_get_sqe(&worker_of(worker)->ring)))
        ring_flush(worker);
    *slot = *sqe;
    io_uring_sqe_set_data(slot, op);
}

int ring_explain(int error, struct cause *cause)
{
    switch (error) {
    case -EPERM:
    case -EACCES:
        return cause_set(cause, error,
                         "io_uring is disabled for this process. Put `kernel.io_uring_disabled = "
                         "0` in /etc/sysctl.d/90-nvpath.conf, run `sysctl --system`, and allow the "
                         "io_uring system calls in any "
                         "seccomp or security policy");
    case -ENOSYS:
        return cause_set(cause, error,
                         "io_uring is not available. Use a kernel built with CONFIG_IO_URING, and "
                         "allow the io_uring system calls in any seccomp policy");
    case -EINVAL:
        return cause_set(
            cause, error,
            "this kernel's io_uring is too old. Boot one that `nvpathctl doctor` passes");
    case -ENOMEM:
        return cause_set(cause, error,
                         "there is not enough memory for an io_uring. Raise the locked-memory "
                         "limit (`ulimit -l`, LimitMEMLOCK=) or free some memory");
    default:
        return cause_set(cause, error, "cannot set up an io_uring: %s", strerror(-error));
    }
}

static int worker_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    return polls_watch(&worker_of(loop)->polls, watch, events);
}

static uint64_t worker_now(struct loop *loop)
{
    (void)loop;
    return monotonic_now();
}

static uint64_t worker_random(struct loop *loop)
{
    return random_next(&worker_of(loop)->random);
}

static void worker_wake(struct loop *loop)
{
    /* A worker looks at its own mail before it sleeps. */
    if (this_worker != worker_of(loop))
        eventfd_write(worker_of(loop)->wake_fd, 1);
}

static void worker_offload(struct loop *loop, struct job *job)
{
    helpers_run(worker_of(loop)->params.helpers, job);
}

static const struct loop_ops worker_ops = {
    .now = worker_now,
    .random = worker_random,
    .wake = worker_wake,
    .watch = worker_watch,
    .offload = worker_offload,
};

static void await_wake(struct ring_op *op, int result)
{
    struct worker *worker = container_of(op, struct worker, wake_op);
    struct io_uring_sqe sqe = {0};

    (void)result;
    io_uring_prep_read(&sqe, worker->wake_fd, &worker->wake_count, sizeof(worker->wake_count), 0);
    ring_queue(&worker->loop, &sqe, op);
}

static void run_completions(struct worker *worker)
{
    struct io_uring *ring = &worker->ring;
    unsigned count = io_uring_cq_ready(ring);

    for (unsigned i = 0; i < count; i++) {
        const struct io_uring_cqe *cqe = &ring->cq.cqes[*ring->cq.khead & ring->cq.ring_mask];
        struct ring_op *op = io_uring_cqe_get_data(cqe);
        int result = cqe->res;

        io_uring_cq_advance(ring, 1);
        if (op)
            op->done(op, result);
    }
}

static void alarm_rang(struct ring_op *op, int result)
{
    (void)result;
    container_of(op, struct worker, alarm)->alarm_due = NEVER;
}

/*
 * A timeout on each wait would start and cancel a kernel timer for every I/O. The alarm stands
 * across waits, and is only ever set earlier: ringing too soon costs one turn.
 */
static void set_alarm_by(struct worker *worker, uint64_t due)
{
    struct io_uring_sqe sqe = {0};

    if (due >= worker->alarm_due)
        return;
    worker->alarm_time = (struct __kernel_timespec){(long long)(due / SEC), (long long)(due % SEC)};
    if (worker->alarm_due == NEVER) {
        io_uring_prep_timeout(&sqe, &worker->alarm_time, 0, IORING_TIMEOUT_ABS);
        ring_queue(&worker->loop, &sqe, &worker->alarm);
    } else {
        io_uring_prep_timeout_update(&sqe, &worker->alarm_time, (uintptr_t)&worker->alarm,
                                     IORING_TIMEOUT_ABS);
        sqe.flags = IOSQE_CQE_SKIP_SUCCESS;
        ring_queue(&worker->loop, &sqe, NULL);
    }
    worker->alarm_due = due;
}

/*
 * From Linux 6.13 one call brings in only some of what has arrived. The flag can also stand with
 * nothing behind it.
 */
static void gather_the_rest(struct worker *worker, uint64_t due)
{
    struct io_uring *ring = &worker->ring;

    while ((IO_URING_READ_ONCE(*ring->sq.kflags) & IORING_SQ_TASKRUN) && due <= monotonic_now()) {
        unsigned before = io_uring_cq_ready(ring);

        enter(worker, IORING_ENTER_GETEVENTS, 0);
        if (io_uring_cq_ready(ring) == before)
            return;
    }
}

static void begin_wait(struct worker *worker)
{
    struct spin *spin = worker->loop.ios ? &worker->for_answer : &worker->for_work;
    bool adapts = worker->params.busy_poll == BUSY_POLL_AUTO;

    worker->loop.spinning = adapts ? spin_begin(spin) : worker->params.busy_poll > 0;
    worker->trying = adapts ? spin : NULL;
    worker->spin_began = 0;
}

/* The first turn is work, such as sending, and can be long. The wait is what follows it. */
static void review_spin(struct worker *worker, bool had_event)
{
    uint64_t lasted;

    if (!worker->spin_began) {
        worker->spin_began = had_event ? 0 : monotonic_now();
        return;
    }
    lasted = monotonic_now() - worker->spin_began;
    if (!had_event && lasted < (worker->trying ? SPIN_TIME : worker->params.busy_poll))
        return;
    if (worker->trying)
        spin_end(worker->trying, lasted);
    worker->loop.spinning = had_event; /* so that its handler asks for no interrupt */
}

/* The kernel flags what has arrived, so a turn that has nothing to do needs no system call. */
static bool ring_has_work(struct io_uring *ring)
{
    return io_uring_sq_ready(ring) > 0 ||
           (IO_URING_READ_ONCE(*ring->sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW));
}

static void run(struct worker *worker)
{
    struct loop *loop = &worker->loop;

    await_wake(&worker->wake_op, 0);
    while (!atomic_load(&worker->stopping)) {
        unsigned ios = loop->ios;
        uint64_t due = loop_turn(loop);
        bool may_sleep = due != 0 && !loop->spinning;
        bool had_event;

        polls_update(&worker->polls);
        if (may_sleep)
            set_alarm_by(worker, due);
        if (!loop->spinning || ring_has_work(&worker->ring))
            enter(worker, IORING_ENTER_GETEVENTS, may_sleep);
        ring_flush(loop);
        /* Before timers, so that an answer that is already here is not taken for a late one. */
        gather_the_rest(worker, due);
        /* A polled RDMA completion does not pass through the ring. */
        had_event = io_uring_cq_ready(&worker->ring) > 0 || loop->ios != ios;
        if (loop->spinning)
            review_spin(worker, had_event);
        run_completions(worker);
        if (had_event)
            begin_wait(worker);
        atomic_store_explicit(&worker->has_turned, true, memory_order_relaxed);
    }
    ring_flush(loop);
}

uint16_t ring_unprivileged(struct loop *worker)
{
    return worker_of(worker)->unprivileged;
}

/* On a thread of its own: RDMA descriptors refuse a thread whose credentials have ever changed. */
static void *register_unprivileged(void *context)
{
    struct worker *worker = context;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    int personality;

    if (syscall(SYS_capget, &header, sets) < 0)
        return NULL;
    sets[CAP_TO_INDEX(CAP_SYS_ADMIN)].effective &= ~(uint32_t)CAP_TO_MASK(CAP_SYS_ADMIN);
    if (syscall(SYS_capset, &header, sets) < 0)
        return NULL;
    personality = io_uring_register_personality(&worker->ring);
    worker->unprivileged = personality > 0 ? (uint16_t)personality : 0;
    return NULL;
}

/* Until then other threads may register with it. From then on it belongs to this one. */
static int enable_ring(struct worker *worker)
{
    pthread_t thread;
    int error = thread_start(&thread, NULL, register_unprivileged, worker);

    if (!error) {
        pthread_join(thread, NULL);
        error = io_uring_register((unsigned)worker->ring.ring_fd, IORING_REGISTER_ENABLE_RINGS,
                                  NULL, 0);
    }
    if (error)
        io_uring_queue_exit(&worker->ring);
    return error;
}

static int open_ring(struct worker *worker)
{
    struct io_uring_params params = {
        .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_CQSIZE |
                 IORING_SETUP_SUBMIT_ALL | IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_R_DISABLED,
        .cq_entries = COMPLETION_ENTRIES,
    };
    int error = io_uring_queue_init_params(SUBMISSION_ENTRIES, &worker->ring, &params);

    return error ? error : enable_ring(worker);
}

static void *worker_main(void *context)
{
    struct worker *worker = context;
    char name[16];
    int error;

    this_worker = worker;
    snprintf(name, sizeof(name), "nvpath-io%u", worker->params.index % WORKERS_MAX);
    pthread_setname_np(pthread_self(), name);
    thread_become_io_flusher();
    error = open_ring(worker);
    worker->start_error = error;
    sem_post(&worker->started);
    if (!error)
        run(worker);
    return NULL;
}

static int start_thread(struct worker *worker, struct cause *cause)
{
    int cpu = worker->params.cpu;
    cpu_set_t cpus;
    int error;

    CPU_ZERO(&cpus);
    if (cpu >= 0)
        CPU_SET((size_t)cpu, &cpus);
    error = thread_start(&worker->thread, cpu >= 0 ? &cpus : NULL, worker_main, worker);
    if (error == -EINVAL && cpu >= 0)
        return cause_set(cause, error,
                         "CPU %d is offline or not allowed for this process. Correct `cpus`", cpu);
    if (error)
        return cause_set(cause, error,
                         "cannot start a worker thread: %s. Raise the limits on tasks and locked "
                         "memory (TasksMax=, LimitMEMLOCK=)",
                         strerror(-error));
    while (sem_wait(&worker->started) < 0)
        continue;
    if (!worker->start_error)
        return 0;
    pthread_join(worker->thread, NULL);
    return ring_explain(worker->start_error, cause);
}

int worker_start(const struct worker_params *params, struct loop **ret_worker, struct cause *cause)
{
    struct worker *worker = calloc(1, sizeof(*worker));
    int error;

    if (!worker)
        return cause_set(cause, -ENOMEM, "out of memory");
    loop_init(&worker->loop, &worker_ops);
    worker->params = *params;
    worker->random = random_seed();
    worker->wake_op.done = await_wake;
    worker->alarm.done = alarm_rang;
    worker->alarm_due = NEVER;
    polls_init(&worker->polls, &worker->loop);
    atomic_init(&worker->has_turned, true);
    sem_init(&worker->started, 0, 0);
    worker->wake_fd = eventfd(0, EFD_CLOEXEC);
    if (worker->wake_fd < 0)
        error = cause_set(cause, -errno, "cannot make an eventfd: %m");
    else
        error = start_thread(worker, cause);
    if (error) {
        worker->start_error = error;
        worker_free(&worker->loop);
        return error;
    }
    *ret_worker = &worker->loop;
    return 0;
}

bool worker_stop(struct loop *loop)
{
    atomic_store(&worker_of(loop)->stopping, true);
    worker_wake(loop);
    return thread_join_within(worker_of(loop)->thread, STOP_TIMEOUT);
}

void worker_free(struct loop *loop)
{
    struct worker *worker = worker_of(loop);

    if (!worker->start_error)
        io_uring_queue_exit(&worker->ring);
    if (worker->wake_fd >= 0)
        close(worker->wake_fd);
    polls_done(&worker->polls);
    sem_destroy(&worker->started);
    loop_done(loop);
    free(worker);
}

bool worker_take_heartbeat(struct loop *loop)
{
    bool turned = atomic_exchange(&worker_of(loop)->has_turned, false);

    worker_wake(loop); /* an idle worker has to turn too */
    return turned;
}
