/* A local disk that fails while it stands in for the remote, or waits while others have that. */
#include "tests/sim/scenario.h"

static void close_ports(bool closed)
{
    for (unsigned port = 0; port < setup.ports; port++)
        network_close_port(port, closed);
}

static void stand_in(struct setup made)
{
    scenario_start(made);
    scenario_load(500);
    workload.weights[IO_FLUSH] = 20;
    world_run(SEC);
    close_ports(true);
    world_run(2 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
}

static void a_passing_failure_is_waited_out(void **state)
{
    uint64_t completed;

    (void)state;
    stand_in(setup_mirrored(4 * MIB));
    workload.troubled_until = sim_now() + 3 * SEC;
    local_disk.forgetful = true;
    local_disk.error_odds = 1;
    world_run(1500 * MSEC);
    completed = workload.completed;
    local_disk.error_odds = 0;
    world_run(SEC);
    assert_int_equal(workload.errors, 0);
    assert_true(workload.completed > completed + 100);
    assert_true(workload.longest >= SEC);
    close_ports(false);
    world_finish();
}

static void so_is_one_while_the_remote_catches_up(void **state)
{
    struct setup made = setup_mirrored(4 * MIB);

    (void)state;
    made.volume.resync_rate = 64 * KIB;
    stand_in(made);
    close_ports(false);
    world_await(world_paths_are_back, MINUTE, "the paths");
    world_run(SEC);
    assert_true(world_mirror().copying);
    workload.troubled_until = sim_now() + 3 * SEC;
    local_disk.error_odds = 1;
    world_run(1500 * MSEC);
    local_disk.error_odds = 0;
    world_run(SEC);
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void a_lasting_failure_ends_in_errors_at_the_deadline(void **state)
{
    struct setup made = setup_mirrored(4 * MIB);

    (void)state;
    made.remote.no_path_timeout = made.volume.no_path_timeout = 40 * SEC;
    stand_in(made);
    workload.troubled_until = sim_now() + 45 * SEC;
    workload.errors_expected = true;
    local_disk.error_odds = 1;
    world_run(39 * SEC);
    assert_int_equal(workload.errors, 0);
    world_run(2 * SEC);
    assert_true(workload.errors > 0);
    local_disk.error_odds = 0;
    close_ports(false);
    world_finish();
}

static void a_flush_that_may_have_lost_writes_still_fails(void **state)
{
    (void)state;
    stand_in(setup_mirrored(4 * MIB));
    scenario_rest();
    world_run(2 * MINUTE);
    scenario_write(0, 4 * KIB);
    workload.errors_expected = true;
    local_disk.failing_ops = 1U << IO_FLUSH;
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    world_run(SEC);
    assert_int_equal(workload.errors, 1);
    local_disk.failing_ops = 0;
    close_ports(false);
    world_finish();
}

static void a_retry_does_not_hide_a_cache_that_its_first_try_lost(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    scenario_write(0, 4 * KIB);
    close_ports(true);
    workload.troubled_until = sim_now() + 5 * SEC;
    assert_true(workload_issue(IO_WRITE, 0, 8 * KIB, 4 * KIB));
    world_run(2 * SEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_LOCAL));
    local_disk.forgetful = true;
    local_disk.failing_ops = 1U << IO_WRITE;
    assert_true(workload_issue(IO_WRITE, 0, 16 * KIB, 4 * KIB));
    world_run(10 * MSEC);
    local_disk.failing_ops = 0;
    world_run(SEC);
    assert_int_equal(workload.errors, 0);
    workload.errors_expected = true;
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    world_run(SEC);
    assert_int_equal(workload.errors, 1);
    close_ports(false);
    world_finish();
}

static void a_volume_that_is_rolled_back_fails_as_its_disk_does(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, MINUTE, "the rollback");
    workload.errors_expected = true;
    local_disk.failing_ops = 1U << IO_READ;
    assert_true(workload_issue(IO_READ, 0, 0, 4 * KIB));
    world_run(100 * MSEC);
    assert_int_equal(workload.errors, 1);
    local_disk.failing_ops = 0;
    world_finish();
}

#define UNSAMPLED (2 * MIB)

static bool has_mirror(void)
{
    struct mirror_status status;

    return agent.volume && mirror_status(agent.volume, &status);
}

/* The copies differ where no fingerprint looks, and the next daemon has yet to reach the remote. */
static void restart_without_paths(bool cleanly)
{
    scenario_start(setup_mirrored(4 * MIB));
    agent.restart_delay = NEVER;
    workload.span = MIB;
    scenario_write(0, 64 * KIB);
    if (cleanly)
        daemon_stop();
    else
        daemon_die(DEATH_CRASH);
    assert_true(world_run_until(world_is_down, MINUTE));
    world_run(MINUTE);
    medium_write(&local_disk.medium, UNSAMPLED / setup.block_size, STAMP_ZERO, true);
    agent.tampered = target.rotten = true;
    assert_false(scenario_copies_agree_at(UNSAMPLED));
    close_ports(true);
    daemon_start();
    assert_true(world_run_until(has_mirror, MINUTE));
    agent.restart_delay = SEC;
}

