/* What goes wrong with paths in the field, where it takes minutes or exact timing to show. */
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/scenario.h"

/* Late, retried on the other path and answered: far below any timeout. */
#define UNNOTICED (50 * MSEC)

static struct setup large_disk(void)
{
    struct setup made = setup_default();

    made.size = 4 * GIB; /* so that random requests rarely meet a fence */
    return made;
}

static void start(struct setup made, unsigned per_second)
{
    world_create(&made);
    world_start();
    scenario_load(per_second);
    world_run(2 * SEC);
    workload.longest = 0;
}

static bool first_path_is_live(void)
{
    return world_path(0).state == PATH_LIVE;
}

static bool first_path_is_in_use(void)
{
    return world_path(0).use == PATH_IN_USE;
}

static void prefer_first_path(void)
{
    assert_true(operator_set_priority(1, 2));
    world_run(SEC);
}

/* Probes are reads, so the writes tell which path carries the application. */
static void assert_only_writer(unsigned port, uint64_t duration)
{
    uint64_t own = ports[port].writes;
    uint64_t other = ports[1 - port].writes;

    world_run(duration);
    assert_true(ports[port].writes > own);
    assert_int_equal(ports[1 - port].writes, other);
}

static void healthy_io_is_neither_retried_nor_allocated_for(void **state)
{
    uint64_t allocations;

    (void)state;
    start(large_disk(), 2000);
    allocations = heap_usage().allocations;
    world_run(10 * SEC);
    assert_int_equal(heap_usage().allocations, allocations);
    assert_true(world_remote().early_retries * 100 < world_remote().commands);
    world_finish();
}

static void a_black_hole_goes_unnoticed_and_the_path_is_back_in_3_s(void **state)
{
    (void)state;
    start(large_disk(), 500);
    prefer_first_path();
    network_silence(0, SILENT_BOTH_WAYS);
    world_run(6 * SEC);
    assert_int_not_equal(world_path(0).state, PATH_LIVE);
    assert_in_range(workload.longest, 1, UNNOTICED);
    network_silence(0, 0);
    world_await(first_path_is_in_use, 3 * SEC, "the preferred path");
    world_run(10 * MSEC);
    assert_only_writer(0, SEC);
    world_finish();
}

static void three_black_holes_of_four_go_unnoticed(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.ports = 4;
    start(made, 5000);
    for (unsigned port = 1; port < 4; port++)
        assert_true(operator_set_priority(port, port + 1));
    world_run(SEC / 2); /* between two rounds of probes */
    scenario_rest();
    workload.longest = 0;
    for (unsigned port = 0; port < 3; port++)
        network_silence(port, SILENT_BOTH_WAYS);
    /* Alone, so that nothing else finds the dead paths for it. */
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    world_run(5 * SEC);
    assert_in_range(workload.longest, 1, UNNOTICED);
    for (unsigned port = 0; port < 3; port++)
        network_silence(port, 0);
    world_finish();
}

static void connects_black_holed_for_minutes_stall_nothing(void **state)
{
    (void)state;
    start(large_disk(), 100);
    network_silence(0, SILENT_BOTH_WAYS);
    world_run(20 * SEC);
    workload.longest = 0;
    world_run(5 * MINUTE);
    assert_in_range(workload.longest, 1, 2 * MSEC);
    assert_true(ports[0].connects > 10);
    assert_in_range(agent.path_events[0][PATH_EVENT_CONNECT_FAILED], 1, 3);
    assert_int_equal(agent.path_events[1][PATH_EVENT_DOWN], 0);
    network_silence(0, 0);
    world_finish();
}

static void a_port_unlinked_100_times_leaks_nothing(void **state)
{
    struct heap_usage before;

    (void)state;
    start(large_disk(), 50);
    workload.largest = 128 * KIB;
    before = heap_usage();
    for (unsigned i = 0; i < 100; i++) {
        network_close_port(0, true);
        world_run(random_scale(10 * MSEC, 500 * MSEC));
        network_close_port(0, false);
        world_await(first_path_is_live, MINUTE, "a reconnect");
        world_run(100 * MSEC);
    }
    world_run(SEC);
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 100);
    assert_int_equal(heap_usage().bytes, before.bytes);
    assert_int_equal(network_open_queues(), setup.ports * (1 + setup.workers));
    world_finish();
}

