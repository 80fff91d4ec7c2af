/* A label that moves to the end of a namespace that has grown, and whatever interrupts that. */
#include <limits.h>

#include "tests/sim/host.h"
#include "tests/sim/scenario.h"
#include "tests/sim/tail.h"

#define BLOCK 4096
#define QUICK (50 * MSEC)
#define OLD_PLACE (7 * MIB)
#define NEW_PLACE (11 * MIB)

static struct host *const a = &hosts[0];
static struct host *const standby = &hosts[1]; /* it remembers the old place */
static struct host *const stranger = &hosts[2];

static bool interrupted;
static bool removed;
static void (*interruption)(void);

static uint64_t takeover_time(void)
{
    return label_takeover_time(label_lease_for(setup.remote.keep_alive), target_hold());
}

static bool is_at_rest(void)
{
    each_host (host)
        if (host_is_claiming(host) || host->state == DAEMON_STOPPING || host->restart.position ||
            (host->moving && host->state != DAEMON_DOWN))
            return false;
    return true;
}

static void rest(void)
{
    assert_true(world_run_until(is_at_rest, 3 * MINUTE));
    world_run(QUICK);
}

static void claim(struct host *host, bool force, enum label_state outcome)
{
    host_claim(host, force);
    rest();
    assert_int_equal(host->owner.status.state, outcome);
}

static void quickly(const struct host *host, enum io_op op)
{
    uint64_t errors = workload.errors;

    assert_true(workload_issue_on(host->number, op, 0, 0, BLOCK));
    assert_true(world_run_until(workload_is_idle, QUICK));
    assert_int_equal(workload.errors, errors);
}

static void start(bool like_spdk)
{
    struct setup made = setup_shared();

    made.workers = 1;
    made.depth = 2;
    made.buffer_size = 32 * KIB;
    made.remote.keep_alive = SEC;
    made.remote.quiesce_time = SEC / 2;
    made.target.reservations = like_spdk;
    world_create(&made);
    target.dialect.ignores_fua = like_spdk;
    workload.span = 16 * (uint64_t)BLOCK;
    workload.largest = BLOCK;
    a->quiet = true;
    claim(a, false, LABEL_OWNED);
    claim(standby, false, LABEL_FOREIGN);
    assert_int_equal(standby->owner.known_offset, OLD_PLACE);
    host_die(standby, DEATH_CRASH);
    workload_run(20);
    node_grow(&target, NEW_PLACE + MIB);
    world_run(takeover_time());
}

static void expect_blank(uint64_t offset, uint64_t end)
{
    char block[BLOCK];

    for (; offset < end; offset += BLOCK) {
        tail_read(offset, block, BLOCK);
        assert_true(label_is_blank(block, BLOCK));
    }
}

static void grow(struct host *host)
{
    uint64_t place = label_place_in(target.size).offset;

    host_grow(host);
    rest();
    assert_true(host_owns(host));
    assert_int_equal(host->owner.status.offset, place);
    assert_int_equal(host->owner.status.room, place);
    assert_true(label_note(host->owner.label).recorded);
    assert_int_equal(tail_label(true)->record.data_size, place);
    expect_blank(OLD_PLACE, OLD_PLACE + MIB);
}

static void expect_sole_owner(const struct host *host)
{
    scenario_rest();
    quickly(host, IO_READ);
    quickly(host, IO_WRITE);
    assert_true(host_owns(host));
    assert_int_equal(hosts_owning(), 1);
    world_check_remote();
}

/* The first write's first attempt stays in the backend, so the second is journalled. */
static void fill_journal(uint64_t straggle)
{
    scenario_warm_up();
    target.stragglers = 1;
    target.straggle = straggle;
    quickly(a, IO_WRITE);
    quickly(a, IO_WRITE);
    assert_int_equal(tail_label(true)->journal.count, 1);
}

static void it_moves_under_load_and_every_host_finds_it(void **state)
{
    (void)state;
    start(false);
    fill_journal(4 * SEC);
    scenario_load(100);
    grow(a);
    assert_int_equal(workload.errors, 0);
    scenario_rest();
    claim(standby, false, LABEL_FOREIGN);
    claim(stranger, false, LABEL_FOREIGN);
    assert_int_equal(standby->owner.known_offset, NEW_PLACE);
    assert_int_equal(stranger->owner.known_offset, NEW_PLACE);
    fill_journal(HOUR);
    host_die(a, DEATH_POWER_LOSS);
    claim(standby, true, LABEL_OWNED);
    assert_int_equal(tallies[TALLY_JOURNAL_TAKEN_OVER], 1);
    expect_sole_owner(standby);
}

static void with_nothing_to_move_it_is_done_at_once(void **state)
{
    uint64_t changes;

    (void)state;
    start(false);
    grow(a);
    node_grow(&target, target.size + MIB / 2);
    world_run(QUICK);
    changes = target.tail_changes;
    host_grow(a);
    world_run(MSEC);
    assert_false(a->moving);
    assert_int_equal(target.tail_changes, changes);
}

