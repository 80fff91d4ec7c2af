/* Copies that may have been written by others, and what a mirror does until it knows. */
#include <string.h>

#include "tests/sim/scenario.h"

#define SIZE (16 * MIB)
#define USED (4 * MIB) /* by the application, so its regions are marked */
#define IN_MARKED_REGION (USED - 4096)
#define ELSEWHERE (9 * MIB)
#define FOREIGN STAMP_ZERO

static struct medium *medium_of(enum side side)
{
    return side == SIDE_REMOTE ? &target.medium : &local_disk.medium;
}

static void write_outside(enum side side, uint64_t offset)
{
    medium_write(medium_of(side), offset / setup.block_size, FOREIGN, true);
    agent.tampered = target.rotten = true;
}

static bool has_foreign_data(enum side side, uint64_t offset)
{
    return medium_read(medium_of(side), offset / setup.block_size) == FOREIGN;
}

static void start_and_use(void)
{
    struct setup made = setup_mirrored(SIZE);

    made.volume.resync_rate = 8 * MIB;
    scenario_start(made);
    agent.restart_delay = NEVER;
    workload.span = IN_MARKED_REGION;
    scenario_load(500);
    world_run(SEC);
}

static void stop(void)
{
    daemon_stop();
    assert_true(world_run_until(world_is_down, MINUTE));
}

static void start_after(uint64_t downtime)
{
    world_run(downtime);
    workload.longest = 0;
    daemon_start();
}

static void close_fabric(bool closed)
{
    for (unsigned port = 0; port < setup.ports; port++)
        network_close_port(port, closed);
}

static bool asks(void)
{
    struct mirror_status status = world_mirror();

    return status.differs || status.changed;
}

static void expect_question(void)
{
    struct cause cause;

    world_await(asks, MINUTE, "the question");
    world_run(MINUTE);
    assert_false(world_mirror().in_sync);
    assert_true(world_mirror().in_doubt);
    if (world_mirror().complete & SIDE_BIT(SIDE_REMOTE))
        assert_true(mirror_check_rollback(agent.volume, &cause) < 0);
}

static void keep(enum side side)
{
    assert_true(operator_accept(side));
    world_await(world_is_in_sync, MINUTE, "the chosen copy to be copied");
    world_finish();
}

static void after_a_crash_another_hosts_writes_win(void **state)
{
    (void)state;
    start_and_use();
    scenario_rest();
    daemon_die(DEATH_CRASH);
    write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    write_outside(SIDE_REMOTE, ELSEWHERE);
    start_after(MINUTE);
    world_await(world_is_serving, SEC, "an unattended start");
    assert_true(world_mirror().in_doubt);
    world_await(world_is_in_sync, MINUTE, "the doubt to be settled");
    assert_true(has_foreign_data(SIDE_LOCAL, IN_MARKED_REGION));
    assert_true(has_foreign_data(SIDE_LOCAL, ELSEWHERE));
    world_finish();
}

static void a_power_cut_is_settled_without_the_operator(void **state)
{
    (void)state;
    start_and_use();
    daemon_die(DEATH_POWER_LOSS);
    assert_true(tallies[TALLY_LOCAL_LOSS] > 0);
    write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    start_after(MINUTE);
    world_await(world_is_in_sync, MINUTE, "the doubt to be settled");
    assert_true(has_foreign_data(SIDE_LOCAL, IN_MARKED_REGION));
    world_finish();
}

static void after_a_power_cut_a_changed_local_disk_is_not_written(void **state)
{
    uint64_t written;

    (void)state;
    start_and_use();
    daemon_die(DEATH_POWER_LOSS);
    write_outside(SIDE_LOCAL, IN_MARKED_REGION);
    write_outside(SIDE_LOCAL, ELSEWHERE);
    written = local_disk.bytes_written;
    start_after(MINUTE);
    expect_question();
    assert_true(world_is_serving());
    assert_int_equal(local_disk.bytes_written, written);
    keep(SIDE_REMOTE);
}

