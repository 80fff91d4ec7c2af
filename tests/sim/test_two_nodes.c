/* A mirror on a second storage node: losing a node, a link or the host, and moving there. */
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/latency/sampler.h"
#include "tests/sim/history.h"
#include "tests/sim/pair_world.h"
#include "tests/sim/scenario.h"
#include "tests/sim/tail.h"

enum loss {
    LOSS_CRASH,
    LOSS_FREEZE,
    LOSS_SILENCE,
    LOSSES,
};

static void start_with(struct setup made)
{
    world_create(&made);
    pair_world_start();
}

static void start(void)
{
    struct setup made = setup_two_nodes();

    made.size = MIB;
    start_with(made);
}

static void finish(void)
{
    assert_int_equal(workload.errors, 0);
    pair_world_finish();
    world_destroy();
}

static enum label_role role_of(enum side side)
{
    return tail_label_of(node_of(side), true)->record.mirror.role;
}

static void lose_node(enum side side, enum loss loss)
{
    if (loss == LOSS_CRASH)
        pair_world_crash_node(node_of(side));
    else if (loss == LOSS_FREEZE)
        node_freeze(node_of(side), true);
    else
        pair_world_silence_node(node_of(side), SILENT_BOTH_WAYS);
}

static void return_node(enum side side)
{
    node_of(side)->down = false;
    node_freeze(node_of(side), false);
    pair_world_silence_node(node_of(side), 0);
}

/* It then lacks acknowledged writes, and is still away. */
static void demote(enum side side)
{
    lose_node(side, LOSS_SILENCE);
    scenario_write(0, 256 * KIB);
    assert_int_equal(world_mirror().complete, SIDE_BIT(other_side(side)));
}

static void roll_back(void)
{
    assert_true(operator_rollback());
    world_await(world_is_rolled_back, MINUTE, "the rollback");
    scenario_write(0, 256 * KIB);
}

/* The operator forces every label that turns the host away. Returns whether the volume serves. */
static bool takes_over(void)
{
    for (unsigned second = 0; second < 120 && !world_is_serving(); second++) {
        pair_take_over();
        world_run(SEC);
    }
    return world_is_serving();
}

static void detach(void)
{
    scenario_rest();
    agent.restart_delay = NEVER;
    agent.farewell = LABEL_RELEASE;
    pair_host_stop();
    world_await(world_is_down, MINUTE, "the detach");
    agent.restart_delay = 100 * MSEC;
}

/* Nodes and links */

static void the_first_copy_ends_with_both_labels_saying_so(void **state)
{
    (void)state;
    start();
    assert_int_equal(world_mirror().copied_bytes, setup.size);
    assert_int_equal(medium_compare(&target.medium, &second_target.medium), UINT64_MAX);
    each_side (side)
        assert_int_equal(role_of(side), LABEL_ROLE_BOTH);
    finish();
}

static void losing_either_node_pauses_writes_for_the_mirror_timeout(void **state)
{
    (void)state;
    each_side (side) {
        for (enum loss loss = 0; loss < LOSSES; loss++) {
            uint64_t completed;

            start();
            workload.think_time = 20 * MSEC;
            workload_run(NEVER);
            world_run(SEC);
            lose_node(side, loss);
            completed = workload.completed;
            world_run(15 * SEC);
            assert_true(workload.completed > completed + 5000);
            assert_in_range(workload.longest, setup.volume.mirror_timeout / 2,
                            setup.volume.mirror_timeout + 20 * MSEC);
            assert_int_equal(role_of(other_side(side)), LABEL_ROLE_ALONE);

            return_node(side);
            world_await(world_is_in_sync, MINUTE, "the resync");
            assert_in_range(workload.longest, 0, setup.volume.mirror_timeout + 20 * MSEC);
            finish();
        }
    }
}

