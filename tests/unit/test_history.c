/* The canary's history, its stored form and its verdict. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "agent/monitor/latency/history_file.h"
#include "agent/monitor/latency/internal.h"
#include "tests/latencies.h"

static struct history history;
static struct history decoded;
static struct period total;

static int empty(void **state)
{
    (void)state;
    memset(&history, 0, sizeof(history));
    return 0;
}

static void feed(uint64_t elapsed, uint64_t count, uint64_t latency)
{
    static struct histogram parts[HISTORY_SOURCES][IO_CLASSES];

    memset(&parts[0][IO_SMALL_WRITE], 0, sizeof(struct histogram));
    for (uint64_t i = 0; i < count; i++)
        histogram_record(&parts[0][IO_SMALL_WRITE], latency);
    history_feed(&history, (const struct histogram(*)[IO_CLASSES])parts, elapsed, count, 1000);
    history_total(&history, &total);
}

static void test_it_keeps_48_hours_and_no_more_than_50(void **state)
{
    (void)state;
    feed(HOUR, 1, SEC);
    for (uint64_t hour = 2; hour <= 120; hour++) {
        feed(HOUR, 1, MSEC);
        assert_in_range(total.tallies[TALLY_TIME] / HOUR, min_u64(hour, 48), 50);
    }
    assert_true(histogram_quantile(&total.sources[0].writes, 1) < 2 * MSEC);
}

static void test_percentiles_are_not_averaged(void **state)
{
    (void)state;
    feed(HISTORY_PERIOD, 9950, 100 * USEC);
    feed(HISTORY_PERIOD, 50, 100 * MSEC);
    assert_in_range(histogram_quantile(&total.sources[0].writes, 0.99), 98 * USEC, 102 * USEC);
    assert_in_range(histogram_quantile(&total.sources[0].writes, 0.999), 98 * MSEC, 102 * MSEC);
}

static void test_drift_and_peak(void **state)
{
    (void)state;
    feed(MINUTE, 600, 100 * USEC);
    feed(MINUTE, 6000, 200 * USEC);
    feed(MINUTE, 3, SEC);
    assert_in_range(total.sources[0].drift, 98, 102);
    assert_in_range(total.sources[0].lowest_minute, 98 * USEC, 102 * USEC);
    assert_in_range(total.sources[0].highest_minute, 196 * USEC, 204 * USEC);
    assert_int_equal(total.peak_iops, 100);
}

static void test_the_file_round_trips_and_shows_damage(void **state)
{
    static struct period again;
    struct cause cause;
    size_t size;
    char *data;

    (void)state;
    for (uint64_t hour = 1; hour <= 53; hour++)
        feed(HOUR, 100 + hour, hour * MSEC);
    assert_int_equal(history_encode(&history, &data, &size), 0);
    for (size_t at = 0; at < size; at++) {
        assert_true(history_decode(data, at, &decoded, &cause) < 0);
        data[at] ^= 1;
        assert_true(history_decode(data, size, &decoded, &cause) < 0);
        data[at] ^= 1;
    }
    assert_int_equal(history_decode(data, size, &decoded, &cause), 0);
    history_total(&decoded, &again);
    assert_memory_equal(&again, &total, sizeof(total));
    data[8]++;
    assert_int_equal(history_decode(data, size, &decoded, &cause), -EPROTONOSUPPORT);
    free(data);
}

static void expect_objections(const struct period *total, const struct verify_record *verify,
                              const char *expected)
{
    static const struct mirror_status mirror = {.in_sync = true};
    json_object *reasons = canary_objections(total, true, &mirror, false, verify);

    assert_string_equal(json_object_to_json_string_ext(reasons, JSON_C_TO_STRING_PLAIN), expected);
    json_object_put(reasons);
}

static void test_the_verdict(void **state)
{
    static struct period total = {.tallies = {
                                      [TALLY_TIME] = 24 * HOUR,
                                      [TALLY_WINDOWS] = 1000,
                                      [TALLY_BREACHED_WINDOWS] = 50,
                                      [TALLY_FAILOVERS] = 3,
                                      [TALLY_MANUAL_ROLLBACKS] = 1,
                                  }};
    struct verify_record verify = {.time = 1};

    (void)state;
    expect_objections(&total, &verify, "{}");
    total.tallies[TALLY_TIME]--;
    total.tallies[TALLY_BREACHED_WINDOWS]++;
    total.tallies[TALLY_WOULD_BE_ROLLBACKS]++;
    verify.differing_bytes = 4096;
    expect_objections(
        &total, &verify,
        "{\"too-short\":\"the volume has been watched for less than 24 hours\","
        "\"too-slow\":\"the remote was slow for long enough to call for a rollback\","
        "\"often-over-limit\":\"more than 5% of the windows were above the threshold\","
        "\"copies-differ\":\"the last `mirror verify` found differences\"}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(test_it_keeps_48_hours_and_no_more_than_50, empty),
        cmocka_unit_test_setup(test_percentiles_are_not_averaged, empty),
        cmocka_unit_test_setup(test_drift_and_peak, empty),
        cmocka_unit_test_setup(test_the_file_round_trips_and_shows_damage, empty),
        cmocka_unit_test(test_the_verdict),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
