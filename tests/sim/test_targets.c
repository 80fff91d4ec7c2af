/* Targets that differ from Linux's, and ports that may not lead to the same disk. */
#include <errno.h>
#include <string.h>

#include "tests/sim/scenario.h"

static struct setup like_spdk(void)
{
    struct setup made = setup_default();

    made.size = 4 * GIB;
    made.buffer_size = 512 * KIB;
    made.target.keep_alive_step = 10 * SEC;
    made.target.traffic_keeps_alive = false;
    made.target.mdts = 5;
    made.target.in_capsule = 4 * KIB;
    made.target.ana = false;
    made.target.retry_delays = true;
    return made;
}

static void create_spdk(struct setup made)
{
    world_create(&made);
    target.dialect.ignores_fua = true;
}

static void start_spdk(struct setup made)
{
    create_spdk(made);
    world_start();
}

static bool first_path_is_live(void)
{
    return world_path(0).state == PATH_LIVE;
}

static void expect_reason(unsigned port, const char *words)
{
    struct path_status status = world_path(port);

    assert_int_equal(status.use, PATH_DOWN);
    if (!strstr(status.reason, words))
        fail_msg("\"%s\" lacks \"%s\"", status.reason, words);
}

static void an_spdk_target_stays_connected_busy_or_idle(void **state)
{
    (void)state;
    start_spdk(like_spdk());
    assert_int_equal(remote_disk(agent.remote)->max_transfer, 128 * KIB);
    assert_int_equal(world_remote().hold, 32 * SEC);
    scenario_load(100);
    workload.largest = 128 * KIB;
    world_run(MINUTE);
    scenario_rest();
    world_run(MINUTE);
    for (unsigned port = 0; port < setup.ports; port++) {
        assert_int_equal(world_path(port).use, PATH_IN_USE);
        assert_int_equal(ports[port].connects, 1);
    }
    world_finish();
}

static void a_dead_path_is_noticed_after_our_keep_alive_and_not_the_rounded_one(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.notices_silence = true;
    start_spdk(made);
    network_silence(0, SILENT_BOTH_WAYS);
    world_run(2600 * MSEC);
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 1);
    network_silence(0, 0);
    world_finish();
}

static void silence_that_the_transport_misses_is_noticed_after_what_was_granted(void **state)
{
    (void)state;
    start_spdk(like_spdk());
    network_silence(0, SILENT_BOTH_WAYS);
    world_run(10600 * MSEC);
    expect_reason(0, "keep-alive");
    network_silence(0, 0);
    world_finish();
}

static void each_worker_gets_a_queue_however_few_are_granted(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.workers = 3;
    made.target.queues = 2;
    start_spdk(made);
    assert_int_equal(network_open_queues(), setup.ports * (2 + setup.workers));
    scenario_load(500);
    world_run(SEC);
    network_close_port(0, true);
    world_run(SEC);
    network_close_port(0, false);
    world_await(first_path_is_live, MINUTE, "a reconnect");
    assert_int_equal(network_open_queues(), setup.ports * (2 + setup.workers));
    world_finish();
}

static void a_retry_delay_is_kept_where_there_is_no_other_path(void **state)
{
    struct setup made = like_spdk();
    uint64_t before;

    (void)state;
    made.ports = 1;
    create_spdk(made);
    target.quirks[0].always_busy = true;
    world_start();
    before = ports[0].writes;
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    world_run(MINUTE);
    assert_int_equal(ports[0].writes, before + 1);
    workload.errors_expected = true;
    workload.troubled_until = sim_now() + 11 * MINUTE;
    assert_true(world_run_until(workload_is_idle, 10 * MINUTE)); /* the delay is longer still */
    assert_int_equal(workload.errors, 1);
}

static void a_wild_retry_delay_costs_that_path_only(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    create_spdk(made);
    target.quirks[0].always_busy = true;
    world_start();
    assert_true(operator_set_priority(1, 2));
    scenario_load(500);
    world_run(2 * SEC);
    assert_true(ports[0].writes > 100);
    assert_in_range(workload.longest, 1, 2 * MSEC);

    target.busy_answers = 4; /* the other path too, but with delays of 500 ms at most */
    world_run(5 * SEC);
    assert_int_equal(target.busy_answers, 0);
    scenario_rest();
    assert_in_range(workload.longest, 1, 2100 * MSEC);
    assert_int_equal(workload.errors, 0);
    target.quirks[0].always_busy = false;
    world_finish();
}

