/* What goes wrong with mirrors in the field, where it takes size, minutes or exact timing to show.
 */
#include "tests/sim/heap.h"
#include "tests/sim/scenario.h"

static struct setup mirrored(uint64_t size)
{
    struct setup made = setup_default();

    made.size = size;
    made.mirror = MIRROR_ESTABLISHED;
    return made;
}

static void start(struct setup made)
{
    world_create(&made);
    world_start();
}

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

static void write_range(uint64_t offset, uint64_t length)
{
    for (uint64_t at = 0; at < length; at += setup.buffer_size)
        while (!workload_issue(IO_WRITE, 0, offset + at, setup.buffer_size))
            world_run(MSEC);
    scenario_rest();
}

static void hot_blocks_never_wait_for_a_black_holed_fabric(void **state)
{
    (void)state;
    start(mirrored(4 * MIB));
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
    start(mirrored(4 * MIB));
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
    struct setup made = mirrored(2 * MIB);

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

static void verify_finds_and_repairs_a_rotten_block(void **state)
{
    (void)state;
    start(mirrored(4 * MIB));
    medium_write(&target.medium, 700, STAMP_ZERO, true);
    target.rotten = true;
    assert_true(operator_verify(true));
    world_run(5 * SEC);
    assert_in_range(world_mirror().verify.differing_bytes, 1, 4096);
    assert_int_equal(world_mirror().verify.first_difference, 700 * 4096);
    assert_int_equal(medium_read(&target.medium, 700), STAMP_OLD_REMOTE);
    world_finish();
}

static bool half_is_copied(void)
{
    return target.bytes_written >= 8 * MIB;
}

static void a_short_outage_of_4_gib_resyncs_only_the_change_capped_and_resuming(void **state)
{
    struct setup made = mirrored(4 * GIB);
    uint64_t began;

    (void)state;
    made.volume.resync_rate = 4 * MIB;
    start(made);
    network_close_port(0, true);
    network_close_port(1, true);
    for (uint64_t i = 0; i < 16; i++)
        write_range(i * 250 * MIB + 5 * MIB, MIB);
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
    start(mirrored(4 * MIB));
    fail_local_disk_then_slow_the_remote();
}

static void a_local_disk_that_fails_under_load_is_never_switched_to(void **state)
{
    (void)state;
    start(mirrored(4 * MIB));
    scenario_load(500);
    world_run(SEC);
    fail_local_disk_then_slow_the_remote();
}

static void the_slow_local_disk_is_blamed_also_when_both_are_slow(void **state)
{
    (void)state;
    start(mirrored(4 * MIB));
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
    struct setup made = mirrored(4 * MIB);

    (void)state;
    made.volume.behind = true;
    start(made);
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
    struct setup made = mirrored(64 * MIB);

    (void)state;
    made.volume.no_path_timeout = 30 * SEC;
    start(made);
    assert_true(operator_rollback());
    world_run(SEC);
    local_disk_hang(true);
    scenario_expect_timely_errors(40 * SEC);
    local_disk_hang(false);
    world_finish();
}

static void an_interrupted_adoption_leaves_the_local_disk_as_it_was(void **state)
{
    struct setup made = mirrored(16 * MIB);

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
    start(mirrored(64 * MIB));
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
    struct setup made = mirrored(UINT64_C(4000000000000));
    size_t unmirrored;

    (void)state;
    made.mirror = MIRROR_NONE;
    start(made);
    unmirrored = heap_usage().bytes;
    world_destroy();
    made.mirror = MIRROR_ESTABLISHED;
    start(made);
    silence_fabric(SILENT_BOTH_WAYS);
    workload.hot_percent = 0;
    workload_run(200);
    world_run(10 * SEC);
    assert_true(world_mirror().dirty_bytes > 0);
    assert_in_range(world_mirror().tracking_bytes, 1, 16 * MIB);
    assert_in_range(heap_usage().bytes - unmirrored, 1, 16 * MIB);
    silence_fabric(0);
    world_finish();
}

static void a_copy_that_cannot_be_flushed_is_never_promoted(void **state)
{
    struct setup made = mirrored(2 * MIB);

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

static void start_behind_a_target_with_a_cache(void)
{
    struct setup made = mirrored(2 * MIB);

    made.mirror = MIRROR_FROM_REMOTE;
    made.target.volatile_cache = true;
    made.volume.behind = true;
    start(made);
}

static void a_failed_zero_is_not_copied_from_the_targets_cache(void **state)
{
    (void)state;
    start_behind_a_target_with_a_cache();
    workload.errors_expected = true;
    target.flushes_fail = true;
    assert_true(workload_issue(IO_ZERO, 0, MIB, 4096));
    scenario_rest();
    assert_int_equal(workload.errors, 1);
    target.flushes_fail = false;
    world_await(world_is_in_sync, MINUTE, "the block to be copied");
    world_crash_target();
    target.down = false;
    assert_int_equal(medium_read(&local_disk.medium, MIB / 4096),
                     medium_read(&target.medium, MIB / 4096));
    world_finish();
}

static void a_dead_daemons_zero_is_not_copied_from_the_targets_cache(void **state)
{
    (void)state;
    start_behind_a_target_with_a_cache();
    target.delay = 3 * SEC;
    assert_true(workload_issue(IO_ZERO, 0, MIB, 4096));
    world_run(5 * MSEC);
    target.delay = 0;
    daemon_die(DEATH_CRASH);
    workload_abandon();
    world_await(world_is_in_sync, MINUTE, "the block to be copied");
    assert_int_equal(medium_read(&local_disk.medium, MIB / 4096), STAMP_ZERO);
    world_crash_target();
    target.down = false;
    assert_int_equal(medium_read(&target.medium, MIB / 4096), STAMP_ZERO);
    world_finish();
}

static void note_failure(void *context, const struct cause *cause)
{
    *(bool *)context = cause != NULL;
}

static void a_repair_does_not_spread_the_loss_of_a_cache(void **state)
{
    struct setup made = mirrored(4 * MIB);
    struct cause cause;
    bool failed = false;
    uint32_t written;

    (void)state;
    made.write_back = true;
    made.target.volatile_cache = true;
    made.volume.mirror_timeout = 10 * SEC;
    start(made);
    assert_true(operator_set_priority(1, 2));
    world_run(SEC);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    written = medium_read(&local_disk.medium, 0);
    network_silence(0, SILENT_BOTH_WAYS); /* so the other path is back before this one is missed */
    target_crash();
    target.down = false;
    world_run(500 * MSEC);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    thread_enter(agent.loops->control);
    assert_int_equal(mirror_verify(agent.volume, true, SIDE_REMOTE, note_failure, &failed, &cause),
                     0);
    thread_leave();
    world_run(30 * SEC);
    assert_int_equal(medium_read(&local_disk.medium, 0), written);
    network_silence(0, 0);
    world_finish();
}

static void a_copy_that_cannot_be_repaired_is_demoted_and_mended_later(void **state)
{
    struct cause cause;
    bool failed = false;

    (void)state;
    start(mirrored(4 * MIB));
    medium_write(&local_disk.medium, 700, STAMP_ZERO, true);
    local_disk.failing_ops = 1U << IO_WRITE;
    thread_enter(agent.loops->control);
    assert_int_equal(mirror_verify(agent.volume, true, SIDE_REMOTE, note_failure, &failed, &cause),
                     0);
    thread_leave();
    world_run(2 * MINUTE);
    assert_true(failed);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    local_disk.failing_ops = 0;
    world_await(world_is_in_sync, MINUTE, "the block to be copied");
    assert_int_equal(medium_read(&local_disk.medium, 700), medium_read(&target.medium, 700));
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(hot_blocks_never_wait_for_a_black_holed_fabric),
        scenario(a_frozen_target_costs_only_the_mirror_timeout),
        scenario(changes_that_hit_the_resync_cursor_leave_the_copies_equal),
        scenario(verify_finds_and_repairs_a_rotten_block),
        scenario(a_short_outage_of_4_gib_resyncs_only_the_change_capped_and_resuming),
        scenario(a_local_disk_that_fails_while_idle_is_never_switched_to),
        scenario(a_local_disk_that_fails_under_load_is_never_switched_to),
        scenario(the_slow_local_disk_is_blamed_also_when_both_are_slow),
        scenario(in_behind_mode_a_hung_disk_delays_nothing_and_rollback_catches_up),
        scenario(a_last_copy_hung_for_good_still_gets_every_request_answered),
        scenario(an_interrupted_adoption_leaves_the_local_disk_as_it_was),
        scenario(steady_writes_cause_no_metadata_io_and_no_allocation),
        scenario(tracking_4_tb_takes_under_16_mib),
        scenario(a_copy_that_cannot_be_flushed_is_never_promoted),
        scenario(a_failed_zero_is_not_copied_from_the_targets_cache),
        scenario(a_dead_daemons_zero_is_not_copied_from_the_targets_cache),
        scenario(a_repair_does_not_spread_the_loss_of_a_cache),
        scenario(a_copy_that_cannot_be_repaired_is_demoted_and_mended_later),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
