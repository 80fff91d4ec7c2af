#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/runtime/files.h"
#include "agent/runtime/helpers.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/runtime.h"
#include "agent/runtime/thread.h"
#include "policy/spin.h"

#define STUCK_JOBS 8
#define MANY_OPERATIONS 10000
#define CROWD 100
#define STREAM_BYTES 20000

/* Callbacks only record, since cmocka can fail a test on its own thread alone. */
static struct scene {
    struct runtime *runtime;
    struct loop *control;
    struct loop *loop; /* the one under test */
    struct task begin;
    struct task end;
    struct timer timers[3];
    struct watch watches[2];
    struct ring_op op;
    struct job jobs[STUCK_JOBS + 1];
    int sockets[2];
    sem_t gate;
    unsigned count;
    unsigned seen;
    uint64_t began;
    bool wrong;
} scene;

static void quit(struct task *task)
{
    (void)task;
    runtime_quit(scene.runtime);
}

static void finish(void)
{
    loop_post(scene.control, &scene.end);
}

static void play(void (*begin)(struct task *task))
{
    task_init(&scene.begin, begin);
    loop_post(scene.loop, &scene.begin);
    runtime_run(scene.runtime);
    assert_false(scene.wrong);
}

static int set_up(struct runtime_params params)
{
    struct cause cause;

    alarm(60);
    scene = (struct scene){0};
    if (runtime_create(&params, &scene.runtime, &cause) < 0)
        fail_msg("%s", cause.text);
    scene.control = runtime_loops(scene.runtime)->control;
    scene.loop = params.workers ? runtime_loops(scene.runtime)->workers[0] : scene.control;
    task_init(&scene.end, quit);
    sem_init(&scene.gate, 0, 0);
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, scene.sockets);
}

static int on_control(void **state)
{
    (void)state;
    return set_up((struct runtime_params){0});
}

static int on_worker(void **state)
{
    (void)state;
    return set_up((struct runtime_params){.workers = 2});
}

static int on_spinning_worker(void **state)
{
    (void)state;
    return set_up((struct runtime_params){.workers = 1, .busy_poll = 5 * MSEC});
}

static int on_adapting_worker(void **state)
{
    (void)state;
    return set_up((struct runtime_params){.workers = 1, .busy_poll = BUSY_POLL_AUTO});
}

static int tear_down(void **state)
{
    (void)state;
    runtime_free(scene.runtime);
    close(scene.sockets[0]);
    close(scene.sockets[1]);
    return 0;
}

static void fire_in_turn(struct timer *timer)
{
    scene.wrong |= timer != &scene.timers[scene.count++];
    scene.wrong |= loop_now(scene.loop) < scene.began + scene.count * 4 * MSEC;
    if (scene.count == ARRAY_SIZE(scene.timers))
        finish();
}

static void set_timers(struct task *task)
{
    (void)task;
    scene.began = loop_now(scene.loop);
    for (size_t i = ARRAY_SIZE(scene.timers); i > 0; i--) {
        timer_init(&scene.timers[i - 1], fire_in_turn);
        loop_timer_set(scene.loop, &scene.timers[i - 1], scene.began + i * 4 * MSEC);
    }
}

static void timers_fire_in_order_and_never_early(void **state)
{
    (void)state;
    play(set_timers);
}

static void read_one_byte(struct watch *watch, unsigned events)
{
    char byte;

    scene.wrong |= events != POLLIN || read(watch->fd, &byte, 1) != 1;
    if (++scene.count == 5) {
        loop_watch(scene.loop, watch, 0);
        finish();
    }
}

static void watch_for_input(struct task *task)
{
    (void)task;
    scene.watches[0] = (struct watch){.fd = scene.sockets[0], .ready = read_one_byte};
    scene.wrong |= loop_watch(scene.loop, &scene.watches[0], POLLIN) != 0;
}

static void a_watch_repeats_while_data_is_left(void **state)
{
    (void)state;
    assert_int_equal(write(scene.sockets[1], "12345", 5), 5);
    play(watch_for_input);
}

static void note_spinning(struct watch *watch, unsigned events)
{
    scene.seen += scene.loop->spinning;
    read_one_byte(watch, events);
}

static void watch_while_spinning(struct task *task)
{
    watch_for_input(task);
    scene.watches[0].ready = note_spinning;
}

static void a_handler_knows_that_its_worker_spins(void **state)
{
    (void)state;
    assert_int_equal(write(scene.sockets[1], "12345", 5), 5);
    play(watch_while_spinning);
    assert_in_range(scene.seen, 4, 5);
}

static void finish_by_timer(struct timer *timer)
{
    (void)timer;
    finish();
}

static struct watch crowd[CROWD];

static void count_in(struct watch *watch, unsigned events)
{
    (void)events;
    scene.count++;
    loop_watch(scene.loop, watch, 0);
}

