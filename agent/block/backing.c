#include "agent/block/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/block/stack.h"

#define ALIGNMENT_MIN 512U
#define ALIGNMENT_MAX 4096U

static uint32_t file_alignment(int fd)
{
    struct statx status;
    uint32_t alignment = ALIGNMENT_MIN;
    void *block;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
        (status.stx_mask & STATX_DIOALIGN))
        return status.stx_dio_offset_align > alignment ? status.stx_dio_offset_align : alignment;
    /* The filesystem does not say, so find the smallest read that it takes. */
    block = aligned_alloc(ALIGNMENT_MAX, ALIGNMENT_MAX);
    if (!block)
        return ALIGNMENT_MAX;
    while (alignment < ALIGNMENT_MAX && pread(fd, block, alignment, 0) < 0 && errno == EINVAL)
        alignment *= 2;
    free(block);
    return alignment;
}

int backing_size(int fd, uint64_t *ret_size)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -errno;
    *ret_size = (uint64_t)status.st_size;
    return S_ISBLK(status.st_mode) && ioctl(fd, BLKGETSIZE64, ret_size) < 0 ? -errno : 0;
}

static int lock_file(int fd, const char *path, const char *role, struct cause *cause)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK)
        return cause_set(cause, -EBUSY,
                         "%s is locked by another volume or program. Stop that, or set `%s` to "
                         "another file",
                         path, role);
    return cause_set(cause, -errno, "cannot lock %s: %m. Put it on a local filesystem", path);
}

/* The kernel tells only whoever tries to take it, so a free one is held for an instant. */
static bool is_in_use(const struct backing *backing, const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | (backing->is_file ? 0 : O_EXCL));
    bool locked;

    if (fd < 0)
        return errno == EBUSY;
    locked = backing->is_file && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    close(fd);
    return locked;
}

static int prepare_file(struct backing *backing, const char *path, struct cause *cause)
{
    if (backing_size(backing->fd, &backing->size) < 0)
        return cause_set(cause, -errno, "cannot examine %s: %m", path);
    if (fcntl(backing->fd, F_SETFL, O_DIRECT) < 0 && errno != EINVAL)
        return cause_set(cause, -errno, "cannot use direct I/O on %s: %m", path);
    backing->alignment = file_alignment(backing->fd);
    return 0;
}

static int prepare_device(struct backing *backing, const char *path, const char *role,
                          struct cause *cause)
{
    int sector = 0, read_only = 0;

    if (backing_size(backing->fd, &backing->size) < 0 ||
        ioctl(backing->fd, BLKSSZGET, &sector) < 0 || ioctl(backing->fd, BLKROGET, &read_only) < 0)
        return cause_set(cause, -errno, "cannot examine %s: %m", path);
    if (read_only)
        return cause_set(cause, -EROFS,
                         "%s is read-only. Run `blockdev --setrw` on it, or set `%s` to another "
                         "device",
                         path, role);
    backing->alignment = (uint32_t)sector;
    return 0;
}

/* Only a writer takes it for itself. */
static int open_backing(const char *path, int flags, const char *role, struct backing *ret_backing,
                        struct cause *cause)
{
    bool exclusive = (flags & O_ACCMODE) == O_RDWR;
    struct backing backing = {.is_file = true};
    struct stat status;
    int error;

    if (stack_includes_nvpath(path))
        return cause_set(cause, -ELOOP,
                         "%s is, or lies on, an nvpath device, which could then wait for itself. "
                         "Set `%s` to a place on another disk",
                         path, role);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        if (!S_ISBLK(status.st_mode))
            return cause_set(cause, -ENOTBLK,
                             "%s is neither a block device nor a regular file. Correct `%s`", path,
                             role);
        backing.is_file = false;
        flags = (flags & ~O_CREAT) | O_DIRECT | (exclusive ? O_EXCL : 0);
    }
    backing.fd = open(path, flags | O_CLOEXEC | O_NOCTTY, 0600);
    if (backing.fd < 0 && errno == EBUSY)
        return cause_set(cause, -EBUSY,
                         "%s is mounted, or held by LVM, RAID, swap or another program. Unmount or "
                         "release it, or correct `%s`; `lsblk %s` shows what uses it",
                         path, role, path);
    if (backing.fd < 0)
        return cause_set(cause, -errno, "cannot open %s: %m. Check it and the setting `%s`", path,
                         role);
    backing.in_use = !exclusive && is_in_use(&backing, path);
    error = exclusive && backing.is_file ? lock_file(backing.fd, path, role, cause) : 0;
    if (!error)
        error = backing.is_file ? prepare_file(&backing, path, cause)
                                : prepare_device(&backing, path, role, cause);
    if (!error && backing.alignment > ALIGNMENT_MAX)
        error = cause_set(cause, -EINVAL,
                          "%s has blocks of %u bytes, and the most that nvpath can use is %u. Set "
                          "`%s` to another place",
                          path, backing.alignment, ALIGNMENT_MAX, role);
    if (error)
        close(backing.fd);
    else
        *ret_backing = backing;
    return error;
}

int backing_open(const char *path, int flags, const char *role, struct backing *ret_backing,
                 struct cause *cause)
{
    return open_backing(path, flags | O_RDWR, role, ret_backing, cause);
}

/* udev probes a device again when a writer closes it, but not a reader. */
int backing_look(const char *path, const char *role, struct backing *ret_backing,
                 struct cause *cause)
{
    return open_backing(path, O_RDONLY, role, ret_backing, cause);
}

bool is_open_as(const char *path, int fd)
{
    struct stat named;
    struct stat held;

    if (stat(path, &named) < 0 || fstat(fd, &held) < 0)
        return false;
    if (S_ISBLK(named.st_mode) && S_ISBLK(held.st_mode))
        return named.st_rdev == held.st_rdev;
    return named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}
