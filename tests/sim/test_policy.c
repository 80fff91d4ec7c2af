/* The shipped sampler and rollback policy over the real volume, with the default timers. */
#include <stdlib.h>

#include "agent/monitor/latency/sampler.h"
#include "tests/sim/scenario.h"

#define IOPS 40 /* the least that gives both reads and writes their 100 samples in most windows */
#define BACKEND_LATENCY (500 * USEC)

static struct trial {
    struct sampler *sampler;
    struct rollback_settings settings;
    unsigned decisions[DECISION_ROLL_BACK + 1];
    uint64_t decided; /* when the last decision was given */
    uint64_t yielded; /* for how long in all */
    uint64_t baseline;
    uint64_t own_load_costs; /* the delay that the target has while a resync or verify runs */
    uint64_t delay;          /* and the one that it has anyway */
} trial;

static void sampled(void *context, const struct sample *sample)
{
    struct mirror_status mirror = world_mirror();
    bool loaded =
        (mirror.verify.running || mirror.comparing || mirror.dirty_bytes > MIB) && !mirror.yielding;

    (void)context;
    trial.decisions[sample->outcome.decision]++;
    if (sample->outcome.decision != DECISION_NONE)
        trial.decided = sim_now();
    if (mirror.yielding)
        trial.yielded += sample->traffic.elapsed;
    target.delay = trial.delay + (loaded ? trial.own_load_costs : 0);
}

static void start_sampler(void)
{
    trial.sampler = calloc(1, sizeof(*trial.sampler));
    assert_non_null(trial.sampler);
    trial.sampler->control = agent.loops->control;
    trial.sampler->volume = agent.volume;
    trial.sampler->remote = agent.remote;
    trial.sampler->sampled = sampled;
    trial.sampler->behind = setup.volume.behind;
    rollback_configure(&trial.sampler->policy, &trial.settings);
    sampler_start(trial.sampler);
}

static void end_sampler(bool orderly)
{
    if (orderly && trial.sampler) {
        sampler_stop(trial.sampler);
        free(trial.sampler);
    }
    trial.sampler = NULL;
}

static uint64_t baseline(void)
{
    return trial.sampler->policy.rules.baseline.classes[IO_SMALL_READ].p99;
}

static struct setup mirrored(bool behind)
{
    struct setup made = setup_default();

    made.mirror = MIRROR_ESTABLISHED;
    made.target.latency = BACKEND_LATENCY;
    made.volume.behind = behind;
    return made;
}

/* Ends with a baseline learned at this load, which goes on. */
static void start(struct setup made, enum rollback_mode mode, unsigned iops)
{
    trial = (struct trial){.settings = {.mode = mode,
                                        .threshold = 0.3,
                                        .after = 3 * MINUTE,
                                        .window = 10 * SEC,
                                        .baseline_learn = 10 * MINUTE}};
    world_create(&made);
    agent.on_serving = start_sampler;
    agent.on_end = end_sampler;
    world_start();
    scenario_load(iops);
    workload.span = 4 * MIB;
    for (unsigned minute = 0; minute < 15 && !baseline(); minute++)
        world_run(MINUTE);
    trial.baseline = baseline();
    assert_in_range(trial.baseline, BACKEND_LATENCY, 2 * BACKEND_LATENCY);
}

static void slow_by(unsigned percent, uint64_t duration)
{
    target.delay = trial.delay = trial.baseline * percent / 100;
    world_run(duration);
}

static void finish_with_rollbacks(unsigned count)
{
    slow_by(0, 0);
    assert_int_equal(trial.decisions[DECISION_ROLL_BACK], count);
    assert_int_equal(agent.volume_events[VOLUME_ROLLED_BACK], count);
    assert_int_equal(world_mirror().rolled_back, count > 0);
    assert_int_equal(baseline(), trial.baseline);
    assert_int_equal(workload.errors, 0);
    local_disk.delay = 0;
    local_disk.error_odds = 0;
    world_check_copies();
    sampler_stop(trial.sampler);
    thread_enter(agent.loops->control);
    mirror_yield(agent.volume, false); /* nothing else would, now */
    thread_leave();
    world_finish();
}

