/* One host with a label: writes that pass a fence through the journal. */
#include "tests/sim/scenario.h"
#include "tests/sim/tail.h"

#define BLOCK 4096
#define QUICK (50 * MSEC)

static struct setup labelled(struct setup made)
{
    made.label = FIRST_LABEL_MADE;
    return made;
}

static void start(void)
{
    scenario_start(labelled(setup_default()));
    scenario_warm_up();
}

static struct label_status status(void)
{
    struct label_status now;

    label_status(agent.owner.label, &now);
    return now;
}

static void issue(enum io_op op, unsigned first, unsigned count)
{
    assert_true(workload_issue(op, 0, (uint64_t)first * BLOCK, count * BLOCK));
}

static void quickly(enum io_op op, unsigned first, unsigned count)
{
    issue(op, first, count);
    assert_true(world_run_until(workload_is_idle, QUICK));
    world_check_copies();
}

/* The write is answered on another path. Its first attempt lands after half this time to all of it.
 */
static void write_and_leave_ghost(unsigned first, unsigned count, uint64_t within)
{
    target.stragglers = 1;
    target.straggle = within;
    target.spares_tail = true;
    quickly(IO_WRITE, first, count);
    assert_int_not_equal(world_remote().fenced_bytes, 0);
}

static bool nothing_is_fenced(void)
{
    return world_remote().fenced_bytes == 0;
}

static void finish_by_reading(unsigned count)
{
    world_await(world_label_is_settled, MINUTE, "the journal to drain");
    assert_int_equal(tail_label(true)->journal.count, 0);
    world_run(20 * SEC);
    quickly(IO_READ, 0, count);
    assert_int_equal(workload.errors, 0);
    world_finish();
}

static void a_write_to_a_journalled_block_is_journalled_though_not_fenced(void **state)
{
    (void)state;
    start();
    write_and_leave_ghost(0, 1, 2 * SEC);
    quickly(IO_WRITE, 0, 2);
    quickly(IO_WRITE, 1, 1);
    assert_int_equal(status().journal_writes, 2);
    finish_by_reading(2);
}

static void an_ordinary_write_waits_until_the_erasure_is_durable(void **state)
{
    (void)state;
    start();
    write_and_leave_ghost(0, 1, 2 * SEC);
    quickly(IO_WRITE, 0, 1);
    target.tail_delay = MINUTE;
    assert_true(world_run_until(nothing_is_fenced, 3 * SEC));
    world_run(QUICK);
    issue(IO_WRITE, 0, 1);
    assert_false(world_run_until(workload_is_idle, 200 * MSEC));
    assert_int_equal(tail_label(true)->journal.count, 1);
    target.tail_delay = 0;
    daemon_die(DEATH_POWER_LOSS);
    world_crash_target();
    target.down = false;
    finish_by_reading(1);
    assert_int_equal(tallies[TALLY_JOURNAL_INHERITED], 1);
}

static void a_read_of_the_late_write_outlives_the_journals_entry(void **state)
{
    struct setup made = labelled(setup_default());
    uint64_t broken;

    (void)state;
    made.remote.retry_floor = NEVER;
    made.ports = 1;
    scenario_start(made);
    target.stragglers = 1;
    target.straggle = 4 * SEC;
    issue(IO_WRITE, 0, 1);
    world_run(MSEC);
    broken = sim_now();
    assert_true(network_break_queue(0, 1));
    scenario_rest();
    quickly(IO_WRITE, 0, 1);
    world_run(broken + target_hold() - 100 * MSEC - sim_now());
    world_check_copies();
    assert_int_equal(tallies[TALLY_JOURNAL_NEEDED], 1);

    ports[0].delay = 500 * MSEC;
    issue(IO_READ, 0, 2);
    world_run(MSEC);
    ports[0].delay = 0;
    assert_true(world_run_until(world_label_is_settled, 400 * MSEC));
    assert_false(workload_is_idle());
    scenario_rest();
    finish_by_reading(2);
}