static void take_the_count(struct timer *timer)
{
    (void)timer;
    scene.seen = scene.count;
    finish();
}

/* A task, since it runs after this turn's timers. */
static void ready_the_crowd(struct task *task)
{
    (void)task;
    for (unsigned i = 0; i < CROWD; i++)
        scene.wrong |= eventfd_write(crowd[i].fd, 1) != 0;
    timer_init(&scene.timers[1], take_the_count);
    loop_timer_set(scene.loop, &scene.timers[1], 0);
}

static void defer_the_crowd(struct timer *timer)
{
    (void)timer;
    task_init(&scene.begin, ready_the_crowd);
    loop_defer(scene.loop, &scene.begin);
}

static void watch_the_crowd(struct task *task)
{
    (void)task;
    for (unsigned i = 0; i < CROWD; i++)
        scene.wrong |= loop_watch(scene.loop, &crowd[i], POLLIN) != 0;
    timer_init(&scene.timers[0], defer_the_crowd);
    loop_timer_set(scene.loop, &scene.timers[0], loop_now(scene.loop) + 10 * MSEC);
}

static void all_that_has_arrived_is_seen_before_a_timer(void **state)
{
    (void)state;
    for (unsigned i = 0; i < CROWD; i++)
        crowd[i] = (struct watch){.fd = eventfd(0, EFD_CLOEXEC), .ready = count_in};
    play(watch_the_crowd);
    assert_int_equal(scene.seen, CROWD);
    for (unsigned i = 0; i < CROWD; i++)
        close(crowd[i].fd);
}

static void remove_both(struct watch *watch, unsigned events)
{
    (void)watch;
    scene.count++;
    scene.seen |= events;
    loop_watch(scene.loop, &scene.watches[0], 0);
    loop_watch(scene.loop, &scene.watches[1], 0);
    memset(scene.watches, 0xff, sizeof(scene.watches));
    timer_init(&scene.timers[0], finish_by_timer);
    loop_timer_set(scene.loop, &scene.timers[0], loop_now(scene.loop) + 10 * MSEC);
}

static void watch_both(struct task *task)
{
    (void)task;
    for (size_t i = 0; i < 2; i++) {
        scene.watches[i] = (struct watch){.fd = scene.sockets[i], .ready = remove_both};
        loop_watch(scene.loop, &scene.watches[i], POLLOUT);
    }
}

static void a_removed_watch_is_not_called_though_ready(void **state)
{
    (void)state;
    play(watch_both);
    assert_int_equal(scene.count, 1);
}

static void widen(struct timer *timer)
{
    (void)timer;
    loop_watch(scene.loop, &scene.watches[0], POLLIN | POLLOUT);
}

static void watch_then_widen(struct task *task)
{
    (void)task;
    scene.watches[0] = (struct watch){.fd = scene.sockets[0], .ready = remove_both};
    loop_watch(scene.loop, &scene.watches[0], POLLIN);
    timer_init(&scene.timers[1], widen);
    loop_timer_set(scene.loop, &scene.timers[1], loop_now(scene.loop) + 5 * MSEC);
}

static void a_sleeping_watch_can_be_widened(void **state)
{
    (void)state;
    play(watch_then_widen);
    assert_int_equal(scene.seen, POLLOUT);
}

static uint8_t stream_byte(unsigned offset)
{
    return (uint8_t)(offset % 251);
}

static void take_stream(struct watch *watch, const uint8_t *bytes, int size)
{
    for (int i = 0; i < size; i++)
        scene.wrong |= bytes[i] != stream_byte(scene.count++);
    if (size > 0)
        return;
    scene.wrong |= size < 0;
    timer_stop(&scene.timers[0]);
    loop_watch(scene.loop, watch, 0);
    finish();
}

static void stream_was_read(struct watch *watch, const uint8_t *bytes, int size)
{
    scene.seen++;
    scene.wrong |= size > (int)watch->read_ahead;
    take_stream(watch, bytes, size);
}

static void stream_is_ready(struct watch *watch, unsigned events)
{
    uint8_t bytes[5];

    loop_watch(scene.loop, watch, POLLIN);
    if (events & ~(unsigned)POLLOUT)
        take_stream(watch, bytes, (int)read(watch->fd, bytes, sizeof(bytes)));
}

/* Widening withdraws a receive that may have its bytes already. */
static void widen_again_and_again(struct timer *timer)
{
    loop_watch(scene.loop, &scene.watches[0], POLLIN | POLLOUT);
    loop_timer_set(scene.loop, timer, loop_now(scene.loop) + 200 * USEC);
}

