/* mirror-reads = faster. */
#include "policy/read_share.h"
#include "tests/sim/scenario.h"

#define SLOW (2 * MSEC)

static void slow_the_fabric(uint64_t delay)
{
    for (unsigned port = 0; port < setup.ports; port++)
        ports[port].delay = delay;
}

static void start_reading(bool faster, unsigned per_second)
{
    struct setup made = setup_mirrored(4 * MIB);

    made.volume.faster_reads = faster;
    scenario_start(made);
    scenario_write(0, setup.size);
    slow_the_fabric(SLOW / 2);
    scenario_load(per_second);
    workload.weights[IO_WRITE] = 0;
    world_run(SEC);
}

static uint64_t local_percent(uint64_t duration)
{
    uint64_t local = local_disk.reads;
    uint64_t all = workload.completed;

    world_run(duration);
    return 100 * (local_disk.reads - local) / (workload.completed - all);
}

static void by_default_the_remote_meets_the_whole_load(void **state)
{
    (void)state;
    start_reading(false, 5000);
    assert_int_equal(local_percent(2 * SEC), 0);
    world_finish();
}

static void most_reads_follow_the_faster_copy(void **state)
{
    (void)state;
    start_reading(true, 5000);
    assert_in_range(local_percent(2 * SEC), 70, 87);
    local_disk.delay = 3 * SLOW;
    world_run(SEC);
    assert_in_range(local_percent(2 * SEC), 5, 13);
    local_disk.delay = 0;
    world_run(SEC);
    assert_in_range(local_percent(2 * SEC), 70, 87);
    world_finish();
}

static void a_light_load_is_left_to_the_remote_so_that_it_can_be_judged(void **state)
{
    (void)state;
    start_reading(true, PRIMARY_READS_A_SECOND);
    assert_in_range(local_percent(10 * SEC), 0, 1); /* its probes */
    world_finish();
}

static void reads_go_around_a_hung_disk(void **state)
{
    (void)state;
    start_reading(true, 5000);
    local_disk_hang(true);
    world_run(2 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    assert_in_range(workload.longest, 1, setup.volume.mirror_timeout + 50 * MSEC);
    local_disk_hang(false);
    world_finish();
}

static void reads_go_around_a_failing_disk(void **state)
{
    (void)state;
    start_reading(true, 5000);
    local_disk.failing_ops = 1U << IO_READ;
    world_run(SEC);
    assert_true(world_mirror().local_failing);
    assert_int_equal(local_percent(2 * SEC), 0);
    assert_int_equal(workload.errors, 0);
    local_disk.failing_ops = 0;
    world_finish();
}

static void doubt_leaves_all_reads_to_the_remote(void **state)
{
    (void)state;
    start_reading(true, 5000);
    daemon_suspect(0, setup.block_size);
    world_run(10 * MSEC);
    assert_int_equal(local_percent(2 * SEC), 0);
    world_await(world_is_in_sync, MINUTE, "the comparison");
    assert_in_range(local_percent(2 * SEC), 70, 87);
    world_finish();
}

static void a_rejected_copy_is_not_read_while_the_record_lags(void **state)
{
    (void)state;
    start_reading(true, 5000);
    scenario_rest();
    world_spoil_block(SIDE_LOCAL, 7);
    assert_true(operator_verify(false));
    world_run(10 * SEC);
    assert_true(world_mirror().differs);
    scenario_load(5000);
    workload.weights[IO_WRITE] = 0;
    store.error_odds = 1;
    assert_true(operator_accept(SIDE_REMOTE));
    assert_int_equal(local_percent(2 * SEC), 0);
    store.error_odds = 0;
    world_run(5 * SEC);
    if (world_mirror().differs)
        assert_true(operator_accept(SIDE_REMOTE));
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(by_default_the_remote_meets_the_whole_load),
        scenario(most_reads_follow_the_faster_copy),
        scenario(a_light_load_is_left_to_the_remote_so_that_it_can_be_judged),
        scenario(reads_go_around_a_hung_disk),
        scenario(reads_go_around_a_failing_disk),
        scenario(doubt_leaves_all_reads_to_the_remote),
        scenario(a_rejected_copy_is_not_read_while_the_record_lags),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
