/* The rollback policy with its default timers, on a virtual clock. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "policy/rollback.h"
#include "policy/round_trip.h"
#include "tests/latencies.h"

#define NORMAL (200 * USEC)
#define SLOW (300 * USEC)
#define STEP (100 * MSEC)

static const struct rollback_settings defaults = {
    .threshold = 0.3,
    .after = 3 * MINUTE,
    .window = 10 * SEC,
    .baseline_learn = 10 * MINUTE,
};

static struct {
    struct rollback_policy policy;
    struct rollback_facts facts;
    enum io_class kind;
    uint64_t gap; /* between I/Os; 0 for none */
    uint64_t local_latency;
    uint64_t now;
    uint64_t next_io;
    struct histogram remote[IO_CLASSES];
    struct histogram local[IO_CLASSES];
    unsigned decisions[DECISION_ROLL_BACK + 1];
} rig;

static void look(void)
{
    struct traffic traffic = {SEC, rig.remote, rig.local, rig.remote[rig.kind].count, 0};
    struct rollback_outcome outcome;

    histogram_record(&rig.local[IO_SMALL_READ], rig.local_latency);
    outcome = rollback_step(&rig.policy, &traffic, &rig.facts, rig.now);
    rig.decisions[outcome.decision]++;
    rig.facts.rolled_back |= outcome.decision == DECISION_ROLL_BACK;
    memset(&rig.remote[rig.kind], 0, sizeof(rig.remote[0]));
    memset(&rig.local[IO_SMALL_READ], 0, sizeof(rig.local[0]));
}

static void run(uint64_t duration, uint64_t latency)
{
    for (uint64_t end = rig.now + duration; rig.now < end;) {
        rig.next_io = max_u64(rig.next_io, rig.now);
        rig.now += STEP;
        for (; rig.gap && rig.next_io < rig.now; rig.next_io += rig.gap)
            histogram_record(&rig.remote[rig.kind], latency);
        if (rig.now % SEC == 0)
            look();
    }
}

static int unlearned(void **state)
{
    (void)state;
    memset(&rig, 0, sizeof(rig));
    memset(&rig.policy, 0, sizeof(rig.policy));
    rollback_configure(&rig.policy, &defaults);
    rig.facts = (struct rollback_facts){.mirrored = true, .local_usable = true};
    rig.gap = 10 * MSEC;
    rig.local_latency = NORMAL / 2;
    return 0;
}

static int armed(void **state)
{
    struct rollback_settings settings = defaults;

    unlearned(state);
    settings.baseline_read = settings.baseline_write = NORMAL;
    rollback_configure(&rig.policy, &settings);
    return 0;
}

static unsigned rollbacks(void)
{
    return rig.decisions[DECISION_ROLL_BACK];
}

static uint64_t learned(void)
{
    return rig.policy.rules.baseline.classes[IO_SMALL_READ].p99;
}

static void test_a_quarter_slower_never_rolls_back(void **state)
{
    (void)state;
    run(10 * MINUTE, NORMAL + NORMAL / 4);
    assert_int_equal(rig.decisions[DECISION_NONE], 600);
}

static unsigned rollbacks_after(uint64_t phase, uint64_t duration, uint64_t gap)
{
    armed(NULL);
    rig.gap = gap;
    run(20 * SEC + phase, NORMAL);
    run(duration, SLOW);
    run(40 * SEC, NORMAL);
    assert_int_equal(rig.decisions[DECISION_PENDING], 1);
    assert_int_equal(rig.decisions[DECISION_CLEARED], !rollbacks());
    return rollbacks();
}

static void test_three_minutes_at_any_phase(void **state)
{
    (void)state;
    for (uint64_t phase = 0; phase < 10 * SEC; phase += phase % (9 * SEC) < SEC ? STEP : SEC) {
        assert_int_equal(rollbacks_after(phase, 170 * SEC, 10 * MSEC), 0);
        assert_int_equal(rollbacks_after(phase, 190 * SEC, 10 * MSEC), 1);
    }
}

