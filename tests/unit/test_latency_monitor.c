#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/block/store_file.h"
#include "agent/config/config.h"
#include "agent/runtime/saved_file.h"
#include "tests/latencies.h"
#include "tests/unit/fake_engine.h"

#define SAMPLES SOURCE_DIR "/tests/unit/samples/v1/"
#define NORMAL (200 * USEC)
#define SLOW (400 * USEC)

static struct latency_monitor *latmon;
static const struct verify_record never_verified;
static struct volume_config config;

static void start(void)
{
    struct latmon_params params = {.loops = &fake.loops, .config = &config};
    struct cause cause;

    fake_start();
    assert_int_equal(store_file_open("metadata", METADATA_BLOCK, NULL, &fake.store, &cause), 0);
    fake.mirrored = fake.has_local = true;
    params.last_verify = &never_verified;
    assert_int_equal(latmon_create(&params, &latmon), 0);
    latmon_open(latmon, ".");
    fake_run(0);
}

static void closed(struct task *task)
{
    (void)task;
    latmon = NULL;
}

static void stop(void)
{
    struct task task;

    task_init(&task, closed);
    latmon_close(latmon, &task);
    fake_run(0);
    assert_null(latmon);
    store_file_close(fake.store);
}

static void restart(void)
{
    stop();
    start();
}

static int setup(void **state)
{
    int r = fake_setup(state);

    config = (struct volume_config){
        .name = "test",
        .rollback = {.threshold = 0.3, .after = 6 * SEC, .window = SEC, .baseline_learn = 10 * SEC},
    };
    start();
    return r;
}

static int teardown(void **state)
{
    stop();
    return fake_teardown(state);
}

static void load(unsigned seconds, uint64_t latency)
{
    while (seconds--) {
        for (unsigned i = 0; i < 200; i++) {
            histogram_record(&fake.stats.latency[LATENCY_APPLICATION][IO_SMALL_READ], latency);
            histogram_record(&fake.stats.latency[LATENCY_REMOTE][IO_SMALL_READ], latency);
        }
        fake_run(SEC);
    }
}

static json_object *call(void (*handler)(struct latency_monitor *, struct call *),
                         const char *arguments, bool ok, const char *text)
{
    handler(latmon, fake_call(arguments));
    return fake_expect(ok, text);
}

static void expect_status(bool possible, const char *text)
{
    json_object *status = latmon_status(latmon);
    const char *reason = json_object_get_string(json_object_object_get(status, "reason"));

    assert_int_equal(json_object_get_boolean(json_object_object_get(status, "possible")), possible);
    if (!strstr(reason, text))
        fail_msg("expected \"%s\", got \"%s\"", text, reason);
    json_object_put(status);
}

static uint64_t number_at(json_object *object, const char *pointer)
{
    json_object *value;

    assert_int_equal(json_pointer_get(object, pointer, &value), 0);
    return json_object_get_uint64(value);
}

static void test_learning_and_evidence_survive_restarts(void **state)
{
    json_object *report;

    (void)state;
    load(6, NORMAL);
    assert_int_equal(latmon_load(latmon).iops, 200);
    expect_status(true, "still being learned");
    restart();
    load(4, NORMAL);
    assert_int_equal(fake.logged[LOG_EVENT_BASELINE], 1);
    restart();
    expect_status(true, "armed");
    call(latmon_call_baseline_show, "", true, "small reads p99 199us");
    load(20, SLOW);
    assert_int_equal(fake.logged[LOG_EVENT_ROLLBACK_PENDING], 1);
    expect_status(false, "already rolled back");
    restart();
    report = call(latmon_call_report, "", true, "no-go");
    assert_int_equal(number_at(report, "/rollbacks"), 1);
    assert_int_equal(number_at(report, "/latency/remote/count"), 30 * 200);
    assert_in_range(number_at(report, "/decisions/0/windows/6/small_read/p99_ns"), SLOW * 98 / 100,
                    SLOW * 102 / 100);
}

static void test_maintenance_survives_a_restart(void **state)
{
    (void)state;
    load(10, NORMAL);
    call(latmon_call_maintenance, "", false, "--for");
    call(latmon_call_maintenance, "\"for\":7200000000000", true, "for 2h");
    restart();
    load(20, SLOW);
    expect_status(true, "in maintenance");
    call(latmon_call_maintenance, "\"end\":true", true, "ended");
    load(7, SLOW);
    assert_true(fake.metadata.rolled_back);
}

