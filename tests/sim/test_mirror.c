/* What goes wrong with mirrors, where it takes size, minutes or exact timing to show. */
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/scenario.h"

static void silence_fabric(unsigned silence)
{
    for (unsigned port = 0; port < setup.ports; port++)
        network_silence(port, silence);
}

static bool rollback_is_possible(void)
{
    struct cause cause;

    return mirror_check_rollback(agent.volume, &cause) == 0;
}

static void hot_blocks_never_wait_for_a_black_holed_fabric(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    workload.hot_percent = 100;
    workload.largest = 16 * KIB;
    workload.think_time = 50 * MSEC;
    workload_run(NEVER);
    world_run(SEC);
    silence_fabric(SILENT_BOTH_WAYS);
    world_run(30 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    silence_fabric(0);
    world_await(world_is_in_sync, MINUTE, "the remote to catch up under load");
    assert_in_range(workload.longest, 1, 500 * MSEC);
    world_finish();
}

static void a_frozen_target_costs_only_the_mirror_timeout(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    scenario_load(200);
    world_run(SEC);
    target_freeze(true);
    world_run(2 * MINUTE);
    assert_in_range(workload.longest, 1, 500 * MSEC);
    assert_int_equal(world_mirror().demotions[SIDE_LOCAL], 0);
    assert_true(world_mirror().remote_faulted);
    target_freeze(false);
    world_finish();
}

static void changes_that_hit_the_resync_cursor_leave_the_copies_equal(void **state)
{
    struct setup made = setup_mirrored(2 * MIB);

    (void)state;
    made.mirror = MIRROR_FROM_LOCAL;
    made.volume.resync_rate = 4 * MIB;
    world_create(&made);
    daemon_start();
    workload.hot_percent = 0;
    workload.think_time = 4 * MSEC;
    workload_run(NEVER);
    world_await(world_is_in_sync, MINUTE, "the first copy under load");
    assert_true(workload.completed > 1000);
    assert_true(operator_verify(false));
    world_run(5 * SEC);
    assert_int_equal(tallies[TALLY_VERIFY], 1);
    assert_int_equal(world_mirror().verify.compared_bytes, setup.size);
    assert_int_equal(world_mirror().verify.differing_bytes, 0);
    world_finish();
}

static bool half_is_copied(void)
{
    return target.bytes_written >= 8 * MIB;
}

static void a_short_outage_of_4_gib_resyncs_only_the_change_capped_and_resuming(void **state)
{
    struct setup made = setup_mirrored(4 * GIB);
    uint64_t began;

    (void)state;
    made.volume.resync_rate = 4 * MIB;
    scenario_start(made);
    network_close_port(0, true);
    network_close_port(1, true);
    for (uint64_t i = 0; i < 16; i++)
        scenario_write(i * 250 * MIB + 5 * MIB, MIB);
    assert_in_range(world_mirror().dirty_bytes, 16 * MIB, 17 * MIB);
    assert_int_equal(target.bytes_written, 0);

    network_close_port(0, false);
    network_close_port(1, false);
    world_await(world_paths_are_back, MINUTE, "the paths");
    assert_true(world_run_until(half_is_copied, MINUTE));
    daemon_stop();
    assert_true(world_run_until(world_is_down, MINUTE));
    began = sim_now();
    world_await(world_is_in_sync, MINUTE, "the resync to resume");
    assert_in_range(target.bytes_written, 16 * MIB, 18 * MIB);
    assert_in_range(sim_now() - began, 1500 * MSEC, 10 * SEC);
    assert_int_equal(agent.volume_events[VOLUME_ROLLED_BACK], 0);
    workload.span = 8 * MIB;
    world_finish();
}

static void a_source_that_hung_during_a_copy_is_blamed_only_meanwhile(void **state)
{
    struct setup made = setup_mirrored(64 * MIB);

    (void)state;
    made.volume.resync_rate = MIB;
    scenario_start(made);
    network_close_port(0, true);
    network_close_port(1, true);
    scenario_write(0, 32 * MIB);
    network_close_port(0, false);
    network_close_port(1, false);
    world_await(half_is_copied, MINUTE, "part of the resync");
    local_disk_hang(true);
    world_run(3 * SEC);
    assert_string_equal(world_mirror().reason,
                        "the local copy does not answer, so the remote copy cannot catch up");
    local_disk_hang(false);
    world_run(3 * SEC);
    assert_non_null(strstr(world_mirror().reason, "it is catching up"));
    assert_null(strstr(world_mirror().reason, "local copy"));
    world_finish();
}

static void fail_local_disk_then_slow_the_remote(void)
{
    local_disk.error_odds = 1;
    world_run(10 * SEC);
    assert_true(agent.volume_events[VOLUME_LOCAL_FAILING] > 0);
    assert_false(rollback_is_possible());

    target.delay = 400 * MSEC;
    scenario_load(100);
    world_run(MINUTE);
    assert_false(operator_rollback());
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    assert_int_equal(workload.errors, 0);
    target.delay = 0;
    local_disk.error_odds = 0;
    world_finish();
}

static void a_local_disk_that_fails_while_idle_is_never_switched_to(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    fail_local_disk_then_slow_the_remote();
}

static void a_local_disk_that_fails_under_load_is_never_switched_to(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    scenario_load(500);
    world_run(SEC);
    fail_local_disk_then_slow_the_remote();
}

static void the_slow_local_disk_is_blamed_also_when_both_are_slow(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    scenario_load(100);
    workload.troubled_until = sim_now() + 2 * MINUTE;
    local_disk.delay = 600 * MSEC;
    world_run(30 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    assert_in_range(workload.longest, 1, 500 * MSEC);

    local_disk.delay = 0;
    world_await(world_is_in_sync, MINUTE, "the local disk to catch up");
    local_disk.delay = 900 * MSEC;
    target.delay = 400 * MSEC;
    world_run(30 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    assert_int_equal(world_mirror().remote_faults, 0);
    local_disk.delay = 0;
    target.delay = 0;
    world_finish();
}

static void in_behind_mode_a_hung_disk_delays_nothing_and_rollback_catches_up(void **state)
{
    struct setup made = setup_mirrored(4 * MIB);

    (void)state;
    made.volume.behind = true;
    scenario_start(made);
    scenario_load(500);
    world_run(SEC);
    workload.longest = 0;
    local_disk_hang(true);
    world_run(10 * SEC);
    assert_in_range(workload.longest, 1, 10 * MSEC);
    local_disk_hang(false);
    world_await(rollback_is_possible, MINUTE, "the local disk to be trusted");
    assert_true(operator_rollback());
    world_run(5 * SEC);
    assert_true(world_mirror().rolled_back);
    assert_int_equal(store_complete_sides(), SIDE_BIT(SIDE_LOCAL));
    world_check_copies();
    world_finish();
}

static void a_last_copy_hung_for_good_still_gets_every_request_answered(void **state)
{
    struct setup made = setup_mirrored(64 * MIB);

    (void)state;
    made.volume.no_path_timeout = 30 * SEC;
    scenario_start(made);
    assert_true(operator_rollback());
    world_run(SEC);
    local_disk_hang(true);
    scenario_expect_timely_errors(40 * SEC);
    local_disk_hang(false);
    world_finish();
}

static void a_failed_read_does_not_wait_for_a_demoted_local_disk(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    workload.errors_expected = true;
    target.media_errors = 1;
    local_disk_hang(true);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    world_run(100 * MSEC);
    assert_true(workload_issue(IO_WRITE, 0, 8192, 4096));
    assert_true(world_run_until(workload_is_idle, SEC));
    assert_int_equal(workload.errors, 1);
    local_disk_hang(false);
    world_finish();
}

static void an_interrupted_adoption_leaves_the_local_disk_as_it_was(void **state)
{
    struct setup made = setup_mirrored(16 * MIB);

    (void)state;
    made.mirror = MIRROR_FROM_LOCAL;
    made.volume.resync_rate = 8 * MIB;
    world_create(&made);
    daemon_start();
    assert_true(world_run_until(half_is_copied, MINUTE));
    daemon_die(DEATH_POWER_LOSS);
    assert_int_equal(tallies[TALLY_CRASH_IN_INIT], 1);
    world_await(world_is_in_sync, MINUTE, "the first copy");
    assert_int_equal(local_disk.bytes_written, 0);
    assert_int_equal(medium_compare(&target.medium, &local_disk.medium), UINT64_MAX);
    world_finish();
}

static void steady_writes_cause_no_metadata_io_and_no_allocation(void **state)
{
    uint64_t operations;
    uint64_t allocations;

    (void)state;
    scenario_start(setup_mirrored(64 * MIB));
    scenario_load(500);
    world_run(30 * SEC);
    operations = store.writes + store.reads;
    allocations = heap_usage().allocations;
    world_run(3 * MINUTE);
    assert_int_equal(store.writes + store.reads, operations);
    assert_int_equal(heap_usage().allocations, allocations);
    world_finish();
}

static void tracking_4_tb_takes_under_16_mib(void **state)
{
    struct setup made = setup_mirrored(UINT64_C(4000000000000));
    size_t unmirrored;

    (void)state;
    made.mirror = MIRROR_NONE;
    scenario_start(made);
    unmirrored = heap_usage().bytes;
    world_destroy();
    made.mirror = MIRROR_ESTABLISHED;
    scenario_start(made);
    silence_fabric(SILENT_BOTH_WAYS);
    workload.hot_percent = 0;
    workload_run(200);
    world_run(10 * SEC);
    assert_true(world_mirror().dirty_bytes > 0);
    assert_in_range(world_mirror().tracking_bytes, 1, 16 * MIB);
    assert_in_range(heap_usage().bytes + tracking_size(setup.size, 0) - unmirrored, 1, 16 * MIB);
    silence_fabric(0);
    world_finish();
}

static void a_queue_of_large_zeroes_demotes_nothing(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(128 * MIB));
    workload.troubled_until = sim_now() + MINUTE;
    local_disk.zero_rate = 16 * MIB;
    for (uint64_t at = 0; at < setup.size; at += VOLUME_ZERO_MAX)
        assert_true(workload_issue(IO_DISCARD, 0, at, VOLUME_ZERO_MAX));
    scenario_rest();
    assert_true(workload.longest > 7 * SEC);
    assert_int_equal(agent.volume_events[VOLUME_DEMOTED], 0);
    assert_int_equal(medium_read(&local_disk.medium, 30000), STAMP_ZERO);
    local_disk.zero_rate = 0;
    world_finish();
}

static void a_discard_is_dropped_if_a_copy_would_write_it_out(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    local_disk.queue.copy.writes_zeroes = true;
    world_run(2 * SEC);
    assert_true(workload_issue(IO_DISCARD, 0, 0, MIB));
    assert_true(workload_issue(IO_ZERO, 0, MIB, 4096));
    scenario_rest();
    assert_int_equal(medium_read(&local_disk.medium, 0), STAMP_OLD_REMOTE);
    assert_int_equal(medium_read(&local_disk.medium, MIB / 4096), STAMP_ZERO);
    world_finish();
}

static void a_copy_that_cannot_be_flushed_is_never_promoted(void **state)
{
    struct setup made = setup_mirrored(2 * MIB);

    (void)state;
    made.mirror = MIRROR_FROM_REMOTE;
    made.local_cache = true;
    world_create(&made);
    local_disk.failing_ops = 1U << IO_FLUSH;
    daemon_start();
    world_await(world_is_serving, MINUTE, "the first start");
    assert_true(operator_init_mirror());
    assert_false(world_run_until(world_is_in_sync, MINUTE));
    assert_true(local_disk.flushes > 1);
    assert_false(rollback_is_possible());
    local_disk.failing_ops = 0;
    world_finish();
}

static bool local_disk_was_written(void)
{
    return local_disk.bytes_written > 0;
}

static void a_chunk_whose_copy_times_out_halfway_is_copied_again(void **state)
{
    const uint64_t chunk = 64 * KIB;
    struct setup made = setup_mirrored(4096 * GIB);

    (void)state;
    made.buffer_size = chunk / 4;
    scenario_start(made);
    local_disk.failing_ops = 1U << IO_WRITE | 1U << IO_READ;
    scenario_write(MIB, chunk); /* demotes it, so that it gets no part of the next */
    scenario_write(0, chunk);
    local_disk.failing_ops = 0;
    local_disk.bytes_written = 0;
    local_disk.delay = 100 * MSEC;
    world_await(local_disk_was_written, MINUTE, "the first piece");
    local_disk.delay = 2 * SEC;
    world_run(500 * MSEC);
    local_disk.delay = 0;
    world_await(world_is_in_sync, MINUTE, "the rest");
    assert_true(scenario_copies_agree_at(chunk - setup.block_size));
    world_finish();
}

static void begin_copying_zeroes(void)
{
    struct setup made = setup_mirrored(2 * MIB);

    made.mirror = MIRROR_FROM_REMOTE;
    made.volume.resync_rate = MIB;
    world_create(&made);
    daemon_start();
    world_await(world_is_serving, MINUTE, "the first start");
    assert_true(workload_issue(IO_ZERO, 0, 0, 2 * MIB));
    scenario_rest();
    for (uint64_t block = 1; block < setup.size / setup.block_size; block++)
        medium_write(&local_disk.medium, block, STAMP_ZERO, true);
    assert_true(operator_init_mirror());
}

static void a_first_copy_writes_zeroes_only_over_data(void **state)
{
    (void)state;
    begin_copying_zeroes();
    world_await(world_is_in_sync, MINUTE, "the first copy");
    assert_int_equal(local_disk.bytes_written, 0);
    assert_true(scenario_copies_agree_at(0));
    world_finish();
}

static void after_a_failed_change_it_writes_them_all(void **state)
{
    (void)state;
    begin_copying_zeroes();
    world_run(100 * MSEC);
    local_disk.failing_ops = 1U << IO_ZERO;
    assert_true(workload_issue(IO_ZERO, 0, MIB, MIB));
    scenario_rest();
    local_disk.failing_ops = 0;
    world_await(world_is_in_sync, MINUTE, "the first copy");
    assert_true(local_disk.bytes_written >= MIB);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(hot_blocks_never_wait_for_a_black_holed_fabric),
        scenario(a_frozen_target_costs_only_the_mirror_timeout),
        scenario(changes_that_hit_the_resync_cursor_leave_the_copies_equal),
        scenario(a_short_outage_of_4_gib_resyncs_only_the_change_capped_and_resuming),
        scenario(a_source_that_hung_during_a_copy_is_blamed_only_meanwhile),
        scenario(a_local_disk_that_fails_while_idle_is_never_switched_to),
        scenario(a_local_disk_that_fails_under_load_is_never_switched_to),
        scenario(the_slow_local_disk_is_blamed_also_when_both_are_slow),
        scenario(in_behind_mode_a_hung_disk_delays_nothing_and_rollback_catches_up),
        scenario(a_last_copy_hung_for_good_still_gets_every_request_answered),
        scenario(a_failed_read_does_not_wait_for_a_demoted_local_disk),
        scenario(an_interrupted_adoption_leaves_the_local_disk_as_it_was),
        scenario(steady_writes_cause_no_metadata_io_and_no_allocation),
        scenario(tracking_4_tb_takes_under_16_mib),
        scenario(a_queue_of_large_zeroes_demotes_nothing),
        scenario(a_discard_is_dropped_if_a_copy_would_write_it_out),
        scenario(a_copy_that_cannot_be_flushed_is_never_promoted),
        scenario(a_chunk_whose_copy_times_out_halfway_is_copied_again),
        scenario(a_first_copy_writes_zeroes_only_over_data),
        scenario(after_a_failed_change_it_writes_them_all),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
