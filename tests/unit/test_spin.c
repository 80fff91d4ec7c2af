/* When a worker spins, for made-up runs of waits. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "policy/spin.h"

#define SHORT (SPIN_TIME / 2)
#define LONG SPIN_TIME
#define PREEMPTED (3 * MSEC)

/* Returns how many of `count` waits were spun for. One in `period` is `odd`, and the rest short. */
static unsigned spins(struct spin *spin, unsigned count, unsigned period, uint64_t odd)
{
    unsigned spun = 0;

    for (unsigned i = 0; i < count; i++)
        if (spin_begin(spin))
            spin_end(spin, ++spun % period == 0 ? odd : SHORT);
    return spun;
}

static void it_spins_while_most_waits_are_short(void **state)
{
    struct spin spin = {0};

    (void)state;
    assert_int_equal(spins(&spin, 100000, 3, LONG), 100000);
}

static void it_hardly_tries_while_waits_are_long(void **state)
{
    struct spin spin = {0};

    (void)state;
    spins(&spin, 10000, 1, SHORT);
    assert_in_range(spins(&spin, 1000, 1, LONG), 1, 20);
    assert_in_range(spins(&spin, 100000, 1, LONG), 1, 100);
    assert_in_range(spins(&spin, 100000, 2, LONG), 1, 500);
}

static void it_takes_up_spinning_soon_after_a_quiet_spell(void **state)
{
    struct spin spin = {0};

    (void)state;
    spins(&spin, 100000, 1, LONG);
    assert_in_range(spins(&spin, 10000, 1, SHORT), 8900, 10000);
}

static void it_leaves_a_cpu_that_others_want(void **state)
{
    struct spin spin = {0};

    (void)state;
    spins(&spin, 200000, 100, PREEMPTED);
    assert_in_range(spins(&spin, 1000000, 100, PREEMPTED), 1, 2000);
    spins(&spin, 200000, 1, SHORT);
    assert_in_range(spins(&spin, 1000000, 50000, PREEMPTED), 950000, 1000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_spins_while_most_waits_are_short),
        cmocka_unit_test(it_hardly_tries_while_waits_are_long),
        cmocka_unit_test(it_takes_up_spinning_soon_after_a_quiet_spell),
        cmocka_unit_test(it_leaves_a_cpu_that_others_want),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