static void a_link_that_flaps_100_times_is_held_down(void **state)
{
    uint64_t events = 0;

    (void)state;
    start(large_disk(), 100);
    prefer_first_path();
    for (unsigned i = 0; i < 100; i++) {
        network_close_port(0, true);
        world_run(random_scale(50 * MSEC, 2 * SEC));
        network_close_port(0, false);
        world_run(random_scale(50 * MSEC, 2 * SEC));
    }
    assert_in_range(workload.longest, 1, UNNOTICED);
    for (unsigned event = 0; event <= PATH_EVENT_FALLBACK; event++)
        events += agent.path_events[0][event];
    assert_in_range(events, 10, 3 * 100); /* down, one cause and up for each flap at most */

    world_await(first_path_is_live, MINUTE, "a reconnect");
    world_run(200 * MSEC);
    assert_int_equal(world_path(0).use, PATH_HELD_DOWN);
    assert_only_writer(1, SEC);
    world_await(first_path_is_in_use, 10 * MINUTE, "the end of the hold-down");
    world_run(10 * MSEC);
    assert_only_writer(0, SEC);
    world_finish();
}

static uint64_t connects_seen;

static bool first_port_was_tried(void)
{
    return ports[0].connects > connects_seen;
}

static uint64_t time_to_next_connect(void)
{
    uint64_t start = sim_now();

    connects_seen = ports[0].connects;
    assert_true(world_run_until(first_port_was_tried, MINUTE));
    return sim_now() - start;
}

static void reconnects_back_off_with_jitter(void **state)
{
    uint64_t first;
    uint64_t shortest = NEVER;
    uint64_t longest = 0;

    (void)state;
    start(large_disk(), 10);
    network_close_port(0, true);
    first = time_to_next_connect();
    for (unsigned i = 0; i < 40; i++) {
        uint64_t gap = time_to_next_connect();

        if (i >= 20) {
            shortest = min_u64(shortest, gap);
            longest = max_u64(longest, gap);
        }
    }
    assert_true(shortest > 2 * first);
    assert_true(longest > shortest + shortest / 4);
    network_close_port(0, false);
    world_finish();
}

static void every_ana_state_is_survived_also_while_disconnected(void **state)
{
    static const enum ana_state cycle[] = {ANA_NON_OPTIMIZED, ANA_INACCESSIBLE, ANA_CHANGE,
                                           ANA_PERSISTENT_LOSS, ANA_OPTIMIZED};

    (void)state;
    start(large_disk(), 100);
    for (unsigned i = 0; i < 50; i++) {
        uint64_t commands = ports[0].commands + ports[1].commands;

        network_close_port(0, i >= 25 && i % 2 == 0);
        target_set_ana(0, cycle[i % 5]);
        target_set_ana(1, cycle[i / 5 % 5]);
        world_run(SEC);
        assert_in_range(ports[0].commands + ports[1].commands - commands, 0, 400);
    }
    target_set_ana(1, ANA_NON_OPTIMIZED);
    world_await(first_path_is_in_use, 10 * MINUTE, "the optimized path");
    world_run(10 * MSEC);
    assert_only_writer(0, SEC);
    assert_int_equal(world_path(1).use, PATH_STANDBY_ANA);
    world_finish();
}

static void do_not_retry_is_retried_slowly_and_explained(void **state)
{
    struct setup made = large_disk();

    (void)state;
    world_create(&made);
    target.unexported = true;
    daemon_start();
    world_run(5 * MINUTE);
    assert_in_range(ports[0].connects, 5, 150);
    assert_int_equal(agent.path_events[0][PATH_EVENT_CONNECT_FAILED], 1);
    assert_int_equal(world_path(0).last_failure, FAILURE_REFUSED);
    assert_non_null(strstr(world_path(0).reason, "subsystem"));
    target.unexported = false;
    world_await(world_is_serving, MINUTE, "the subsystem to be found");
    world_finish();
}