static void serve_locally_after(enum death death, bool foreign)
{
    start_and_use();
    daemon_die(death);
    if (foreign)
        write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    close_fabric(true);
    workload.troubled_until = sim_now() + MINUTE + 10 * SEC;
    start_after(MINUTE);
    world_await(world_is_serving, 10 * SEC, "an unattended start");
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    workload.span = MIB;
    scenario_rest();
    scenario_write(0, MIB);
    target.bytes_written = 0;
    close_fabric(false);
}

static void a_local_copy_that_had_to_serve_copies_its_own_writes_back(void **state)
{
    (void)state;
    serve_locally_after(DEATH_CRASH, false);
    world_await(world_is_in_sync, 2 * MINUTE, "the remote to catch up");
    assert_in_range(target.bytes_written, MIB, 2 * MIB);
    world_finish();
}

static void expect_nothing_copied_back(void)
{
    expect_question();
    stop();
    start_after(MSEC);
    expect_question();
    assert_int_equal(target.bytes_written, 0);
    assert_true(has_foreign_data(SIDE_REMOTE, IN_MARKED_REGION));
    keep(SIDE_LOCAL);
}

static void a_local_copy_that_had_to_serve_asks_about_other_writes(void **state)
{
    (void)state;
    serve_locally_after(DEATH_CRASH, true);
    expect_nothing_copied_back();
}

static void it_asks_after_a_power_cut_too(void **state)
{
    (void)state;
    serve_locally_after(DEATH_POWER_LOSS, true);
    expect_nothing_copied_back();
}

static bool is_writing(void)
{
    return !local_disk_is_idle() && local_disk.reads == 0;
}

static void a_quick_restart_under_load_neither_stalls_nor_overwrites(void **state)
{
    (void)state;
    start_and_use();
    local_disk.reads = 0;
    assert_true(world_run_until(is_writing, SEC));
    daemon_die(DEATH_CRASH);
    write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    start_after(SEC);
    expect_question();
    assert_in_range(workload.longest, 1, 2 * setup.volume.mirror_timeout);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    assert_true(has_foreign_data(SIDE_REMOTE, IN_MARKED_REGION));
    keep(SIDE_REMOTE);
}

static void a_quick_restart_leaves_no_doubt_and_a_slow_one_settles_it_at_the_rate(void **state)
{
    uint64_t began;

    (void)state;
    start_and_use();
    stop();
    start_after(SEC);
    world_await(world_is_serving, SEC, "the restart");
    assert_true(world_mirror().in_sync);
    stop();
    start_after(MINUTE);
    began = sim_now();
    world_run(SEC);
    assert_true(world_mirror().in_doubt && !world_mirror().in_sync);
    assert_in_range(world_mirror().doubt_bytes, 6 * MIB, 10 * MIB);
    assert_false(operator_retire());
    stop();
    start_after(MSEC);
    world_await(world_is_in_sync, MINUTE, "the comparison to resume");
    assert_in_range(sim_now() - began, 1900 * MSEC, 2900 * MSEC);
    assert_int_equal(world_mirror().copied_bytes, 0);
    world_finish();
}

static void a_copy_changed_across_a_reboot_is_found_wherever_it_was(void **state)
{
    (void)state;
    for (enum side side = 0; side < SIDES; side++) {
        start_and_use();
        stop();
        daemon_forget_boot();
        write_outside(side, ELSEWHERE);
        start_after(MINUTE);
        expect_question();
        assert_true(has_foreign_data(side, ELSEWHERE));
        keep(side);
        world_destroy();
    }
}

static void a_change_to_the_blocks_written_last_is_found_before_serving(void **state)
{
    (void)state;
    for (enum side side = 0; side < SIDES; side++) {
        start_and_use();
        scenario_rest();
        scenario_write(ELSEWHERE, 4096);
        stop();
        daemon_forget_boot();
        store.written = NULL; /* it would find that this copy lacks the write */
        write_outside(side, ELSEWHERE);
        start_after(MINUTE);
        world_run(MINUTE);
        assert_int_equal(world_mirror().changed, SIDE_BIT(side));
        assert_false(world_is_serving());
        keep(other_side(side));
        world_destroy();
    }
}

