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

static uint64_t cpu_now(struct loop *loop)
{
    struct timespec now;

    bare_of(loop)->clock_reads++;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (uint64_t)now.tv_sec * SEC + (uint64_t)now.tv_nsec + bare_of(loop)->cpu_epoch;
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
    bare->ops = (struct loop_ops){.now = bare_now, .random = bare_random, .wake = bare_wake};
    loop_init(&bare->loop, &bare->ops);
    bare->random = random_seed();
    sem_init(&bare->mail, 0, 0);
}

void bare_loop_use_cpu_clock(struct bare_loop *bare)
{
    uint64_t used = cpu_now(&bare->loop);

    bare->cpu_epoch = monotonic_now() - used;
    bare->ops.now = cpu_now;
}

void bare_loop_sleep(struct bare_loop *bare, uint64_t due)
{
    struct timespec until = timespec_of(min_u64(due, monotonic_now() + 10 * MSEC));

    sem_clockwait(&bare->mail, CLOCK_MONOTONIC, &until);
}
