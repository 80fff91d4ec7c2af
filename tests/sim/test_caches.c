/* A target or a local disk that holds writes in a cache, and may lose them. */
#include "agent/mirror/data_path.h"
#include "tests/sim/history.h"
#include "tests/sim/scenario.h"
#include "tests/sim/scheduler.h"

/* The other path is back before the first is missed. Unlike world_crash_target(), no excuse. */
static void restart_target_unnoticed(void)
{
    network_silence(0, SILENT_BOTH_WAYS);
    target_crash();
    target.down = false;
}

static void start_behind_a_target_with_a_cache(void)
{
    struct setup made = setup_mirrored(2 * MIB);

    made.mirror = MIRROR_FROM_REMOTE;
    made.target.volatile_cache = true;
    made.volume.behind = true;
    scenario_start(made);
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
    workload_abandon(0);
    world_await(world_is_in_sync, MINUTE, "the block to be copied");
    assert_int_equal(medium_read(&local_disk.medium, MIB / 4096), STAMP_ZERO);
    world_crash_target();
    target.down = false;
    assert_int_equal(medium_read(&target.medium, MIB / 4096), STAMP_ZERO);
    world_finish();
}

static void a_repair_does_not_spread_the_loss_of_a_cache(void **state)
{
    struct setup made = setup_written_back(4 * MIB);
    bool failed = false;
    uint32_t written;

    (void)state;
    made.volume.mirror_timeout = 10 * SEC;
    scenario_start(made);
    assert_true(operator_set_priority(1, 2));
    world_run(SEC);
    assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
    scenario_rest();
    written = medium_read(&local_disk.medium, 0);
    restart_target_unnoticed();
    world_run(500 * MSEC);
    assert_int_equal(world_mirror().complete, BOTH_SIDES);
    scenario_repair_from(SIDE_REMOTE, &failed);
    world_run(30 * SEC);
    assert_int_equal(medium_read(&local_disk.medium, 0), written);
    network_silence(0, 0);
    world_finish();
}

static void a_repair_does_not_spread_the_loss_of_the_local_cache(void **state)
{
    struct setup made = setup_mirrored(4 * MIB);

    (void)state;
    /* The comparison starts at each moment around the flush that fails. */
    for (uint64_t moment = 0; moment < 120 * MSEC; moment += 4 * MSEC) {
        uint32_t written;

        made.seed = moment + 1; /* a lost cache keeps some blocks */
        scenario_start(made);
        assert_true(workload_issue(IO_WRITE, 0, 0, 4096));
        scenario_rest();
        written = medium_read(&target.medium, 0);
        local_disk.forgetful = true;
        local_disk.failing_ops = 1U << IO_FLUSH;
        local_disk.delay = 50 * MSEC;
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        world_run(moment);
        operator_verify(true);
        world_run(5 * SEC);
        assert_int_equal(medium_read(&target.medium, 0), written);
        local_disk.failing_ops = 0;
        local_disk.delay = 0;
        world_finish();
        world_destroy();
    }
}

static void reads_do_not_show_the_loss_of_a_cache_while_the_local_copy_is_complete(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    for (made.seed = 1; made.seed <= 12; made.seed++) {
        made.volume.mirror_timeout = made.seed % 2 ? 10 * SEC : 250 * MSEC;
        scenario_start(made);
        assert_true(operator_set_priority(1, 2));
        world_run(SEC);
        scenario_write(0, 256 * KIB);
        restart_target_unnoticed();
        store.error_odds = made.seed % 3 == 0; /* the demotion has to wait */
        world_run(200 * MSEC);
        scenario_load(500);
        workload.weights[IO_WRITE] = 0;
        workload.span = 256 * KIB;
        world_run(4 * SEC);
        store.error_odds = 0;
        network_silence(0, 0);
        world_finish();
        assert_int_equal(workload.errors, 0);
        world_destroy();
    }
}