static void the_retry_delay_is_kept_on_a_path_that_stands_in(void **state)
{
    (void)state;
    start_spdk(like_spdk());
    assert_true(operator_set_priority(1, 2));
    target.quirks[0].briefly_busy = target.quirks[1].briefly_busy = true;
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    world_run(50 * MSEC);
    network_close_port(0, true);
    world_run(450 * MSEC);
    target.quirks[0].briefly_busy = target.quirks[1].briefly_busy = false;
    assert_true(world_run_until(workload_is_idle, SEC));
    assert_int_equal(workload.errors, 0);
    network_close_port(0, false);
    world_finish();
}

static void a_busy_path_does_not_use_up_the_retries_while_the_other_is_late(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.target.retry_delays = false;
    start_spdk(made);
    scenario_load(500);
    world_run(SEC);
    target.quirks[0].always_busy = true;
    ports[1].delay = 300 * MSEC;
    world_run(5 * SEC);
    assert_int_equal(workload.errors, 0);
    target.quirks[0].always_busy = false;
    ports[1].delay = 0;
    world_finish();
}

static void expect_second_port_refused(struct setup made, struct port_quirks quirks,
                                       const char *words)
{
    world_create(&made);
    target.quirks[1] = quirks;
    target.quirks[1].blamable = true;
    network_close_port(1, true);
    daemon_start();
    world_await(first_path_is_live, MINUTE, "the first path");
    network_close_port(1, false);
    scenario_load(100);
    world_run(MINUTE);
    expect_reason(1, words);
    assert_int_equal(ports[1].commands, 0);
    assert_true(ports[0].writes > 0);
    assert_int_equal(agent.path_events[0][PATH_EVENT_DOWN], 0);
}

static void mend_second_port(void)
{
    target.quirks[1] = (struct port_quirks){.blamable = true};
    world_finish();
}

static void a_repeated_controller_id_gets_no_io(void **state)
{
    (void)state;
    expect_second_port_refused(setup_default(), (struct port_quirks){.own_ids = true},
                               "controller ID 1 is already that of path");
    network_close_port(0, true); /* a failover is when another disk would do harm */
    world_run(MINUTE);
    expect_reason(1, "restart nvpathd");
    assert_int_equal(ports[1].commands, 0);
}

static void start_without_the_second_port(struct setup made)
{
    world_create(&made);
    target.quirks[1].own_ids = true;
    network_close_port(1, true);
    daemon_start();
    world_await(first_path_is_live, MINUTE, "the first path");
}

static bool second_path_clashes(void)
{
    return strstr(world_path(1).reason, "controller ID 1") != NULL;
}

static void a_clash_is_proven_before_the_next_connect(void **state)
{
    (void)state;
    start_without_the_second_port(setup_default());
    network_close_port(1, false);
    world_await(second_path_clashes, MINUTE, "the clash");
    world_run(30 * MSEC);
    network_close_port(0, true);
    world_run(MINUTE);
    expect_reason(1, "restart nvpathd");
}

static void only_the_controller_with_that_id_proves_a_clash(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.target.queues = 1;            /* two controllers a path */
    made.remote.keep_alive = 10 * SEC; /* the dead one goes unnoticed meanwhile */
    start_without_the_second_port(made);
    assert_true(network_kill_queue(0, 0)); /* the first controller's admin queue */
    network_close_port(1, false);
    world_run(8 * SEC);
    assert_true(first_path_is_live());
    expect_reason(1, "controller ID 1");
    network_close_port(0, true);
    world_run(15 * SEC);
    assert_int_equal(world_path(1).use, PATH_IN_USE);
}

static void the_id_of_a_controller_that_is_gone_may_be_given_again(void **state)
{
    (void)state;
    scenario_start(setup_default());
    network_close_port(1, true);
    network_silence(0, SILENT_BOTH_WAYS);
    world_crash_target();
    target.down = false;
    network_close_port(1, false);
    world_run(SEC);
    expect_reason(1, "controller ID 1");
    world_run(4 * SEC);
    assert_int_equal(world_path(1).use, PATH_IN_USE);
    network_silence(0, 0);
    world_finish();
}

