#include "agent/block/ublk_driver.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "agent/block/ublk_recovery.h"
#include "agent/runtime/files.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/thread.h"
#include "policy/units.h"

#define CONTROL_DEVICE "/dev/ublk-control"
#define COMMAND_GET_FEATURES 0x13
#define COMMAND_DELETE_ASYNC 0x14
#define COMMAND_UPDATE_SIZE 0x15
#define COMMAND_TRY_STOP 0x17
#define NO_DEVICE UINT32_MAX

#define TIMEOUT (60 * SEC)
/* For commands that may wait for a user of the device, and whose callers can go on without. */
#define SHORT_TIMEOUT (3 * SEC)

static int await_result(struct io_uring *ring, uint64_t timeout)
{
    uint64_t deadline = monotonic_now() + timeout;
    struct __kernel_timespec slice = {.tv_sec = 1};
    struct io_uring_cqe *cqe = NULL;
    int result;

    while (io_uring_wait_cqe_timeout(ring, &cqe, &slice) < 0 || !cqe)
        if (monotonic_now() >= deadline)
            return -ETIMEDOUT;
    result = cqe->res;
    io_uring_cqe_seen(ring, cqe);
    return result;
}

static int exchange(struct io_uring *ring, int fd, uint32_t opcode, unsigned number,
                    uint64_t argument, void *data, uint16_t size)
{
    bool is_short =
        opcode == DRIVER_ORDER(UBLK_CMD_DEL_DEV) || opcode == DRIVER_ORDER(COMMAND_TRY_STOP);
    /* Never freed after a timeout, since the driver may still write to it. */
    void *payload = malloc(size + 1U);
    struct ublksrv_ctrl_cmd header = {
        .dev_id = number,
        .queue_id = UINT16_MAX,
        .len = size,
        .addr = size ? (uintptr_t)payload : 0,
        .data = {argument},
    };
    struct io_uring_sqe *sqe = io_uring_get_sqe(ring);
    int result;

    if (!payload)
        return -ENOMEM;
    if (size)
        memcpy(payload, data, size);
    memset(sqe, 0, 2 * sizeof(*sqe));
    sqe->opcode = IORING_OP_URING_CMD;
    sqe->fd = fd;
    sqe->cmd_op = opcode;
    memcpy((char *)sqe + offsetof(struct io_uring_sqe, cmd), &header, sizeof(header));
    result = io_uring_submit(ring);
    if (result >= 0)
        result = await_result(ring, is_short ? SHORT_TIMEOUT : TIMEOUT);
    if (result == -ETIMEDOUT)
        return result; /* NOLINT(clang-analyzer-unix.Malloc) */
    if (size)
        memcpy(data, payload, size);
    free(payload);
    return result;
}

/* Returns the control device's descriptor. */
static int open_control(struct io_uring *ring)
{
    int fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC);
    int error;

    if (fd < 0)
        return -errno;
    error = io_uring_queue_init(2, ring, IORING_SETUP_SQE128);
    if (error == 0)
        return fd;
    close(fd);
    return error;
}

/* This interrupts a command that is overdue, so no other may follow that on the ring. */
static void close_control(struct io_uring *ring, int fd)
{
    io_uring_queue_exit(ring);
    close(fd);
}

static int run_with(uint32_t opcode, unsigned number, uint64_t argument, void *data, uint16_t size)
{
    struct io_uring ring = {0};
    int fd = open_control(&ring);
    int result;

    if (fd < 0)
        return fd;
    result = exchange(&ring, fd, opcode, number, argument, data, size);
    close_control(&ring, fd);
    return result;
}

/* Only the commands that make a device live read the process ID. */
static int run(uint32_t opcode, unsigned number, void *data, uint16_t size)
{
    return run_with(opcode, number, (uint32_t)getpid(), data, size);
}

int driver_get_features(uint64_t *ret_features)
{
    *ret_features = 0;
    return run(DRIVER_QUERY(COMMAND_GET_FEATURES), NO_DEVICE, ret_features, sizeof(*ret_features));
}

static int explain_no_permission(int error, struct cause *cause)
{
    return cause_set(cause, error,
                     "no permission to use " CONTROL_DEVICE ". Run as root, with CAP_SYS_ADMIN and "
                     "access to the ublk devices");
}

int driver_check(struct cause *cause)
{
    int fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC);
    struct utsname system = {0};
    uint64_t features;
    int error;

    if (fd < 0 && (errno == EACCES || errno == EPERM))
        return explain_no_permission(-errno, cause);
    if (fd < 0 && (errno == ENOENT || errno == ENODEV || errno == ENXIO))
        return cause_set(cause, -ENODEV,
                         "the ublk driver is not loaded: there is no " CONTROL_DEVICE ". Run "
                         "`modprobe ublk_drv`; if that fails, install linux-modules-extra-$(uname "
                         "-r) on Ubuntu, or boot a kernel with "
                         "CONFIG_BLK_DEV_UBLK, which RHEL 9 and its rebuilds lack");
    if (fd < 0)
        return cause_set(cause, -errno, "cannot open " CONTROL_DEVICE ": %m");
    close(fd);
    error = ring_check(cause);
    if (error)
        return error;

    error = driver_get_features(&features);
    if (error == -EPERM || error == -EACCES)
        return explain_no_permission(error, cause);
    if (error == -ENOMEM || error == -EMFILE || error == -ETIMEDOUT)
        return cause_set(cause, error, "cannot query the ublk driver: %s", strerror(-error));
    if (!error && (features & RECOVERY_FLAGS) == RECOVERY_FLAGS)
        return 0;
    uname(&system);
    return cause_set(cause, -EOPNOTSUPP,
                     "the ublk driver of kernel %s is too old. Boot " MINIMUM_KERNEL,
                     system.release);
}