static bool note_superseded(void)
{
    bool outdated;

    thread_enter(agent.loops->control);
    outdated = mirror_note_superseded(agent.volume);
    thread_leave();
    return outdated;
}

static void note_restored(void)
{
    thread_enter(agent.loops->control);
    mirror_note_restored(agent.volume);
    thread_leave();
}

static void expect_both_copies_kept(void)
{
    uint64_t written = target.bytes_written + local_disk.bytes_written;

    close_ports(false);
    world_run(MINUTE);
    assert_true(world_mirror().recorded);
    assert_false(world_mirror().in_sync);
    assert_int_equal(target.bytes_written + local_disk.bytes_written, written);
    assert_false(scenario_copies_agree_at(UNSAMPLED));
}

static void accept_the_remote(void)
{
    assert_true(operator_accept(SIDE_REMOTE));
    world_await(world_is_in_sync, MINUTE, "the copy after the operator's choice");
    assert_true(scenario_copies_agree_at(UNSAMPLED));
    world_finish();
}

static void a_local_copy_that_was_left_cleanly_is_copied_anew(void **state)
{
    (void)state;
    restart_without_paths(true);
    assert_true(note_superseded());
    world_run(SEC);
    /* The conclusion outlasts a crash. */
    daemon_die(DEATH_POWER_LOSS);
    close_ports(false);
    world_await(world_is_serving, MINUTE, "the next daemon");
    world_await(world_is_in_sync, MINUTE, "the new copy");
    assert_true(scenario_copies_agree_at(UNSAMPLED));
    world_finish();
}

static void one_that_was_left_by_a_crash_is_kept(void **state)
{
    (void)state;
    restart_without_paths(false);
    assert_false(note_superseded());
    expect_both_copies_kept();
    assert_int_equal(world_mirror().conflict_kind, CONFLICT_TAKEN);
    accept_the_remote();
}

static void one_that_has_served_since_is_kept(void **state)
{
    (void)state;
    restart_without_paths(true);
    world_await(world_is_serving, MINUTE, "the local copy to serve");
    assert_false(note_superseded());
    expect_both_copies_kept();
    accept_the_remote();
}

static void metadata_found_restored_before_it_served_is_compared(void **state)
{
    (void)state;
    restart_without_paths(true);
    note_restored();
    expect_both_copies_kept();
    assert_false(world_mirror().ready);
    assert_int_equal(world_mirror().changed, BOTH_SIDES);
    accept_the_remote();
}

static void metadata_found_restored_later_is_a_conflict(void **state)
{
    (void)state;
    restart_without_paths(true);
    world_await(world_is_serving, MINUTE, "the local copy to serve");
    note_restored();
    expect_both_copies_kept();
    assert_int_equal(world_mirror().conflict_kind, CONFLICT_RESTORED);
    accept_the_remote();
}

static void marks_do_not_change_the_generation(void **state)
{
    uint64_t generation;
    uint64_t writes;

    (void)state;
    scenario_start(setup_mirrored(64 * MIB));
    thread_enter(agent.loops->control);
    volume_pass_generation(agent.volume, 1000);
    thread_leave();
    world_run(SEC);
    generation = volume_generation(agent.volume);
    assert_true(generation > 1000);
    world_run(20 * MINUTE);
    writes = world_mirror().metadata_writes;
    scenario_write(40 * MIB, 4 * KIB);
    assert_true(world_mirror().metadata_writes > writes);
    assert_int_equal(volume_generation(agent.volume), generation);
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, MINUTE, "the rollback");
    assert_true(volume_generation(agent.volume) > generation);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_passing_failure_is_waited_out),
        scenario(so_is_one_while_the_remote_catches_up),
        scenario(a_lasting_failure_ends_in_errors_at_the_deadline),
        scenario(a_flush_that_may_have_lost_writes_still_fails),
        scenario(a_retry_does_not_hide_a_cache_that_its_first_try_lost),
        scenario(a_volume_that_is_rolled_back_fails_as_its_disk_does),
        scenario(a_local_copy_that_was_left_cleanly_is_copied_anew),
        scenario(one_that_was_left_by_a_crash_is_kept),
        scenario(one_that_has_served_since_is_kept),
        scenario(metadata_found_restored_before_it_served_is_compared),
        scenario(metadata_found_restored_later_is_a_conflict),
        scenario(marks_do_not_change_the_generation),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