static void io_fails_at_the_no_path_timeout_and_timers_bring_the_paths_back(void **state)
{
    (void)state;
    start(large_disk(), 100);
    scenario_rest();
    network_close_port(0, true);
    network_close_port(1, true);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(workload_issue(IO_WRITE, 0, MIB, 4096));
    world_run(setup.remote.no_path_timeout - SEC);
    assert_false(workload_is_idle());
    workload.errors_expected = true;
    world_run(2 * SEC);
    assert_int_equal(workload.errors, 2);
    network_close_port(0, false);
    network_close_port(1, false);
    world_finish();
}

static void no_io_fails_once_a_path_is_back_after_the_no_path_timeout(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.ports = 1;
    made.workers = 1;
    made.remote.no_path_timeout = 10 * MSEC; /* shorter than a path's rest after an error */
    start(made, 100);
    scenario_rest();
    target_set_ana(0, ANA_INACCESSIBLE);
    workload.errors_expected = true;
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    world_run(20 * MSEC);
    assert_int_equal(workload.errors, 1);
    target_set_ana(0, ANA_OPTIMIZED);
    world_await(first_path_is_in_use, 70 * MSEC, "the path");
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    scenario_rest();
    assert_int_equal(workload.errors, 1);
    world_finish();
}

static void a_dead_io_queue_is_caught_although_keep_alives_work(void **state)
{
    (void)state;
    start(large_disk(), 200);
    prefer_first_path();
    workload.weights[IO_WRITE] = 0; /* a stuck write forbids the reset: see the next scenario */
    world_run(SEC);
    assert_true(network_kill_queue(0, 2));
    world_run(5 * SEC);
    workload.weights[IO_WRITE] = 30;
    assert_int_equal(world_path(0).state, PATH_LIVE);
    assert_int_equal(world_path(0).use, PATH_SUSPECT);
    world_run(setup.remote.io_timeout + 10 * SEC);
    assert_in_range(workload.longest, 1, UNNOTICED);
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 1);
    assert_only_writer(0, SEC);
    world_finish();
}

static void a_dead_io_queue_with_a_write_is_avoided_but_not_given_up(void **state)
{
    (void)state;
    start(large_disk(), 200);
    prefer_first_path();
    workload.weights[IO_READ] = 0;
    world_run(10 * MSEC);
    assert_true(network_kill_queue(0, 2));
    world_run(2 * MINUTE);
    assert_in_range(workload.longest, 1, UNNOTICED);
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 0);
    assert_in_range(world_remote().fenced_bytes, 4 * KIB, setup.depth * 4 * KIB);
    network_revive_queues(0);
    world_finish();
}

/* `writes` are offered at once to the first path, whose queue the target then loses. */
static void lose_a_queue(unsigned writes, uint16_t queue_entries, enum first_label label)
{
    struct setup made = large_disk();

    made.workers = 1;
    made.label = label;
    if (label == FIRST_LABEL_MADE)
        made.size = label_place_in(made.size).offset;
    made.target.queue_entries = queue_entries;
    start(made, 1000);
    prefer_first_path();
    scenario_rest();
    target_freeze(true);
    for (uint64_t i = 0; i < writes; i++)
        assert_true(workload_issue(IO_WRITE, 0, i * 4096, 4096));
    world_run(5 * SEC);
    assert_true(network_forget_queue(0, 1));
    target_freeze(false);
    world_run(SEC);
    assert_true(workload_is_idle());
    assert_in_range(world_remote().fenced_bytes, 4096, writes * 4096);
    world_run(setup.remote.io_timeout + 2 * target_hold());
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 1);
    assert_int_equal(world_remote().fenced_bytes, 0);
    assert_true(first_path_is_in_use());
    world_finish();
}