static bool note_is_recorded(void)
{
    return label_note(a->owner.label).recorded;
}

static void set_mirror(const struct label_mirror *mirror)
{
    thread_enter(a->loops->control);
    label_set_mirror(a->owner.label, mirror);
    thread_leave();
}

static void a_note_is_recorded_only_once_its_latest_change_is_durable(void **state)
{
    struct label_mirror mirror = {.present = true, .role = LABEL_ROLE_BOTH};

    (void)state;
    start(true);
    set_mirror(&mirror);
    world_run(50 * USEC); /* that record is under way */
    mirror.role = LABEL_ROLE_ALONE;
    mirror.rolled_back = true;
    set_mirror(&mirror);
    assert_true(world_run_until(note_is_recorded, QUICK));
    assert_int_equal(tail_label(true)->record.mirror.role, LABEL_ROLE_ALONE);
    assert_true(tail_label(true)->record.mirror.rolled_back);
    mirror.generation++;
    set_mirror(&mirror);
    assert_true(note_is_recorded());
    mirror.clean = true;
    set_mirror(&mirror);
    assert_false(note_is_recorded());
    assert_true(world_run_until(note_is_recorded, QUICK));
    assert_true(tail_label(true)->record.mirror.clean);
}

static void notes_are_recorded_throughout(void **state)
{
    (void)state;
    start(true);
    fill_journal(SEC);
    host_grow(a);
    while (a->moving) {
        bool waits = a->owner.status.offset == NEW_PLACE;

        host_note(a);
        assert_false(note_is_recorded());
        assert_true(world_run_until(note_is_recorded, 5 * MSEC));
        if (a->moving) {
            assert_true(a->owner.status.busy);
            assert_int_equal(a->owner.status.state, LABEL_OWNED);
        }
        world_run(waits ? 100 * MSEC : 0);
    }
    assert_int_equal(a->owner.status.room, NEW_PLACE);
}

static void the_old_place_is_no_room_for_a_takeover_time(void **state)
{
    (void)state;
    start(true);
    host_grow(a);
    world_run(takeover_time());
    assert_int_equal(a->owner.status.offset, NEW_PLACE);
    assert_int_equal(a->owner.status.room, OLD_PLACE);
    rest();
    assert_int_equal(a->owner.status.room, NEW_PLACE);
}

static void spring(struct event *event)
{
    (void)event;
    interrupted = true;
    interruption();
}

static bool is_interrupted_or_done(void)
{
    return interrupted || !a->moving;
}

/* As each write of the move arrives, and then lingers; and as each is executed. */
static void at_each_step(void (*interrupt)(void), void (*recover)(void))
{
    unsigned step = 0;

    interruption = interrupt;
    for (unsigned like_spdk = 0; like_spdk < 2; like_spdk++) {
        for (step = 1;; step++) {
            start(like_spdk);
            interrupted = false;
            target.trap = (struct trap){
                .countdown = step, .changes_only = true, .straggle = SEC, .event.fire = spring};
            scenario_load(10);
            host_grow(a);
            assert_true(world_run_until(is_interrupted_or_done, MINUTE));
            if (!interrupted)
                break;
            workload_run(20);
            recover();
            world_destroy();
        }
        world_destroy();
        assert_true(step > 25);
    }
}

static void crash(void)
{
    a->restart_delay = MSEC;
    host_die(a, DEATH_CRASH);
}

static void lose_power(void)
{
    host_die(a, DEATH_POWER_LOSS);
}

static void carry_on(void)
{
    a->owner.known_offset = OLD_PLACE; /* its binding had not been saved */
    claim(a, false, LABEL_OWNED);
    grow(a);
    expect_sole_owner(a);
}

static void the_next_daemon_carries_on(void **state)
{
    (void)state;
    at_each_step(crash, carry_on);
}

static void so_does_the_next_boot(void **state)
{
    (void)state;
    at_each_step(lose_power, carry_on);
}

static void crash_with_the_target(void)
{
    crash();
    world_crash_target();
    target.down = false;
}

static void the_target_may_lose_its_cache(void **state)
{
    (void)state;
    at_each_step(crash_with_the_target, carry_on);
}

static void take_over(struct host *taker, struct host *bystander)
{
    claim(taker, true, LABEL_OWNED);
    claim(bystander, false, LABEL_FOREIGN);
    assert_int_equal(bystander->owner.known_offset, taker->owner.known_offset);
    grow(taker);
    expect_sole_owner(taker);
}

static void standby_takes_over(void)
{
    take_over(standby, stranger);
}

static void stranger_takes_over(void)
{
    take_over(stranger, standby);
}

