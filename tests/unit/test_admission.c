/* Which controllers a remote accepts, and the limits that it takes from them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "fabric/multipath/internal.h"

static struct remote remote;
static const struct controller_info usual = {
    .id.uuid = {1},
    .size = GIB,
    .block_size = 512,
    .max_transfer = MIB,
    .max_zero = 8 * MIB,
    .max_discard = 8 * MIB,
};

static int admit_usual(void **state)
{
    struct cause cause;

    (void)state;
    memset(&remote, 0, sizeof(remote));
    list_init(&remote.paths);
    return remote_admit(&remote, &usual, &cause);
}

static void limits_are_the_minimum_over_paths(void **state)
{
    struct controller_info small = usual;
    struct cause cause;

    (void)state;
    assert_int_equal(remote_disk(&remote)->max_transfer, usual.max_transfer);
    small.max_transfer = 32 * KIB;
    small.max_zero = MIB;
    small.max_discard = 0;
    assert_int_equal(remote_admit(&remote, &small, &cause), 0);
    assert_int_equal(remote_admit(&remote, &usual, &cause), 0);
    assert_int_equal(remote_disk(&remote)->max_transfer, 32 * KIB);
    assert_int_equal(remote_disk(&remote)->max_zero, MIB);
    assert_int_equal(remote_disk(&remote)->max_discard, 0);
}

static void expect_refusal(const struct controller_info *info, const char *words)
{
    struct cause cause;

    assert_true(remote_admit(&remote, info, &cause) < 0);
    assert_non_null(strstr(cause.text, words));
}

static void a_bound_disk_may_only_grow(void **state)
{
    struct controller_info info = usual;
    struct cause cause;

    (void)state;
    remote_bind(&remote, remote_disk(&remote));
    info.size = 2 * GIB;
    assert_int_equal(remote_admit(&remote, &info, &cause), 0);
    info.max_zero = 0;
    info.max_discard = 0;
    assert_int_equal(remote_admit(&remote, &info, &cause), 0);
    info.size = GIB - 512;
    expect_refusal(&info, "shrunk");
    info = usual;
    info.block_size = 4096;
    expect_refusal(&info, "4096-byte blocks");
    info = usual;
    info.id.uuid[0] = 2;
    expect_refusal(&info, "another disk");
    info = usual;
    info.max_transfer = 64 * KIB;
    expect_refusal(&info, "smaller transfers");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(limits_are_the_minimum_over_paths, admit_usual),
        cmocka_unit_test_setup(a_bound_disk_may_only_grow, admit_usual),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
