#include "tests/sim/scheduler.h"

#include <errno.h>
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/report.h"

#define EVENTS_MAX 8192
/* So many turns of one thread with no pause between them mean that it spins. */
#define BUSY_TURNS_MAX 20000

struct thread {
    struct loop loop;
    struct event turn;
    uint64_t stalled_until;
    unsigned busy_turns;
    unsigned host;
};

struct machine {
    struct thread threads[1 + SIM_WORKERS_MAX];
    struct loops loops;
    bool running;
    uint64_t clock_lag;
    uint64_t clock_resumes;
};

struct pending_job {
    struct link link;
    struct event event;
    struct job *job;
    unsigned host;
    bool worked;
};

static struct {
    uint64_t now;
    uint64_t random;
    uint64_t order;
    uint64_t digest;
    uint64_t stalls_end;
    size_t count;
    struct event *heap[EVENTS_MAX]; /* from 1 */

    struct machine machines[HOSTS_MAX];
    struct loop *current;
    struct link jobs;
    uint64_t job_delay;
} sim;

void scheduler_reset(uint64_t seed)
{
    memset(&sim, 0, sizeof(sim));
    sim.now = SEC;
    sim.random = seed * UINT64_C(0xd1342543de82ef95);
    list_init(&sim.jobs);
}

uint64_t sim_now(void)
{
    return sim.now;
}

uint64_t sim_digest(void)
{
    return sim.digest;
}

/* SplitMix64. */
static uint64_t random_next(void)
{
    uint64_t value = sim.random += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

uint64_t random_between(uint64_t low, uint64_t high)
{
    return low + random_next() % (high - low + 1);
}

uint64_t random_scale(uint64_t low, uint64_t high)
{
    uint64_t doublings = (uint64_t)(63 - __builtin_clzll(high / low));
    uint64_t top = high >> random_between(0, doublings);

    return random_between(max_u64(low, top / 2), top);
}

unsigned random_below(unsigned limit)
{
    return (unsigned)(random_next() % limit);
}

bool one_in(unsigned odds)
{
    return random_below(odds) == 0;
}

static bool earlier(const struct event *a, const struct event *b)
{
    return a->due != b->due ? a->due < b->due : a->order < b->order;
}

static void place(struct event *event, size_t position)
{
    sim.heap[position] = event;
    event->position = position;
}

static void settle(struct event *event, size_t at)
{
    for (; at > 1 && earlier(event, sim.heap[at / 2]); at /= 2)
        place(sim.heap[at / 2], at);
    for (size_t child = 2 * at; child <= sim.count; at = child, child *= 2) {
        if (child < sim.count && earlier(sim.heap[child + 1], sim.heap[child]))
            child++;
        if (!earlier(sim.heap[child], event))
            break;
        place(sim.heap[child], at);
    }
    place(event, at);
}

void event_cancel(struct event *event)
{
    struct event *last;

    if (!event->position)
        return;
    last = sim.heap[sim.count--];
    if (last != event)
        settle(last, event->position);
    event->position = 0;
}

void event_after(struct event *event, uint64_t delay)
{
    if (!event->position && sim.count + 1 == EVENTS_MAX)
        sim_fail("too many events at once");
    event->due = sim.now + delay;
    event->order = sim.order++;
    settle(event, event->position ? event->position : ++sim.count);
}

static struct thread *thread_of(const struct loop *loop)
{
    return container_of(loop, struct thread, loop);
}

uint64_t host_now(unsigned host)
{
    const struct machine *machine = &sim.machines[host];

    return max_u64(sim.now, machine->clock_resumes) - machine->clock_lag;
}

unsigned running_host(void)
{
    return sim.current ? thread_of(sim.current)->host : 0;
}

static void turn_within(struct thread *thread, uint64_t delay)
{
    if (!thread->turn.position || thread->turn.due > sim.now + delay)
        event_after(&thread->turn, delay);
}

static void take_turn(struct event *event)
{
    struct thread *thread = container_of(event, struct thread, turn);
    uint64_t due = loop_turn(&thread->loop);
    uint64_t now = host_now(thread->host);

    thread->busy_turns = due <= now ? thread->busy_turns + 1 : 0;
    if (thread->busy_turns > BUSY_TURNS_MAX)
        sim_fail("thread %td spins", thread - sim.machines[thread->host].threads);
    if (due != NEVER)
        turn_within(thread, max_u64(due, now) - now + random_between(1, 5 * USEC));
}

void thread_enter(struct loop *loop)
{
    sim.current = loop;
}

void thread_leave(void)
{
    turn_within(thread_of(sim.current), random_between(0, 2 * USEC));
    sim.current = NULL;
}

void thread_expect(const struct loop *loop, const char *what)
{
    if (sim.current != loop && sim.machines[thread_of(loop)->host].running)
        sim_fail("%s ran on the wrong thread", what);
}

/* One real thread would hide the races that these calls cause on another thread's loop. */
void real_loop_defer(struct loop *loop, struct task *task) __asm__("__real_loop_defer");
void wrap_loop_defer(struct loop *loop, struct task *task) __asm__("__wrap_loop_defer");
void real_loop_timer_set(struct loop *loop, struct timer *timer,
                         uint64_t due) __asm__("__real_loop_timer_set");
void wrap_loop_timer_set(struct loop *loop, struct timer *timer,
                         uint64_t due) __asm__("__wrap_loop_timer_set");

void wrap_loop_defer(struct loop *loop, struct task *task)
{
    thread_expect(loop, "loop_defer");
    real_loop_defer(loop, task);
}

void wrap_loop_timer_set(struct loop *loop, struct timer *timer, uint64_t due)
{
    thread_expect(loop, "loop_timer_set");
    real_loop_timer_set(loop, timer, due);
}

bool sim_step(uint64_t limit)
{
    struct event *event = sim.count ? sim.heap[1] : NULL;
    struct thread *thread;

    if (!event || event->due > limit) {
        sim.now = max_u64(sim.now, limit);
        return false;
    }
    sim.now = event->due;
    sim.digest = sim.digest * 31 + sim.now;
    event_cancel(event);
    if (!event->loop) {
        event->fire(event);
        return true;
    }
    thread = thread_of(event->loop);
    if (thread->stalled_until > sim.now) {
        event_after(event, thread->stalled_until - sim.now);
        return true;
    }
    thread_enter(event->loop);
    event->fire(event);
    if (event == &thread->turn)
        sim.current = NULL;
    else
        thread_leave();
    return true;
}

static uint64_t thread_now(struct loop *loop)
{
    return host_now(thread_of(loop)->host);
}

static uint64_t thread_random(struct loop *loop)
{
    (void)loop;
    return random_next();
}

static void thread_wake(struct loop *loop)
{
    turn_within(thread_of(loop), random_scale(USEC, one_in(50) ? MSEC : 30 * USEC));
}

static int thread_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    (void)loop;
    (void)watch;
    (void)events;
    return -EOPNOTSUPP;
}