static void test_grown_windows_keep_time(void **state)
{
    (void)state;
    for (uint64_t phase = 0; phase < 20 * SEC; phase += 3 * SEC) {
        assert_int_equal(rollbacks_after(phase, 170 * SEC, 200 * MSEC), 0);
        assert_int_equal(rollbacks_after(phase, 190 * SEC, 200 * MSEC), 1);
    }
}

static void test_one_healthy_window_clears(void **state)
{
    (void)state;
    run(170 * SEC, SLOW);
    run(10 * SEC, NORMAL);
    run(170 * SEC, SLOW);
    assert_int_equal(rollbacks(), 0);
}

static void test_idle_neither_proves_nor_clears(void **state)
{
    (void)state;
    run(100 * SEC, SLOW);
    rig.gap = 0;
    run(20 * MINUTE, 0);
    assert_int_equal(rollbacks(), 0);
    rig.gap = 10 * MSEC;
    run(90 * SEC, SLOW);
    assert_int_equal(rollbacks(), 1);
}

static void test_slow_ios_on_a_nearly_idle_volume(void **state)
{
    (void)state;
    rig.gap = 5 * SEC;
    run(5 * SEC, 2 * SEC);
    run(10 * MINUTE, NORMAL);
    assert_int_equal(breach_time(&rig.policy.breach), 0);
    run(15 * SEC, 2 * SEC);
    run(20 * MINUTE, NORMAL);
    assert_int_equal(rig.decisions[DECISION_PENDING] + rollbacks(), 0);
}

static void test_classes_are_judged_apart(void **state)
{
    (void)state;
    rig.kind = IO_LARGE_READ;
    run(5 * MINUTE, 10 * NORMAL);
    assert_int_equal(rollbacks(), 0);
    rig.kind = IO_SMALL_WRITE;
    run(170 * SEC, SLOW);
    rig.kind = IO_SMALL_READ;
    run(3 * MINUTE, NORMAL);
    assert_int_equal(rig.decisions[DECISION_CLEARED], 1);
}

static void test_a_silent_remote_is_a_breach(void **state)
{
    rig.local_latency = 10 * SLOW;
    run(100 * SEC, SLOW);
    rig.gap = 0;
    rig.facts.remote.faulted = true;
    run(90 * SEC, 0);
    assert_int_equal(rollbacks(), 1);

    unlearned(state);
    rig.gap = 0;
    rig.facts.remote.overdue_for = 9 * SEC;
    run(200 * SEC, 0);
    assert_int_equal(rollbacks(), 0);
    rig.facts.remote.overdue_for = 10 * SEC;
    run(190 * SEC, 0);
    assert_int_equal(rollbacks(), 1);
}

static void test_brief_faults_do_not_add_up(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 40; i++) {
        rig.facts.remote.faulted = true;
        run(SEC, NORMAL);
        rig.facts.remote.faulted = false;
        run(19 * SEC, NORMAL);
    }
    assert_int_equal(rig.decisions[DECISION_PENDING] + rollbacks(), 0);
}

static void test_resync_and_maintenance_set_off_nothing(void **state)
{
    (void)state;
    rig.facts.remote.background_load = true;
    run(5 * MINUTE, 5 * SLOW);
    rig.facts.remote.background_load = false;
    rig.facts.maintenance = true;
    run(5 * MINUTE, SLOW);
    rig.facts.maintenance = false;
    run(170 * SEC, SLOW);
    assert_int_equal(rollbacks(), 0);
    run(20 * SEC, SLOW);
    assert_int_equal(rollbacks(), 1);
}

static void test_a_quiet_volume_has_a_p99_in_maintenance(void **state)
{
    (void)state;
    rig.facts.maintenance = true;
    rig.gap = SEC;
    run(5 * MINUTE, SLOW);
    assert_true(rig.policy.breach.classes[rig.kind].last_p99 > (NORMAL + SLOW) / 2);
    rig.facts.maintenance = false;
    run(170 * SEC, SLOW);
    assert_int_equal(rollbacks(), 0);
}

static void test_refusals_are_reconsidered(void **state)
{
    (void)state;
    rig.facts.local_usable = false;
    run(4 * MINUTE, SLOW);
    assert_int_equal(rig.decisions[DECISION_REFUSED_UNUSABLE], 1);
    rig.facts.local_usable = true;
    rig.local_latency = 2 * SLOW;
    run(MINUTE, SLOW);
    assert_int_equal(rig.decisions[DECISION_REFUSED_SLOWER], 1);
    assert_int_equal(rollbacks(), 0);
    rig.local_latency = NORMAL;
    run(10 * SEC, SLOW);
    assert_int_equal(rollbacks(), 1);
}

