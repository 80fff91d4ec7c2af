/* Several hosts: who gets the volume, and when. */
#include <limits.h>
#include <string.h>

#include "tests/sim/host.h"
#include "tests/sim/scenario.h"
#include "tests/sim/tail.h"

#define BLOCK 4096
#define QUICK (50 * MSEC)

static struct host *const a = &hosts[0];
static struct host *const b = &hosts[1];
static struct host *const c = &hosts[2];

static bool is_at_rest(void)
{
    each_host (host)
        if (host_is_claiming(host) || host->state == DAEMON_STOPPING || host->restart.position)
            return false;
    return true;
}

/* Returns how long it took. */
static uint64_t rest(void)
{
    uint64_t began = sim_now();

    assert_true(world_run_until(is_at_rest, 2 * MINUTE));
    world_run(MSEC);
    return sim_now() - began;
}

static void expect_state(const struct host *host, enum label_state state)
{
    assert_int_equal(host->owner.status.state, state);
}

static uint64_t claim(struct host *host, bool force, enum label_state outcome)
{
    uint64_t took;

    host_claim(host, force);
    took = rest();
    expect_state(host, outcome);
    return took;
}

static void quickly(const struct host *host, enum io_op op)
{
    uint64_t errors = workload.errors;

    assert_true(workload_issue_on(host->number, op, 0, 0, BLOCK));
    assert_true(world_run_until(workload_is_idle, QUICK));
    assert_int_equal(workload.errors, errors);
}

static struct setup reserving(enum first_label label)
{
    struct setup made = setup_shared();

    made.target.reservations = true;
    made.label = label;
    return made;
}

static void start(struct setup made)
{
    world_create(&made);
    a->quiet = true;
    claim(a, false, made.label == FIRST_LABEL_MADE ? LABEL_OWNED : LABEL_ABSENT);
    scenario_warm_up();
    quickly(a, IO_WRITE);
}

static void release(struct host *host)
{
    host_stop(host, LABEL_RELEASE);
    rest();
}

/* The write's first attempt stays in the backend for as long as it may. */
static void leave_ghost(const struct host *host)
{
    target.stragglers = 1;
    target.straggle = HOUR;
    quickly(host, IO_WRITE);
}

static void fill_journal(const struct host *host)
{
    leave_ghost(host);
    quickly(host, IO_WRITE);
    assert_int_equal(tail_label(true)->journal.count, 1);
}

static void expect_sole_owner(const struct host *host)
{
    quickly(host, IO_READ);
    quickly(host, IO_WRITE);
    world_run(MINUTE);
    assert_true(host_owns(host));
    assert_int_equal(hosts_owning(), 1);
    quickly(host, IO_READ);
    world_check_remote();
}

static void a_taker_replays_the_journal_of_a_host_that_never_returns(void **state)
{
    (void)state;
    start(setup_shared());
    fill_journal(a);
    host_die(a, DEATH_POWER_LOSS);
    claim(b, false, LABEL_FOREIGN);
    claim(b, true, LABEL_OWNED);
    assert_int_equal(tallies[TALLY_GHOST], 1);
    assert_int_equal(tallies[TALLY_JOURNAL_TAKEN_OVER], 1);
    expect_sole_owner(b);
}

static void an_owner_that_wakes_does_not_replay_over_the_next(void **state)
{
    (void)state;
    for (unsigned clock_stops = 0; clock_stops < 2; clock_stops++) {
        start(setup_shared());
        fill_journal(a);
        host_pause(a, 30 * SEC, clock_stops);
        claim(b, true, LABEL_OWNED);
        expect_sole_owner(b);
        expect_state(a, LABEL_LOST);
        world_destroy();
    }
}

static void an_owner_that_restarts_does_not_replay_over_the_next(void **state)
{
    (void)state;
    for (enum death death = 0; death < DEATHS; death++) {
        start(setup_shared());
        fill_journal(a);
        host_die(a, death);
        claim(b, true, LABEL_OWNED);
        quickly(b, IO_WRITE);
        claim(a, false, death == DEATH_POWER_LOSS ? LABEL_FOREIGN : LABEL_LOST);
        expect_sole_owner(b);
        world_destroy();
    }
}