int driver_add(struct ublksrv_ctrl_dev_info *info)
{
    info->dev_id = NO_DEVICE;
    return run(DRIVER_ORDER(UBLK_CMD_ADD_DEV), NO_DEVICE, info, sizeof(*info));
}

int driver_get_info(unsigned number, struct ublksrv_ctrl_dev_info *ret_info)
{
    *ret_info = (struct ublksrv_ctrl_dev_info){0};
    return run(DRIVER_QUERY(UBLK_CMD_GET_DEV_INFO), number, ret_info, sizeof(*ret_info));
}

/* Any other failure means that the device is gone, or is an unprivileged user's. */
static bool leaves_unknown(int error)
{
    return error == -ETIMEDOUT || error == -ENOMEM || error == -EMFILE || error == -ENFILE ||
           error == -EAGAIN || error == -ECANCELED;
}

/* On one ring, which costs far more to make than a query does. */
static int search_in(DIR *devices, device_test_fn *test, uint64_t argument,
                     struct ublksrv_ctrl_dev_info *ret_info, struct cause *cause)
{
    const struct dirent *entry;
    struct io_uring ring = {0};
    unsigned number;
    int fd = open_control(&ring);
    int error;

    if (fd < 0)
        return cause_set(cause, fd == -ENOENT ? -ENODEV : fd, "cannot query the ublk driver: %s",
                         strerror(-fd));
    error = cause_set(cause, -ENOENT, "the volume has no device");
    while (error == -ENOENT && (entry = readdir(devices))) {
        int result;

        if (!parse_numbered(entry->d_name, "ublkc", &number))
            continue;
        *ret_info = (struct ublksrv_ctrl_dev_info){0};
        result = exchange(&ring, fd, DRIVER_QUERY(UBLK_CMD_GET_DEV_INFO), number, 0, ret_info,
                          sizeof(*ret_info));
        if (result == 0 && device_is_ours(ret_info) && test(ret_info, argument))
            error = cause_set(cause, 0, "%s", "");
        /* Overlooking ours would export the data twice. */
        else if (leaves_unknown(result) || io_uring_sq_ready(&ring) > 0)
            error = driver_explain(cause, result, "query", number);
    }
    close_control(&ring, fd);
    return error;
}

int driver_search(device_test_fn *test, uint64_t argument, struct ublksrv_ctrl_dev_info *ret_info,
                  struct cause *cause)
{
    DIR *devices = opendir("/sys/class/ublk-char");
    int error;

    if (!devices)
        return cause_set(cause, -EIO, "cannot list /sys/class/ublk-char: %m. Mount sysfs");
    error = search_in(devices, test, argument, ret_info, cause);
    closedir(devices);
    return error;
}

int driver_get_params(unsigned number, struct ublk_params *ret_params)
{
    *ret_params = (struct ublk_params){.len = sizeof(*ret_params)};
    return run(DRIVER_QUERY(UBLK_CMD_GET_PARAMS), number, ret_params, sizeof(*ret_params));
}

int driver_set_params(unsigned number, struct ublk_params *params)
{
    params->len = sizeof(*params);
    return run(DRIVER_ORDER(UBLK_CMD_SET_PARAMS), number, params, sizeof(*params));
}

int driver_order(unsigned command, unsigned number)
{
    return run(DRIVER_ORDER(command), number, NULL, 0);
}

int driver_update_size(unsigned number, uint64_t bytes)
{
    return run_with(DRIVER_ORDER(COMMAND_UPDATE_SIZE), number, bytes >> SECTOR_SHIFT, NULL, 0);
}

int driver_try_stop(unsigned number)
{
    return driver_order(COMMAND_TRY_STOP, number);
}

int driver_delete(unsigned number)
{
    int error = run(DRIVER_QUERY(COMMAND_DELETE_ASYNC), number, NULL, 0);
    char path[64];

    if (!error || error == -ENODEV)
        return 0;
    /* Older kernels delete the device at once too, but then wait for its last user. */
    error = driver_order(UBLK_CMD_DEL_DEV, number);
    snprintf(path, sizeof(path), "/sys/class/ublk-char/ublkc%u", number);
    return error == -ETIMEDOUT && access(path, F_OK) < 0 ? 0 : error;
}

int driver_explain(struct cause *cause, int error, const char *action, unsigned number)
{
    return cause_set(cause, error, "cannot %s /dev/ublkb%u: %s. See the kernel's log", action,
                     number, strerror(-error));
}

/* A tag is this mark, which also versions the scheme, above 48 bits of the key's checksum. */
#define TAG_MARK UINT64_C(0x6e76)
#define TAG_MARK_SHIFT 48

uint64_t device_tag(const char *key)
{
    uint64_t checksum = crc64_ecma_refl(0, (const unsigned char *)key, strlen(key));

    return TAG_MARK << TAG_MARK_SHIFT | (checksum & ((UINT64_C(1) << TAG_MARK_SHIFT) - 1));
}

/* Any user can make an unprivileged device with any tag, so those are never ours. */
#define FLAG_UNPRIVILEGED (UINT64_C(1) << 5)

bool device_is_ours(const struct ublksrv_ctrl_dev_info *info)
{
    return info->ublksrv_flags >> TAG_MARK_SHIFT == TAG_MARK &&
           (info->flags & (RECOVERY_FLAGS | FLAG_UNPRIVILEGED)) == RECOVERY_FLAGS;
}

bool device_number_is_ours(unsigned number)
{
    struct ublksrv_ctrl_dev_info info;

    return driver_get_info(number, &info) == 0 && device_is_ours(&info);
}