static void run_with_writes(uint64_t duration, uint64_t remote, uint64_t local)
{
    for (uint64_t end = rig.now + duration; rig.now < end;) {
        for (unsigned i = 0; i < 20; i++) {
            histogram_record(&rig.remote[IO_SMALL_WRITE], remote);
            histogram_record(&rig.local[IO_SMALL_WRITE], local);
        }
        run(SEC, remote);
        memset(&rig.remote[IO_SMALL_WRITE], 0, sizeof(rig.remote[0]));
        memset(&rig.local[IO_SMALL_WRITE], 0, sizeof(rig.local[0]));
    }
}

static void test_writes_show_a_shared_breach_that_the_probes_miss(void **state)
{
    (void)state;
    rig.facts.mirror_is_remote = true;
    run_with_writes(4 * MINUTE, SLOW, SLOW - 10 * USEC);
    assert_int_equal(rig.decisions[DECISION_REFUSED_SLOWER], 1);
    assert_int_equal(rollbacks(), 0);
    run_with_writes(20 * SEC, SLOW, NORMAL);
    assert_int_equal(rollbacks(), 1);
}

static void test_a_slow_local_disk_is_not_the_remotes_fault(void **state)
{
    (void)state;
    rig.local_latency = 100 * SLOW;
    run(5 * MINUTE, NORMAL);
    assert_int_equal(rig.decisions[DECISION_NONE], 300);
}

static void test_observe_and_off(void **state)
{
    struct rollback_settings settings = rig.policy.settings;

    (void)state;
    settings.mode = ROLLBACK_OFF;
    rollback_configure(&rig.policy, &settings);
    run(5 * MINUTE, SLOW);
    assert_int_equal(rig.decisions[DECISION_NONE], 300);
    settings.mode = ROLLBACK_OBSERVE;
    rollback_configure(&rig.policy, &settings);
    run(5 * MINUTE, SLOW);
    assert_int_equal(rig.decisions[DECISION_WOULD_ROLL_BACK], 1);
    assert_int_equal(rollbacks(), 0);
}

static void test_learning_takes_only_healthy_traffic(void **state)
{
    (void)state;
    rig.facts.paths_impaired = true;
    run(11 * MINUTE, SLOW);
    rig.facts.paths_impaired = false;
    rig.facts.remote.background_load = true;
    run(MINUTE, SLOW);
    rig.facts.remote.background_load = false;
    run(599 * SEC, NORMAL);
    assert_int_equal(learned(), 0);
    run(SEC, NORMAL);
    assert_in_range(learned(), NORMAL * 98 / 100, NORMAL * 102 / 100);
    assert_int_equal(rig.policy.learned.classes[IO_SMALL_READ].load.iops, 100);
}

static void test_the_baseline_does_not_follow_a_creep(void **state)
{
    uint64_t first;

    (void)state;
    run(10 * MINUTE, NORMAL);
    first = learned();
    for (uint64_t percent = 100; percent < 140; percent += 2)
        run(2 * MINUTE, NORMAL * percent / 100);
    assert_int_equal(learned(), first);
    assert_int_equal(rollbacks(), 1);
}

static void test_the_old_baseline_stays_armed(void **state)
{
    (void)state;
    run(10 * MINUTE, NORMAL);
    rollback_relearn(&rig.policy, 2 * MINUTE, true);
    run(5 * MINUTE, SLOW);
    assert_in_range(learned(), SLOW * 98 / 100, SLOW * 102 / 100);
    assert_int_equal(rollbacks(), 0);
    rollback_relearn(&rig.policy, HOUR, true);
    run(190 * SEC, 2 * SLOW);
    assert_int_equal(rollbacks(), 1);
}

