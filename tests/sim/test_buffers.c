/* A mirror whose worker runs short of buffers, because a copy does not give them back. */
#include <string.h>

#include "agent/volume/data_path.h"
#include "tests/sim/scenario.h"

static struct buffer *kept[2 * (SIM_DEPTH_MAX + BUFFER_EXTRAS)];
static unsigned kept_count;

/* The load earns a budget for early retries. */
static void start_with_deep_queues(unsigned workers)
{
    struct setup made = setup_mirrored(4 * MIB);

    kept_count = 0;
    made.workers = workers;
    made.depth = SIM_DEPTH_MAX;
    scenario_start(made);
    assert_true(operator_set_priority(1, 2));
    scenario_load(5000);
    world_run(2 * SEC);
    scenario_rest();
}

static void issue_burst(enum io_op op, unsigned count)
{
    for (uint64_t i = 0; i < count; i++)
        assert_true(workload_issue(op, 0, i * 4096, 4096));
}

static void early_retries_leave_a_burst_of_reads_its_buffers(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    target_freeze(true);
    issue_burst(IO_READ, setup.depth / 2);
    world_run(MSEC);
    issue_burst(IO_WRITE, setup.depth / 2);
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    target_freeze(false);
    world_finish();
}

static void a_silent_path_and_a_frozen_target_do_not_keep_every_buffer(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    network_silence(0, SILENT_BOTH_WAYS);
    issue_burst(IO_WRITE, setup.depth);
    scenario_rest();
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    target_freeze(true);
    for (uint64_t i = 0; i < setup.depth; i++)
        assert_true(workload_issue(IO_WRITE, 0, MIB + i * 4096, 4096));
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    target_freeze(false);
    network_silence(0, 0);
    world_finish();
}

/* The test stands in for commands from before a promotion that the remote has not let go. */
static void keep_buffers_of(unsigned worker, unsigned left)
{
    struct buffer_pool *pool = agent.volume->lanes[worker].pool;

    while (pool->free_count > left)
        kept[kept_count++] = buffer_take(pool, 0);
}

static void keep_buffers(unsigned left)
{
    for (unsigned worker = 0; worker < setup.workers; worker++)
        keep_buffers_of(worker, left);
}

static void return_buffers(void)
{
    while (kept_count)
        buffer_release(kept[--kept_count]);
}

static void a_remote_that_keeps_every_buffer_is_demoted(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    keep_buffers(0);
    issue_burst(IO_READ, 1);
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    assert_int_equal(workload.errors, 0);
    return_buffers();
    world_finish();
}

static void expect_the_remote_to_outlast_a_shortage(uint64_t lasting)
{
    workload.troubled_until = sim_now() + MINUTE;
    issue_burst(IO_READ, 1);
    world_run(lasting);
    return_buffers();
    scenario_rest();
    assert_int_equal(world_mirror().remote_faults, 0);
    assert_int_equal(workload.errors, 0);
}

static void a_shortage_does_not_hand_over_to_a_failing_local_disk(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    keep_buffers(0);
    local_disk.error_odds = 1;
    world_run(3 * SEC);
    expect_the_remote_to_outlast_a_shortage(5 * SEC);
    local_disk.error_odds = 0;
    world_finish();
}

static void a_local_disk_that_recovers_during_a_shortage_takes_over(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    workload.troubled_until = sim_now() + MINUTE;
    local_disk.error_odds = 1;
    world_run(3 * SEC);
    keep_buffers(0);
    local_disk.error_odds = 0;
    issue_burst(IO_READ, 1);
    assert_true(world_run_until(workload_is_idle, 5 * SEC));
    assert_int_equal(workload.errors, 0);
    return_buffers();
    world_finish();
}

static bool a_probe_is_under_way(void)
{
    return agent.volume->chores > 0;
}

