#include "tests/sim/scenario.h"

#include <stdlib.h>
#include <string.h>

static void fail_test(void)
{
    fail();
}

void scenario_select(void)
{
    const char *pattern = getenv("SIM_ONLY");

    if (pattern)
        cmocka_set_test_filter(pattern);
}

int scenario_setup(void **state)
{
    (void)state;
    sim_tracing = getenv("SIM_TRACE") != NULL;
    sim_on_failure = fail_test;
    memset(tallies, 0, sizeof(tallies));
    return 0;
}

int scenario_teardown(void **state)
{
    (void)state;
    world_destroy();
    return 0;
}

void scenario_start(struct setup made)
{
    world_create(&made);
    world_start();
}

void scenario_load(unsigned per_second)
{
    memset(workload.weights, 0, sizeof(workload.weights));
    workload.weights[IO_READ] = 70;
    workload.weights[IO_WRITE] = 30;
    workload.fua_odds = 0;
    workload.hot_percent = 0;
    workload.largest = 4 * KIB;
    workload.think_time = SEC * setup.workers * setup.depth / per_second;
    workload_run(NEVER);
}

void scenario_expect_timely_errors(uint64_t limit)
{
    workload.errors_expected = true;
    workload.troubled_until = sim_now() + 21 * limit;
    scenario_load(100);
    world_run(20 * limit);
    workload_run(0);
    assert_true(world_run_until(workload_is_idle, limit));
    assert_true(workload.errors > 10 * (uint64_t)setup.workers * setup.depth);
    assert_in_range(workload.longest, 1, limit);
}

void scenario_warm_up(void)
{
    workload_run(3000);
    world_await(workload_is_idle, MINUTE, "the load to end");
    world_run(SEC);
}

void scenario_rest(void)
{
    workload_run(0);
    world_await(workload_is_idle, MINUTE, "the load to end");
}

void scenario_write(uint64_t offset, uint64_t length)
{
    for (uint64_t at = 0; at < length; at += setup.buffer_size)
        while (!workload_issue(IO_WRITE, 0, offset + at, setup.buffer_size))
            world_run(MSEC);
    scenario_rest();
}

void scenario_land_late_write(uint64_t offset)
{
    medium_write(&target.medium, offset / setup.block_size, STAMP_ZERO, true);
    target.rotten = true;
    assert_false(scenario_copies_agree_at(offset));
    daemon_suspect(offset, 2 * (uint64_t)setup.block_size);
}

bool scenario_copies_agree_at(uint64_t offset)
{
    uint64_t block = offset / setup.block_size;

    return medium_read(&target.medium, block) == medium_read(&local_disk.medium, block);
}

bool scenario_local_flush_has_begun(void)
{
    return local_disk.flushes > 0;
}

static void note_failure(void *context, const struct cause *cause)
{
    *(bool *)context = cause != NULL;
}

void scenario_repair_from(enum side source, bool *failed)
{
    struct cause cause;

    thread_enter(agent.loops->control);
    assert_int_equal(mirror_verify(agent.volume, true, source, note_failure, failed, &cause), 0);
    thread_leave();
}