static void the_replay_waits_for_a_second_abandoned_write(void **state)
{
    struct setup made = labelled(setup_default());

    (void)state;
    made.ports = 3;
    scenario_start(made);
    scenario_warm_up();
    write_and_leave_ghost(0, 1, 2 * SEC);
    write_and_leave_ghost(0, 1, 10 * SEC);
    quickly(IO_WRITE, 0, 1);
    world_run(4 * SEC);
    assert_int_equal(status().journal_bytes, BLOCK);
    quickly(IO_READ, 0, 1);
    finish_by_reading(1);
}

static void a_fence_without_end_does_not_fill_the_journal(void **state)
{
    (void)state;
    start();
    write_and_leave_ghost(0, 1, 20 * SEC);
    for (uint64_t written = 0; written < 5 * status().journal_capacity; written += BLOCK)
        quickly(IO_WRITE, 0, 1);
    assert_int_equal(status().journal_bytes, BLOCK);
    assert_int_equal(status().journal_waits, 0);
    finish_by_reading(1);
}

static void a_full_journal_waits_and_recovers(void **state)
{
    const unsigned count = 32;
    const unsigned writes = 8;

    (void)state;
    start();
    assert_true(status().journal_capacity < (uint64_t)writes * count * BLOCK);
    target.delay = 6 * SEC;
    for (unsigned i = 0; i < writes; i++)
        issue(IO_WRITE, i * count, count);
    world_run(MSEC);
    target.delay = 0;
    daemon_die(DEATH_CRASH); /* so they are all issued again, on fenced blocks */
    assert_false(world_run_until(workload_is_idle, SEC));
    assert_int_equal(status().journal_writes, status().journal_capacity / BLOCK / count);
    assert_int_equal(status().journal_waits, writes - status().journal_writes);
    scenario_rest();
    finish_by_reading(count);
}

static void zeroes_and_discards_pass_a_fence(void **state)
{
    (void)state;
    start();
    write_and_leave_ghost(0, 8, 2 * SEC);
    quickly(IO_WRITE, 0, 4);
    quickly(IO_ZERO, 1, 1);
    quickly(IO_ZERO, 3, 9);
    quickly(IO_DISCARD, 2, 4);
    assert_int_equal(status().journal_writes, 3);
    quickly(IO_READ, 0, 12);
    daemon_die(DEATH_CRASH);
    finish_by_reading(12);
    assert_int_equal(tallies[TALLY_JOURNAL_INHERITED], 1);
}

static void a_dead_path_demotes_no_copy_and_delays_no_write(void **state)
{
    (void)state;
    scenario_start(labelled(setup_mirrored(4 * MIB)));
    scenario_load(2000);
    workload.span = 16 * (uint64_t)BLOCK;
    world_run(SEC);
    tallies[TALLY_DEMOTION] = 0;
    workload.longest = 0;
    network_silence(0, SILENT_BOTH_WAYS);
    world_run(15 * SEC);
    assert_int_not_equal(status().journal_writes, 0);
    assert_int_equal(tallies[TALLY_DEMOTION], 0);
    assert_in_range(workload.longest, 1, setup.volume.mirror_timeout - 1);
    network_silence(0, 0);
    world_finish();
}

static enum death death;

static void die(struct event *event)
{
    (void)event;
    daemon_die(death);
}

/* The command at which it dies lands as late as it may. */
static bool dies_at(unsigned step)
{
    bool died;

    start();
    write_and_leave_ghost(0, 2, 2 * SEC);
    target.trap = (struct trap){.countdown = step, .straggle = HOUR, .event.fire = die};
    issue(IO_WRITE, 0, 2);
    world_run(QUICK);
    issue(IO_WRITE, 1, 2);
    world_run(2 * SEC);
    died = target.trap.countdown == 0;
    target.trap.countdown = 0;
    world_check_copies();
    world_await(world_is_serving, MINUTE, "the daemon");
    scenario_rest();
    finish_by_reading(3);
    world_destroy();
    return died;
}