static void breaches_of_each_length(bool behind)
{
    start(mirrored(behind), ROLLBACK_AUTO, IOPS);
    slow_by(25, 10 * MINUTE);
    assert_int_equal(trial.decided, 0);
    slow_by(0, 33 * SEC);

    /* Each begins at another point of a window. */
    for (unsigned breach = 1; breach <= 3; breach++) {
        slow_by(50, 170 * SEC);
        slow_by(0, 33 * SEC);
        assert_int_equal(trial.decisions[DECISION_CLEARED], breach);
    }
    assert_int_equal(trial.decisions[DECISION_ROLL_BACK], 0);

    slow_by(50, 190 * SEC);
    assert_int_equal(trial.decisions[DECISION_ROLL_BACK], 1);
    slow_by(50, 5 * MINUTE);
    assert_int_equal(trial.yielded, 0);
    finish_with_rollbacks(1);
}

static void only_50_percent_for_190_s_rolls_back_and_only_once(void **state)
{
    (void)state;
    breaches_of_each_length(false);
}

static void the_same_holds_in_behind_mode(void **state)
{
    (void)state;
    breaches_of_each_length(true);
}

static void a_day_rolls_back_at_its_slow_evening_peak(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_AUTO, 4);
    for (unsigned hour = 0; hour <= 20; hour++) {
        assert_int_equal(trial.decided, 0);
        scenario_load(hour < 8 ? 1 : hour == 12 || hour == 20 ? 20 : 2);
        slow_by(hour == 20 ? 60 : hour == 12 || hour == 19 ? 20 : 0, HOUR);
    }
    finish_with_rollbacks(1);
}

static void a_slower_fabric_rolls_back_at_700_iops_after_learning_at_193(void **state)
{
    struct setup made = mirrored(false);
    const struct rollback_policy *policy;

    (void)state;
    made.depth = 64;
    start(made, ROLLBACK_AUTO, 193);
    policy = &trial.sampler->policy;
    assert_in_range(policy->learned.classes[IO_SMALL_READ].load.iops, 180, 210);

    local_disk.delay = 11 * MSEC;
    target.delay = trial.delay = 60 * MSEC;
    scenario_load(1050); /* each slot also waits for its answer */
    world_run(170 * SEC);
    assert_in_range(breach_window(&policy->breach, 0)->load.iops, 650, 750);
    assert_false(world_mirror().rolled_back);
    world_run(20 * SEC);
    slow_by(0, 10 * SEC); /* the window in which the breach ends is judged at its own end */
    finish_with_rollbacks(1);
}

static void one_slow_io_on_a_nearly_idle_volume_proves_nothing(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_AUTO, IOPS);
    scenario_rest();
    for (unsigned request = 0; request < 300; request++) {
        assert_true(workload_issue(IO_READ, 0, 0, 4 * KIB));
        slow_by(request == 50 ? 20000 : 0, 20 * SEC);
    }
    assert_int_equal(trial.decided, 0);
    finish_with_rollbacks(0);
}

static void the_baseline_does_not_follow_a_creep(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_AUTO, 6);
    for (unsigned percent = 1; percent <= 24; percent++)
        slow_by(percent, 8 * MINUTE);
    assert_int_equal(trial.decided, 0);
    for (unsigned percent = 25; percent <= 40; percent++)
        slow_by(percent, 4 * MINUTE);
    finish_with_rollbacks(1);
}

static void observe_only_says_so(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_OBSERVE, IOPS);
    slow_by(50, 8 * MINUTE);
    assert_int_equal(trial.decisions[DECISION_WOULD_ROLL_BACK], 1);
    finish_with_rollbacks(0);
}

static void a_failing_local_disk_is_refused(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_AUTO, IOPS);
    local_disk.error_odds = 1;
    world_run(30 * SEC);
    assert_true(agent.volume_events[VOLUME_LOCAL_FAILING] > 0);
    slow_by(100, 6 * MINUTE);
    assert_int_equal(trial.decisions[DECISION_REFUSED_UNUSABLE], 1);
    finish_with_rollbacks(0);
}

static void a_slower_local_disk_is_refused_until_it_recovers(void **state)
{
    (void)state;
    start(mirrored(false), ROLLBACK_AUTO, IOPS);
    local_disk.delay = 10 * trial.baseline;
    world_run(4 * MINUTE);
    assert_int_equal(trial.decided, 0);
    slow_by(100, 6 * MINUTE);
    assert_int_equal(trial.decisions[DECISION_REFUSED_SLOWER], 1);
    assert_false(world_mirror().rolled_back);
    local_disk.delay = 0;
    world_run(30 * SEC);
    finish_with_rollbacks(1);
}

/* Copying or comparing it takes over eight minutes, and doubles the remote's latency. */
static void start_large(bool behind)
{
    struct setup made = mirrored(behind);

    made.size = 256 * MIB;
    made.volume.resync_rate = 512 * KIB;
    start(made, ROLLBACK_AUTO, IOPS);
    trial.own_load_costs = trial.baseline;
}