static void an_owner_that_is_still_writing_stops(void **state)
{
    (void)state;
    start(setup_shared());
    leave_ghost(a);
    scenario_load(500);
    claim(b, true, LABEL_OWNED);
    expect_state(a, LABEL_LOST);
    assert_int_equal(tallies[TALLY_GHOST], 1);
    scenario_rest();
    expect_sole_owner(b);
}

static void an_owner_whose_stuck_writes_take_every_credit_stops(void **state)
{
    struct setup made = setup_shared();

    (void)state;
    made.workers = 1;
    made.hosts = 2;
    made.depth = SIM_DEPTH_MAX / made.hosts;
    start(made);
    /* All on one path, so that their retries fill the other. */
    target_set_ana(host_port(a, 1), ANA_NON_OPTIMIZED);
    world_run(SEC);
    target.stragglers = UINT_MAX;
    target.straggle = HOUR;
    for (uint64_t i = 0; i < setup.depth; i++)
        assert_true(workload_issue_on(a->number, IO_WRITE, 0, i * BLOCK, BLOCK));
    world_run(5 * SEC);
    assert_true(target.backlog > setup.depth + 10);
    target.stragglers = 0;
    claim(b, true, LABEL_OWNED);
    expect_state(a, LABEL_LOST);
    scenario_rest();
    expect_sole_owner(b);
}

static void an_owner_with_a_stuck_worker_disconnects(void **state)
{
    (void)state;
    start(setup_shared());
    leave_ghost(a);
    thread_stall(a->loops->workers[0], 40 * SEC);
    claim(b, true, LABEL_OWNED);
    expect_sole_owner(b);
}

static void a_stop_that_a_stuck_worker_holds_up_keeps_no_write_alive(void **state)
{
    (void)state;
    start(setup_shared());
    leave_ghost(a);
    host_stop(a, LABEL_RELEASE);
    world_run(label_takeover_time(label_lease_for(setup.remote.keep_alive), target_hold()) - SEC);
    assert_int_equal(a->state, DAEMON_STOPPING);
    thread_stall(a->loops->workers[0], 40 * SEC);
    claim(b, true, LABEL_OWNED);
    expect_sole_owner(b);
}

static void a_released_volume_needs_no_hold(void **state)
{
    (void)state;
    start(reserving(FIRST_LABEL_MADE));
    release(a);
    assert_null(target.holder);
    assert_in_range(claim(b, false, LABEL_OWNED), 1, QUICK);
    expect_sole_owner(b);
}

static void a_power_cut_needs_no_hold_once_the_host_has_been_up_for_one(void **state)
{
    (void)state;
    start(setup_shared());
    fill_journal(a);
    host_die(a, DEATH_POWER_LOSS);
    world_run(target_hold());
    assert_in_range(claim(a, false, LABEL_OWNED), 1, SEC + QUICK);
    expect_sole_owner(a);
}

static void a_quick_boot_waits_for_the_rest_of_the_hold(void **state)
{
    (void)state;
    start(setup_shared());
    fill_journal(a);
    host_die(a, DEATH_POWER_LOSS);
    world_run(target_hold() / 2);
    assert_in_range(claim(a, false, LABEL_OWNED), target_hold() / 2,
                    target_hold() / 2 + SEC + QUICK);
    expect_sole_owner(a);
}

static void a_label_is_found_after_growth_by_a_host_that_knows_nothing(void **state)
{
    (void)state;
    start(setup_shared());
    release(a);
    target.size = 5 * GIB + 3 * (uint64_t)BLOCK;
    claim(b, false, LABEL_OWNED);
    assert_int_equal(b->owner.known_offset, a->owner.known_offset);
    expect_sole_owner(b);
}

static void expect_never_written(const char head[LABEL_HEAD_SIZE], enum label_state outcome)
{
    uint64_t changes = target.tail_changes;

    agent.tampered_label = true;
    tail_write(tail_label_offset(), head, LABEL_HEAD_SIZE);
    claim(a, false, outcome);
    claim(b, false, outcome);
    claim(b, true, outcome);
    release(a);
    release(b);
    assert_int_equal(target.tail_changes, changes);
}