static void reads_return_to_the_remote_once_its_cache_is_known_to_be_whole(void **state)
{
    uint64_t local_reads;

    (void)state;
    scenario_start(setup_written_back(4 * MIB));
    scenario_load(500);
    network_close_port(1, true);
    world_run(SEC);
    scenario_rest();
    network_close_port(1, false);
    world_await(world_paths_are_back, MINUTE, "the second path");
    world_await(world_is_in_sync, MINUTE, "the remote to catch up");
    world_run(10 * MSEC);
    local_reads = local_disk.reads;
    scenario_load(500);
    world_run(SEC);
    assert_in_range(local_disk.reads - local_reads, 0, 2); /* the probes */
    world_finish();
}

static void start_with_three_paths(void)
{
    struct setup made = setup_written_back(4 * MIB);

    made.ports = 3;
    scenario_start(made);
    world_run(20 * SEC);
}

/* Until the silent path is given up. */
static void put_the_remote_in_question(void)
{
    network_silence(0, SILENT_BOTH_WAYS);
    network_close_port(2, true);
    world_run(MSEC);
    network_close_port(2, false);
    world_run(500 * MSEC);
}

static void a_remote_in_question_is_sent_no_reads_to_keep(void **state)
{
    (void)state;
    start_with_three_paths();
    scenario_load(2000);
    workload.weights[IO_WRITE] = 0;
    world_run(SEC);
    put_the_remote_in_question();
    workload.longest = 0;
    target_freeze(true);
    world_run(SEC);
    scenario_rest();
    assert_in_range(workload.longest, 1, 5 * MSEC);
    target_freeze(false);
    network_silence(0, 0);
    world_finish();
}

static bool remote_is_proven(void)
{
    return !agent.volume->copies[SIDE_REMOTE]->unproven;
}

static void a_remote_that_was_asked_late_is_not_blamed_for_answering_second(void **state)
{
    (void)state;
    start_with_three_paths();
    put_the_remote_in_question();
    assert_false(remote_is_proven());
    workload.troubled_until = sim_now() + MINUTE;
    local_disk_hang(true);
    target.delay = 100 * MSEC;
    assert_true(workload_issue(IO_READ, 0, 0, 4096));
    assert_true(world_run_until(remote_is_proven, 5 * SEC));
    world_run(30 * MSEC);
    assert_false(workload_is_idle());
    local_disk_hang(false);
    scenario_rest();
    world_run(SEC);
    assert_int_equal(world_mirror().remote_faults, 0);
    target.delay = 0;
    network_silence(0, 0);
    world_finish();
}

static void no_flush_succeeds_beside_the_one_that_reports_a_loss(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    made.mirror = MIRROR_NONE;
    scenario_start(made);
    scenario_write(0, setup.buffer_size);
    world_crash_target();
    target.down = false;
    world_run(20 * SEC);
    for (unsigned i = 0; i < 4; i++)
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    assert_int_equal(workload.errors, 4);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
    assert_int_equal(workload.errors, 4);
    world_finish();
}

static bool is_nearly_copied(void)
{
    return world_mirror().copying && world_mirror().dirty_bytes <= 3 * MIB / 4;
}

static void copy_most_of_the_remote(struct setup made)
{
    made.mirror = MIRROR_FROM_REMOTE;
    made.volume.resync_rate = MIB;
    made.volume.mirror_timeout = 10 * SEC;
    world_create(&made);
    daemon_start();
    world_await(world_is_serving, MINUTE, "the first start");
    operator_init_mirror();
    assert_true(operator_set_priority(1, 2));
    world_await(is_nearly_copied, MINUTE, "most of the first copy");
}

