/* Stopping and deleting a device, on a virtual clock, with a driver that answers only queries. */
#include <errno.h>
#include <fcntl.h>
#include <sanitizer/lsan_interface.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "agent/ublk/device.h"

/* Beyond the driver's range, so that no real device has it. */
#define NUMBER 4000000000U
#define SILENCE 1

static uint64_t now;
static int answer; /* to an order */
static struct io_uring_cqe completion;
static struct device device = {.info.number = NUMBER, .fd = -1};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...);
uint64_t __wrap_monotonic_now(void);
void __wrap_thread_sleep(uint64_t time);
int __wrap_io_uring_submit(struct io_uring *ring);
int __wrap_io_uring_wait_cqe_timeout(struct io_uring *ring, struct io_uring_cqe **ret_cqe,
                                     struct __kernel_timespec *timeout);

int __wrap_open(const char *path, int flags, ...)
{
    return __real_open(strcmp(path, "/dev/ublk-control") == 0 ? "/dev/null" : path, flags);
}

uint64_t __wrap_monotonic_now(void)
{
    return now;
}

void __wrap_thread_sleep(uint64_t time)
{
    now += time;
    assert_true(now < 3600 * SEC);
}

int __wrap_io_uring_submit(struct io_uring *ring)
{
    const struct io_uring_sqe *sqe = ring->sq.sqes;
    struct ublksrv_ctrl_cmd header;

    memcpy(&header, (const char *)sqe + offsetof(struct io_uring_sqe, cmd), sizeof(header));
    completion.res = answer;
    if (sqe->cmd_op == DRIVER_QUERY(UBLK_CMD_GET_DEV_INFO)) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        *(struct ublksrv_ctrl_dev_info *)(uintptr_t)header.addr =
            (struct ublksrv_ctrl_dev_info){.state = UBLK_S_DEV_LIVE,
                                           .flags = RECOVERY_FLAGS | FLAG_SAFE_STOP_DEV,
                                           .ublksrv_flags = device.tag};
        completion.res = 0;
    }
    return 1;
}

int __wrap_io_uring_wait_cqe_timeout(struct io_uring *ring, struct io_uring_cqe **ret_cqe,
                                     struct __kernel_timespec *timeout)
{
    (void)ring;
    if (completion.res != SILENCE) {
        *ret_cqe = &completion;
        return 0;
    }
    __wrap_thread_sleep((uint64_t)timeout->tv_sec * SEC);
    return -ETIME;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void driver_answers(int result)
{
    device.tag = device_tag("volume");
    answer = result;
    now = 0;
}

static void a_stop_times_out(void **state)
{
    struct cause cause;

    (void)state;
    driver_answers(SILENCE);
    assert_int_equal(device_stop(&device, &cause), -ETIMEDOUT);
    assert_non_null(strstr(cause.text, "cannot stop"));
    assert_int_equal(now, 60 * SEC);
}

static void a_deletion_does_not_wait_for_the_last_user(void **state)
{
    struct cause cause;

    (void)state;
    driver_answers(SILENCE);
    assert_int_equal(device_delete(&device, &cause), 0); /* as it is not in sysfs */
    assert_int_equal(now, 63 * SEC);
}

static void a_safe_stop_that_hangs_is_left_to_the_removal(void **state)
{
    struct cause cause;

    (void)state;
    driver_answers(SILENCE);
    assert_int_equal(export_stop_if_unused(NUMBER, &cause), 0);
    assert_int_equal(now, 3 * SEC);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_times_out),
        cmocka_unit_test(a_deletion_does_not_wait_for_the_last_user),
        cmocka_unit_test(a_safe_stop_that_hangs_is_left_to_the_removal),
    };

    __lsan_disable(); /* an overdue command's memory is left to the driver */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