static void a_death_at_any_step_of_the_journal_loses_nothing(void **state)
{
    (void)state;
    for (death = 0; death < DEATHS; death++) {
        unsigned step = 1;

        while (dies_at(step))
            step++;
        assert_true(step > 16);
    }
}

static bool mark_is_on_its_way(void)
{
    return ports[0].writes + ports[1].writes > 0;
}

static void a_removal_that_lands_after_a_crash_leaves_a_plain_volume(void **state)
{
    (void)state;
    start();
    ports[0].writes = ports[1].writes = 0;
    target.tail_delay = 2 * SEC;
    assert_true(operator_remove_label());
    assert_true(world_run_until(mark_is_on_its_way, SEC));
    world_run(100 * USEC);
    target.tail_delay = 0;
    daemon_die(DEATH_CRASH);
    world_run(SEC);
    assert_int_not_equal(agent.owner.known_offset, 0);
    world_run(2 * SEC);
    daemon_die(DEATH_CRASH);
    world_finish();
    assert_int_equal(agent.owner.known_offset, 0);
}

static void cut_all_power(struct event *event)
{
    (void)event;
    world_crash_target();
    target.down = false;
    daemon_die(DEATH_POWER_LOSS);
}

/* The seed decides which blocks the cache keeps. */
static void cut_power_at_each_write(enum first_label label, bool (*command)(void))
{
    struct setup made = setup_default();

    made.label = label;
    for (made.seed = 1; made.seed <= 200; made.seed++) {
        scenario_start(made);
        target.trap = (struct trap){
            .countdown = 1 + random_below(10), .changes_only = true, .event.fire = cut_all_power};
        assert_true(command());
        world_run(QUICK);
        target.trap.countdown = 0;
        world_finish();
        world_destroy();
    }
    assert_int_not_equal(tallies[TALLY_LABEL_LOSS], 0);
}

static void a_removal_that_is_cut_short_leaves_no_damaged_label(void **state)
{
    (void)state;
    cut_power_at_each_write(FIRST_LABEL_MADE, operator_remove_label);
}

static bool add_over_a_removed_label(void)
{
    struct label_record record = {.kind = LABEL_KIND_REMOVED,
                                  .place = label_place_in(target.size),
                                  .epoch = 1,
                                  .data_size = setup.size};
    char page[LABEL_PAGE];

    tail_write(record.place.offset + LABEL_CONFIRMATION, page, label_encode(&record, NULL, page));
    record.kind = LABEL_KIND_CLAIM;
    tail_write(record.place.offset + LABEL_CLAIM, page, label_encode(&record, NULL, page));
    return operator_add_label();
}

static void an_addition_that_is_cut_short_leaves_no_damaged_label(void **state)
{
    (void)state;
    cut_power_at_each_write(FIRST_LABEL_ABSENT, add_over_a_removed_label);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_write_to_a_journalled_block_is_journalled_though_not_fenced),
        scenario(an_ordinary_write_waits_until_the_erasure_is_durable),
        scenario(a_read_of_the_late_write_outlives_the_journals_entry),
        scenario(the_replay_waits_for_a_second_abandoned_write),
        scenario(a_fence_without_end_does_not_fill_the_journal),
        scenario(a_full_journal_waits_and_recovers),
        scenario(zeroes_and_discards_pass_a_fence),
        scenario(a_dead_path_demotes_no_copy_and_delays_no_write),
        scenario(a_death_at_any_step_of_the_journal_loses_nothing),
        scenario(a_removal_that_lands_after_a_crash_leaves_a_plain_volume),
        scenario(a_removal_that_is_cut_short_leaves_no_damaged_label),
        scenario(an_addition_that_is_cut_short_leaves_no_damaged_label),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