static void any_host_takes_it_from_a_dead_owner(void **state)
{
    (void)state;
    at_each_step(lose_power, stranger_takes_over);
}

static void begin_takeover(void)
{
    host_claim(standby, true);
}

static void takeover_ends(void)
{
    rest();
    assert_int_equal(a->owner.status.state, LABEL_LOST);
    standby_takes_over();
}

static void or_from_a_running_one(void **state)
{
    (void)state;
    at_each_step(begin_takeover, takeover_ends);
}

static void release(void)
{
    host_stop(a, LABEL_RELEASE);
}

static void hand_over(void)
{
    rest();
    assert_int_equal(tail_label(true)->record.kind, LABEL_KIND_RELEASED);
    claim(standby, false, LABEL_OWNED);
    grow(standby);
    expect_sole_owner(standby);
}

static void a_stop_still_releases_it(void **state)
{
    (void)state;
    at_each_step(release, hand_over);
}

static void freeze_target(void)
{
    node_freeze(&target, true);
}

static void give_up_then_try_again(void)
{
    world_run(MINUTE);
    assert_false(a->moving);
    node_freeze(&target, false);
    world_run(MINUTE);
    grow(a);
    expect_sole_owner(a);
}

static void it_is_given_up_while_the_target_is_silent(void **state)
{
    (void)state;
    at_each_step(freeze_target, give_up_then_try_again);
}

static void use_snapshot_then_clone(void)
{
    uint64_t changes;

    workload_run(0);
    world_run(target_hold());
    changes = target.tail_changes;
    target.cloned = target.write_protected = stranger->quiet = true;
    claim(stranger, false, LABEL_READ_ONLY);
    quickly(stranger, IO_READ);
    assert_int_equal(target.tail_changes, changes);
    host_die(stranger, DEATH_POWER_LOSS);
    target.write_protected = stranger->bound = false;
    claim(stranger, true, LABEL_OWNED);
    assert_true(stranger->owner.status.was_clone);
    grow(stranger);
    expect_sole_owner(stranger);
}

static void a_snapshot_or_a_clone_of_any_step_serves(void **state)
{
    (void)state;
    at_each_step(lose_power, use_snapshot_then_clone);
}

static void note_removal(void *context, const struct cause *cause)
{
    (void)context;
    assert_null(cause);
    removed = true;
}

static bool is_removed(void)
{
    return removed;
}

static void remove_label(void)
{
    claim(a, false, LABEL_OWNED);
    removed = false;
    agent.tampered_label = a->owner.removing = true;
    thread_enter(a->loops->control);
    label_remove(a->owner.label, note_removal, NULL);
    thread_leave();
    assert_true(world_run_until(is_removed, MINUTE));
    expect_blank(OLD_PLACE, target.size);
    claim(standby, false, LABEL_MISSING);
}

static void a_removal_leaves_nothing_of_an_unfinished_move(void **state)
{
    (void)state;
    at_each_step(crash, remove_label);
}

static void grow_further(void)
{
    node_grow(&target, 70 * MIB);
    stranger_takes_over();
}

static void the_namespace_may_grow_again_meanwhile(void **state)
{
    (void)state;
    at_each_step(lose_power, grow_further);
}

static bool trap_has_sprung(void)
{
    return !target.trap.countdown;
}

static void ignore(struct event *event)
{
    (void)event;
}

static void a_claim_that_lingers_never_lands_in_the_data(void **state)
{
    (void)state;
    start(false);
    scenario_rest();
    target.trap =
        (struct trap){.countdown = 1, .changes_only = true, .straggle = HOUR, .event.fire = ignore};
    host_claim(standby, true);
    assert_true(world_run_until(trap_has_sprung, MINUTE));
    host_grow(a);
    rest();
    world_run(SEC);
    assert_int_equal(tallies[TALLY_LABEL_GHOST], 1);
    grow(standby);
    expect_sole_owner(standby);
}

static bool has_moved(void)
{
    return !a->moving;
}

static void nor_does_a_write_to_a_place_that_was_given_up(void **state)
{
    (void)state;
    start(false);
    scenario_rest();
    target.stragglers = 2;
    target.straggle = 50 * SEC;
    host_grow(a);
    world_run(SEC);
    node_grow(&target, target.size + 4 * MIB);
    assert_true(world_run_until(has_moved, 3 * MINUTE));
    assert_int_equal(a->owner.status.room, NEW_PLACE + 4 * MIB);
    world_run(MINUTE);
    expect_sole_owner(a);
}

static bool stranger_is_bound(void)
{
    return stranger->bound;
}