static void late_answers_of_a_controller_that_is_gone_prove_no_clash(void **state)
{
    struct setup made = setup_default();

    (void)state;
    /* The target restarts at each step of the slow path's bring-up in turn. */
    for (uint64_t moment = MSEC; moment < 300 * MSEC; moment += 2 * MSEC) {
        made.seed = moment; /* only some restarts go unannounced */
        world_create(&made);
        ports[1].delay = 10 * MSEC;
        network_close_port(0, true);
        daemon_start();
        world_run(moment);
        ports[1].delay = 300 * MSEC;
        world_run(11 * MSEC);
        world_crash_target();
        target.down = false;
        network_close_port(0, false);
        thread_enter(agent.loops->control);
        path_reconnect_now(agent.paths[0]);
        thread_leave();
        world_run(SEC);
        ports[1].delay = 0;
        world_await(world_paths_are_back, MINUTE, "both paths");
        world_finish();
        world_destroy();
    }
}

static void a_restart_between_two_controllers_of_a_path_is_not_held_against_the_target(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.ports = 1;
    made.target.queues = 1;
    /* The target restarts at each step of the bring-up in turn. */
    for (uint64_t moment = MSEC; moment < 500 * MSEC; moment += 4 * MSEC) {
        made.seed = moment; /* only some restarts go unannounced */
        world_create(&made);
        ports[0].delay = 10 * MSEC;
        daemon_start();
        world_run(moment);
        world_crash_target();
        target.down = false;
        world_run(SEC);
        ports[0].delay = 0;
        world_await(world_paths_are_back, MINUTE, "the path");
        world_finish();
        world_destroy();
    }
}

static void an_unshared_namespace_gets_one_path(void **state)
{
    (void)state;
    expect_second_port_refused(setup_default(), (struct port_quirks){.unshared = true},
                               "not shareable");
    mend_second_port();
}

static void a_subsystem_of_one_controller_gets_one_path(void **state)
{
    (void)state;
    expect_second_port_refused(setup_default(), (struct port_quirks){.alone = true},
                               "not shareable");
    mend_second_port();
}

static void an_unshared_namespace_gets_no_second_controller(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.target.queues = 1;
    expect_second_port_refused(made, (struct port_quirks){.unshared = true}, "`workers = 1`");
    mend_second_port();
}

static void an_unshared_namespace_is_served_by_its_only_path(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.ports = 1;
    world_create(&made);
    target.quirks[0] = (struct port_quirks){.unshared = true, .alone = true};
    world_start();
    scenario_load(100);
    world_run(SEC);
    assert_true(ports[0].writes > 0);
    world_finish();
}

static void a_controller_that_is_slow_to_start_is_waited_for(void **state)
{
    struct setup made = setup_default();

    (void)state;
    world_create(&made);
    target.quirks[1].ready_after = SEC;
    world_start();
    assert_int_equal(ports[1].connects, 1);
    world_finish();
}

static void a_controller_that_never_starts_costs_only_its_path(void **state)
{
    (void)state;
    expect_second_port_refused(setup_default(), (struct port_quirks){.ready_after = NEVER},
                               "did not become ready");
    mend_second_port();
}

static void a_controller_with_a_fatal_error_costs_only_its_path(void **state)
{
    (void)state;
    expect_second_port_refused(setup_default(), (struct port_quirks){.fatal = true}, "fatal error");
    mend_second_port();
}

/* One I/O for the remote copy itself, which shows more than the volume passes on. */
static struct {
    struct copy_io io;
    bool done;
    int error;
} direct;

static void direct_done(struct copy_io *io, int error)
{
    (void)io;
    direct.done = true;
    direct.error = error;
}

static bool direct_is_done(void)
{
    return direct.done;
}

static void submit_zero(uint64_t offset, uint32_t length)
{
    struct copy *copy = remote_copy(agent.remote);

    direct.done = false;
    direct.io = (struct copy_io){.op = IO_ZERO,
                                 .offset = offset,
                                 .length = length,
                                 .submitted = sim_now(),
                                 .done = direct_done};
    thread_enter(agent.loops->workers[0]);
    copy->ops->submit(copy, 0, &direct.io);
    thread_leave();
}

static void expect_end(int error, uint64_t within, const char *words)
{
    char text[128];

    assert_true(world_run_until(direct_is_done, within));
    assert_int_equal(direct.error, error);
    remote_copy(agent.remote)->ops->describe(direct.io.reason, text, sizeof(text));
    if (error)
        assert_non_null(strstr(text, words));
}

static void expect_wait(uint64_t after, enum reason_kind kind)
{
    struct copy *copy = remote_copy(agent.remote);
    struct io_reason reason;

    assert_false(world_run_until(direct_is_done, after));
    thread_enter(agent.loops->workers[0]);
    reason = copy->ops->explain(copy, 0, &direct.io);
    thread_leave();
    assert_int_equal(reason.kind, kind);
}