static void test_what_led_to_a_rollback_is_not_learned(void **state)
{
    (void)state;
    run(10 * MINUTE, NORMAL);
    rollback_relearn(&rig.policy, 10 * MINUTE, false);
    run(9 * MINUTE, NORMAL);
    run(190 * SEC, 5 * SLOW);
    assert_int_equal(rollbacks(), 1);
    rig.facts.rolled_back = false;
    rollback_start_afresh(&rig.policy);
    run(11 * MINUTE, NORMAL);
    assert_false(rig.policy.learner.requested);
    assert_in_range(learned(), NORMAL * 98 / 100, NORMAL * 102 / 100);
}

static void test_a_peak_over_the_old_limit_is_learned(void **state)
{
    (void)state;
    run(10 * MINUTE, NORMAL);
    rollback_relearn(&rig.policy, 10 * MINUTE, false);
    run(2 * MINUTE, SLOW);
    run(9 * MINUTE, NORMAL);
    assert_in_range(learned(), SLOW * 98 / 100, SLOW * 102 / 100);
}

static void test_a_breach_counts_at_any_load(void **state)
{
    (void)state;
    run(10 * MINUTE, NORMAL);
    rig.gap = MSEC;
    run(10 * MINUTE, NORMAL + NORMAL / 4);
    assert_int_equal(rig.decisions[DECISION_PENDING], 0);
    run(190 * SEC, SLOW);
    assert_int_equal(rollbacks(), 1);
}

static struct round_trip after_trips(struct round_trips *trips, unsigned count, uint64_t time)
{
    while (count-- > 0)
        round_trips_record(trips, time);
    return trips->recent;
}

static void test_the_round_trip_tells_the_network_from_the_disk(void **state)
{
    struct round_trips trips = {0};

    (void)state;
    assert_true(round_trip_explains(after_trips(&trips, 5, NORMAL), SLOW, NORMAL));
    /* Longer than half of the rise, but it always was. */
    assert_false(round_trip_explains(after_trips(&trips, 40, 60 * USEC), SLOW, NORMAL));
    assert_false(round_trip_explains(after_trips(&trips, 1, SEC), SLOW, NORMAL));
    assert_true(round_trip_explains(after_trips(&trips, 1, 120 * USEC), SLOW, NORMAL));
    assert_int_equal(trips.recent.median, 60 * USEC);
    assert_false(round_trip_explains(after_trips(&trips, 20, 60 * USEC), SLOW, NORMAL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_a_quarter_slower_never_rolls_back, armed),
        cmocka_unit_test(test_three_minutes_at_any_phase),
        cmocka_unit_test(test_grown_windows_keep_time),
        cmocka_unit_test(test_the_round_trip_tells_the_network_from_the_disk),
        cmocka_unit_test_setup(test_one_healthy_window_clears, armed),
        cmocka_unit_test_setup(test_idle_neither_proves_nor_clears, armed),
        cmocka_unit_test_setup(test_slow_ios_on_a_nearly_idle_volume, armed),
        cmocka_unit_test_setup(test_classes_are_judged_apart, armed),
        cmocka_unit_test_setup(test_a_silent_remote_is_a_breach, armed),
        cmocka_unit_test_setup(test_brief_faults_do_not_add_up, armed),
        cmocka_unit_test_setup(test_resync_and_maintenance_set_off_nothing, armed),
        cmocka_unit_test_setup(test_a_quiet_volume_has_a_p99_in_maintenance, armed),
        cmocka_unit_test_setup(test_refusals_are_reconsidered, armed),
        cmocka_unit_test_setup(test_writes_show_a_shared_breach_that_the_probes_miss, armed),
        cmocka_unit_test_setup(test_a_slow_local_disk_is_not_the_remotes_fault, armed),
        cmocka_unit_test_setup(test_observe_and_off, armed),
        cmocka_unit_test_setup(test_learning_takes_only_healthy_traffic, unlearned),
        cmocka_unit_test_setup(test_the_baseline_does_not_follow_a_creep, unlearned),
        cmocka_unit_test_setup(test_the_old_baseline_stays_armed, unlearned),
        cmocka_unit_test_setup(test_what_led_to_a_rollback_is_not_learned, unlearned),
        cmocka_unit_test_setup(test_a_peak_over_the_old_limit_is_learned, unlearned),
        cmocka_unit_test_setup(test_a_breach_counts_at_any_load, unlearned),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
