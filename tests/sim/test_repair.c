/* Finding where the copies of a mirror differ, and mending it. */
#include "agent/mirror/metadata.h"
#include "tests/sim/scenario.h"

static void verify_finds_and_repairs_a_rotten_block(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    medium_write(&target.medium, 700, STAMP_ZERO, true);
    target.rotten = true;
    assert_true(operator_verify(true));
    world_run(5 * SEC);
    assert_in_range(world_mirror().verify.differing_bytes, 1, 4096);
    assert_int_equal(world_mirror().verify.first_difference, 700 * 4096);
    assert_int_equal(medium_read(&target.medium, 700), STAMP_OLD_REMOTE);
    world_finish();
}

static void a_copy_that_cannot_be_repaired_is_demoted_and_mended_later(void **state)
{
    bool failed = false;

    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    medium_write(&local_disk.medium, 700, STAMP_ZERO, true);
    local_disk.failing_ops = 1U << IO_WRITE;
    scenario_repair_from(SIDE_REMOTE, &failed);
    world_run(2 * MINUTE);
    assert_true(failed);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    local_disk.failing_ops = 0;
    world_await(world_is_in_sync, MINUTE, "the block to be copied");
    assert_int_equal(medium_read(&local_disk.medium, 700), medium_read(&target.medium, 700));
    world_finish();
}

static void start_recheck_of_a_late_write(void)
{
    scenario_start(setup_mirrored(4 * MIB));
    world_run(MINUTE); /* past the last flush of the start */
    scenario_land_late_write(0);
}

/* Each step is within the timeout, though two together are not. */
static void expect_repair_despite(uint64_t *delay)
{
    *delay = 3 * setup.volume.mirror_timeout / 5;
    world_run(30 * SEC);
    assert_int_equal(medium_read(&target.medium, 0), medium_read(&local_disk.medium, 0));
    *delay = 0;
}

static void a_late_write_is_repaired_from_a_slow_local_disk(void **state)
{
    (void)state;
    start_recheck_of_a_late_write();
    expect_repair_despite(&local_disk.delay);
    world_finish();
}

static void more_late_writes_than_the_metadata_lists_are_all_repaired(void **state)
{
    const uint64_t count = RECHECKS_STORED + 8, apart = 8 * 4096;
    uint64_t reads;

    (void)state;
    start_recheck_of_a_late_write();
    for (uint64_t i = 1; i < count; i++)
        scenario_land_late_write(i * apart);
    daemon_suspect(3 * MIB, 4096); /* in a region that does not differ */
    reads = local_disk.reads;
    world_run(5 * SEC);
    /* The disk's watch reads once a second. */
    assert_in_range(local_disk.reads - reads, 0, 6);
    world_run(MINUTE);
    for (uint64_t i = 0; i < count; i++)
        assert_true(scenario_copies_agree_at(i * apart));
    world_finish();
}

static void a_slow_target_is_repaired_without_being_demoted(void **state)
{
    uint64_t demotions;

    (void)state;
    start_recheck_of_a_late_write();
    demotions = world_mirror().demotions[SIDE_REMOTE];
    expect_repair_despite(&target.delay);
    assert_int_equal(world_mirror().demotions[SIDE_REMOTE], demotions);
    world_finish();
}

static void a_repair_whose_flush_hangs_holds_up_no_write(void **state)
{
    uint64_t flushes;

    (void)state;
    start_recheck_of_a_late_write();
    local_disk.delay = 10 * MSEC;
    flushes = local_disk.flushes;
    for (unsigned i = 0; i < 20000 && local_disk.flushes == flushes; i++)
        world_run(MSEC);
    assert_int_equal(local_disk.flushes, flushes + 1);
    local_disk_hang(true);
    assert_true(workload_issue(IO_WRITE, 0, 4096, 4096));
    assert_true(world_run_until(workload_is_idle, 3 * setup.volume.mirror_timeout));
    local_disk_hang(false);
    world_run(5 * SEC); /* for the repair's next try */
    world_finish();
}

