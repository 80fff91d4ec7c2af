/* Early retries under a full queue, where credits and the budget run short. */
#include "tests/sim/scenario.h"

#define PORTS 4
/* Late, retried and answered: far below any timeout. */
#define UNNOTICED (50 * MSEC)

/* Each path is preferred to the next, so that retries meet them in that order. */
static void start_with_ranked_paths(void)
{
    struct setup made = setup_default();

    made.size = 64 * MIB;
    made.workers = 1;
    made.depth = SIM_DEPTH_MAX;
    made.ports = PORTS;
    scenario_start(made);
    for (unsigned port = 1; port < PORTS; port++)
        assert_true(operator_set_priority(port, port + 1));
    workload.hot_percent = 0;
    scenario_warm_up();
    workload.longest = 0;
}

/* Reads and writes alternate. Returns the offset after the last. */
static uint64_t issue_burst(unsigned count, uint64_t offset, uint32_t length)
{
    for (unsigned i = 0; i < count; i++, offset += length)
        assert_true(workload_issue(i % 2 ? IO_READ : IO_WRITE, 0, offset, length));
    return offset;
}

static void expect_answers_within(uint64_t limit)
{
    world_await(workload_is_idle, MINUTE, "the answers");
    assert_in_range(workload.longest, 1, limit);
    assert_int_equal(workload.errors, 0);
}

static void finish(void)
{
    for (unsigned port = 0; port < PORTS; port++)
        network_silence(port, 0);
    world_finish();
}

static void a_full_queue_leaves_dead_paths_behind(void **state)
{
    (void)state;
    for (unsigned dead = 1; dead < PORTS; dead++) {
        start_with_ranked_paths();
        for (unsigned port = 0; port < dead; port++)
            network_silence(port, SILENT_BOTH_WAYS);
        issue_burst(setup.depth, 0, 4 * KIB);
        expect_answers_within(UNNOTICED);
        finish();
        world_destroy();
    }
}

static void large_requests_reach_the_last_path(void **state)
{
    (void)state;
    start_with_ranked_paths();
    for (unsigned port = 0; port < PORTS - 1; port++)
        network_silence(port, SILENT_BOTH_WAYS);
    issue_burst(8, 0, 128 * KIB);
    expect_answers_within(UNNOTICED);
    finish();
}

static void a_second_fault_needs_no_budget(void **state)
{
    uint64_t offset;

    (void)state;
    start_with_ranked_paths();
    network_silence(0, SILENT_BOTH_WAYS);
    offset = issue_burst(setup.depth, 0, 4 * KIB);
    expect_answers_within(UNNOTICED);
    world_run(5 * SEC); /* the path is given up, but nothing earns the budget back */
    network_silence(1, SILENT_BOTH_WAYS);
    issue_burst(setup.depth, offset, 4 * KIB);
    expect_answers_within(250 * MSEC);
    finish();
}

static void a_request_that_is_slow_on_every_path_holds_up_no_other(void **state)
{
    uint64_t completed;

    (void)state;
    start_with_ranked_paths();
    completed = workload.completed;
    network_silence(0, SILENT_BOTH_WAYS);
    target.stragglers = PORTS;
    target.straggle = 10 * SEC;
    assert_true(workload_issue(IO_WRITE, 0, 0, 4 * KIB));
    world_run(setup.remote.retry_floor / 2); /* so that it is late first */
    for (uint64_t i = 1; i <= 8; i++)
        assert_true(workload_issue(IO_READ, 0, i * MIB, 4 * KIB));
    world_run(UNNOTICED);
    assert_int_equal(workload.completed - completed, 8);
    target.stragglers = 0;
    finish();
}

static void retries_that_the_other_paths_refuse_come_to_an_end(void **state)
{
    uint64_t retries;

    (void)state;
    start_with_ranked_paths();
    retries = world_remote().early_retries;
    network_silence(0, SILENT_BOTH_WAYS);
    target.media_errors = 100000;
    issue_burst(8, 0, 4 * KIB);
    world_run(SEC);
    assert_in_range(world_remote().early_retries - retries, 8, 2 * setup.depth);
    target.media_errors = 0;
    finish();
}

static void a_frozen_backend_gets_few_duplicates(void **state)
{
    uint64_t retries;

    (void)state;
    start_with_ranked_paths();
    retries = world_remote().early_retries;
    target_freeze(true);
    issue_burst(setup.depth / 2, 0, 4 * KIB);
    world_run(SEC);
    assert_int_equal(world_remote().early_retries - retries, PORTS - 1);
    target_freeze(false);
    expect_answers_within(2 * SEC);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_full_queue_leaves_dead_paths_behind),
        scenario(large_requests_reach_the_last_path),
        scenario(a_second_fault_needs_no_budget),
        scenario(a_request_that_is_slow_on_every_path_holds_up_no_other),
        scenario(retries_that_the_other_paths_refuse_come_to_an_end),
        scenario(a_frozen_backend_gets_few_duplicates),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