static void a_damaged_label_is_never_written(void **state)
{
    char head[LABEL_HEAD_SIZE];

    (void)state;
    start(setup_shared());
    release(a);
    tail_read(tail_label_offset(), head, sizeof(head));
    head[LABEL_CLAIM + 100] ^= 1;
    head[LABEL_CONFIRMATION + 100] ^= 1;
    expect_never_written(head, LABEL_DAMAGED);
}

static void a_newer_label_is_never_written(void **state)
{
    uint32_t fields[] = {htole32(LABEL_VERSION + 1), 0}; /* and the checksum */
    char head[LABEL_HEAD_SIZE];

    (void)state;
    start(setup_shared());
    release(a);
    tail_read(tail_label_offset(), head, sizeof(head));
    memcpy(head + 8, fields, sizeof(fields));
    fields[1] = htole32(label_checksum(head, 512));
    memcpy(head + 8, fields, sizeof(fields));
    expect_never_written(head, LABEL_NEWER);
}

static void a_copy_of_the_state_directory_is_another_host(void **state)
{
    (void)state;
    start(setup_shared());
    memcpy(b->owner.identity.token, a->owner.identity.token, LABEL_ID_SIZE);
    claim(b, false, LABEL_FOREIGN);
    expect_sole_owner(a);
}

static void clone_a_as_b(void)
{
    b->owner.identity = a->owner.identity;
    owner_reboot(&b->owner);
    world_run(target_hold());
}

static void a_perfect_clone_is_turned_away_by_its_twin(void **state)
{
    (void)state;
    start(reserving(FIRST_LABEL_MADE));
    clone_a_as_b();
    claim(b, false, LABEL_FOREIGN);
    assert_true(b->owner.status.twin);
    expect_sole_owner(a);
}

static void a_cloned_namespace_becomes_a_volume_of_its_own(void **state)
{
    uint8_t id[LABEL_ID_SIZE];

    (void)state;
    start(setup_shared());
    memcpy(id, tail_label(true)->record.id, sizeof(id));
    fill_journal(a);
    host_die(a, DEATH_POWER_LOSS);
    target.cloned = true;
    claim(b, false, LABEL_FOREIGN);
    assert_true(b->owner.status.clone);
    claim(b, true, LABEL_OWNED);
    assert_memory_not_equal(tail_label(true)->record.id, id, sizeof(id));
    expect_sole_owner(b);
}

static void a_forgotten_reservation_is_taken_again(void **state)
{
    (void)state;
    for (enum first_label label = FIRST_LABEL_ABSENT; label <= FIRST_LABEL_MADE; label++) {
        start(reserving(label));
        target_forget_reservation();
        world_run(6 * SEC);
        assert_non_null(target.holder);
        world_crash_target();
        target.down = false;
        world_run(6 * SEC);
        assert_non_null(target.holder);
        claim(b, false, LABEL_FOREIGN);
        expect_sole_owner(a);
        world_destroy();
    }
}

/* The second host begins at each moment of the first one's claim in turn. */
static void race(struct setup made, void (*prepare)(void), bool force)
{
    for (uint64_t lead = 0; lead < 8 * MSEC; lead += 100 * USEC) {
        made.seed++;
        world_create(&made);
        prepare();
        b->quiet = c->quiet = true;
        host_claim(b, force);
        world_run(lead);
        host_claim(c, force);
        rest();
        world_run(SEC);
        expect_sole_owner(latest_owner);
        assert_ptr_not_equal(latest_owner, a);
        world_destroy();
    }
}

static void leave_blank(void)
{
}

static void leave_owned(void)
{
    claim(a, false, LABEL_OWNED);
}

static void leave_released(void)
{
    leave_owned();
    release(a);
}

static void one_of_two_hosts_makes_the_label(void **state)
{
    (void)state;
    race(setup_shared(), leave_blank, false);
    race(reserving(FIRST_LABEL_MADE), leave_blank, false);
}

static void one_of_two_hosts_gets_a_released_volume(void **state)
{
    (void)state;
    race(setup_shared(), leave_released, false);
    race(reserving(FIRST_LABEL_MADE), leave_released, false);
}

static void one_of_two_takers_wins(void **state)
{
    (void)state;
    race(setup_shared(), leave_owned, true);
    race(reserving(FIRST_LABEL_MADE), leave_owned, true);
}

