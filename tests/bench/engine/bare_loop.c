#include "tests/bench/engine/bare_loop.h"

#include "agent/runtime/thread.h"

static struct bare_loop *bare_of(struct loop *loop)
{
    return container_of(loop, struct bare_loop, loop);
}

static uint64_t bare_now(struct loop *loop)
{
    bare_of(loop)->clock_reads++;
    return monotonic_now();
}

static uint64_t bare_random(struct loop *loop)
{
    return random_next(&bare_of(loop)->random);
}

static void bare_wake(struct loop *loop)
{
    sem_post(&bare_of(loop)->mail);
}

void bare_loop_init(struct bare_loop *bare)
{
    static const struct loop_ops ops = {.now = bare_now, .random = bare_random, .wake = bare_wake};

    loop_init(&bare->loop, &ops);
    list_init(&bare->arrivals);
    bare->random = random_seed();
    sem_init(&bare->mail, 0, 0);
}

void bare_loop_arrive(struct loop *loop, struct task *task)
{
    if (!list_linked(&task->link))
        list_append(&bare_of(loop)->arrivals, &task->link);
}

void bare_loop_turn(struct bare_loop *bare, uint64_t *due)
{
    if (list_empty(&bare->arrivals) && *due) {
        struct timespec until = timespec_of(min_u64(*due, monotonic_now() + 10 * MSEC));

        sem_clockwait(&bare->mail, CLOCK_MONOTONIC, &until);
    }
    while (!list_empty(&bare->arrivals)) {
        struct task *task = container_of(list_pop(&bare->arrivals), struct task, link);

        task->run(task);
    }
    *due = loop_turn(&bare->loop);
}