static void counted_writes_to_the_local_disk_are_remembered(void **state)
{
    (void)state;
    start_and_use();
    scenario_rest();
    daemon_die(DEATH_CRASH);
    write_outside(SIDE_LOCAL, IN_MARKED_REGION);
    daemon_note_local_writes(OUTSIDE_WRITES_SOME);
    for (unsigned starts = 0; starts < 2; starts++) {
        start_after(SEC);
        world_run(MINUTE);
        assert_int_equal(world_mirror().changed, SIDE_BIT(SIDE_LOCAL));
        assert_false(world_is_serving());
        stop();
    }
    start_after(SEC);
    keep(SIDE_LOCAL);
    assert_true(has_foreign_data(SIDE_REMOTE, IN_MARKED_REGION));
}

static void a_disk_that_comes_back_is_compared_before_it_is_written(void **state)
{
    (void)state;
    start_and_use();
    scenario_rest();
    daemon_die(DEATH_CRASH);
    agent.local_missing = true;
    start_after(MSEC);
    world_run(10 * SEC);
    write_outside(SIDE_LOCAL, ELSEWHERE);
    daemon_note_local_writes(OUTSIDE_WRITES_UNKNOWN);
    local_disk.bytes_written = 0;
    operator_return_local();
    expect_question();
    assert_int_equal(local_disk.bytes_written, 0);
    keep(SIDE_REMOTE);
}

static void differences_that_verify_found_stand_until_they_are_repaired(void **state)
{
    bool failed = true;

    (void)state;
    start_and_use();
    write_outside(SIDE_REMOTE, ELSEWHERE);
    assert_true(operator_verify(false));
    expect_question();
    assert_int_equal(world_mirror().differing_bytes, world_mirror().verify.differing_bytes);
    stop();
    start_after(MSEC);
    expect_question();
    assert_false(operator_retire());
    scenario_repair_from(SIDE_LOCAL, &failed);
    world_await(world_is_in_sync, MINUTE, "the repair");
    assert_false(failed || has_foreign_data(SIDE_REMOTE, ELSEWHERE));
    world_finish();
}

static void the_comparison_after_a_fence_survives_a_restart_and_precedes_retiring(void **state)
{
    (void)state;
    for (uint64_t downtime = MSEC; downtime <= HOUR; downtime *= 10000) {
        start_and_use();
        scenario_rest();
        scenario_land_late_write(ELSEWHERE);
        assert_false(operator_retire());
        stop();
        start_after(downtime);
        world_await(world_is_serving, SEC, "the restart");
        assert_false(operator_retire());
        world_await(world_is_in_sync, MINUTE, "the repair");
        assert_false(has_foreign_data(SIDE_REMOTE, ELSEWHERE));
        assert_true(operator_retire());
        world_finish();
        world_destroy();
    }
}

static void an_accept_that_fails_changes_nothing(void **state)
{
    (void)state;
    serve_locally_after(DEATH_CRASH, true);
    expect_question();
    store.error_odds = 1;
    store.written = NULL; /* half of the record may land */
    assert_true(operator_accept(SIDE_REMOTE));
    world_run(100 * MSEC);
    store.error_odds = 0;
    world_run(5 * SEC);
    stop();
    start_after(MINUTE);
    world_run(MINUTE);
    expect_nothing_copied_back();
}

static void a_remote_that_was_away_at_the_stop_is_compared_before_it_is_written(void **state)
{
    (void)state;
    start_and_use();
    close_fabric(true);
    world_run(SEC);
    scenario_rest();
    stop();
    write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    target.bytes_written = 0;
    close_fabric(false);
    start_after(MINUTE);
    expect_nothing_copied_back();
}

static void a_lost_cache_does_not_answer_the_question(void **state)
{
    (void)state;
    start_and_use();
    write_outside(SIDE_LOCAL, IN_MARKED_REGION);
    assert_true(operator_verify(false));
    expect_question();
    workload.troubled_until = NEVER - HOUR;
    local_disk.failing_ops = 1U << IO_FLUSH;
    scenario_rest();
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    world_run(SEC);
    local_disk.failing_ops = 0;
    expect_question();
    assert_true(has_foreign_data(SIDE_LOCAL, IN_MARKED_REGION));
    keep(SIDE_REMOTE);
}

