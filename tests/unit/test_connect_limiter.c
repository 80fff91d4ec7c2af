#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fabric/multipath/connect_limiter.h"

static const struct endpoint first = {.traddr = "192.0.2.6"}, second = {.traddr = "192.0.2.10"};
static struct link line;
static struct turn turns[TURNS_AT_ONCE + 3];
static struct turn *const waiters = &turns[TURNS_AT_ONCE];

static int fill_the_line(void **state)
{
    (void)state;
    list_init(&line);
    for (size_t i = 0; i < TURNS_AT_ONCE + 3; i++) {
        turns[i] = (struct turn){.endpoint = &first};
        list_init(&turns[i].link);
        assert_int_equal(turn_take(&line, &turns[i]), i < TURNS_AT_ONCE);
    }
    return 0;
}

static void a_busy_address_holds_up_no_other(void **state)
{
    struct turn other = {.endpoint = &second};

    (void)state;
    list_init(&other.link);
    assert_true(turn_take(&line, &other));
    assert_null(turn_end(&line, &other));
    assert_false(turn_take(&line, &waiters[0]));
}

static void the_fewest_failures_go_first_and_then_the_longest_wait(void **state)
{
    (void)state;
    waiters[0].failures = 1;
    assert_ptr_equal(turn_end(&line, &turns[0]), &waiters[1]);
    assert_true(turn_take(&line, &waiters[1]));
    assert_ptr_equal(turn_end(&line, &waiters[1]), &waiters[2]);
    assert_ptr_equal(turn_end(&line, &waiters[2]), &waiters[0]);
    assert_null(turn_end(&line, &waiters[0]));
    assert_true(turn_take(&line, &turns[0]));
}

static void only_a_granted_turn_is_passed_on_and_only_once(void **state)
{
    (void)state;
    assert_null(turn_end(&line, &waiters[0]));
    assert_ptr_equal(turn_end(&line, &turns[0]), &waiters[1]);
    assert_null(turn_end(&line, &turns[0]));
    assert_false(turn_take(&line, &turns[0]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_busy_address_holds_up_no_other, fill_the_line),
        cmocka_unit_test_setup(the_fewest_failures_go_first_and_then_the_longest_wait,
                               fill_the_line),
        cmocka_unit_test_setup(only_a_granted_turn_is_passed_on_and_only_once, fill_the_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