static void drop_job(struct pending_job *pending)
{
    event_cancel(&pending->event);
    list_remove(&pending->link);
    sim_free(pending);
}

static uint64_t job_delay(void)
{
    return random_scale(20 * USEC, MSEC) + random_between(0, sim.job_delay / 2);
}

static void advance_job(struct event *event)
{
    struct pending_job *pending = container_of(event, struct pending_job, event);

    if (pending->worked) {
        loop_post(pending->job->origin, &pending->job->done);
        drop_job(pending);
        return;
    }
    pending->worked = true;
    pending->job->work(pending->job);
    event_after(event, job_delay());
}

static void thread_offload(struct loop *loop, struct job *job)
{
    struct pending_job *pending = sim_alloc(sizeof(*pending));

    thread_expect(loop, "loop_offload");
    pending->job = job;
    pending->host = thread_of(loop)->host;
    pending->event.fire = advance_job;
    list_append(&sim.jobs, &pending->link);
    event_after(&pending->event, job_delay());
}

const struct loops *threads_start(unsigned host, unsigned workers)
{
    static const struct loop_ops ops = {thread_now, thread_random, thread_wake, thread_watch,
                                        thread_offload};
    struct machine *machine = &sim.machines[host];

    machine->running = true;
    machine->loops = (struct loops){.control = &machine->threads[0].loop, .worker_count = workers};
    for (unsigned i = 0; i <= workers; i++) {
        struct thread *thread = &machine->threads[i];

        *thread = (struct thread){.turn = {.loop = &thread->loop, .fire = take_turn}, .host = host};
        loop_init(&thread->loop, &ops);
        if (i > 0)
            machine->loops.workers[i - 1] = &thread->loop;
    }
    return &machine->loops;
}

void threads_join(unsigned host)
{
    sim.machines[host].running = false;
}

unsigned threads_end(unsigned host)
{
    struct machine *machine = &sim.machines[host];
    unsigned left = 0;

    list_each_safe (struct pending_job, job, &sim.jobs) {
        if (job->host == host) {
            drop_job(job);
            left++;
        }
    }
    if (machine->clock_resumes > sim.now) {
        machine->clock_lag -= machine->clock_resumes - sim.now;
        machine->clock_resumes = sim.now;
    }
    for (unsigned i = 0; i <= machine->loops.worker_count; i++) {
        struct thread *thread = &machine->threads[i];

        left += !list_empty(&thread->loop.inbox);
        left += !list_empty(&thread->loop.deferred);
        left += !list_empty(&thread->loop.timers);
        loop_done(&thread->loop);
    }
    for (size_t i = sim.count; i > 0; i--) {
        if (sim.heap[i]->loop && thread_of(sim.heap[i]->loop)->host == host) {
            event_cancel(sim.heap[i]);
            i = sim.count + 1;
        }
    }
    return left;
}

void thread_stall(struct loop *loop, uint64_t duration)
{
    struct thread *thread = thread_of(loop);

    thread->stalled_until = max_u64(thread->stalled_until, sim.now + duration);
    sim.stalls_end = max_u64(sim.stalls_end, thread->stalled_until);
}

void threads_pause(unsigned host, uint64_t duration, bool clock_stops)
{
    struct machine *machine = &sim.machines[host];

    for (unsigned i = 0; i <= machine->loops.worker_count; i++)
        thread_stall(&machine->threads[i].loop, duration);
    if (clock_stops) {
        machine->clock_lag += duration;
        machine->clock_resumes = sim.now + duration;
    }
}

uint64_t thread_stalls_end(void)
{
    return sim.stalls_end;
}

void threads_slow_jobs(uint64_t delay)
{
    sim.job_delay = delay;
}
