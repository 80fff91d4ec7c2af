#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fabric/multipath/connect_limiter.h"

static const struct endpoint first = {.traddr = "192.0.2.6"}, second = {.traddr = "192.0.2.10"};
static struct link line;
static struct connect_slot turns[CONNECTS_AT_ONCE + 3];
static struct connect_slot *const waiters = &turns[CONNECTS_AT_ONCE];

static int fill_the_line(void **state)
{
    (void)state;
    list_init(&line);
    for (size_t i = 0; i < CONNECTS_AT_ONCE + 3; i++) {
        turns[i] = (struct connect_slot){.endpoint = &first};
        list_init(&turns[i].link);
        assert_int_equal(connect_slot_take(&line, &turns[i]), i < CONNECTS_AT_ONCE);
    }
    return 0;
}

static void a_busy_address_holds_up_no_other(void **state)
{
    struct connect_slot other = {.endpoint = &second};

    (void)state;
    list_init(&other.link);
    assert_true(connect_slot_take(&line, &other));
    assert_null(connect_slot_end(&line, &other));
    assert_false(connect_slot_take(&line, &waiters[0]));
}

static void the_fewest_failures_go_first_and_then_the_longest_wait(void **state)
{
    (void)state;
    waiters[0].failures = 1;
    assert_ptr_equal(connect_slot_end(&line, &turns[0]), &waiters[1]);
    assert_true(connect_slot_take(&line, &waiters[1]));
    assert_ptr_equal(connect_slot_end(&line, &waiters[1]), &waiters[2]);
    assert_ptr_equal(connect_slot_end(&line, &waiters[2]), &waiters[0]);
    assert_null(connect_slot_end(&line, &waiters[0]));
    assert_true(connect_slot_take(&line, &turns[0]));
}

static void only_a_granted_turn_is_passed_on_and_only_once(void **state)
{
    (void)state;
    assert_null(connect_slot_end(&line, &waiters[0]));
    assert_ptr_equal(connect_slot_end(&line, &turns[0]), &waiters[1]);
    assert_null(connect_slot_end(&line, &turns[0]));
    assert_false(connect_slot_take(&line, &turns[0]));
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