static void a_late_write_is_repaired_after_a_flush_that_outlasts_the_timeout(void **state)
{
    (void)state;
    start_recheck_of_a_late_write();
    local_disk.flush_delay = 8 * setup.volume.mirror_timeout;
    world_run(15 * SEC);
    assert_true(scenario_copies_agree_at(0));
    assert_int_equal(agent.volume_events[VOLUME_MISMATCH], 1);
    local_disk.flush_delay = 0;
    world_finish();
}

static void a_repair_sends_one_flush_to_a_disk_that_hangs_in_them(void **state)
{
    (void)state;
    start_recheck_of_a_late_write();
    local_disk.flushes = 0;
    local_disk.flush_delay = 10 * MINUTE;
    world_run(6 * MINUTE);
    assert_int_equal(local_disk.flushes, 1);
    assert_true(workload_issue(IO_READ, 0, MIB, 4096));
    assert_true(world_run_until(workload_is_idle, 10 * MSEC));
    local_disk.flush_delay = 0;
    world_run(5 * MINUTE);
    assert_true(scenario_copies_agree_at(0));
    world_finish();
}

static void a_repair_by_hand_gives_up_on_a_flush_after_a_minute(void **state)
{
    bool failed = false;

    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    world_run(MINUTE);
    medium_write(&target.medium, 0, STAMP_ZERO, true);
    target.rotten = true;
    local_disk.flush_delay = 5 * MINUTE;
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_run(MINUTE + SEC);
    assert_true(failed);
    local_disk.flush_delay = 0;
    world_run(5 * MINUTE);
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_run(5 * SEC);
    assert_false(failed);
    assert_true(scenario_copies_agree_at(0));
    world_finish();
}

static bool both_are_complete(void)
{
    return world_mirror().complete == BOTH_SIDES;
}

static void demote_the_remote_for_a_second(void)
{
    target_freeze(true);
    assert_true(workload_issue(IO_WRITE, 0, MIB, 4096));
    world_run(SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    target_freeze(false);
}

static void a_comparison_that_cannot_read_keeps_no_remote_from_catching_up(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    local_disk.bad_block = 3 * MIB / 4096;
    daemon_suspect(3 * MIB, 4096);
    world_run(12 * SEC);
    demote_the_remote_for_a_second();
    world_await(both_are_complete, MINUTE, "the remote to catch up");
    assert_true(world_mirror().in_doubt);
    assert_true(workload_issue(IO_READ, 0, 3 * MIB, 4096));
    scenario_rest();
    assert_int_equal(workload.errors, 0);
    local_disk.bad_block = 0;
    world_finish();
}

static void a_remote_catches_up_on_a_difference_whose_repair_still_waits(void **state)
{
    (void)state;
    start_recheck_of_a_late_write();
    local_disk.flush_delay = 30 * SEC;
    world_run(11 * SEC);
    local_disk.flush_delay = 0;
    demote_the_remote_for_a_second();
    world_await(both_are_complete, 10 * SEC, "the remote to catch up");
    assert_true(scenario_copies_agree_at(0));
    world_run(MINUTE);
    assert_int_equal(agent.volume_events[VOLUME_MISMATCH], 1);
    world_finish();
}

static bool mismatch_is_told(void)
{
    return agent.volume_events[VOLUME_MISMATCH] > 0;
}

static void a_difference_seen_during_a_resync_is_copied_before_the_promotion(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(64 * MIB));
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    scenario_write(4 * MIB, 60 * MIB);
    target.delay = 120 * MSEC;
    assert_true(operator_rollforward());
    world_run(SEC);
    scenario_land_late_write(3 * MIB);
    local_disk.flush_delay = 30 * SEC;
    assert_true(world_run_until(mismatch_is_told, 12 * SEC));
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    local_disk.flush_delay = target.delay = 0;
    world_await(both_are_complete, 20 * SEC, "the promotion");
    assert_true(scenario_copies_agree_at(3 * MIB));
    world_run(MINUTE);
    world_finish();
}

static void two_repairs_of_one_block_do_not_evict_each_other(void **state)
{
    bool failed = true;

    (void)state;
    start_recheck_of_a_late_write();
    local_disk.flush_delay = 10 * SEC;
    world_run(14 * SEC);
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_run(15 * SEC);
    assert_false(failed);
    assert_true(scenario_copies_agree_at(0));
    local_disk.flush_delay = 0;
    world_finish();
}