/* The stranger's search pauses at each of its reads in turn, for the whole move. */
static void a_search_that_the_label_passes_still_finds_it(void **state)
{
    (void)state;
    for (unsigned step = 1; step < 28; step++) {
        start(false);
        scenario_rest();
        host_claim(stranger, false);
        assert_true(world_run_until(stranger_is_bound, SEC));
        target.trap = (struct trap){.countdown = step, .event.fire = ignore};
        assert_true(world_run_until(trap_has_sprung, MINUTE));
        host_pause(stranger, 2 * takeover_time(), step % 4 < 2);
        host_grow(a);
        assert_true(world_run_until(has_moved, MINUTE));
        rest();
        assert_int_equal(stranger->owner.status.state, LABEL_FOREIGN);
        world_destroy();
    }
}

static bool is_staged(void)
{
    char page[LABEL_PAGE];

    tail_read(NEW_PLACE, page, sizeof(page));
    return !label_is_blank(page, sizeof(page));
}

static void so_does_one_that_has_seen_a_leftover_which_is_then_wiped(void **state)
{
    static const char blank[LABEL_JOURNAL];

    (void)state;
    for (unsigned step = 1; step < 28; step++) {
        start(false);
        scenario_rest();
        host_grow(a);
        assert_true(world_run_until(is_staged, SEC));
        lose_power();
        host_claim(stranger, false);
        target.trap = (struct trap){.countdown = step, .event.fire = ignore};
        assert_true(world_run_until(trap_has_sprung, MINUTE));
        tail_write(NEW_PLACE, blank, sizeof(blank));
        rest();
        assert_int_equal(stranger->owner.status.state, LABEL_FOREIGN);
        world_destroy();
    }
}

static void an_image_of_the_old_label_in_the_data_misleads_nobody(void **state)
{
    static char image[LABEL_JOURNAL];

    (void)state;
    start(false);
    host_stop(a, LABEL_RELEASE);
    rest();
    tail_read(OLD_PLACE, image, sizeof(image));
    claim(a, false, LABEL_OWNED);
    grow(a);
    agent.tampered_label = true;
    tail_write(OLD_PLACE, image, sizeof(image));
    claim(standby, false, LABEL_FOREIGN);
    assert_int_equal(standby->owner.known_offset, NEW_PLACE);
    expect_sole_owner(a);
}

static void another_namespaces_label_in_the_new_space_is_passed_over(void **state)
{
    struct label_record record;
    char page[LABEL_PAGE];

    (void)state;
    start(false);
    record = tail_label(true)->record;
    record.place.offset = NEW_PLACE;
    record.namespace.uuid[0]++;
    label_encode(&record, NULL, page);
    tail_write(NEW_PLACE + label_slot(LABEL_PAIRS - 1, 0), page, sizeof(page));
    record.kind = LABEL_KIND_CLAIM;
    label_encode(&record, NULL, page);
    tail_write(NEW_PLACE + LABEL_CLAIM, page, sizeof(page));
    agent.tampered_label = true;
    claim(standby, false, LABEL_FOREIGN);
    assert_int_equal(standby->owner.known_offset, OLD_PLACE);
    grow(a);
    expect_sole_owner(a);
}

static void a_move_that_cannot_write_fails_and_leaves_the_label(void **state)
{
    (void)state;
    start(false);
    scenario_rest();
    target.media_errors = UINT_MAX;
    host_grow(a);
    rest();
    target.media_errors = 0;
    assert_int_equal(a->owner.status.offset, OLD_PLACE);
    assert_int_equal(a->owner.status.room, OLD_PLACE);
    world_run(SEC);
    fill_journal(SEC);
    grow(a);
    expect_sole_owner(a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(it_moves_under_load_and_every_host_finds_it),
        scenario(with_nothing_to_move_it_is_done_at_once),
        scenario(a_note_is_recorded_only_once_its_latest_change_is_durable),
        scenario(notes_are_recorded_throughout),
        scenario(the_old_place_is_no_room_for_a_takeover_time),
        scenario(the_next_daemon_carries_on),
        scenario(so_does_the_next_boot),
        scenario(the_target_may_lose_its_cache),
        scenario(any_host_takes_it_from_a_dead_owner),
        scenario(or_from_a_running_one),
        scenario(a_stop_still_releases_it),
        scenario(it_is_given_up_while_the_target_is_silent),
        scenario(a_snapshot_or_a_clone_of_any_step_serves),
        scenario(a_removal_leaves_nothing_of_an_unfinished_move),
        scenario(the_namespace_may_grow_again_meanwhile),
        scenario(a_claim_that_lingers_never_lands_in_the_data),
        scenario(nor_does_a_write_to_a_place_that_was_given_up),
        scenario(a_search_that_the_label_passes_still_finds_it),
        scenario(so_does_one_that_has_seen_a_leftover_which_is_then_wiped),
        scenario(an_image_of_the_old_label_in_the_data_misleads_nobody),
        scenario(another_namespaces_label_in_the_new_space_is_passed_over),
        scenario(a_move_that_cannot_write_fails_and_leaves_the_label),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
