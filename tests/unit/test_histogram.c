#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "policy/histogram.h"
#include "policy/units.h"
#include "tests/latencies.h"

static void assert_within_two_percent(uint64_t found, uint64_t exact)
{
    assert_in_range(found, exact - exact / 50, exact + exact / 50);
}

static void check_alone(uint64_t latency)
{
    struct histogram histogram = {0};

    histogram_record(&histogram, latency);
    assert_within_two_percent(histogram_quantile(&histogram, 0.99), latency);
}

/* The error is largest at a bucket's edges. */
static void test_both_edges_of_every_bucket(void **state)
{
    (void)state;
    for (unsigned shift = 0; shift < HISTOGRAM_OCTAVES - HISTOGRAM_SUB_BITS; shift++) {
        for (uint64_t step = shift ? 32 : 0; step < 64; step++) {
            check_alone(step << shift);
            check_alone(((step + 1) << shift) - 1);
        }
    }
}

static void test_quantiles_of_merged_parts(void **state)
{
    static struct live_histogram live;
    struct histogram total = {0};
    struct histogram upper = {0};

    (void)state;
    for (uint64_t i = 1; i <= 5000; i++) {
        live_histogram_record(&live, i * USEC);
        histogram_record(&upper, (5000 + i) * USEC);
    }
    live_histogram_collect(&live, &total);
    histogram_add(&total, &upper);
    assert_int_equal(total.count, 10000);
    assert_within_two_percent(histogram_quantile(&total, 0.5), 5000 * USEC);
    assert_within_two_percent(histogram_quantile(&total, 0.999), 9990 * USEC);
    histogram_subtract(&total, &upper);
    assert_within_two_percent(histogram_quantile(&total, 1), 5000 * USEC);
}

static void test_empty_and_huge(void **state)
{
    struct histogram histogram = {0};

    (void)state;
    assert_int_equal(histogram_quantile(&histogram, 0.99), 0);
    histogram_record(&histogram, NEVER);
    assert_true(histogram_quantile(&histogram, 0.99) > 4 * MINUTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_both_edges_of_every_bucket),
        cmocka_unit_test(test_quantiles_of_merged_parts),
        cmocka_unit_test(test_empty_and_huge),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