static void a_shortage_does_not_hand_over_to_a_disk_whose_probe_hangs(void **state)
{
    (void)state;
    start_with_deep_queues(2);
    world_run(5 * SEC);
    local_disk_hang(true);
    assert_true(world_run_until(a_probe_is_under_way, 2 * SEC));
    world_run(MSEC);
    keep_buffers(0);
    issue_burst(IO_READ, setup.depth); /* so that the worker without the probe gets one */
    expect_the_remote_to_outlast_a_shortage(600 * MSEC);
    local_disk_hang(false);
    world_finish();
}

static bool no_probe_is_under_way(void)
{
    return !a_probe_is_under_way();
}

static void a_shortage_does_not_hand_over_to_a_disk_that_hung_since_its_probe(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    world_run(MINUTE);
    assert_true(world_run_until(a_probe_is_under_way, 2 * SEC));
    assert_true(world_run_until(no_probe_is_under_way, SEC));
    local_disk_hang(true);
    keep_buffers(0);
    expect_the_remote_to_outlast_a_shortage(600 * MSEC);
    local_disk_hang(false);
    world_finish();
}

/* Nothing tells a slow flush from one that will lose the cache. */
static void expect_a_handover_once_the_flush_has_ended(void)
{
    local_disk.flush_delay = 0;
    keep_buffers(0);
    issue_burst(IO_READ, setup.depth);
    world_run(4900 * MSEC);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    assert_int_equal(workload.errors, 0);
    return_buffers();
}

static void a_shortage_hands_over_only_after_a_checkpoint(void **state)
{
    (void)state;
    start_with_deep_queues(2);
    workload.troubled_until = sim_now() + 20 * MINUTE;
    world_run(MINUTE);
    local_disk.flushes = 0;
    local_disk.flush_delay = 5 * SEC;
    assert_true(world_run_until(scenario_local_flush_has_begun, 15 * MINUTE));
    expect_a_handover_once_the_flush_has_ended();
    world_finish();
}

static void a_brief_shortage_behind_a_long_queue_demotes_nothing(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    workload.troubled_until = sim_now() + MINUTE;
    target.delay = 40 * MSEC;
    keep_buffers(1);
    issue_burst(IO_READ, 20);
    world_run(500 * MSEC);
    keep_buffers(0);
    expect_the_remote_to_outlast_a_shortage(80 * MSEC);
    target.delay = 0;
    world_finish();
}

static void expect_reads_to_leave_a_frozen_target(unsigned count)
{
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    assert_int_equal(workload.errors, 0);
    assert_true(local_disk.reads >= count);
    return_buffers();
    target_freeze(false);
    world_finish();
}

static void probes_leave_reads_their_way_to_the_local_copy(void **state)
{
    (void)state;
    for (unsigned reads = 1; reads <= 32; reads *= 32) {
        start_with_deep_queues(1);
        world_run(5 * SEC);
        keep_buffers(reads + (reads > 1));
        target_freeze(true);
        local_disk.reads = 0;
        issue_burst(IO_READ, reads);
        expect_reads_to_leave_a_frozen_target(reads);
        world_destroy();
    }
}

static void a_verify_leaves_reads_their_way_to_the_local_copy(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    keep_buffers(33);
    target_freeze(true);
    local_disk.reads = 0;
    issue_burst(IO_READ, 32);
    world_run(5 * MSEC);
    keep_buffers(32);
    assert_true(operator_verify(false));
    expect_reads_to_leave_a_frozen_target(32);
}

static void start_full_load_beside_kept_buffers(bool behind)
{
    struct setup made = setup_mirrored(4 * MIB);

    made.workers = 1;
    made.depth = SIM_DEPTH_MAX;
    made.volume.behind = behind;
    scenario_start(made);
    kept_count = 0;
    keep_buffers(setup.depth - 8);
    target.delay = 5 * MSEC;
    scenario_load(1000000);
    workload.weights[IO_READ] = 0;
    workload.think_time = 0;
    workload.span = 2 * MIB;
    world_run(SEC);
}