static void a_local_copy_that_is_known_to_differ_does_not_stand_in(void **state)
{
    (void)state;
    start_and_use();
    scenario_rest();
    scenario_write(0, MIB);
    store.written = NULL;
    write_outside(SIDE_LOCAL, 0);
    assert_true(operator_verify(false));
    expect_question();
    workload.troubled_until = sim_now() + MINUTE;
    target_freeze(true);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(workload_issue(IO_WRITE, 0, MIB, 4096));
    assert_false(world_run_until(workload_is_idle, 5 * SEC));
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    target_freeze(false);
    scenario_rest();
    keep(SIDE_REMOTE);
}

static void a_mirror_that_lags_by_design_can_roll_back_after_a_reboot(void **state)
{
    (void)state;
    start_and_use();
    assert_true(operator_set_mode(true));
    world_run(SEC);
    stop();
    daemon_forget_boot();
    start_after(MINUTE);
    world_run(500 * MSEC);
    assert_true(world_mirror().in_doubt);
    assert_true(operator_rollback());
    assert_true(world_run_until(world_is_rolled_back, SEC));
    world_finish();
}

static void restore_backup(const struct metadata *backup)
{
    store.written = NULL; /* it calls the stale copy complete */
    assert_int_equal(metadata_write(&store.store, backup), 0);
    daemon_forget_boot();
    agent.metadata_restored = agent.tampered = true;
}

static void restored_metadata_serves_nothing_stale(void **state)
{
    struct metadata backup;

    (void)state;
    start_and_use();
    backup = store.record;
    assert_true(operator_rollback());
    world_run(SEC);
    scenario_rest();
    stop();
    restore_backup(&backup);
    for (unsigned starts = 0; starts < 2; starts++) {
        start_after(MINUTE);
        assert_false(world_run_until(world_is_serving, MINUTE));
        assert_non_null(strstr(world_mirror().reason, "restored"));
        stop();
    }
    start_after(MSEC);
    keep(SIDE_LOCAL);
}

static void start_with_moved_metadata(void)
{
    struct metadata backup;

    start_and_use();
    scenario_rest();
    stop();
    backup = store.record;
    restore_backup(&backup);
    start_after(MINUTE);
    assert_false(world_run_until(world_is_serving, SEC));
}

static void metadata_that_was_only_moved_serves_once_the_copies_prove_equal(void **state)
{
    (void)state;
    start_with_moved_metadata();
    world_await(world_is_in_sync, MINUTE, "the comparison");
    world_finish();
}

static void moved_metadata_is_compared_however_many_rechecks_are_due(void **state)
{
    (void)state;
    start_with_moved_metadata();
    for (uint64_t i = 0; i <= RECHECKS_STORED; i++)
        daemon_suspect(i * 8 * 4096, 4096);
    world_await(world_is_in_sync, 2 * MINUTE, "the comparison");
    world_finish();
}

static void expect_writes_to_fail(void)
{
    uint64_t errors = workload.errors;
    uint64_t written = target.bytes_written + local_disk.bytes_written;

    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, MINUTE));
    world_run(MINUTE);
    assert_int_equal(workload.errors, errors + 1);
    assert_int_equal(target.bytes_written + local_disk.bytes_written, written);
    assert_true(world_mirror().conflict && !world_mirror().in_sync);
    assert_non_null(strstr(world_mirror().reason, "reservation"));
    assert_false(operator_rollback());
}

static void reserve_and_release(enum reservation reservation)
{
    workload.errors_expected = true;
    target.reservation = reservation;
    write_outside(SIDE_REMOTE, IN_MARKED_REGION);
    world_run(5 * SEC);
    scenario_rest();
    assert_int_equal(agent.volume_events[VOLUME_RESERVED], 1);
    target.reservation = RESERVATION_NONE;
    expect_writes_to_fail();
    stop();
    start_after(SEC);
    expect_writes_to_fail();
    assert_true(has_foreign_data(SIDE_REMOTE, IN_MARKED_REGION));
}

static void the_mirror_does_not_absorb_a_reservation_conflict(void **state)
{
    (void)state;
    start_and_use();
    reserve_and_release(RESERVATION_WRITE_EXCLUSIVE);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    keep(SIDE_REMOTE);
    assert_true(has_foreign_data(SIDE_LOCAL, IN_MARKED_REGION));
}

