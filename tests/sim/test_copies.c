/* Either copy can be the primary, and either can be a namespace or a disk. */
#include "tests/sim/scenario.h"

static void start_with(enum side primary, bool swapped)
{
    struct setup made = setup_mirrored(4 * MIB);

    made.primary = primary;
    made.swapped = swapped;
    scenario_start(made);
    world_await(world_is_in_sync, MINUTE, "the copies to be in sync");
}

/* Of a hundred. The watch on the local copy adds a read a second. */
static uint64_t reads_that_the_disk_serves(void)
{
    uint64_t before = local_disk.reads;

    for (uint64_t block = 0; block < 100; block++) {
        assert_true(workload_issue(IO_READ, 0, block * 4096, 4096));
        assert_true(world_run_until(workload_is_idle, SEC));
    }
    return local_disk.reads - before;
}

static void the_primary_serves_the_reads(void **state)
{
    (void)state;
    for (unsigned swapped = 0; swapped < 2; swapped++) {
        for (enum side primary = 0; primary < SIDES; primary++) {
            start_with(primary, swapped);
            if (primary == setup_disk_side())
                assert_in_range(reads_that_the_disk_serves(), 100, 101);
            else
                assert_in_range(reads_that_the_disk_serves(), 0, 1);
            world_finish();
            world_destroy();
        }
    }
}

static void the_primary_wins_after_a_power_cut(void **state)
{
    (void)state;
    for (enum side primary = 0; primary < SIDES; primary++) {
        start_with(primary, false);
        scenario_load(2000);
        world_run(SEC);
        daemon_die(DEATH_POWER_LOSS);
        assert_true(world_run_until(world_is_serving, MINUTE));
        assert_int_equal(world_mirror().complete, SIDE_BIT(primary));
        world_finish();
        world_destroy();
    }
}

static void silence(enum side side, bool silent)
{
    if (side == setup_disk_side())
        local_disk_hang(silent);
    else
        target_freeze(silent);
}

static void a_silent_copy_of_either_kind_is_left_behind_and_catches_up(void **state)
{
    (void)state;
    for (unsigned layout = 0; layout < 4; layout++) {
        for (enum side side = 0; side < SIDES; side++) {
            start_with((enum side)(layout % 2), layout / 2);
            workload.troubled_until = NEVER; /* the bound is checked here */
            scenario_load(2000);
            silence(side, true);
            world_run(3 * SEC);
            assert_int_equal(world_mirror().complete, SIDE_BIT(other_side(side)));
            assert_in_range(workload.longest, 1, 2 * setup.volume.mirror_timeout);
            silence(side, false);
            world_await(world_is_in_sync, MINUTE, "the copy to catch up");
            assert_int_equal(workload.errors, 0);
            world_finish();
            world_destroy();
        }
    }
}

static void a_late_write_is_noticed_on_a_namespace_in_either_place(void **state)
{
    (void)state;
    start_with(SIDE_REMOTE, true);
    scenario_land_late_write(MIB);
    world_run(MINUTE);
    assert_true(world_mirror().in_doubt);
    assert_int_equal(agent.volume_events[VOLUME_MISMATCH], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(the_primary_serves_the_reads),
        scenario(the_primary_wins_after_a_power_cut),
        scenario(a_silent_copy_of_either_kind_is_left_behind_and_catches_up),
        scenario(a_late_write_is_noticed_on_a_namespace_in_either_place),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