/* As when a mirror has served since the boot, and the daemon restarts before any path is up. */
static void a_device_that_is_older_than_this_boots_claim_keeps_the_volume(void **state)
{
    (void)state;
    start(setup_shared());
    host_die(a, DEATH_POWER_LOSS);
    a->has_device = true;
    claim(a, false, LABEL_OWNED);
    expect_sole_owner(a);
}

static void a_device_does_not_go_on_after_a_twin_has_had_the_volume(void **state)
{
    (void)state;
    start(setup_shared());
    host_die(a, DEATH_CRASH);
    clone_a_as_b();
    claim(b, false, LABEL_OWNED);
    agent.tampered_label = true;
    host_die(b, DEATH_POWER_LOSS);
    claim(a, false, LABEL_LOST);
}

static bool has_preempted(void)
{
    return host_has_reservation(b);
}

static void preempt_a_holder_with_a_ghost(void)
{
    start(reserving(FIRST_LABEL_ABSENT));
    leave_ghost(a);
    b->quiet = c->quiet = true;
    host_claim(b, true);
    assert_true(world_run_until(has_preempted, SEC));
}

static void without_a_label_a_taker_outwaits_a_running_holder(void **state)
{
    (void)state;
    preempt_a_holder_with_a_ghost();
    rest();
    assert_int_equal(tallies[TALLY_GHOST], 1);
    expect_sole_owner(b);
    host_die(b, DEATH_CRASH);
    assert_in_range(claim(b, false, LABEL_ABSENT), 1, QUICK);
}

static void without_a_label_a_taker_that_restarts_still_waits(void **state)
{
    (void)state;
    preempt_a_holder_with_a_ghost();
    host_die(b, DEATH_CRASH);
    claim(b, false, LABEL_ABSENT);
    expect_sole_owner(b);
}

static void without_a_label_a_taker_that_stops_lets_nobody_in(void **state)
{
    (void)state;
    preempt_a_holder_with_a_ghost();
    world_run(QUICK);
    release(b);
    claim(c, false, LABEL_FOREIGN);
    claim(c, true, LABEL_ABSENT);
    expect_sole_owner(c);
}

static void the_label_and_the_reservation_go_to_the_same_taker(void **state)
{
    (void)state;
    race(reserving(FIRST_LABEL_MADE), leave_released, true);
}

static bool is_registered(void)
{
    return target.registrants[0].key != 0;
}

static void a_key_that_is_forgotten_before_the_acquire_deposes_nobody(void **state)
{
    (void)state;
    start(reserving(FIRST_LABEL_MADE));
    target_forget_reservation();
    assert_true(world_run_until(is_registered, 6 * SEC));
    world_run(200 * USEC); /* the next report has shown it */
    assert_null(target.holder);
    target_forget_reservation();
    expect_sole_owner(a);
    assert_non_null(target.holder);
}

static void share_a_host_id(void)
{
    memcpy(c->owner.identity.hostid, b->owner.identity.hostid, LABEL_ID_SIZE);
    leave_owned();
}

static void one_of_two_takers_with_the_same_host_id_wins(void **state)
{
    (void)state;
    race(reserving(FIRST_LABEL_MADE), share_a_host_id, true);
}

static bool a_owns(void)
{
    return host_owns(a);
}

static void without_a_label_a_holder_that_is_cut_off_at_once_asks_before_it_writes(void **state)
{
    struct setup made = reserving(FIRST_LABEL_ABSENT);

    (void)state;
    world_create(&made);
    a->quiet = true;
    host_claim(a, false);
    assert_true(world_run_until(a_owns, SEC));
    host_silence(a, SILENT_BOTH_WAYS);
    claim(b, true, LABEL_ABSENT);
    release(b);
    assert_true(workload_issue_on(a->number, IO_WRITE, 0, 0, BLOCK));
    host_silence(a, 0);
    scenario_rest();
    assert_int_equal(workload.errors, 1);
    expect_state(a, LABEL_LOST);
}

static void pause_b(struct event *event)
{
    (void)event;
    host_pause(b, SEC, false);
    host_claim(a, false);
}

