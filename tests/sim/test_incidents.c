/* Every request that fails or stalls is counted and reported, with its cause. */
#include <string.h>

#include "tests/sim/scenario.h"

static struct volume_incidents incidents(void)
{
    struct volume_incidents found;

    thread_enter(agent.loops->control);
    volume_incidents(agent.volume, &found);
    thread_leave();
    return found;
}

static void expect_in(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("expected \"%s\", got \"%s\"", part, text);
}

static void write_at(uint64_t offset)
{
    assert_true(workload_issue(IO_WRITE, 0, offset, 4096));
}

static void expect_stall(unsigned requests, const char *cause)
{
    assert_int_equal(incidents().stalled, requests);
    expect_in(incidents().stalls.cause, cause);
    assert_true(agent.volume_events[VOLUME_STALLED] > 0);
}

static void expect_failure(enum io_op op, const char *cause)
{
    uint64_t events = agent.volume_events[VOLUME_IO_FAILED];

    workload.errors_expected = true;
    assert_true(workload_issue(op, 0, op == IO_FLUSH ? 0 : 8192, op == IO_FLUSH ? 0 : 4096));
    scenario_rest();
    world_run(SEC);
    assert_int_equal(incidents().errors.count, workload.errors);
    assert_int_equal(agent.volume_events[VOLUME_IO_FAILED], events + 1);
    expect_in(incidents().errors.cause, cause);
    expect_in(agent.last_volume_event[VOLUME_IO_FAILED], cause);
}

static void a_second_is_the_line_at_any_phase(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.remote.retry_floor = NEVER;
    scenario_start(made);
    for (unsigned round = 1; round <= 12; round++) {
        target.delay = 990 * MSEC;
        write_at(0);
        world_run(2 * SEC + 90 * MSEC);
        assert_int_equal(incidents().stalls.count, round - 1);
        target.delay = 1010 * MSEC;
        write_at(0);
        world_run(3 * SEC);
        assert_int_equal(incidents().stalls.count, round);
        assert_int_equal(agent.volume_events[VOLUME_STALLED], round);
        assert_int_equal(agent.volume_events[VOLUME_STALL_ENDED], round);
    }
    expect_in(agent.last_volume_event[VOLUME_STALLED],
              "a write of 4096 bytes at offset 0 has waited for over a second: the target has not "
              "answered");
    target.delay = 0;
    world_finish();
}

static void a_write_without_a_path_shows_while_it_waits_and_when_it_fails(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.remote.no_path_timeout = made.volume.no_path_timeout = 2 * MINUTE;
    scenario_start(made);
    workload.errors_expected = true;
    world_crash_target();
    world_run(10 * SEC);
    write_at(0);
    world_run(1100 * MSEC);
    expect_stall(1, "no path is usable");
    world_run(70 * SEC);
    assert_int_equal(incidents().stalls.waited / SEC, 71);
    assert_int_equal(incidents().stalls.count, 1);
    assert_int_equal(agent.volume_events[VOLUME_STALLED], 3);
    expect_in(agent.last_volume_event[VOLUME_STALLED], "still waits after 6");
    world_run(MINUTE);
    assert_int_equal(incidents().stalled, 0);
    assert_int_equal(agent.volume_events[VOLUME_STALL_ENDED], 1);
    expect_in(agent.last_volume_event[VOLUME_IO_FAILED], "at offset 0 failed: no path is usable");
}

static void a_rewrite_waits_for_a_fence_and_the_next_for_that(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.workers = 1;
    scenario_start(made);
    scenario_load(200);
    world_run(2 * SEC);
    scenario_rest();
    assert_int_equal(incidents().stalls.count + incidents().errors.count, 0);
    target.stragglers = 1;
    target.straggle = HOUR;
    write_at(0);
    scenario_rest();
    write_at(0);
    world_run(1500 * MSEC);
    expect_stall(1, "fenced");
    write_at(0);
    world_run(1100 * MSEC);
    expect_stall(2, "fenced");
    expect_in(agent.last_volume_event[VOLUME_STALLED], "an earlier write to the same blocks");
}

static void the_targets_refusals_are_named(void **state)
{
    (void)state;
    scenario_start(setup_default());
    target.media_errors = 1;
    expect_failure(IO_READ, "the target answered: ");
    target.reservation = RESERVATION_WRITE_EXCLUSIVE;
    expect_failure(IO_WRITE, "reservation conflict: another host");
}