static void a_promotion_does_not_hide_the_loss_of_a_cache(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    for (made.seed = 1; made.seed <= 8; made.seed++) {
        uint64_t last_block = made.size / made.block_size - 1;
        uint32_t written;

        copy_most_of_the_remote(made);
        assert_true(workload_issue(IO_WRITE, 0, made.size - 4096, 4096));
        scenario_rest();
        written = medium_read(&target.medium, last_block);
        restart_target_unnoticed();
        history_cache_lost(); /* the local copy is not complete yet */
        world_run(30 * SEC);
        workload.flush_may_fail = true;
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        scenario_rest();
        assert_true(workload.errors == 1 || medium_read(&local_disk.medium, last_block) == written);
        network_silence(0, 0);
        world_finish();
        world_destroy();
    }
}

static bool promotion_is_on_disk(void)
{
    return store_complete_sides() == BOTH_SIDES;
}

static void a_cache_lost_while_a_promotion_is_recorded_gives_no_old_data(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    for (made.seed = 1; made.seed <= 16; made.seed++) {
        copy_most_of_the_remote(made);
        assert_true(workload_issue(IO_WRITE, 0, made.size - 4096, 4096));
        scenario_rest();
        threads_slow_jobs(4 * SEC);
        world_await(promotion_is_on_disk, MINUTE, "the promotion");
        threads_slow_jobs(0);
        /* A silent path delays the report of the loss. */
        network_silence(0, made.seed % 2 ? SILENT_BOTH_WAYS : 0);
        target_crash();
        target.down = false;
        assert_true(workload_issue(IO_READ, 0, made.size - 4096, 4096));
        scenario_rest();
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        scenario_rest();
        assert_int_equal(workload.errors, 0);
        network_silence(0, 0);
        world_finish();
        world_destroy();
    }
}

static void a_promotion_holds_no_write_while_the_cache_is_in_question(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    made.ports = 3;
    made.remote.keep_alive = 20 * SEC;
    copy_most_of_the_remote(made);
    assert_true(operator_remove_path(2));
    world_run(10 * MSEC);
    network_silence(1, SILENT_BOTH_WAYS);
    assert_true(operator_add_path(2));
    world_run(SEC);
    assert_int_equal(world_path(2).state, PATH_LIVE);
    assert_int_equal(world_mirror().dirty_bytes, 0);

    workload.longest = 0;
    scenario_write(0, setup.buffer_size);
    assert_in_range(workload.longest, 1, 10 * MSEC);
    assert_int_equal(world_mirror().complete, SIDE_BIT(SIDE_REMOTE));
    network_silence(1, 0);
    world_finish();
}

static void a_rollback_does_not_wait_for_a_slow_target_to_flush(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    made.volume.behind = true;
    made.remote.retry_floor = NEVER;
    scenario_start(made);
    target.delay = 1200 * MSEC;
    scenario_load(100);
    world_run(5 * SEC);
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, 30 * SEC, "the rollback");
    target.delay = 0;
    world_finish();
}

static bool nothing_is_dirty(void)
{
    return world_mirror().dirty_bytes == 0;
}

static void a_resync_gets_its_flush_from_a_slow_target_under_load(void **state)
{
    struct setup made = setup_written_back(4 * MIB);

    (void)state;
    made.volume.behind = true;
    made.remote.retry_floor = NEVER;
    scenario_start(made);
    target.delay = 600 * MSEC;
    workload.errors_expected = true;
    target.media_errors = 1;
    assert_true(workload_issue(IO_WRITE, 0, 3 * MIB, 4096));
    world_run(MSEC);
    scenario_load(500);
    workload.weights[IO_READ] = 0;
    workload.span = MIB;
    world_run(SEC);
    assert_int_equal(workload.errors, 1);
    assert_false(nothing_is_dirty());
    world_await(nothing_is_dirty, 20 * SEC, "the chunk to be copied");
    target.delay = 0;
    world_finish();
}

static void start_ignoring_fua(struct setup made)
{
    world_create(&made);
    target.dialect.ignores_fua = true;
    world_start();
}