static void a_label_that_is_made_while_it_is_read_is_not_called_damaged(void **state)
{
    struct setup made = setup_shared();

    (void)state;
    made.buffer_size = 32 * KIB;
    for (unsigned step = 1;; step++) {
        world_destroy();
        world_create(&made);
        a->quiet = b->quiet = true;
        target.trap = (struct trap){.countdown = step, .event.fire = pause_b};
        host_claim(b, false);
        rest();
        if (latest_owner == b)
            break;
        expect_state(b, LABEL_FOREIGN);
    }
    assert_true(tallies[TALLY_TURNED_AWAY] > 64);
}

static void an_owner_replaces_the_key_that_a_rival_with_its_host_id_has_left(void **state)
{
    uint64_t key;

    (void)state;
    start(reserving(FIRST_LABEL_MADE));
    key = target.holder->key;
    target.holder->key ^= 0xff00;
    expect_sole_owner(a);
    assert_int_equal(target.holder->key, key);
}

static bool c_has_lost(void)
{
    return c->owner.status.state == LABEL_LOST;
}

static void a_taker_that_has_deposed_its_rival_goes_on_after_an_error(void **state)
{
    struct setup made = reserving(FIRST_LABEL_MADE);

    (void)state;
    world_create(&made);
    memcpy(c->owner.identity.hostid, b->owner.identity.hostid, LABEL_ID_SIZE);
    leave_released();
    host_claim(b, true);
    assert_true(world_run_until(has_preempted, SEC));
    world_run(80 * USEC); /* the next report is on its way */
    host_pause(b, 500 * MSEC, false);
    host_claim(c, false);
    assert_true(world_run_until(c_has_lost, 2 * SEC));
    world_run(SEC);
    target.media_errors = 1;
    rest();
    expect_sole_owner(b);
}

static void an_owner_that_cannot_read_its_label_stops_writing(void **state)
{
    (void)state;
    start(setup_shared());
    scenario_load(500);
    thread_stall(a->loops->control, 30 * SEC);
    claim(b, true, LABEL_OWNED);
    world_run(SEC);
    scenario_rest();
    expect_sole_owner(b);
}

static void a_loser_with_the_owners_host_id_leaves_its_reservation_alone(void **state)
{
    struct setup made = reserving(FIRST_LABEL_MADE);

    (void)state;
    world_create(&made);
    memcpy(c->owner.identity.hostid, b->owner.identity.hostid, LABEL_ID_SIZE);
    leave_released();
    host_claim(b, false);
    assert_true(world_run_until(has_preempted, SEC));
    host_pause(b, 500 * MSEC, false);
    claim(c, false, LABEL_OWNED);
    expect_state(b, LABEL_FOREIGN);
    assert_non_null(target.holder);
}

/* The pause begins at each moment of the target's keep-alive period in turn. */
static void a_taker_outwaits_a_pause_that_a_long_keep_alive_survives(void **state)
{
    struct setup made = setup_shared();

    (void)state;
    made.target.keep_alive_step = 10 * SEC;
    made.remote.keep_alive = SEC;
    made.remote.quiesce_time = SEC / 2;
    for (uint64_t phase = 0; phase < 10 * SEC; phase += SEC) {
        start(made);
        world_run(phase);
        leave_ghost(a);
        host_pause(a, 18 * SEC, true);
        b->quiet = true;
        claim(b, true, LABEL_OWNED);
        expect_sole_owner(b);
        world_destroy();
    }
}

static enum {
    CLAIMANT_WAITS,
    CLAIMANT_STICKS,
    CLAIMANT_BEGINS_AGAIN,
    CLAIMANT_FATES
} claimant;

static void take_over_from_b(struct event *event)
{
    (void)event;
    if (claimant == CLAIMANT_STICKS)
        thread_stall(b->loops->workers[0], 40 * SEC);
    if (claimant == CLAIMANT_BEGINS_AGAIN)
        host_claim(b, false);
    c->quiet = true;
    host_claim(c, true);
}

/* Its record stays in the backend, on a connection that lives on. */
static void a_claimants_record_does_not_land_after_a_takeover(void **state)
{
    struct setup made = setup_shared();

    (void)state;
    made.ports = 1;
    for (claimant = 0; claimant < CLAIMANT_FATES; claimant++) {
        start(made);
        release(a);
        /* The claim and the confirmation each arrive and are executed first. */
        target.trap = (struct trap){.countdown = 5,
                                    .changes_only = true,
                                    .straggle = 55 * SEC,
                                    .event.fire = take_over_from_b};
        host_claim(b, false);
        rest();
        expect_sole_owner(c);
        assert_int_equal(tallies[TALLY_TRAP], claimant + 1);
        world_destroy();
    }
}