static void accepted(void *context, const struct cause *cause)
{
    (void)context;
    assert_null(cause);
}

static void copy_everything_from(enum side source)
{
    struct cause cause;

    thread_enter(agent.loops->control);
    assert_int_equal(mirror_accept(agent.volume, source, accepted, NULL, &cause), 0);
    thread_leave();
}

static void a_resync_sets_off_nothing(bool behind)
{
    start_large(behind);
    copy_everything_from(behind ? SIDE_REMOTE : SIDE_LOCAL);
    world_run(6 * MINUTE);
    assert_in_range(trial.yielded / SEC, 10, 60); /* each sample is a few microseconds late */
    assert_in_range(world_mirror().dirty_bytes, 64 * MIB, 128 * MIB);
    assert_int_equal(trial.decided, 0);
    finish_with_rollbacks(0);
}

static void a_slowing_resync_of_the_remote_sets_off_nothing(void **state)
{
    (void)state;
    a_resync_sets_off_nothing(false);
}

static void a_slowing_resync_in_behind_mode_sets_off_nothing(void **state)
{
    (void)state;
    a_resync_sets_off_nothing(true);
}

static void a_slowing_comparison_after_a_reboot_sets_off_nothing(void **state)
{
    (void)state;
    start_large(false);
    trial.settings.baseline_read = trial.settings.baseline_write = trial.baseline;
    scenario_rest();
    agent.restart_delay = NEVER;
    sampler_stop(trial.sampler);
    daemon_stop();
    world_await(world_is_down, MINUTE, "the stop");
    daemon_forget_boot();
    daemon_start();
    world_await(world_is_serving, 2 * MINUTE, "the restart");
    scenario_load(IOPS);
    world_run(6 * MINUTE);
    assert_true(world_mirror().comparing);
    assert_true(trial.yielded > 0);
    assert_int_equal(trial.decided, 0);
    finish_with_rollbacks(0);
}

static void a_verify_masks_a_breach_for_seconds_only(void **state)
{
    (void)state;
    start_large(false);
    assert_true(operator_verify(false));
    world_run(30 * SEC);
    slow_by(50, 270 * SEC);
    finish_with_rollbacks(1);
}

static bool verify_has_ended(void)
{
    return !world_mirror().verify.running;
}

static void a_verify_ends_although_the_breach_does_not(void **state)
{
    struct setup made = mirrored(false);

    (void)state;
    made.volume.resync_rate = 64 * KIB;
    start(made, ROLLBACK_OBSERVE, IOPS);
    assert_true(operator_verify(false));
    slow_by(50, 220 * SEC);
    assert_int_equal(trial.decisions[DECISION_WOULD_ROLL_BACK], 1);
    world_await(verify_has_ended, 2 * MINUTE, "the verify");
    assert_int_equal(world_mirror().verify.compared_bytes, setup.size);
    finish_with_rollbacks(0);
}

static void with_faster_reads_the_remote_learns_from_all_and_is_still_judged(void **state)
{
    struct setup made = mirrored(false);

    (void)state;
    made.volume.faster_reads = true;
    start(made, ROLLBACK_AUTO, 600);
    assert_in_range(local_disk.reads, 1, workload.completed / 20);
    local_disk.reads = 0;
    slow_by(50, 200 * SEC);
    assert_true(local_disk.reads > 20000);
    finish_with_rollbacks(1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scenario(only_50_percent_for_190_s_rolls_back_and_only_once),
        scenario(the_same_holds_in_behind_mode),
        scenario(a_day_rolls_back_at_its_slow_evening_peak),
        scenario(a_slower_fabric_rolls_back_at_700_iops_after_learning_at_193),
        scenario(one_slow_io_on_a_nearly_idle_volume_proves_nothing),
        scenario(the_baseline_does_not_follow_a_creep),
        scenario(observe_only_says_so),
        scenario(with_faster_reads_the_remote_learns_from_all_and_is_still_judged),
        scenario(a_failing_local_disk_is_refused),
        scenario(a_slower_local_disk_is_refused_until_it_recovers),
        scenario(a_slowing_resync_of_the_remote_sets_off_nothing),
        scenario(a_slowing_resync_in_behind_mode_sets_off_nothing),
        scenario(a_slowing_comparison_after_a_reboot_sets_off_nothing),
        scenario(a_verify_masks_a_breach_for_seconds_only),
        scenario(a_verify_ends_although_the_breach_does_not),
    };

    scenario_select();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