static void an_io_says_why_it_waits_and_why_it_failed(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.ports = 1;
    made.remote.no_path_timeout = MINUTE;
    start_spdk(made);
    target.flushes_fail = true;
    submit_zero(0, 4096);
    expect_end(-EIO, SEC, "internal error (status 0x006)");
    target.flushes_fail = false;

    target.quirks[0].briefly_busy = true;
    submit_zero(0, 4096);
    expect_wait(100 * MSEC, REASON_RETRY_DELAY);
    target.quirks[0].briefly_busy = false;
    network_silence(0, SILENT_BOTH_WAYS);
    expect_wait(500 * MSEC, REASON_UNANSWERED);
    expect_wait(15 * SEC, REASON_NO_PATH);
    network_silence(0, 0);
    expect_end(0, 5 * SEC, "");
    submit_zero(0, 4096);
    expect_wait(SEC, REASON_FENCED);
    network_close_port(0, true);
    expect_end(-ETIMEDOUT, 2 * MINUTE, "no path");
}

static void expect_untroubled_paths(void)
{
    for (unsigned port = 0; port < setup.ports; port++) {
        assert_int_equal(world_path(port).use, PATH_IN_USE);
        assert_int_equal(world_path(port).failovers, 0);
        assert_int_equal(ports[port].connects, 1);
    }
}

static void a_reservation_conflict_ends_the_io_at_once_and_costs_no_path(void **state)
{
    uint64_t probes;

    (void)state;
    start_spdk(like_spdk());
    target.reservation = RESERVATION_WRITE_EXCLUSIVE;
    submit_zero(0, 4096);
    expect_end(-EBADE, MSEC, "reservation conflict");
    assert_int_equal(target.conflicts, 1);
    assert_int_equal(world_remote().fenced_bytes, 0);

    target.reservation = RESERVATION_EXCLUSIVE_ACCESS;
    probes = world_path(0).probes + world_path(1).probes;
    for (unsigned i = 0; i < 100; i++) {
        submit_zero(0, 4096);
        expect_end(-EBADE, MSEC, "reservation conflict");
        world_run(100 * MSEC);
    }
    assert_true(world_path(0).probes + world_path(1).probes > probes);
    expect_untroubled_paths();
}

static void paths_outlast_a_pause(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.notices_silence = true;
    start_spdk(made);
    scenario_load(100);
    world_run(SEC);
    target_pause(true);
    world_run(8 * SEC);
    target_pause(false);
    world_run(MINUTE);
    expect_untroubled_paths();
    assert_int_equal(world_remote().fenced_bytes, 0);
    world_finish();
}

static void the_last_of_32_namespaces_connects_though_the_ana_log_lists_them_all(void **state)
{
    struct setup made = like_spdk();

    (void)state;
    made.target.ana = true;
    create_spdk(made);
    target.dialect.neighbours = 31;
    target.dialect.lists_namespaces = true;
    world_start();
    expect_untroubled_paths();
    world_finish();
}

static bool zeroing_is_costly(void)
{
    return remote_copy(agent.remote)->writes_zeroes;
}

static void issue(enum io_op op, unsigned flags, uint64_t offset, uint32_t length)
{
    assert_true(workload_issue(op, flags, offset, length));
    scenario_rest();
}

/* The second MiB, and nothing beside it. */
static void clear_and_expect_zeroes(enum io_op op)
{
    uint64_t first = MIB / setup.block_size;

    for (uint64_t at = MIB; at < 2 * MIB; at += 128 * KIB)
        issue(IO_WRITE, 0, at, 128 * KIB);
    target.bytes_written = 0;
    issue(op, op == IO_ZERO ? IO_MAY_UNMAP : 0, MIB, MIB);
    for (uint64_t block = first - 1; block <= 2 * first; block++)
        assert_int_equal(medium_read_durable(&target.medium, block),
                         block >= first && block < 2 * first ? STAMP_ZERO : STAMP_OLD_REMOTE);
}

static void a_zero_asks_to_deallocate_only_where_that_is_allowed(void **state)
{
    (void)state;
    for (unsigned allowed = 0; allowed <= 1; allowed++) {
        create_spdk(like_spdk());
        target.dialect.deallocates = allowed;
        world_start();
        clear_and_expect_zeroes(IO_ZERO);
        assert_int_equal(target.bytes_written, 0);
        assert_int_equal(target.deallocations, allowed);
        assert_int_equal(zeroing_is_costly(), !allowed);
        issue(IO_ZERO, 0, 0, 4096);
        assert_int_equal(target.deallocations, allowed);
        world_finish();
        world_destroy();
    }
}