static void a_dead_link_that_both_nodes_use_demotes_neither(void **state)
{
    (void)state;
    for (unsigned seed = 1; seed <= 8; seed++) {
        struct setup made = setup_two_nodes();

        made.seed = seed;
        made.size = MIB;
        start_with(made);
        scenario_warm_up();
        workload.largest = 16 * KIB; /* so small a namespace has a small journal */
        workload_run(NEVER);
        world_run(10 * MSEC);
        network_silence_link(seed % 2, SILENT_BOTH_WAYS);
        world_run(20 * MSEC);
        workload.think_time = 20 * MSEC;
        world_run(15 * SEC);
        assert_int_equal(agent.volume_events[VOLUME_DEMOTED], 0);
        assert_in_range(workload.longest, 0, setup.volume.mirror_timeout / 2);
        network_silence_link(seed % 2, 0);
        finish();
    }
}

static bool verify_has_ended(void)
{
    return !world_mirror().verify.running;
}

static void verify_finds_a_bad_block_on_either_node_and_repairs_it(void **state)
{
    (void)state;
    each_side (side) {
        bool failed = true;

        start();
        agent.tampered = true;
        history_spoil(7, STAMP_ZERO);
        medium_write(&node_of(side)->medium, 7, STAMP_ZERO, true);
        scenario_repair_from(other_side(side), &failed);
        world_await(verify_has_ended, MINUTE, "the verify");
        assert_false(failed);
        assert_int_equal(medium_read(&node_of(side)->medium, 7), STAMP_OLD_REMOTE);
        assert_int_equal(world_mirror().verify.first_difference / setup.block_size, 7);
        finish();
    }
}

static void expect_a_question_about(enum side right, uint64_t block, uint32_t stamp)
{
    world_run(MINUTE);
    assert_true(world_mirror().differs);
    assert_int_equal(medium_read(&node_of(right)->medium, block), stamp);
    world_destroy();
}

static void a_late_write_on_either_node_is_not_copied_to_the_other(void **state)
{
    (void)state;
    each_side (side) {
        start();
        world_run(MINUTE);
        agent.tampered = true;
        history_spoil(7, STAMP_ZERO);
        medium_write(&node_of(side)->medium, 7, STAMP_ZERO, true);
        thread_enter(agent.loops->control);
        /* Both have had a fence end by timer, as after a dead link that they share. */
        for (enum side fenced = 0; fenced < SIDES; fenced++) {
            struct copy *copy = remote_copy(attachment_of(fenced)->remote);

            copy->user->suspect(copy->user, copy,
                                (struct extent){0, 8 * (uint64_t)setup.block_size});
        }
        thread_leave();
        expect_a_question_about(other_side(side), 7, STAMP_OLD_REMOTE);
    }
}

static void nor_is_a_cache_that_was_lost_while_no_daemon_ran(void **state)
{
    (void)state;
    each_side (side) {
        struct setup made = setup_two_nodes();
        uint32_t stamp;

        made.size = MIB;
        made.write_back = made.target.volatile_cache = true;
        start_with(made);
        world_run(MINUTE);
        scenario_write(0, 64 * KIB);
        stamp = medium_read(&node_of(other_side(side))->medium, 7);
        agent.tampered = true;
        pair_host_die(DEATH_CRASH);
        pair_world_crash_node(node_of(side));
        history_spoil(7, STAMP_OLD_REMOTE);
        medium_write(&node_of(side)->medium, 7, STAMP_OLD_REMOTE, true);
        return_node(side);
        expect_a_question_about(other_side(side), 7, stamp);
    }
}

/* Rollback on p99 */

static struct sampler *sampler;
static unsigned decisions[DECISION_ROLL_BACK + 1];

static void sampled(void *context, const struct sample *sample)
{
    (void)context;
    decisions[sample->outcome.decision]++;
}

/* Returns the baseline. */
static uint64_t start_sampling(void)
{
    const struct rollback_settings settings = {.mode = ROLLBACK_AUTO,
                                               .threshold = 0.3,
                                               .after = 3 * MINUTE,
                                               .window = 10 * SEC,
                                               .baseline_learn = 10 * MINUTE};
    struct setup made = setup_two_nodes();
    const uint64_t *baseline;

    made.size = MIB;
    made.target.latency = 500 * USEC;
    start_with(made);
    memset(decisions, 0, sizeof(decisions));
    sampler = calloc(1, sizeof(*sampler));
    assert_non_null(sampler);
    sampler->control = agent.loops->control;
    sampler->volume = agent.volume;
    sampler->remote = agent.remote;
    sampler->sampled = sampled;
    rollback_configure(&sampler->policy, &settings);
    thread_enter(agent.loops->control);
    sampler_start(sampler);
    thread_leave();
    scenario_load(40);
    baseline = &sampler->policy.rules.baseline.classes[IO_SMALL_READ].p99;
    for (unsigned minute = 0; minute < 15 && !*baseline; minute++)
        world_run(MINUTE);
    assert_in_range(*baseline, made.target.latency, 2 * made.target.latency);
    return *baseline;
}