static void finish_full_load(void)
{
    scenario_rest();
    return_buffers();
    target.delay = 0;
    world_finish();
}

static void a_rollback_catches_up_under_full_load_beside_kept_buffers(void **state)
{
    (void)state;
    start_full_load_beside_kept_buffers(true);
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    assert_true(agent.volume_events[VOLUME_ROLLED_BACK] > 0);
    finish_full_load();
}

static void a_late_write_is_repaired_under_full_load_beside_kept_buffers(void **state)
{
    (void)state;
    start_full_load_beside_kept_buffers(false);
    scenario_land_late_write(3 * MIB);
    world_run(11 * SEC);
    assert_true(scenario_copies_agree_at(3 * MIB));
    finish_full_load();
}

static void expect_writes_to_leave_a_frozen_target(void)
{
    target_freeze(true);
    issue_burst(IO_WRITE, 32);
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    assert_int_equal(workload.errors, 0);
    return_buffers();
    target_freeze(false);
    world_finish();
}

/* A path's probe takes the one buffer beyond the writes' spares, just before the comparison. */
static void the_comparison_after_a_fence_leaves_writes_their_spares(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    world_run(5 * SEC);
    thread_enter(agent.loops->control);
    volume_recheck(agent.volume, 3 * MIB, 4096);
    thread_leave();
    world_run(10 * SEC - 100 * MSEC);
    keep_buffers(33);
    expect_writes_to_leave_a_frozen_target();
}

static bool the_remote_follows(void)
{
    return agent.volume->mode & MODE_FOLLOW;
}

static void a_resync_leaves_following_writes_their_spares(void **state)
{
    struct setup made = setup_mirrored(64 * MIB);

    (void)state;
    kept_count = 0;
    made.workers = 1;
    made.depth = SIM_DEPTH_MAX;
    scenario_start(made);
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    scenario_write(0, setup.size);
    keep_buffers(33);
    assert_true(operator_rollforward());
    assert_true(world_run_until(the_remote_follows, 5 * SEC));
    world_run(50 * MSEC);
    assert_true(world_run_until(no_probe_is_under_way, 100 * MSEC)); /* nor any copy */
    expect_writes_to_leave_a_frozen_target();
}

static void a_shortage_hands_over_only_after_a_repairs_flush(void **state)
{
    (void)state;
    start_with_deep_queues(2);
    world_run(MINUTE);
    workload.troubled_until = sim_now() + MINUTE;
    scenario_land_late_write(3 * MIB);
    scenario_write(0, 2 * MIB);
    local_disk.flushes = 0;
    local_disk.flush_delay = 5 * SEC;
    assert_true(world_run_until(scenario_local_flush_has_begun, 20 * SEC));
    expect_a_handover_once_the_flush_has_ended();
    world_await(world_is_in_sync, MINUTE, "the remote to catch up");
    assert_true(scenario_copies_agree_at(3 * MIB));
    world_finish();
}

static void a_long_repair_gives_way_to_a_handover(void **state)
{
    bool failed;

    (void)state;
    start_with_deep_queues(2);
    world_run(MINUTE);
    for (uint64_t at = MIB; at < setup.size; at += setup.buffer_size)
        medium_write(&target.medium, at / 4096, STAMP_ZERO, true);
    target.rotten = true;
    workload.troubled_until = sim_now() + MINUTE;
    local_disk.flush_delay = 200 * MSEC;
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_run(500 * MSEC);
    keep_buffers_of(1, 0);
    issue_burst(IO_READ, 2 * setup.depth);
    assert_true(world_run_until(workload_is_idle, SEC));
    assert_int_equal(workload.errors, 0);
    /* The remote is wrong where the repair has not been yet, so it must stay behind. */
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    local_disk.flush_delay = 0;
    return_buffers();
    scenario_write(0, setup.size);
    assert_true(operator_rollforward());
    world_finish();
}