static void a_queue_that_the_target_lost_with_a_write_is_given_up(void **state)
{
    (void)state;
    lose_a_queue(1, 128, FIRST_LABEL_UNUSED);
}

static void a_queue_that_the_target_lost_full_of_writes_is_given_up(void **state)
{
    (void)state;
    lose_a_queue(8, 8, FIRST_LABEL_UNUSED);
    world_destroy();
    lose_a_queue(8, 8, FIRST_LABEL_MADE);
}

static void a_path_that_leaves_after_a_long_freeze_is_flushed_first(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.workers = 1;
    made.write_back = true;
    made.remote.retry_floor = NEVER;
    start(made, 100);
    prefer_first_path();
    scenario_rest();
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    target_freeze(true);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    for (uint64_t i = 1; i < setup.depth; i++)
        assert_true(workload_issue(IO_READ, 0, i * 4096, 4096));
    world_run(SEC);
    assert_true(operator_remove_path(0));
    world_run(setup.remote.io_timeout + 5 * SEC);
    target.delay = MSEC;
    target_freeze(false);
    scenario_rest();
    world_run(SEC);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void a_slow_path_is_avoided_and_returned_to(void **state)
{
    (void)state;
    start(large_disk(), 200);
    prefer_first_path();
    ports[0].delay = 50 * MSEC;
    world_run(2 * SEC);
    assert_in_range(workload.longest, 1, 20 * MSEC);
    workload.longest = 0;
    assert_only_writer(1, MINUTE);
    assert_in_range(workload.longest, 1, 2 * MSEC);
    assert_int_equal(world_path(0).state, PATH_LIVE);
    ports[0].delay = 0;
    world_await(first_path_is_in_use, MINUTE, "the preferred path");
    world_run(10 * MSEC);
    assert_only_writer(0, SEC);
    world_finish();
}

static void a_slow_backend_never_sees_its_load_doubled(void **state)
{
    uint64_t commands;
    uint64_t requests;

    (void)state;
    start(large_disk(), 2000);
    commands = target.commands;
    requests = workload.completed;
    target.delay = 20 * MSEC;
    world_run(10 * SEC);
    commands = target.commands - commands;
    requests = workload.completed - requests;
    assert_in_range(commands, requests, requests + requests / 5);
    target.delay = 0;
    world_finish();
}

static void a_frozen_backend_stays_connected_while_it_has_a_write(void **state)
{
    (void)state;
    start(large_disk(), 1000); /* so that the write is soon late, and is on both paths */
    scenario_rest();
    target_freeze(true);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    world_run(5 * MINUTE);
    assert_int_equal(tallies[TALLY_PATH_DOWN], 0);
    assert_int_equal(tallies[TALLY_FENCE_EXPIRED], 0);
    target_freeze(false);
    assert_true(world_run_until(workload_is_idle, SEC));
    world_finish();
}

static void a_thawing_backend_loses_no_path_whatever_it_answers_first(void **state)
{
    (void)state;
    start(large_disk(), 100);
    for (unsigned i = 0; i < 20; i++) {
        uint64_t downs;

        scenario_rest();
        target_freeze(true);
        assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
        world_run(45 * SEC);
        downs = tallies[TALLY_PATH_DOWN];
        target_freeze(false);
        scenario_load(100);
        world_run(10 * SEC);
        assert_int_equal(tallies[TALLY_PATH_DOWN], downs);
    }
    world_finish();
}

static void news_of_a_lost_link_abandons_no_write(void **state)
{
    (void)state;
    start(large_disk(), 100);
    scenario_rest();
    prefer_first_path();
    target_freeze(true);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    world_run(SEC);
    thread_enter(agent.loops->control);
    path_fail(agent.paths[0], "no carrier");
    thread_leave();
    world_run(MINUTE);
    assert_int_equal(world_path(0).use, PATH_DOWN);
    assert_string_equal(world_path(0).reason, "no carrier");
    assert_int_equal(tallies[TALLY_PATH_DOWN], 0);
    target_freeze(false);
    world_run(SEC);
    assert_int_equal(tallies[TALLY_PATH_DOWN], 1);
    assert_int_equal(world_remote().fenced_bytes, 0);
    world_finish();
}

/* Returns how long the newer write had to wait. */
static uint64_t outlive_a_ghost_write(struct setup made)
{
    uint64_t broken;
    uint64_t waited;

    start(made, 1000);
    scenario_rest();
    prefer_first_path();
    target.stragglers = 1;
    target.straggle = HOUR;
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, UNNOTICED));
    assert_true(network_break_queue(0, 0));
    broken = sim_now();
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    assert_true(world_run_until(workload_is_idle, MINUTE));
    waited = sim_now() - broken;
    assert_int_equal(tallies[TALLY_LAST_MOMENT_GHOST], 1);
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    world_finish();
    return waited;
}