static void finish_sampling(void)
{
    sampler_stop(sampler);
    free(sampler);
    target.delay = second_target.delay = 0;
    thread_enter(agent.loops->control);
    mirror_yield(agent.volume, false);
    thread_leave();
    finish();
}

static void a_slow_node_is_rolled_back_to_the_other(void **state)
{
    uint64_t baseline = start_sampling();

    (void)state;
    target.delay = baseline;
    world_run(170 * SEC);
    assert_false(world_mirror().rolled_back);
    world_run(30 * SEC);
    assert_true(world_mirror().rolled_back);
    assert_int_equal(role_of(SIDE_REMOTE), LABEL_ROLE_STALE);
    assert_int_equal(role_of(SIDE_LOCAL), LABEL_ROLE_ALONE);
    workload.longest = 0;
    world_run(MINUTE);
    assert_in_range(workload.longest, 1, 3 * baseline / 2);
    finish_sampling();
}

static void a_rollback_to_a_node_that_is_no_faster_is_refused(void **state)
{
    uint64_t baseline = start_sampling();

    (void)state;
    target.delay = baseline;
    second_target.delay = baseline;
    world_run(10 * MINUTE);
    assert_false(world_mirror().rolled_back);
    assert_int_equal(decisions[DECISION_REFUSED_SLOWER], 1);
    second_target.delay = 0;
    world_run(4 * MINUTE);
    assert_true(world_mirror().rolled_back);
    finish_sampling();
}

/* A stale copy */

static void the_stale_copy_never_serves(enum side stale)
{
    uint64_t completed = workload.completed;

    lose_node(other_side(stale), LOSS_CRASH);
    return_node(stale);
    assert_true(workload_issue(IO_READ, 0, 0, 4 * KIB));
    assert_true(workload_issue(IO_WRITE, 0, 0, 4 * KIB));
    world_run(MINUTE);
    assert_int_equal(workload.completed, completed);

    pair_host_die(DEATH_CRASH);
    assert_false(takes_over());
    assert_int_equal(pair_host.ruling.verdict, PAIR_STALE);

    pair_world_lose_host(true);
    assert_false(takes_over());
    assert_in_range(pair_host.ruling.verdict, PAIR_STALE, PAIR_UNPROVEN);

    return_node(other_side(stale));
    assert_true(takes_over());
    assert_int_equal(pair_host.ruling.complete, SIDE_BIT(other_side(stale)));
    finish();
}

static void a_demoted_copy_does_not_stand_in_for_a_dead_one(void **state)
{
    (void)state;
    each_side (side) {
        start();
        demote(side);
        the_stale_copy_never_serves(side);
    }
}

static void nor_does_one_that_was_rolled_back_from(void **state)
{
    (void)state;
    start();
    roll_back();
    the_stale_copy_never_serves(SIDE_REMOTE);
}

static bool command_has_ended(void)
{
    return !agent.mirror_busy;
}

static void the_remote_can_be_accepted(void)
{
    world_run(10 * SEC);
    assert_true(pair_accept_open(SIDE_REMOTE));
    world_await(command_has_ended, 20 * SEC, "the accept");
    assert_int_equal(role_of(SIDE_REMOTE), LABEL_ROLE_ALONE);
    scenario_write(0, 128 * KIB);
    return_node(SIDE_LOCAL);
    finish();
}

static void a_rollforward_that_waits_for_a_dead_node_yields_to_an_accept(void **state)
{
    (void)state;
    start();
    roll_back();
    lose_node(SIDE_LOCAL, LOSS_CRASH);
    assert_true(operator_rollforward());
    the_remote_can_be_accepted();
}

