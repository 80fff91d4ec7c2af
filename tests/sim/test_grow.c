/* Growing a mirror, on a local disk or a second storage node. */
#include "agent/mirror/dirty_map.h"
#include "tests/sim/pair_world.h"
#include "tests/sim/scenario.h"
#include "tests/sim/tail.h"

#define SIZE (MIB + 4 * KIB)
#define LARGER (5 * MIB)

enum condition {
    IN_SYNC,
    REMOTE_BEHIND,
    MIRROR_BEHIND,
    ROLLED_BACK,
    CONDITIONS,
};

static struct medium *medium_at(enum side side)
{
    return side == SIDE_LOCAL && !setup.two_nodes ? &local_disk.medium : &node_of(side)->medium;
}

static void set_reachable(enum side side, bool reachable)
{
    if (side == SIDE_LOCAL && !setup.two_nodes)
        local_disk.error_odds = !reachable;
    else
        pair_world_silence_node(node_of(side), reachable ? 0 : SILENT_BOTH_WAYS);
}

static bool is_copying(void)
{
    return world_mirror().copying;
}

static void set_yielding(bool yielding)
{
    thread_enter(agent.loops->control);
    mirror_yield(agent.volume, yielding);
    thread_leave();
}

/* It answers again, but gets none of what it has missed until the mirror stops yielding. */
static void leave_behind(enum side side, uint64_t offset)
{
    set_yielding(true);
    set_reachable(side, false);
    scenario_write(offset, 512 * KIB);
    set_reachable(side, true);
    world_await(is_copying, MINUTE, "the copy to answer");
    world_run(2 * target_hold());
    assert_true(world_mirror().dirty_bytes > 0);
}

static void start(bool two_nodes, enum condition condition)
{
    struct setup made = two_nodes ? setup_two_nodes() : setup_mirrored(SIZE);

    made.size = SIZE;
    made.room = LARGER;
    made.label = FIRST_LABEL_MADE;
    world_create(&made);
    if (two_nodes)
        pair_world_start();
    else
        world_start();
    if (condition == ROLLED_BACK) {
        assert_true(operator_rollback());
        world_await(world_is_rolled_back, MINUTE, "the rollback");
        scenario_write(300 * KIB, 512 * KIB);
    } else if (condition != IN_SYNC) {
        leave_behind(condition == REMOTE_BEHIND ? SIDE_REMOTE : SIDE_LOCAL, 300 * KIB);
    }
}

static bool grow(void)
{
    return setup.two_nodes ? pair_grow(setup.room) : operator_grow(setup.room);
}

static bool has_grown(void)
{
    return setup.size == setup.room;
}

static bool is_marked(uint64_t offset)
{
    return store.record.intent[0] >> (offset >> intent_region_shift(setup.size)) & 1;
}

static void finish(void)
{
    assert_int_equal(workload.errors, 0);
    assert_int_equal(world_mirror().size, setup.size);
    set_yielding(false);
    if (setup.two_nodes)
        pair_world_finish();
    else
        world_finish();
    if (setup.label)
        assert_int_equal(tail_label(true)->record.data_size, setup.size);
    world_destroy();
}

static void both_copies_get_zeroes_and_nothing_else_changes(void **state)
{
    (void)state;
    assert_true(intent_region_shift(LARGER) > intent_region_shift(SIZE));
    for (unsigned two_nodes = 0; two_nodes < 2; two_nodes++) {
        for (enum condition condition = 0; condition < CONDITIONS; condition++) {
            struct mirror_status before;

            start(two_nodes, condition);
            before = world_mirror();
            assert_true(grow());
            assert_true(world_run_until(has_grown, SEC));
            each_side (side)
                for (uint64_t at = SIZE; at < LARGER; at += setup.block_size)
                    assert_int_equal(medium_read_durable(medium_at(side), at / setup.block_size),
                                     STAMP_ZERO);
            assert_int_equal(world_mirror().complete, before.complete);
            assert_int_equal(world_mirror().rolled_back, before.rolled_back);
            assert_int_equal(world_mirror().dirty_bytes, before.dirty_bytes);
            assert_true(condition == IN_SYNC || is_marked(300 * KIB));
            finish();
        }
    }
}