/* A stated limit: the only complete copy is not throttled to keep spares for failing its reads. */
static void reads_of_a_hung_disk_fail_once_a_frozen_target_lets_go(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    target_freeze(true);
    issue_burst(IO_WRITE, setup.depth);
    assert_true(world_run_until(workload_is_idle, SEC));
    workload.errors_expected = true;
    workload.troubled_until = sim_now() + 30 * MINUTE;
    local_disk_hang(true);
    issue_burst(IO_READ, setup.depth);
    world_run(20 * MINUTE);
    target_freeze(false);
    assert_true(world_run_until(workload_is_idle, SEC));
    assert_int_equal(workload.errors, setup.depth);
    local_disk_hang(false);
    world_finish();
}

static void keep_the_cause(void *context, const struct cause *cause)
{
    assert_non_null(cause);
    *(struct cause *)context = *cause;
}

static void a_verify_without_buffers_stops_and_says_why(void **state)
{
    struct cause why = {0};

    (void)state;
    start_with_deep_queues(1);
    keep_buffers(1);
    thread_enter(agent.loops->control);
    assert_int_equal(mirror_verify(agent.volume, false, SIDE_LOCAL, keep_the_cause, &why, &why), 0);
    thread_leave();
    world_run(MINUTE + SEC);
    assert_non_null(strstr(why.text, "no buffer"));
    return_buffers();
    world_finish();
}

static bool a_promotion_is_being_recorded(void)
{
    return agent.volume->mode & MODE_PROMOTING;
}

static void a_read_that_waited_for_a_buffer_goes_as_soon_as_there_is_one(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    workload.troubled_until = sim_now() + MINUTE;
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    local_disk.delay = 10 * SEC;
    issue_burst(IO_READ, 1);
    world_run(MSEC);
    local_disk.delay = 0;
    world_run(setup.volume.mirror_timeout);
    assert_true(operator_rollforward());
    assert_true(world_run_until(a_promotion_is_being_recorded, 5 * SEC));
    keep_buffers(0);
    world_run(50 * MSEC);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    assert_false(workload_is_idle());
    return_buffers();
    assert_true(world_run_until(workload_is_idle, 20 * MSEC));
    world_run(10 * SEC);
    world_finish();
}

static bool the_copies_are_both_complete(void)
{
    return (agent.volume->mode & BOTH_SIDES) == BOTH_SIDES;
}

static void writes_held_by_a_promotion_can_leave_a_frozen_target(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    keep_buffers(BUFFER_EXTRAS);
    assert_true(operator_rollforward());
    assert_true(world_run_until(a_promotion_is_being_recorded, 5 * SEC));
    target_freeze(true);
    issue_burst(IO_WRITE, setup.depth);
    assert_true(world_run_until(the_copies_are_both_complete, SEC));
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    return_buffers();
    target_freeze(false);
    world_finish();
}

/* The stall puts the writes' answers and the new reads into one turn of the worker. */
static void reads_do_not_count_on_buffers_that_answers_are_about_to_take(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    keep_buffers(48);
    network_silence(0, SILENT_BOTH_WAYS);
    local_disk.delay = 20 * MSEC;
    issue_burst(IO_WRITE, 32);
    world_run(15 * MSEC);
    thread_stall(agent.loops->workers[0], 20 * MSEC);
    world_run(15 * MSEC);
    local_disk.delay = 0;
    target_freeze(true);
    for (uint64_t i = 0; i < 32; i++)
        assert_true(workload_issue(IO_READ, 0, MIB + i * 4096, 4096));
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    return_buffers();
    target_freeze(false);
    network_silence(0, 0);
    world_finish();
}

