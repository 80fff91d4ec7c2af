/* A mirror whose remote has fenced blocks just when the local copy cannot stand in. */
#include "tests/sim/scenario.h"

static void start_unable_to_demote(void)
{
    struct setup made = setup_mirrored(4 * MIB);

    made.workers = 1;
    made.depth = SIM_DEPTH_MAX;
    scenario_start(made);
    scenario_write(0, setup.buffer_size);
    store.error_odds = 1;
    workload.troubled_until = sim_now() + MINUTE; /* a write may wait for the next failed record */
    workload.errors_expected = true;
}

static void fence_the_first_block(uint64_t fenced_for)
{
    uint64_t errors = workload.errors;

    target.delay = fenced_for;
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    target.delay = 0;
    assert_int_equal(workload.errors, errors + 1);
}

static void fence_a_block_while_the_local_copy_is_in_doubt(uint64_t fenced_for)
{
    start_unable_to_demote();
    local_disk.failing_ops = 1U << IO_FLUSH;
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    fence_the_first_block(fenced_for);
}

static void a_fenced_read_beside_a_doubted_local_copy_has_a_deadline(void **state)
{
    (void)state;
    fence_a_block_while_the_local_copy_is_in_doubt(HOUR);
    workload.troubled_until = sim_now() + HOUR;
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, setup.remote.no_path_timeout + MINUTE));
    assert_int_equal(workload.errors, 3);
}

static void a_fenced_read_is_served_while_the_local_copy_is_in_doubt(void **state)
{
    (void)state;
    fence_a_block_while_the_local_copy_is_in_doubt(5 * SEC);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, 10 * SEC));
    assert_int_equal(workload.errors, 2);
    store.error_odds = 0;
    local_disk.failing_ops = 0;
    world_finish();
}

static void a_fenced_read_returns_to_the_remote_when_the_local_disk_hangs(void **state)
{
    (void)state;
    start_unable_to_demote();
    local_disk.failing_ops = 1U << IO_WRITE;
    assert_true(workload_issue(IO_WRITE, 0, 8192, 4096));
    scenario_rest();
    local_disk.failing_ops = 0;
    fence_the_first_block(5 * SEC);
    local_disk_hang(true);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    world_run(100 * MSEC);
    store.error_odds = 0;
    assert_true(world_run_until(workload_is_idle, 20 * SEC));
    assert_int_equal(workload.errors, 2);
    local_disk_hang(false);
    world_finish();
}

static void a_fenced_read_outlasts_the_fence_when_a_complete_local_disk_hangs(void **state)
{
    (void)state;
    start_unable_to_demote();
    fence_the_first_block(5 * SEC);
    local_disk_hang(true);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, 10 * SEC));
    assert_int_equal(workload.errors, 1);
    store.error_odds = 0;
    local_disk_hang(false);
    world_finish();
}

static void a_fenced_read_outlasts_the_fence_when_the_local_disk_fails_it(void **state)
{
    (void)state;
    start_unable_to_demote();
    fence_the_first_block(5 * SEC);
    local_disk.failing_ops = 1U << IO_READ;
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, 10 * SEC));
    assert_int_equal(workload.errors, 1);
    store.error_odds = 0;
    local_disk.failing_ops = 0;
    world_finish();
}

static void fill_the_queue_with_reads_of_the_first_block(void)
{
    for (unsigned i = 0; i < setup.depth; i++)
        assert_true(workload_issue(IO_READ, 0, 0, 4096));
}

static void a_full_queue_of_fenced_reads_does_not_run_out_of_buffers(void **state)
{
    (void)state;
    for (int hangs = 0; hangs < 2; hangs++) {
        start_unable_to_demote();
        fence_the_first_block(HOUR);
        /* The fence now ends by its timer, and no answer brings a buffer back. */
        target_crash();
        target.down = false;
        world_run(3 * SEC);
        assert_int_equal(world_remote().fenced_bytes, 4096);
        local_disk_hang(hangs);
        local_disk.failing_ops = 1U << IO_READ;
        fill_the_queue_with_reads_of_the_first_block();
        assert_true(world_run_until(workload_is_idle, 20 * SEC));
        assert_int_equal(workload.errors, 1);
        store.error_odds = 0;
        local_disk.failing_ops = 0;
        local_disk_hang(false);
        world_finish();
        world_destroy();
    }
}

static void a_full_queue_of_fenced_reads_fails_in_time_beside_a_hung_local_disk(void **state)
{
    (void)state;
    start_unable_to_demote();
    fence_the_first_block(HOUR);
    workload.troubled_until = sim_now() + HOUR;
    local_disk_hang(true);
    fill_the_queue_with_reads_of_the_first_block();
    assert_true(world_run_until(workload_is_idle, setup.remote.no_path_timeout + MINUTE));
    assert_int_equal(workload.errors, 1 + setup.depth);
}

/* The early retry wins, so both copies stay complete. */
static void fence_the_first_block_on_a_silent_path(void)
{
    scenario_start(setup_mirrored(4 * MIB));
    scenario_write(0, setup.buffer_size);
    assert_true(operator_set_priority(1, 2));
    world_run(SEC);
    network_silence(0, SILENT_BOTH_WAYS);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    assert_int_equal(world_remote().fenced_bytes, 4096);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    workload.troubled_until = sim_now() + MINUTE;
}

static void a_fenced_write_outlasts_the_fence_when_the_local_disk_hangs(void **state)
{
    (void)state;
    fence_the_first_block_on_a_silent_path();
    local_disk_hang(true);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, 15 * SEC));
    assert_int_equal(workload.errors, 0);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    network_silence(0, 0);
    local_disk_hang(false);
    world_finish();
}

static void a_fence_beside_a_slow_local_disk_is_no_fault_of_the_remote(void **state)
{
    (void)state;
    /* The local disk answers at each moment around a new attempt on the remote. */
    for (uint64_t delay = 300 * MSEC; delay < 450 * MSEC; delay += 10 * MSEC) {
        fence_the_first_block_on_a_silent_path();
        local_disk.delay = delay;
        assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
        scenario_rest();
        assert_int_equal(workload.errors, 0);
        assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
        assert_int_equal(world_mirror().remote_faults, 0);
        network_silence(0, 0);
        local_disk.delay = 0;
        world_finish();
        world_destroy();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_fenced_read_beside_a_doubted_local_copy_has_a_deadline),
        scenario(a_fenced_read_is_served_while_the_local_copy_is_in_doubt),
        scenario(a_fenced_read_returns_to_the_remote_when_the_local_disk_hangs),
        scenario(a_fenced_read_outlasts_the_fence_when_a_complete_local_disk_hangs),
        scenario(a_fenced_read_outlasts_the_fence_when_the_local_disk_fails_it),
        scenario(a_full_queue_of_fenced_reads_does_not_run_out_of_buffers),
        scenario(a_full_queue_of_fenced_reads_fails_in_time_beside_a_hung_local_disk),
        scenario(a_fenced_write_outlasts_the_fence_when_the_local_disk_hangs),
        scenario(a_fence_beside_a_slow_local_disk_is_no_fault_of_the_remote),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
