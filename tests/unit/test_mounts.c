#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>
#include <sys/sysmacros.h>

#include "agent/runtime/mounts.h"

static char mountinfo[] =
    "21 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw\n"
    "30 21 0:40 / /srv rw shared:7 master:2 - btrfs /dev/sdb rw,subvol=/\n"
    "31 30 0:41 / /srv/my\\040data rw - btrfs /dev/ublkb0 rw\n"
    "32 21 0:42 /a\\040-\\040b /back\\134040slash rw - btrfs /dev/disk/by-label/a\\011b rw\n"
    "33 21 0:43 / /hidden rw - btrfs /dev/sdc rw\n"
    "34 33 0:44 / /hidden rw - tmpfs  rw\n"
    "35 21 0:45 / /cut";

static void expect_source(const char *path, unsigned minor, const char *expected)
{
    FILE *list = fmemopen(mountinfo, strlen(mountinfo), "r");
    char source[PATH_MAX];

    assert_true(mount_source_of(list, path, makedev(0, minor), source));
    assert_string_equal(source, expected);
    fclose(list);
}

static void a_subvolume_belongs_to_the_nearest_mount(void **state)
{
    (void)state;
    expect_source("/srv", 99, "/dev/sdb");
    expect_source("/srv/image", 99, "/dev/sdb");
    expect_source("/srv2/image", 99, "/dev/sda2");
    expect_source("/hidden/image", 99, "");
    expect_source("/cut/image", 99, "/dev/sda2");
}

static void a_device_number_outranks_the_place(void **state)
{
    (void)state;
    expect_source("/srv/my data/image", 40, "/dev/sdb");
}

static void escapes_are_undone_once(void **state)
{
    char swap[] = "/dev/my\\040swap                          partition\t1024\t\t0\t\t-2\n";

    (void)state;
    expect_source("/srv/my data/image", 99, "/dev/ublkb0");
    expect_source("/back\\040slash/image", 99, "/dev/disk/by-label/a\tb");
    assert_string_equal(swap_path(swap), "/dev/my swap");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_subvolume_belongs_to_the_nearest_mount),
        cmocka_unit_test(a_device_number_outranks_the_place),
        cmocka_unit_test(escapes_are_undone_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