static void write_block(uint64_t block, unsigned flags)
{
    assert_true(workload_issue(IO_WRITE, flags, block * 4096, 4096));
}

static bool is_durable(uint64_t block)
{
    return medium_read_durable(&target.medium, block) >= STAMP_FIRST_WRITE;
}

static void a_target_that_ignores_fua_is_flushed_in_both_modes(void **state)
{
    struct setup made = setup_default();

    (void)state;
    for (unsigned back = 0; back <= 1; back++) {
        made.write_back = back;
        start_ignoring_fua(made);
        for (uint64_t block = 0; block < 40; block++) {
            write_block(block, block % 2 ? IO_FUA : 0);
            scenario_rest();
            assert_true(back || is_durable(block));
            if (block % 2 == 0)
                assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
            scenario_rest();
            assert_true(is_durable(block));
        }
        world_finish();
        world_destroy();
    }
}

static void writes_share_a_flush_and_linux_needs_none_unasked(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.workers = 1;
    made.ports = 1;
    for (unsigned ignores = 0; ignores <= 1; ignores++) {
        world_create(&made);
        target.dialect.ignores_fua = ignores;
        world_start();
        for (uint64_t block = 0; block < made.depth; block++)
            write_block(block, 0);
        scenario_rest();
        assert_in_range(target.flushes, ignores, 2 * ignores);
        for (uint64_t block = 0; block < made.depth; block++)
            assert_true(is_durable(block));
        world_finish();
        world_destroy();
    }
}

static uint64_t commands_before;

static bool write_and_flush_are_sent(void)
{
    return ports[0].commands + ports[1].commands >= commands_before + 2;
}

static void write_until_the_flush_is_sent(uint64_t block)
{
    commands_before = ports[0].commands + ports[1].commands;
    write_block(block, 0);
    assert_true(world_run_until(write_and_flush_are_sent, SEC));
    assert_true(medium_read(&target.medium, block) >= STAMP_FIRST_WRITE);
}