static void a_shortage_at_a_stop_does_not_hand_over_to_a_hung_disk(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    workload.troubled_until = sim_now() + MINUTE;
    assert_true(world_run_until(a_probe_is_under_way, 2 * SEC));
    assert_true(world_run_until(no_probe_is_under_way, SEC));
    local_disk_hang(true);
    keep_buffers(0);
    issue_burst(IO_READ, 1);
    world_run(100 * MSEC);
    agent.restart_delay = SEC;
    daemon_stop();
    world_run(2 * SEC);
    assert_int_equal(store_complete_sides(), BOTH_SIDES);
    local_disk_hang(false);
    return_buffers();
    world_await(world_is_down, MINUTE, "the daemon to stop");
    world_finish();
}

static void a_shortage_at_a_stop_hands_over_to_a_working_disk(void **state)
{
    (void)state;
    start_with_deep_queues(1);
    keep_buffers(0);
    issue_burst(IO_WRITE, 1);
    world_run(100 * MSEC);
    agent.restart_delay = SEC;
    daemon_stop();
    assert_true(world_run_until(workload_is_idle, 500 * MSEC));
    assert_int_equal(workload.errors, 0);
    return_buffers();
    world_await(world_is_down, MINUTE, "the daemon to stop");
    world_finish();
}

static void a_shortage_does_not_hand_over_during_a_very_long_flush(void **state)
{
    (void)state;
    start_with_deep_queues(2);
    workload.troubled_until = sim_now() + 20 * MINUTE;
    world_run(MINUTE);
    local_disk.flushes = 0;
    local_disk.flush_delay = 40 * SEC;
    assert_true(world_run_until(scenario_local_flush_has_begun, 15 * MINUTE));
    scenario_write(0, setup.size); /* so that no other checkpoint follows */
    local_disk.flush_delay = 0;
    world_run(31 * SEC);
    keep_buffers(0);
    issue_burst(IO_READ, setup.depth);
    world_run(5 * SEC);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    assert_true(world_run_until(workload_is_idle, 5 * SEC));
    assert_int_equal(workload.errors, 0);
    return_buffers();
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(early_retries_leave_a_burst_of_reads_its_buffers),
        scenario(a_silent_path_and_a_frozen_target_do_not_keep_every_buffer),
        scenario(a_remote_that_keeps_every_buffer_is_demoted),
        scenario(a_shortage_does_not_hand_over_to_a_failing_local_disk),
        scenario(a_shortage_does_not_hand_over_to_a_disk_whose_probe_hangs),
        scenario(a_shortage_does_not_hand_over_to_a_disk_that_hung_since_its_probe),
        scenario(a_shortage_hands_over_only_after_a_checkpoint),
        scenario(a_local_disk_that_recovers_during_a_shortage_takes_over),
        scenario(a_brief_shortage_behind_a_long_queue_demotes_nothing),
        scenario(probes_leave_reads_their_way_to_the_local_copy),
        scenario(a_verify_leaves_reads_their_way_to_the_local_copy),
        scenario(a_rollback_catches_up_under_full_load_beside_kept_buffers),
        scenario(a_late_write_is_repaired_under_full_load_beside_kept_buffers),
        scenario(the_comparison_after_a_fence_leaves_writes_their_spares),
        scenario(a_resync_leaves_following_writes_their_spares),
        scenario(a_shortage_hands_over_only_after_a_repairs_flush),
        scenario(a_long_repair_gives_way_to_a_handover),
        scenario(reads_of_a_hung_disk_fail_once_a_frozen_target_lets_go),
        scenario(a_verify_without_buffers_stops_and_says_why),
        scenario(a_read_that_waited_for_a_buffer_goes_as_soon_as_there_is_one),
        scenario(writes_held_by_a_promotion_can_leave_a_frozen_target),
        scenario(reads_do_not_count_on_buffers_that_answers_are_about_to_take),
        scenario(a_shortage_at_a_stop_does_not_hand_over_to_a_hung_disk),
        scenario(a_shortage_at_a_stop_hands_over_to_a_working_disk),
        scenario(a_shortage_does_not_hand_over_during_a_very_long_flush),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