static void zeroes_are_written_where_write_zeroes_is_absent_or_refused(void **state)
{
    struct setup made = setup_default();

    (void)state;
    for (enum support support = 0; support < SUPPORTS; support++) {
        world_create(&made);
        target.dialect.zeroes = support;
        world_start();
        assert_int_equal(zeroing_is_costly(), support == SUPPORT_ABSENT);
        clear_and_expect_zeroes(IO_ZERO);
        assert_int_equal(target.bytes_written, support == SUPPORT_FULL ? 0 : MIB);
        assert_int_equal(zeroing_is_costly(), support != SUPPORT_FULL);
        expect_untroubled_paths();
        world_finish();
        world_destroy();
    }
}

static void a_refused_discard_is_no_error(void **state)
{
    (void)state;
    scenario_start(setup_default());
    target.dialect.discards = SUPPORT_REFUSED;
    issue(IO_DISCARD, 0, 0, MIB);
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void reconnect_to(struct dialect dialect)
{
    scenario_start(setup_default());
    world_crash_target();
    target.dialect = dialect;
    target.down = false;
    world_run(MINUTE);
    assert_true(world_paths_are_back());
}

static void a_path_that_returns_with_smaller_limits_takes_the_same_ranges(void **state)
{
    (void)state;
    reconnect_to((struct dialect){.wzsl = 4, .dmrsl = 100});
    clear_and_expect_zeroes(IO_ZERO);
    assert_int_equal(target.bytes_written, 0);
    clear_and_expect_zeroes(IO_DISCARD);
    assert_int_equal(target.deallocations, 3);
    world_finish();
}

/* SPDK announces only what every namespace of the subsystem supports. */
static void a_path_that_returns_without_discard_and_zeroes_is_used(void **state)
{
    uint64_t commands;

    (void)state;
    reconnect_to((struct dialect){.zeroes = SUPPORT_ABSENT, .discards = SUPPORT_ABSENT});
    clear_and_expect_zeroes(IO_ZERO);
    commands = world_remote().commands;
    issue(IO_DISCARD, 0, 0, MIB);
    assert_int_equal(world_remote().commands, commands);
    world_finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(an_spdk_target_stays_connected_busy_or_idle),
        scenario(a_dead_path_is_noticed_after_our_keep_alive_and_not_the_rounded_one),
        scenario(silence_that_the_transport_misses_is_noticed_after_what_was_granted),
        scenario(paths_outlast_a_pause),
        scenario(the_last_of_32_namespaces_connects_though_the_ana_log_lists_them_all),
        scenario(a_zero_asks_to_deallocate_only_where_that_is_allowed),
        scenario(zeroes_are_written_where_write_zeroes_is_absent_or_refused),
        scenario(a_refused_discard_is_no_error),
        scenario(a_path_that_returns_with_smaller_limits_takes_the_same_ranges),
        scenario(a_path_that_returns_without_discard_and_zeroes_is_used),
        scenario(each_worker_gets_a_queue_however_few_are_granted),
        scenario(a_retry_delay_is_kept_where_there_is_no_other_path),
        scenario(a_wild_retry_delay_costs_that_path_only),
        scenario(the_retry_delay_is_kept_on_a_path_that_stands_in),
        scenario(a_busy_path_does_not_use_up_the_retries_while_the_other_is_late),
        scenario(an_io_says_why_it_waits_and_why_it_failed),
        scenario(a_reservation_conflict_ends_the_io_at_once_and_costs_no_path),
        scenario(a_repeated_controller_id_gets_no_io),
        scenario(a_clash_is_proven_before_the_next_connect),
        scenario(only_the_controller_with_that_id_proves_a_clash),
        scenario(the_id_of_a_controller_that_is_gone_may_be_given_again),
        scenario(late_answers_of_a_controller_that_is_gone_prove_no_clash),
        scenario(a_restart_between_two_controllers_of_a_path_is_not_held_against_the_target),
        scenario(an_unshared_namespace_gets_one_path),
        scenario(a_subsystem_of_one_controller_gets_one_path),
        scenario(an_unshared_namespace_gets_no_second_controller),
        scenario(an_unshared_namespace_is_served_by_its_only_path),
        scenario(a_controller_that_is_slow_to_start_is_waited_for),
        scenario(a_controller_that_never_starts_costs_only_its_path),
        scenario(a_controller_with_a_fatal_error_costs_only_its_path),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