static void lose_the_claim(struct event *event)
{
    static const char blank[LABEL_PAGE];

    (void)event;
    tail_write(tail_label_offset(), blank, sizeof(blank));
}

static void a_claim_that_is_lost_with_the_cache_leaves_no_volume_unlabelled(void **state)
{
    struct setup made = setup_shared();
    struct label_record record = {.kind = LABEL_KIND_CLAIM};
    char page[LABEL_PAGE];

    (void)state;
    world_create(&made);
    record.place = label_place_in(target.size);
    tail_write(record.place.offset, page, label_encode(&record, NULL, page));
    target.trap = (struct trap){.countdown = 2, .event.fire = lose_the_claim};
    claim(a, false, LABEL_OWNED);
    expect_sole_owner(a);
}

static void a_taker_goes_on_if_a_later_one_dies(void **state)
{
    (void)state;
    start(setup_shared());
    b->quiet = c->quiet = true;
    host_claim(b, true);
    world_run(SEC);
    host_claim(c, true);
    world_run(SEC);
    host_die(c, DEATH_POWER_LOSS);
    rest();
    expect_sole_owner(b);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(a_taker_replays_the_journal_of_a_host_that_never_returns),
        scenario(an_owner_that_wakes_does_not_replay_over_the_next),
        scenario(an_owner_that_restarts_does_not_replay_over_the_next),
        scenario(an_owner_that_is_still_writing_stops),
        scenario(an_owner_whose_stuck_writes_take_every_credit_stops),
        scenario(an_owner_with_a_stuck_worker_disconnects),
        scenario(a_stop_that_a_stuck_worker_holds_up_keeps_no_write_alive),
        scenario(a_released_volume_needs_no_hold),
        scenario(a_power_cut_needs_no_hold_once_the_host_has_been_up_for_one),
        scenario(a_quick_boot_waits_for_the_rest_of_the_hold),
        scenario(a_label_is_found_after_growth_by_a_host_that_knows_nothing),
        scenario(a_damaged_label_is_never_written),
        scenario(a_newer_label_is_never_written),
        scenario(a_copy_of_the_state_directory_is_another_host),
        scenario(a_perfect_clone_is_turned_away_by_its_twin),
        scenario(a_cloned_namespace_becomes_a_volume_of_its_own),
        scenario(a_forgotten_reservation_is_taken_again),
        scenario(one_of_two_hosts_makes_the_label),
        scenario(one_of_two_hosts_gets_a_released_volume),
        scenario(one_of_two_takers_wins),
        scenario(a_device_that_is_older_than_this_boots_claim_keeps_the_volume),
        scenario(a_device_does_not_go_on_after_a_twin_has_had_the_volume),
        scenario(without_a_label_a_taker_outwaits_a_running_holder),
        scenario(without_a_label_a_taker_that_restarts_still_waits),
        scenario(without_a_label_a_taker_that_stops_lets_nobody_in),
        scenario(the_label_and_the_reservation_go_to_the_same_taker),
        scenario(a_key_that_is_forgotten_before_the_acquire_deposes_nobody),
        scenario(one_of_two_takers_with_the_same_host_id_wins),
        scenario(without_a_label_a_holder_that_is_cut_off_at_once_asks_before_it_writes),
        scenario(a_label_that_is_made_while_it_is_read_is_not_called_damaged),
        scenario(an_owner_replaces_the_key_that_a_rival_with_its_host_id_has_left),
        scenario(a_taker_that_has_deposed_its_rival_goes_on_after_an_error),
        scenario(an_owner_that_cannot_read_its_label_stops_writing),
        scenario(a_loser_with_the_owners_host_id_leaves_its_reservation_alone),
        scenario(a_taker_outwaits_a_pause_that_a_long_keep_alive_survives),
        scenario(a_claimants_record_does_not_land_after_a_takeover),
        scenario(a_claim_that_is_lost_with_the_cache_leaves_no_volume_unlabelled),
        scenario(a_taker_goes_on_if_a_later_one_dies),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