static void so_does_a_rollback_to_a_node_that_has_just_died(void **state)
{
    (void)state;
    start();
    lose_node(SIDE_LOCAL, LOSS_CRASH);
    assert_true(operator_rollback());
    the_remote_can_be_accepted();
}

/* Another host */

static void a_replacement_host_needs_only_the_labels(void **state)
{
    (void)state;
    start();
    workload_run(NEVER);
    world_run(50 * MSEC);
    pair_world_lose_host(true);
    world_run(MINUTE);
    assert_int_equal(pair_host.ruling.verdict, PAIR_TAKEN);
    workload_run(0);
    assert_true(takes_over());
    assert_int_equal(pair_host.ruling.verdict, PAIR_REBUILD);
    finish();
}

static void a_replacement_host_keeps_a_rollback(void **state)
{
    (void)state;
    start();
    roll_back();
    pair_world_lose_host(true);
    assert_true(takes_over());
    assert_true(world_mirror().rolled_back);
    finish();
}

static void one_node_is_enough_if_it_has_served_alone(void **state)
{
    (void)state;
    each_side (side) {
        start();
        demote(side);
        pair_world_lose_host(true);
        assert_true(takes_over());
        pair_world_read_all();
        scenario_write(0, 256 * KIB);

        return_node(side); /* and is taken from the lost host without a command */
        world_await(world_is_in_sync, 2 * MINUTE, "the resync");
        finish();
    }
}

static void one_of_two_complete_copies_is_served_only_by_force(void **state)
{
    (void)state;
    each_side (side) {
        start();
        scenario_write(0, 256 * KIB);
        pair_world_lose_host(true);
        lose_node(side, LOSS_CRASH);
        assert_false(takes_over());
        assert_int_equal(pair_host.ruling.verdict, PAIR_UNPROVEN);
        assert_int_equal(pair_host.ruling.side, other_side(side));
        assert_true(pair_accept());
        world_await(world_is_serving, MINUTE, "the accept");
        scenario_write(0, 128 * KIB);
        return_node(side);
        finish();
    }
}

static void a_forced_choice_outranks_the_other_label_after_a_restart(void **state)
{
    (void)state;
    each_side (side) {
        start();
        demote(side);
        pair_world_lose_host(true);
        lose_node(other_side(side), LOSS_SILENCE);
        return_node(side);
        assert_false(takes_over());
        assert_true(pair_accept());
        world_await(world_is_serving, MINUTE, "the accept");
        scenario_write(0, 128 * KIB);

        lose_node(side, LOSS_SILENCE);
        return_node(other_side(side));
        pair_host_die(DEATH_POWER_LOSS);
        assert_false(takes_over());
        return_node(side);
        finish();
    }
}

static void a_released_volume_is_attached_elsewhere_without_copying(void **state)
{
    (void)state;
    start();
    for (unsigned turn = 0; turn < 2; turn++) { /* there, and back to outdated metadata */
        scenario_write(0, 256 * KIB);
        detach();
        pair_host_change_machine(false);
        pair_host_start();
        assert_true(world_run_until(world_is_serving, SEC));
        assert_int_equal(pair_host.ruling.verdict, PAIR_REBUILD);
        world_await(world_is_in_sync, MINUTE, "the comparison");
        assert_int_equal(world_mirror().copied_bytes, 0);
    }
    finish();
}

static bool first_label_says_alone(void)
{
    return role_of(SIDE_REMOTE) == LABEL_ROLE_ALONE;
}

/* The second label still has the first host's note, and that host's metadata agrees with it. */
static void a_returning_host_does_not_trust_a_label_that_another_has_claimed(void **state)
{
    (void)state;
    start();
    pair_world_lose_host(true);
    world_run(SEC);
    assert_true(pair_take_over());
    assert_true(world_run_until(first_label_says_alone, MINUTE));
    lose_node(SIDE_LOCAL, LOSS_CRASH);
    world_await(world_is_serving, MINUTE, "the takeover");
    scenario_write(0, 256 * KIB);
    assert_int_equal(role_of(SIDE_LOCAL), LABEL_ROLE_BOTH);

    pair_world_lose_host(false);
    lose_node(SIDE_REMOTE, LOSS_CRASH);
    return_node(SIDE_LOCAL);
    assert_false(takes_over());
    assert_int_equal(pair_host.ruling.verdict, PAIR_UNPROVEN);
    return_node(SIDE_REMOTE);
    finish();
}