static void a_busy_volume_barely_pauses(void **state)
{
    (void)state;
    for (unsigned two_nodes = 0; two_nodes < 2; two_nodes++) {
        start(two_nodes, IN_SYNC);
        workload_run(NEVER);
        world_run(20 * MSEC);
        assert_true(grow());
        assert_true(world_run_until(has_grown, SEC));
        world_run(20 * MSEC);
        assert_in_range(workload.longest, 1, 20 * MSEC);
        assert_int_equal(agent.volume_events[VOLUME_DEMOTED], 0);
        finish();
    }
}

static void a_copy_that_is_away_keeps_the_old_size(void **state)
{
    (void)state;
    for (unsigned two_nodes = 0; two_nodes < 2; two_nodes++) {
        each_side (side) {
            start(two_nodes, IN_SYNC);
            set_reachable(side, false);
            workload.troubled_until = sim_now() + 2 * MINUTE;
            scenario_load(50);
            assert_true(grow());
            world_run(MINUTE);
            assert_int_equal(world_mirror().size, SIZE);
            assert_in_range(workload.longest, 1, setup.volume.mirror_timeout + 20 * MSEC);

            set_reachable(side, true);
            world_await(world_is_in_sync, MINUTE, "the resync");
            assert_true(grow());
            world_await(has_grown, MINUTE, "the second try");
            finish();
        }
    }
}

static bool has_died_or_grown(void)
{
    return world_is_down() || has_grown();
}

static bool grows_once_asked(void)
{
    grow();
    return has_grown();
}

static void die_in_trap(struct event *event)
{
    (void)event;
    pair_world_lose_host(true);
}

static bool serves_once_taken(void)
{
    if (setup.two_nodes)
        pair_take_over();
    return world_is_serving();
}

/* Returns whether the death came before the end. */
static bool grow_through_a_death(void)
{
    bool died;

    assert_true(grow());
    assert_true(world_run_until(has_died_or_grown, MINUTE));
    died = world_is_down();
    store.writes_to_live = target.trap.countdown = second_target.trap.countdown = 0;
    world_await(serves_once_taken, 2 * MINUTE, "the restart");
    world_await(grows_once_asked, 2 * MINUTE, "the second try");
    scenario_write(LARGER - 256 * KIB, 256 * KIB);
    finish();
    return died;
}

static void a_death_in_either_write_of_the_metadata_loses_nothing(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < 2 * 2 * DEATHS; variant++) {
        for (enum condition condition = 0; condition < CONDITIONS; condition++) {
            bool two_nodes = variant % 2;

            start(two_nodes, condition);
            (two_nodes ? pair_host_die_at_store_write
                       : daemon_die_at_store_write)(1 + variant / 2 % 2, variant / 4);
            assert_true(grow_through_a_death());
        }
    }
}

static void nor_does_a_host_that_is_lost_while_the_labels_grow(void **state)
{
    (void)state;
    each_side (side) {
        unsigned step = 0;

        do {
            start(true, IN_SYNC);
            node_of(side)->trap =
                (struct trap){.countdown = ++step, .changes_only = true, .event.fire = die_in_trap};
        } while (grow_through_a_death());
        assert_in_range(step, 3, 20);
    }
}

static void missed_writes_are_still_copied_once_chunks_are_larger(void **state)
{
    struct setup made = setup_mirrored(256 * GIB - MIB);

    (void)state;
    made.room = 256 * GIB + MIB;
    made.local_cache = false; /* or its errors would put a whole region in doubt */
    assert_true(dirty_chunk_shift(made.room) > dirty_chunk_shift(made.size));
    scenario_start(made);
    leave_behind(SIDE_LOCAL, made.size - 516 * KIB);
    assert_true(grow());
    assert_true(world_run_until(has_grown, SEC));
    assert_int_equal(world_mirror().dirty_bytes, 520 * KIB);
    workload.span = 4 * MIB;
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(both_copies_get_zeroes_and_nothing_else_changes),
        scenario(a_busy_volume_barely_pauses),
        scenario(a_copy_that_is_away_keeps_the_old_size),
        scenario(a_death_in_either_write_of_the_metadata_loses_nothing),
        scenario(nor_does_a_host_that_is_lost_while_the_labels_grow),
        scenario(missed_writes_are_still_copied_once_chunks_are_larger),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