static void a_ghost_write_cannot_undo_a_newer_one(void **state)
{
    uint64_t waited = outlive_a_ghost_write(large_disk());

    (void)state;
    assert_in_range(waited, target_hold(), target_hold() + SEC);
}

static void the_fence_follows_a_keep_alive_rounded_up_to_10_s(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.target.keep_alive_step = 10 * SEC;
    made.target.traffic_keeps_alive = false;
    assert_in_range(outlive_a_ghost_write(made), 32 * SEC, 33 * SEC);
}

static void the_fence_holds_with_a_controller_for_each_worker(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.target.queues = 1;
    assert_in_range(outlive_a_ghost_write(made), 8 * SEC, 9 * SEC);
}

/* No worker could flush what another had left in its own controller's cache. */
static void a_path_of_several_controllers_leaves_nothing_in_a_cache(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.write_back = true;
    made.target.queues = 1;
    start(made, 100);
    scenario_rest();
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    assert_true(workload_issue(IO_ZERO, 0, 4096, 4096));
    scenario_rest();
    world_crash_target();
    world_run(10 * SEC);
    target.down = false;
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    assert_true(workload_issue(IO_READ, 0, 0, 8192));
    scenario_rest();
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void a_flush_notices_that_a_controller_without_access_lost_its_cache(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.write_back = true;
    start(made, 100);
    scenario_rest();
    prefer_first_path();
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    target_set_ana(0, ANA_INACCESSIBLE);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    assert_int_equal(workload.errors, 0);
    world_check_copies();

    target_set_ana(0, ANA_OPTIMIZED);
    world_await(first_path_is_in_use, MINUTE, "the preferred path");
    world_run(SEC);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    target_set_ana(0, ANA_INACCESSIBLE);
    target_set_ana(1, ANA_INACCESSIBLE);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    world_run(10 * MSEC);
    network_silence(0, SILENT_BOTH_WAYS); /* so the other path is back before this one is missed */
    world_crash_target();
    target.down = false;
    target_set_ana(1, ANA_OPTIMIZED);
    scenario_rest();
    assert_int_equal(workload.errors, 1);
    target_set_ana(0, ANA_OPTIMIZED);
    network_silence(0, 0);
    world_finish();
}

static void a_lost_cache_fails_the_next_flush_even_after_a_restart(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.write_back = true;
    start(made, 100);
    scenario_rest();
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    world_crash_target();
    world_run(10 * SEC);
    target.down = false;
    daemon_die(DEATH_CRASH);
    world_await(world_is_serving, MINUTE, "the next daemon");
    for (unsigned i = 0; i < 2; i++) {
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        scenario_rest();
        assert_int_equal(workload.errors, 1);
    }
    world_finish();
}

static void a_backend_frozen_for_good_still_gets_every_request_answered(void **state)
{
    struct setup made = large_disk();

    (void)state;
    made.remote.no_path_timeout = 30 * SEC;
    made.volume.no_path_timeout = 30 * SEC;
    start(made, 1000);
    target_freeze(true);
    scenario_expect_timely_errors(80 * SEC);
    target_freeze(false);
    world_finish();
}

static void a_path_that_damages_every_read_is_left(void **state)
{
    (void)state;
    start(large_disk(), 100);
    prefer_first_path();
    ports[0].corruptions = 1000000;
    world_run(5 * SEC);
    assert_only_writer(1, 10 * SEC);
    ports[0].corruptions = 0;
    world_finish();
}

static void a_digest_error_is_counted_and_retried(void **state)
{
    (void)state;
    start(large_disk(), 100);
    prefer_first_path();
    ports[0].corruptions = 1;
    world_run(SEC);
    assert_int_equal(world_path(0).digest_errors, 1);
    world_finish();
}

static bool io_stands_still(void)
{
    uint64_t before = workload.completed;

    world_run(3 * SEC);
    return workload.completed == before && world_remote().usable_paths > 0;
}

/* Each abandoned write keeps its operation for the whole hold. */
static void with_every_operation_fenced_io_waits_for_the_hold(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.size = 4 * GIB;
    made.remote.keep_alive = MINUTE;
    made.remote.no_path_timeout = NEVER;
    world_create(&made);
    world_start();
    scenario_load(100);
    workload.weights[IO_READ] = 0;
    workload.think_time = 0;
    workload.troubled_until = NEVER;
    target.delay = 200 * MSEC;
    for (unsigned losses = 0; !io_stands_still(); losses++) {
        assert_in_range(losses, 0, 50);
        for (unsigned port = 0; port < setup.ports; port++)
            network_break_queue(port, 0);
    }
    target.delay = 0;
    workload.think_time = SEC;
    world_run(world_remote().hold);
    assert_false(io_stands_still());
    assert_int_equal(workload.errors, 0);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(healthy_io_is_neither_retried_nor_allocated_for),
        scenario(a_black_hole_goes_unnoticed_and_the_path_is_back_in_3_s),
        scenario(three_black_holes_of_four_go_unnoticed),
        scenario(connects_black_holed_for_minutes_stall_nothing),
        scenario(a_port_unlinked_100_times_leaks_nothing),
        scenario(a_link_that_flaps_100_times_is_held_down),
        scenario(reconnects_back_off_with_jitter),
        scenario(every_ana_state_is_survived_also_while_disconnected),
        scenario(do_not_retry_is_retried_slowly_and_explained),
        scenario(io_fails_at_the_no_path_timeout_and_timers_bring_the_paths_back),
        scenario(no_io_fails_once_a_path_is_back_after_the_no_path_timeout),
        scenario(a_dead_io_queue_is_caught_although_keep_alives_work),
        scenario(a_dead_io_queue_with_a_write_is_avoided_but_not_given_up),
        scenario(a_queue_that_the_target_lost_with_a_write_is_given_up),
        scenario(a_queue_that_the_target_lost_full_of_writes_is_given_up),
        scenario(a_path_that_leaves_after_a_long_freeze_is_flushed_first),
        scenario(a_slow_path_is_avoided_and_returned_to),
        scenario(a_slow_backend_never_sees_its_load_doubled),
        scenario(a_frozen_backend_stays_connected_while_it_has_a_write),
        scenario(a_thawing_backend_loses_no_path_whatever_it_answers_first),
        scenario(news_of_a_lost_link_abandons_no_write),
        scenario(a_ghost_write_cannot_undo_a_newer_one),
        scenario(the_fence_follows_a_keep_alive_rounded_up_to_10_s),
        scenario(the_fence_holds_with_a_controller_for_each_worker),
        scenario(a_path_of_several_controllers_leaves_nothing_in_a_cache),
        scenario(a_flush_notices_that_a_controller_without_access_lost_its_cache),
        scenario(a_lost_cache_fails_the_next_flush_even_after_a_restart),
        scenario(a_backend_frozen_for_good_still_gets_every_request_answered),
        scenario(a_path_that_damages_every_read_is_left),
        scenario(a_digest_error_is_counted_and_retried),
        scenario(with_every_operation_fenced_io_waits_for_the_hold),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