static void watch_stream(struct task *task)
{
    (void)task;
    scene.watches[0] = (struct watch){.fd = scene.sockets[0],
                                      .ready = stream_is_ready,
                                      .received = stream_was_read,
                                      .read_ahead = 7};
    loop_watch(scene.loop, &scene.watches[0], POLLIN);
    timer_init(&scene.timers[0], widen_again_and_again);
    loop_timer_set(scene.loop, &scene.timers[0], loop_now(scene.loop) + MSEC);
}

static void *write_stream(void *context)
{
    for (unsigned sent = 0; sent < STREAM_BYTES;) {
        uint8_t byte = stream_byte(sent);

        if (write(scene.sockets[1], &byte, 1) != 1 || ++sent % 40 == 0)
            thread_sleep(50 * USEC);
    }
    shutdown(scene.sockets[1], SHUT_WR);
    return context;
}

static void reading_ahead_keeps_every_byte_in_order(void **state)
{
    pthread_t writer;

    (void)state;
    assert_int_equal(thread_start(&writer, NULL, write_stream, NULL), 0);
    play(watch_stream);
    pthread_join(writer, NULL);
    assert_int_equal(scene.count, STREAM_BYTES);
    assert_int_equal(scene.seen > 0, scene.loop != scene.control);
}

static void wait_at_gate(struct job *job)
{
    (void)job;
    while (sem_wait(&scene.gate) < 0)
        continue;
}

static void open_gate(struct job *job)
{
    sigset_t blocked;

    (void)job;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    scene.wrong |= !sigismember(&blocked, SIGTERM);
    for (size_t i = 0; i < STUCK_JOBS; i++)
        sem_post(&scene.gate);
}

static void count_job(struct task *task)
{
    (void)task;
    if (++scene.count == ARRAY_SIZE(scene.jobs))
        finish();
}

static void offload_all(struct task *task)
{
    (void)task;
    for (size_t i = 0; i <= STUCK_JOBS; i++)
        loop_offload(scene.loop, &scene.jobs[i], i < STUCK_JOBS ? wait_at_gate : open_gate,
                     count_job);
}

static void stuck_jobs_delay_no_other(void **state)
{
    (void)state;
    play(offload_all);
}