/* The remote loses an acknowledged write to a late one. Returns the stamp that it should have. */
static uint32_t lose_a_write_before_its_recheck(struct setup made, bool behind)
{
    uint32_t good;

    scenario_start(made);
    assert_true(operator_set_priority(1, 2));
    assert_true(operator_set_mode(behind));
    assert_true(workload_issue(IO_WRITE, IO_FUA, 0, 4096));
    world_run(MINUTE);
    good = medium_read(&local_disk.medium, 0);
    assert_true(good >= STAMP_FIRST_WRITE);
    scenario_land_late_write(0);
    world_run(9 * SEC);
    return good;
}

static void expect_on_both_copies(uint32_t stamp)
{
    world_run(MINUTE);
    assert_int_equal(medium_read(&local_disk.medium, 0), stamp);
    assert_int_equal(medium_read(&target.medium, 0), stamp);
    assert_false(world_mirror().in_doubt);
}

static void a_repair_that_meets_a_fence_loses_nothing_and_demotes_nothing(void **state)
{
    (void)state;
    for (unsigned behind = 0; behind < 2; behind++) {
        uint32_t good = lose_a_write_before_its_recheck(setup_mirrored(4 * MIB), behind);

        network_silence(0, SILENT_TO_HOST);
        assert_true(workload_issue(IO_WRITE, 0, 4096, 4096));
        expect_on_both_copies(good);
        assert_int_equal(world_mirror().demotions[SIDE_REMOTE], 0);
        world_destroy();
    }
}

static bool media_error_is_given(void)
{
    return target.media_errors == 0;
}

static void fail_a_repair(struct setup made)
{
    uint32_t good = lose_a_write_before_its_recheck(made, true);
    uint32_t wrong = medium_read(&target.medium, 0);

    local_disk.flushes = 0;
    assert_true(world_run_until(scenario_local_flush_has_begun, 2 * SEC));
    target.media_errors = 1;
    assert_true(world_run_until(media_error_is_given, 100 * MSEC));
    medium_write(&target.medium, 0, wrong, true); /* a write that fails may land all the same */
    world_run(500 * MSEC);
    assert_int_equal(target.media_errors, 0);
    assert_int_equal(world_mirror().dirty_bytes, 0);
    assert_true(world_mirror().in_doubt);
    expect_on_both_copies(good);
    world_destroy();
}

static void a_failed_repair_of_the_only_complete_copy_keeps_the_good_data(void **state)
{
    (void)state;
    fail_a_repair(setup_mirrored(4 * MIB));
    fail_a_repair(setup_written_back(4 * MIB));
}

static void a_difference_that_a_repair_by_hand_leaves_is_in_doubt(void **state)
{
    bool failed = false;

    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    world_run(MINUTE);
    world_spoil_block(SIDE_REMOTE, 0);
    local_disk.flush_delay = 5 * MINUTE;
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_run(MINUTE + SEC);
    assert_true(failed);
    assert_true(world_mirror().differs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(verify_finds_and_repairs_a_rotten_block),
        scenario(a_copy_that_cannot_be_repaired_is_demoted_and_mended_later),
        scenario(a_late_write_is_repaired_from_a_slow_local_disk),
        scenario(more_late_writes_than_the_metadata_lists_are_all_repaired),
        scenario(a_slow_target_is_repaired_without_being_demoted),
        scenario(a_repair_whose_flush_hangs_holds_up_no_write),
        scenario(a_late_write_is_repaired_after_a_flush_that_outlasts_the_timeout),
        scenario(a_repair_sends_one_flush_to_a_disk_that_hangs_in_them),
        scenario(a_repair_by_hand_gives_up_on_a_flush_after_a_minute),
        scenario(a_comparison_that_cannot_read_keeps_no_remote_from_catching_up),
        scenario(a_remote_catches_up_on_a_difference_whose_repair_still_waits),
        scenario(a_difference_seen_during_a_resync_is_copied_before_the_promotion),
        scenario(two_repairs_of_one_block_do_not_evict_each_other),
        scenario(a_repair_that_meets_a_fence_loses_nothing_and_demotes_nothing),
        scenario(a_failed_repair_of_the_only_complete_copy_keeps_the_good_data),
        scenario(a_difference_that_a_repair_by_hand_leaves_is_in_doubt),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