static void a_storm_of_errors_is_counted_whole_in_an_event_a_second(void **state)
{
    (void)state;
    scenario_start(setup_default());
    workload.errors_expected = true;
    target.reservation = RESERVATION_EXCLUSIVE_ACCESS;
    scenario_load(1000);
    world_run(10 * SEC);
    scenario_rest();
    world_run(SEC);
    assert_true(workload.errors > 5000);
    assert_int_equal(incidents().errors.count, workload.errors);
    assert_in_range(agent.volume_events[VOLUME_IO_FAILED], 10, 12);
    expect_in(agent.last_volume_event[VOLUME_IO_FAILED], " more) failed: reservation conflict");
}

static void the_last_errors_are_reported_at_a_stop(void **state)
{
    (void)state;
    scenario_start(setup_default());
    workload.errors_expected = true;
    for (unsigned i = 0; i < 2; i++) {
        target.media_errors = 1;
        assert_true(workload_issue(IO_READ, 0, 0, 4096));
        world_run(10 * MSEC);
    }
    assert_int_equal(agent.volume_events[VOLUME_IO_FAILED], 1);
    agent.restart_delay = NEVER;
    daemon_stop();
    assert_true(world_run_until(world_is_down, 500 * MSEC));
    assert_int_equal(agent.volume_events[VOLUME_IO_FAILED], 2);
}

static void the_local_disk_is_named_when_it_serves_alone(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, MINUTE, "the rollback");
    workload.troubled_until = sim_now() + HOUR;
    local_disk_hang(true);
    write_at(0);
    world_run(1100 * MSEC);
    expect_stall(1, "the local disk has not answered");
    local_disk_hang(false);
    scenario_rest();
    local_disk.error_odds = 1;
    expect_failure(IO_READ, "the local disk failed (Input/output error)");
}

static void a_zeroing_that_waits_for_its_turn_says_so(void **state)
{
    struct setup made = setup_mirrored(16 * MIB);

    (void)state;
    made.workers = 1;
    scenario_start(made);
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, MINUTE, "the rollback");
    workload.troubled_until = sim_now() + HOUR;
    local_disk_hang(true);
    assert_true(workload_issue(IO_ZERO, 0, 0, 8 * MIB));
    world_run(1500 * MSEC);
    assert_true(workload_issue(IO_ZERO, 0, 8 * MIB, 8 * MIB));
    world_run(2 * SEC);
    expect_in(agent.last_volume_event[VOLUME_STALLED], "an earlier large zeroing");
    local_disk_hang(false);
    scenario_rest();
}

static void a_reservation_is_named_with_a_mirror_too(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    target.reservation = RESERVATION_WRITE_EXCLUSIVE;
    expect_failure(IO_WRITE, "reservation conflict");
    expect_failure(IO_WRITE, "reservation conflict"); /* this one is not sent */
}

static void a_worker_that_was_held_up_still_counts_its_requests(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.workers = 1;
    made.remote.retry_floor = NEVER;
    scenario_start(made);
    workload.troubled_until = sim_now() + HOUR;
    target.delay = 10 * MSEC;
    for (unsigned round = 1; round <= 20; round++) {
        assert_true(workload_issue(round % 2 ? IO_WRITE : IO_READ, 0, 0, 4096));
        world_run(MSEC);
        thread_stall(agent.loops->workers[0], 1500 * MSEC);
        world_run(4 * SEC + 130 * MSEC);
        assert_int_equal(incidents().stalls.count, round);
        expect_in(agent.last_volume_event[VOLUME_STALLED], "nvpathd itself did not run");
    }
}

static void unwritable_metadata_is_named(void **state)
{
    (void)state;
    scenario_start(setup_mirrored(4 * MIB));
    workload.troubled_until = sim_now() + HOUR;
    store.error_odds = 1;
    expect_failure(IO_WRITE, "metadata cannot be written");
}

static void a_flush_after_a_lost_cache_is_named(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.write_back = true;
    scenario_start(made);
    scenario_write(0, 4096);
    world_crash_target();
    target.down = false;
    world_run(30 * SEC);
    expect_failure(IO_FLUSH, "lost");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_second_is_the_line_at_any_phase),
        scenario(a_write_without_a_path_shows_while_it_waits_and_when_it_fails),
        scenario(a_rewrite_waits_for_a_fence_and_the_next_for_that),
        scenario(the_targets_refusals_are_named),
        scenario(a_storm_of_errors_is_counted_whole_in_an_event_a_second),
        scenario(the_last_errors_are_reported_at_a_stop),
        scenario(the_local_disk_is_named_when_it_serves_alone),
        scenario(a_zeroing_that_waits_for_its_turn_says_so),
        scenario(a_reservation_is_named_with_a_mirror_too),
        scenario(a_worker_that_was_held_up_still_counts_its_requests),
        scenario(unwritable_metadata_is_named),
        scenario(a_flush_after_a_lost_cache_is_named),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