/* Moving */

static bool has_moved(void)
{
    return pair_host.moved;
}

static void a_busy_volume_moves_and_leaves_the_old_namespace_stale(void **state)
{
    uint64_t written;

    (void)state;
    start();
    workload_run(NEVER);
    assert_true(pair_move());
    assert_true(world_run_until(has_moved, SEC));
    assert_int_equal(role_of(SIDE_REMOTE), LABEL_ROLE_STALE);
    assert_int_equal(role_of(SIDE_LOCAL), LABEL_ROLE_MOVED_HERE);
    assert_in_range(workload.longest, 1, 20 * MSEC);

    written = target.bytes_written;
    world_run(50 * MSEC);
    assert_int_equal(target.bytes_written, written);
    scenario_rest();
    lose_node(SIDE_REMOTE, LOSS_CRASH);
    pair_world_lose_host(true);
    assert_true(takes_over());
    assert_true(pair_host.moved);
    pair_world_read_all();
    return_node(SIDE_REMOTE);
    finish();
}

static enum death planned_death;

static void die_in_trap(struct event *event)
{
    (void)event;
    pair_host_die(planned_death);
}

static bool has_died_or_moved(void)
{
    return world_is_down() || has_moved();
}

/* Returns whether the move had that many steps. `side` is SIDES for those of the metadata. */
static bool move_survives_death_at(enum side side, unsigned step)
{
    bool died;

    start();
    scenario_write(0, setup.size); /* so that no write of the metadata is for a mark */
    scenario_load(200);
    if (side == SIDES)
        pair_host_die_at_store_write(step, planned_death);
    else
        node_of(side)->trap =
            (struct trap){.countdown = step, .changes_only = true, .event.fire = die_in_trap};
    assert_true(pair_move());
    assert_true(world_run_until(has_died_or_moved, MINUTE));
    died = world_is_down();
    store.writes_to_live = target.trap.countdown = second_target.trap.countdown = 0;
    world_await(has_moved, 2 * MINUTE, "the move to resume");
    finish();
    return died;
}

static void a_move_resumes_after_a_death_at_any_step(void **state)
{
    (void)state;
    for (planned_death = 0; planned_death < DEATHS; planned_death++) {
        for (enum side side = 0; side <= SIDES; side++) {
            unsigned step = 1;

            while (move_survives_death_at(side, step))
                step++;
            assert_in_range(step, 3, 20);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(the_first_copy_ends_with_both_labels_saying_so),
        scenario(losing_either_node_pauses_writes_for_the_mirror_timeout),
        scenario(a_dead_link_that_both_nodes_use_demotes_neither),
        scenario(verify_finds_a_bad_block_on_either_node_and_repairs_it),
        scenario(a_late_write_on_either_node_is_not_copied_to_the_other),
        scenario(nor_is_a_cache_that_was_lost_while_no_daemon_ran),
        scenario(a_slow_node_is_rolled_back_to_the_other),
        scenario(a_rollback_to_a_node_that_is_no_faster_is_refused),
        scenario(a_demoted_copy_does_not_stand_in_for_a_dead_one),
        scenario(nor_does_one_that_was_rolled_back_from),
        scenario(a_rollforward_that_waits_for_a_dead_node_yields_to_an_accept),
        scenario(so_does_a_rollback_to_a_node_that_has_just_died),
        scenario(a_replacement_host_needs_only_the_labels),
        scenario(a_replacement_host_keeps_a_rollback),
        scenario(one_node_is_enough_if_it_has_served_alone),
        scenario(one_of_two_complete_copies_is_served_only_by_force),
        scenario(a_forced_choice_outranks_the_other_label_after_a_restart),
        scenario(a_released_volume_is_attached_elsewhere_without_copying),
        scenario(a_returning_host_does_not_trust_a_label_that_another_has_claimed),
        scenario(a_busy_volume_moves_and_leaves_the_old_namespace_stale),
        scenario(a_move_resumes_after_a_death_at_any_step),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