static void test_observe_and_by_hand(void **state)
{
    (void)state;
    config.rollback.mode = ROLLBACK_OBSERVE;
    latmon_configure(latmon, &config);
    load(10, NORMAL);
    load(20, SLOW);
    assert_int_equal(fake.logged[LOG_EVENT_ROLLBACK_OBSERVED], 1);
    assert_false(fake.metadata.rolled_back);
    config.rollback.mode = ROLLBACK_AUTO;
    latmon_configure(latmon, &config);
    call(latmon_call_rollback, "", true, "is rolled back");
    call(latmon_call_rollforward, "", true, "rolling forward");
    load(5, SLOW);
    assert_false(fake.metadata.rolled_back);
}

static void test_a_missing_disk_is_announced_and_refused(void **state)
{
    (void)state;
    load(10, NORMAL);
    fake.has_local = false;
    load(20, SLOW);
    assert_int_equal(fake.logged[LOG_EVENT_ROLLBACK_UNAVAILABLE], 1);
    assert_int_equal(fake.logged[LOG_EVENT_ROLLBACK_REFUSED], 1);
    expect_status(false, "missing");
    call(latmon_call_rollback, "", false, "missing");
    fake.has_local = true;
    load(1, SLOW);
    assert_true(fake.metadata.rolled_back);
}

static void test_a_verify_yields_to_a_slow_window(void **state)
{
    (void)state;
    load(10, NORMAL);
    fake.verifying = true;
    load(2, SLOW);
    assert_true(fake.yielding);
    expect_status(true, "verify is paused");
    load(1, NORMAL);
    assert_false(fake.yielding);
    load(2, SLOW);
    expect_status(true, "does not count");
    load(14, SLOW);
    assert_true(fake.metadata.rolled_back);
}

static void test_unreadable_files_are_set_aside(void **state)
{
    (void)state;
    stop();
    write_file("baseline.json", "{\"version\":1,\"learning\":7}", 0);
    write_file("decisions.json", "{\"version\":2}", 0);
    write_file("history.bin", "nvphist\n", 0);
    start();
    assert_int_equal(fake.logged[LOG_EVENT_PROBLEM], 3);
    assert_int_equal(access("decisions.json.unreadable", F_OK), 0);
    call(latmon_call_report, "", true, "no-go");
}

static void test_learning_during_a_breach_needs_force(void **state)
{
    (void)state;
    load(10, NORMAL);
    call(latmon_call_baseline_learn, "\"for\":3000000000", true, "Learning");
    load(3, NORMAL);
    load(2, SLOW);
    call(latmon_call_baseline_learn, "\"for\":3000000000", false, "--force");
    call(latmon_call_baseline_show, "", true, "small reads p99 199us");
    call(latmon_call_baseline_learn, "\"for\":3000000000,\"force\":true", true, "Learning");
    restart();
    load(10, SLOW);
    call(latmon_call_baseline_show, "", true, "small reads p99 397us");
    assert_false(fake.metadata.rolled_back);
}

static void restart_with_sample(const char *name)
{
    struct cause cause;
    size_t size;
    char *data;

    stop();
    assert_int_equal(file_read(phrase(SAMPLES "%s", name).text, MIB, &data, &size, &cause), 0);
    assert_int_equal(file_replace(name, data, size, &cause), 0);
    free(data);
    start();
    assert_int_equal(fake.logged[LOG_EVENT_PROBLEM], 0);
}

static void test_stored_overloads_still_open(void **state)
{
    json_object *report;

    (void)state;
    restart_with_sample("decisions.json");
    restart_with_sample("history.bin");
    restart();
    report = call(latmon_call_report, "", true, "no-go");
    assert_int_equal(number_at(report, "/overloads"), 20);
    assert_int_equal(number_at(report, "/remote_demotions"), 8);
    assert_string_equal(get_text(get_item(report, "decisions", 0), "decision"), "overloaded");
    assert_int_equal(number_at(report, "/decisions/0/windows/16/iops"), 700);
}

static void expect_in(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("expected \"%s\", got \"%s\"", part, text);
}

static uint64_t status_number(const char *pointer)
{
    json_object *status = latmon_status(latmon);
    uint64_t number = number_at(status, pointer);

    json_object_put(status);
    return number;
}

static void expect_rollback_cause(const char *text)
{
    json_object *status = latmon_status(latmon);

    expect_in(get_text(get_member(status, "last"), "reason"), text);
    json_object_put(status);
}