static void a_resync_that_meets_a_reservation_stops(void **state)
{
    (void)state;
    start_and_use();
    assert_true(operator_rollback());
    world_run(SEC);
    assert_true(operator_rollforward());
    reserve_and_release(RESERVATION_EXCLUSIVE_ACCESS);
    keep(SIDE_LOCAL);
}

static void a_read_that_a_reservation_refuses_is_not_served_from_the_mirror(void **state)
{
    (void)state;
    start_and_use();
    scenario_rest();
    workload.errors_expected = true;
    target.reservation = RESERVATION_EXCLUSIVE_ACCESS;
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, SEC));
    assert_int_equal(workload.errors, 1);
    target.reservation = RESERVATION_NONE;
    world_run(SEC);
    keep(SIDE_REMOTE);
}

static void a_reservation_met_at_the_start_exports_nothing_stale(void **state)
{
    (void)state;
    start_and_use();
    stop();
    target.reservation = RESERVATION_EXCLUSIVE_ACCESS;
    start_after(MINUTE);
    assert_false(world_run_until(world_is_serving, MINUTE));
    assert_true(world_mirror().conflict);
    target.reservation = RESERVATION_NONE;
    keep(SIDE_REMOTE);
}

static void a_daemon_that_never_served_calls_no_unflushed_copy_clean(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    assert_true(workload_issue(IO_WRITE, 0, MIB, 4096));
    world_run(SEC);
    store.error_odds = 1;
    daemon_die(DEATH_CRASH);
    world_run(500 * MSEC);
    assert_int_equal(agent.state, DAEMON_STARTING);
    store.error_odds = 0;
    agent.restart_delay = NEVER;
    daemon_stop();
    world_await(world_is_down, MINUTE, "the daemon to stop");
    local_disk_lose_power();
    daemon_forget_boot();
    daemon_start();
    world_await(world_is_in_sync, MINUTE, "the copies to be in sync, with no question");
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(after_a_crash_another_hosts_writes_win),
        scenario(a_power_cut_is_settled_without_the_operator),
        scenario(after_a_power_cut_a_changed_local_disk_is_not_written),
        scenario(a_local_copy_that_had_to_serve_copies_its_own_writes_back),
        scenario(a_local_copy_that_had_to_serve_asks_about_other_writes),
        scenario(it_asks_after_a_power_cut_too),
        scenario(a_quick_restart_under_load_neither_stalls_nor_overwrites),
        scenario(a_quick_restart_leaves_no_doubt_and_a_slow_one_settles_it_at_the_rate),
        scenario(a_copy_changed_across_a_reboot_is_found_wherever_it_was),
        scenario(a_change_to_the_blocks_written_last_is_found_before_serving),
        scenario(counted_writes_to_the_local_disk_are_remembered),
        scenario(a_disk_that_comes_back_is_compared_before_it_is_written),
        scenario(differences_that_verify_found_stand_until_they_are_repaired),
        scenario(the_comparison_after_a_fence_survives_a_restart_and_precedes_retiring),
        scenario(an_accept_that_fails_changes_nothing),
        scenario(a_remote_that_was_away_at_the_stop_is_compared_before_it_is_written),
        scenario(a_lost_cache_does_not_answer_the_question),
        scenario(a_local_copy_that_is_known_to_differ_does_not_stand_in),
        scenario(a_mirror_that_lags_by_design_can_roll_back_after_a_reboot),
        scenario(restored_metadata_serves_nothing_stale),
        scenario(metadata_that_was_only_moved_serves_once_the_copies_prove_equal),
        scenario(moved_metadata_is_compared_however_many_rechecks_are_due),
        scenario(the_mirror_does_not_absorb_a_reservation_conflict),
        scenario(a_resync_that_meets_a_reservation_stops),
        scenario(a_read_that_a_reservation_refuses_is_not_served_from_the_mirror),
        scenario(a_reservation_met_at_the_start_exports_nothing_stale),
        scenario(a_daemon_that_never_served_calls_no_unflushed_copy_clean),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