static void a_write_whose_cache_is_lost_before_the_flush_is_made_again(void **state)
{
    struct setup made = setup_default();

    (void)state;
    made.ports = 1;
    start_ignoring_fua(made);
    for (uint64_t block = 0; block < 8; block++) {
        write_until_the_flush_is_sent(block);
        world_crash_target();
        target.down = false;
        scenario_rest();
        assert_true(is_durable(block));
        assert_int_equal(ports[0].writes, 2 * (block + 1));
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        scenario_rest();
        world_run(5 * MINUTE);
    }
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void a_flush_on_a_dead_path_neither_holds_its_write_nor_fences_it(void **state)
{
    (void)state;
    start_ignoring_fua(setup_default());
    assert_true(operator_drain(1, true));
    world_run(SEC);
    write_block(1, 0); /* which takes the probes out of the count */
    world_run(10 * MSEC);
    write_until_the_flush_is_sent(0);
    network_silence(0, SILENT_BOTH_WAYS);
    assert_true(operator_drain(1, false));
    assert_true(world_run_until(workload_is_idle, 200 * MSEC));
    assert_true(is_durable(0));
    assert_int_equal(world_remote().fenced_bytes, 0);
    network_silence(0, 0);
    world_finish();
}

static void flush_and_rest(void)
{
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    scenario_rest();
}

static void linux_gets_a_flush_for_each_flush_and_fua_write_of_the_application(void **state)
{
    struct setup made = setup_default();

    (void)state;
    for (unsigned back = 0; back <= 1; back++) {
        made.write_back = back;
        scenario_start(made);
        flush_and_rest(); /* of what an earlier daemon may have left */
        for (uint64_t block = 0; block < 10; block++) {
            target.flushes = 0;
            write_block(block, IO_FUA);
            scenario_rest();
            assert_int_equal(target.flushes, 1);
            write_block(block, 0);
            scenario_rest();
            flush_and_rest();
            assert_int_equal(target.flushes, 2);
        }
        world_finish();
        world_destroy();
    }
}

static void a_flush_of_written_through_data_outlives_its_path_and_all_paths(void **state)
{
    (void)state;
    scenario_start(setup_default());
    assert_true(operator_set_priority(1, 2));
    flush_and_rest();
    write_block(0, 0);
    scenario_rest();
    target.flushes = 0;
    network_silence(0, SILENT_BOTH_WAYS);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    assert_true(world_run_until(workload_is_idle, 200 * MSEC));
    assert_int_equal(target.flushes, 1);

    network_silence(1, SILENT_BOTH_WAYS);
    assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
    assert_true(world_run_until(workload_is_idle, 3 * SEC));
    flush_and_rest();
    assert_int_equal(workload.errors, 0);
    network_silence(0, 0);
    network_silence(1, 0);
    world_finish();
}

static void a_write_fails_if_its_flush_does(void **state)
{
    (void)state;
    start_ignoring_fua(setup_default());
    target.flushes_fail = true;
    write_block(0, 0);
    scenario_rest();
    assert_int_equal(workload.errors, 1);
    target.flushes_fail = false;
    world_finish();
}

static void a_cache_lost_at_any_step_of_a_retire_is_made_good_or_fails_a_flush(void **state)
{
    (void)state;
    for (unsigned steps = 0; steps < 12; steps++) {
        struct copy *copy;

        scenario_start(setup_written_back(4 * MIB));
        scenario_write(0, 128 * KIB);
        assert_true(operator_retire());
        for (unsigned i = 0; i < steps; i++)
            sim_step(sim_now() + SEC);
        copy = remote_copy(agent.remote);
        thread_enter(agent.loops->control);
        copy->user->cache_lost(copy->user, copy);
        thread_leave();
        world_run(SEC);
        workload.flush_may_fail = true;
        assert_true(workload_issue(IO_FLUSH, 0, 0, 0));
        world_run(SEC);
        assert_int_equal(workload.errors, !store_has_mirror());
        world_destroy();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_failed_zero_is_not_copied_from_the_targets_cache),
        scenario(a_dead_daemons_zero_is_not_copied_from_the_targets_cache),
        scenario(a_repair_does_not_spread_the_loss_of_a_cache),
        scenario(a_repair_does_not_spread_the_loss_of_the_local_cache),
        scenario(reads_do_not_show_the_loss_of_a_cache_while_the_local_copy_is_complete),
        scenario(reads_return_to_the_remote_once_its_cache_is_known_to_be_whole),
        scenario(a_remote_in_question_is_sent_no_reads_to_keep),
        scenario(a_remote_that_was_asked_late_is_not_blamed_for_answering_second),
        scenario(no_flush_succeeds_beside_the_one_that_reports_a_loss),
        scenario(a_promotion_does_not_hide_the_loss_of_a_cache),
        scenario(a_cache_lost_while_a_promotion_is_recorded_gives_no_old_data),
        scenario(a_promotion_holds_no_write_while_the_cache_is_in_question),
        scenario(a_rollback_does_not_wait_for_a_slow_target_to_flush),
        scenario(a_resync_gets_its_flush_from_a_slow_target_under_load),
        scenario(a_target_that_ignores_fua_is_flushed_in_both_modes),
        scenario(writes_share_a_flush_and_linux_needs_none_unasked),
        scenario(linux_gets_a_flush_for_each_flush_and_fua_write_of_the_application),
        scenario(a_flush_of_written_through_data_outlives_its_path_and_all_paths),
        scenario(a_write_whose_cache_is_lost_before_the_flush_is_made_again),
        scenario(a_flush_on_a_dead_path_neither_holds_its_write_nor_fences_it),
        scenario(a_write_fails_if_its_flush_does),
        scenario(a_cache_lost_at_any_step_of_a_retire_is_made_good_or_fails_a_flush),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