static void test_a_rollbacks_time_and_cause_outlast_a_restart(void **state)
{
    uint64_t before = (uint64_t)time(NULL);

    (void)state;
    load(10, NORMAL);
    load(8, SLOW);
    expect_rollback_cause("p99 for small reads is 397us");
    restart();
    fake.metadata.rolled_back = true;
    expect_rollback_cause("p99 for small reads is 397us");
    assert_true(status_number("/last/time") >= before);
    call(latmon_call_rollforward, "", true, "rolling forward");
    assert_int_equal(status_number("/last"), 0);

    restart_with_sample("decisions.json");
    fake.metadata.rolled_back = true;
    expect_rollback_cause("The operator rolled back");
}

static void test_the_report_counts_to_the_last_moment(void **state)
{
    json_object *report;

    (void)state;
    fake.demotions[SIDE_REMOTE] = 2;
    fake.incidents.errors.count = 5;
    load(1, NORMAL);
    fake.demotions[SIDE_LOCAL] = 1;
    restart();
    fake.demotions[SIDE_REMOTE] = 1;
    fake.incidents.stalls.count = 4;
    report = call(latmon_call_report, "", true, "no-go");
    assert_int_equal(number_at(report, "/remote_demotions"), 3);
    assert_int_equal(number_at(report, "/remote_faults"), 0);
    assert_int_equal(number_at(report, "/local_demotions"), 1);
    assert_int_equal(number_at(report, "/io_errors"), 5);
    assert_int_equal(number_at(report, "/stalls"), 4);
}

static void test_a_rollback_in_doubt_goes_ahead_and_says_so(void **state)
{
    static const char doubt[] = "The local copy is in doubt: the host crashed";
    json_object *report;

    (void)state;
    fake.in_doubt = fake.conflict = true;
    report = call(latmon_call_report, "", true, "no-go");
    fake.conflict = false;
    expect_in(json_object_to_json_string(get_member(report, "reasons")), "has reserved");
    expect_in(json_object_to_json_string(get_member(report, "reasons")), "in doubt");
    expect_status(true, "the local copy is in doubt");
    call(latmon_call_rollback, "", true, doubt);
    expect_in(fake.last_logged, doubt);
    call(latmon_call_rollforward, "", true, "rolling forward");
    load(10, NORMAL);
    load(8, SLOW);
    assert_true(fake.metadata.rolled_back);
    expect_in(fake.last_logged, doubt);
    expect_rollback_cause(doubt);
    report = call(latmon_call_report, "", true, "no-go");
    assert_string_equal(get_text(get_item(report, "decisions", 2), "doubt"),
                        "in doubt: the host crashed");
}

static void test_a_slow_remote_shows_in_maintenance(void **state)
{
    (void)state;
    load(11, NORMAL);
    call(latmon_call_maintenance, "\"for\":7200000000000", true, "for 2h");
    assert_int_equal(status_number("/over_limit"), 0);
    load(2, SLOW);
    assert_int_equal(status_number("/breach_ns"), 0);
    assert_int_equal(status_number("/over_limit"), 1);
}

static uint64_t slowness_after(unsigned seconds, uint64_t local, uint64_t remote)
{
    while (seconds--) {
        for (unsigned i = 0; i < 200; i++)
            histogram_record(&fake.stats.latency[LATENCY_LOCAL][IO_SMALL_READ],
                             i < 10 ? local : NORMAL);
        load(1, remote);
    }
    return status_number("/local_slow_ns");
}

static void test_a_slow_disk_shows_and_a_hiccup_does_not(void **state)
{
    (void)state;
    assert_int_equal(slowness_after(3, 60 * MSEC, 40 * MSEC), 0);
    assert_int_equal(slowness_after(3, 10 * MSEC, NORMAL), 0);
    assert_int_equal(slowness_after(1, 100 * MSEC, NORMAL), 0);
    assert_in_range(slowness_after(1, 100 * MSEC, NORMAL), 98 * MSEC, 102 * MSEC);
    assert_int_equal(slowness_after(11, NORMAL, NORMAL), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_learning_and_evidence_survive_restarts),
        TEST(test_maintenance_survives_a_restart),
        TEST(test_observe_and_by_hand),
        TEST(test_a_missing_disk_is_announced_and_refused),
        TEST(test_a_verify_yields_to_a_slow_window),
        TEST(test_unreadable_files_are_set_aside),
        TEST(test_learning_during_a_breach_needs_force),
        TEST(test_stored_overloads_still_open),
        TEST(test_a_rollbacks_time_and_cause_outlast_a_restart),
        TEST(test_the_report_counts_to_the_last_moment),
        TEST(test_a_rollback_in_doubt_goes_ahead_and_says_so),
        TEST(test_a_slow_remote_shows_in_maintenance),
        TEST(test_a_slow_disk_shows_and_a_hiccup_does_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