static size_t count_threads(void)
{
    glob_t found;
    size_t count;

    assert_true(list_paths(&found, "/proc/self/task/*"));
    count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void do_nothing(struct job *job)
{
    (void)job;
}

static void quit_after_all(struct task *task)
{
    if (--scene.count == 0)
        quit(task);
}

static void help_with(struct helpers *helpers, struct job *job, void (*work)(struct job *job))
{
    *job = (struct job){.work = work, .origin = scene.control};
    task_init(&job->done, quit_after_all);
    scene.count++;
    helpers_run(helpers, job);
}

static void a_trickle_of_jobs_does_not_keep_the_threads_of_a_burst(void **state)
{
    uint64_t given_up = monotonic_now() + 20 * SEC;
    size_t before = count_threads();
    struct helpers *helpers;

    (void)state;
    assert_int_equal(helpers_create(500 * MSEC, &helpers), 0);
    for (size_t i = 0; i <= STUCK_JOBS; i++)
        help_with(helpers, &scene.jobs[i], i < STUCK_JOBS ? wait_at_gate : open_gate);
    runtime_run(scene.runtime);
    while (count_threads() > before + 1 && monotonic_now() < given_up) {
        help_with(helpers, &scene.jobs[0], do_nothing);
        runtime_run(scene.runtime);
        thread_sleep(MSEC);
    }
    assert_true(monotonic_now() < given_up);
    helpers_close(helpers);
}

static void dawdle(struct job *job)
{
    (void)job;
    thread_sleep(20 * MSEC);
}

static void slow_jobs_are_finished_before_the_end(void **state)
{
    (void)state;
    for (size_t i = 0; i < STUCK_JOBS; i++)
        loop_offload(scene.control, &scene.jobs[i], dawdle, count_job);
    runtime_finish_jobs(scene.runtime, 30 * SEC);
    assert_int_equal(scene.count, STUCK_JOBS);
}

static void never_return(struct job *job)
{
    (void)job;
    sem_post(&scene.gate);
    for (;;)
        pause();
}

static void a_stuck_job_does_not_hold_up_the_end(void **state)
{
    static struct job job;

    (void)state;
    loop_offload(scene.control, &job, never_return, count_job);
    wait_at_gate(NULL);
    runtime_finish_jobs(scene.runtime, 10 * MSEC);
    runtime_free(scene.runtime);
    scene.runtime = NULL;
    assert_int_equal(scene.count, 0);
}

static void count_operation(struct ring_op *op, int result)
{
    (void)op;
    scene.wrong |= result != 0 || !scene.seen;
    if (++scene.count == MANY_OPERATIONS)
        finish();
}

static void flood_ring(struct task *task)
{
    const struct io_uring_sqe nothing = {.opcode = IORING_OP_NOP};

    (void)task;
    scene.op.done = count_operation;
    for (size_t i = 0; i < MANY_OPERATIONS; i++)
        ring_queue(scene.loop, &nothing, &scene.op);
    scene.seen = 1;
}

static void more_operations_than_the_ring_holds_all_complete(void **state)
{
    (void)state;
    play(flood_ring);
}

static void block_worker(struct task *task)
{
    (void)task;
    finish();
    wait_at_gate(NULL);
}

static void the_heartbeat_tells_stuck_from_idle(void **state)
{
    (void)state;
    play(block_worker);
    runtime_stuck_worker(scene.runtime);
    while (runtime_stuck_worker(scene.runtime) != 0)
        thread_sleep(5 * MSEC);
    sem_post(&scene.gate);
    for (unsigned healthy = 0; healthy < 3; thread_sleep(5 * MSEC))
        healthy += runtime_stuck_worker(scene.runtime) == -1;
}

static void a_missing_cpu_is_named(void **state)
{
    struct runtime *runtime;
    struct cause cause;
    cpu_set_t cpus;

    (void)state;
    CPU_ZERO(&cpus);
    CPU_SET(CPU_SETSIZE - 1, &cpus);
    assert_int_equal(
        runtime_create(&(struct runtime_params){.workers = 1, .cpus = &cpus}, &runtime, &cause),
        -EINVAL);
    assert_non_null(strstr(cause.text, "CPU 1023"));
}

static void *await_release(void *release)
{
    sem_wait(release);
    return NULL;
}

static void confining_moves_threads_that_already_run(void **state)
{
    cpu_set_t all, one, seen;
    pthread_t thread;
    sem_t release;

    (void)state;
    assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
    CPU_ZERO(&one);
    assert_int_equal(threads_confine(&one), -EINVAL);
    CPU_SET((size_t)sched_getcpu(), &one);
    sem_init(&release, 0, 0);
    assert_int_equal(thread_start(&thread, NULL, await_release, &release), 0);
    assert_int_equal(threads_confine(&one), 0);
    assert_int_equal(pthread_getaffinity_np(thread, sizeof(seen), &seen), 0);
    assert_int_equal(threads_confine(&all), 0);
    sem_post(&release);
    pthread_join(thread, NULL);
    assert_true(CPU_EQUAL(&seen, &one));
}

#define ON(place, test)                                                                            \
    {                                                                                              \
#test " " #place, test, place, tear_down, NULL                                             \
    }
#define ON_EVERY_LOOP(test)                                                                        \
    ON(on_control, test), ON(on_worker, test), ON(on_spinning_worker, test),                       \
        ON(on_adapting_worker, test)

static void sleep_briefly(struct job *job)
{
    (void)job;
    thread_sleep(20 * MSEC);
}

static void fire_again_then_offload(struct timer *timer)
{
    if (scene.count++ == 0)
        loop_timer_set(scene.control, timer, loop_now(scene.control) + 1);
    else
        loop_offload(scene.control, &scene.jobs[0], sleep_briefly, quit);
}

static void begin_with_an_overdue_timer(struct task *task)
{
    (void)task;
    timer_init(&scene.timers[0], fire_again_then_offload);
    loop_timer_set(scene.control, &scene.timers[0], 0);
}

static void mail_is_heard_after_an_overdue_timer(void **state)
{
    (void)state;
    scene.watches[0] = (struct watch){.fd = scene.sockets[0]};
    assert_int_equal(loop_watch(scene.control, &scene.watches[0], POLLIN), 0);
    play(begin_with_an_overdue_timer);
    assert_int_equal(scene.count, 2);
    assert_int_equal(loop_watch(scene.control, &scene.watches[0], 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_EVERY_LOOP(timers_fire_in_order_and_never_early),
        ON_EVERY_LOOP(a_watch_repeats_while_data_is_left),
        ON(on_spinning_worker, a_handler_knows_that_its_worker_spins),
        ON_EVERY_LOOP(a_removed_watch_is_not_called_though_ready),
        ON_EVERY_LOOP(a_sleeping_watch_can_be_widened),
        ON_EVERY_LOOP(reading_ahead_keeps_every_byte_in_order),
        ON_EVERY_LOOP(stuck_jobs_delay_no_other),
        ON(on_worker, more_operations_than_the_ring_holds_all_complete),
        ON(on_worker, all_that_has_arrived_is_seen_before_a_timer),
        ON(on_worker, the_heartbeat_tells_stuck_from_idle),
        ON(on_control, a_trickle_of_jobs_does_not_keep_the_threads_of_a_burst),
        ON(on_control, slow_jobs_are_finished_before_the_end),
        ON(on_control, a_stuck_job_does_not_hold_up_the_end),
        cmocka_unit_test(a_missing_cpu_is_named),
        cmocka_unit_test(confining_moves_threads_that_already_run),
        ON(on_control, mail_is_heard_after_an_overdue_timer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
