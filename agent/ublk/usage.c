/*
 * Whether a device is in use, from /sys and /proc alone. Opening it would be the direct way, but a
 * daemon killed inside that open or close can wait forever on I/O that only its successor, which
 * it then blocks, could serve.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/block/sysfs.h"
#include "agent/block/ublk_driver.h"
#include "agent/runtime/files.h"
#include "agent/runtime/mounts.h"
#include "agent/runtime/thread.h"
#include "agent/ublk/export.h"

/* For a brief opener, such as udev, to finish. */
#define CLOSE_TIMEOUT (2 * SEC)
#define RETRY_INTERVAL (50 * MSEC)

/* Whether some process uses a disk. It leaves its list once one is found. */
struct inquiry {
    struct link link;
    const char *disk;
    struct cause cause;
};

/* Whether `name` is the disk's, or that of one of its partitions. */
static bool is_part(const char *disk, const char *name)
{
    size_t length = strlen(disk);

    return strncmp(name, disk, length) == 0 && (name[length] == '\0' || name[length] == 'p');
}

/* The name of the block device at `path`, or none. Does not ask the filesystem, which may hang. */
static struct phrase device_at(int directory, const char *path)
{
    struct statx status;

    if (statx(directory, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_TYPE, &status) < 0 ||
        !S_ISBLK(status.stx_mode))
        return (struct phrase){""};
    return block_name(makedev(status.stx_rdev_major, status.stx_rdev_minor));
}

/* The filesystems' own entries also show a mount that was detached lazily. */
static int check_kernel_users(const char *name, struct cause *cause)
{
    glob_t found;
    int error = 0;

    if (list_paths(&found, "/sys/class/block/%s/holders/*", name))
        error =
            cause_set(cause, -EBUSY, "/dev/%s is held by %s", name, basename(found.gl_pathv[0]));
    else if (list_paths(&found, "/sys/fs/*/%s", name) ||
             list_paths(&found, "/sys/fs/btrfs/*/devices/%s", name))
        error = cause_set(cause, -EBUSY, "/dev/%s has a mounted filesystem (%s)", name,
                          found.gl_pathv[0]);
    globfree(&found);
    return error;
}

/* Attributes that name a device which the kernel has opened without becoming its holder. */
static int check_named_in(const char *disk, const char *pattern, struct cause *cause)
{
    char path[PATH_MAX];
    glob_t found;
    int error = 0;

    list_paths(&found, "%s", pattern);
    for (size_t i = 0; i < found.gl_pathc && !error; i++) {
        read_line(path, sizeof(path), "%s", found.gl_pathv[i]);

        struct phrase name = device_at(AT_FDCWD, path);

        if (is_part(disk, name.text))
            error = cause_set(cause, -EBUSY, "/dev/%s is used by the kernel (%s)", name.text,
                              found.gl_pathv[i]);
    }
    globfree(&found);
    return error;
}

static int check_swap(const char *disk, struct cause *cause)
{
    FILE *file = fopen("/proc/swaps", "re");
    struct phrase name = {""};
    char line[PATH_MAX];

    if (!file)
        return 0;
    while (!is_part(disk, name.text) && fgets(line, sizeof(line), file))
        name = device_at(AT_FDCWD, swap_path(line));
    fclose(file);
    if (is_part(disk, name.text))
        return cause_set(cause, -EBUSY, "/dev/%s is in use as swap", name.text);
    return 0;
}

/* Takes one inquiry about the block device `name` off the list. There can be several. */
static struct inquiry *take_inquiry(struct link *inquiries, const char *name)
{
    list_each (struct inquiry, inquiry, inquiries) {
        if (is_part(inquiry->disk, name)) {
            list_remove(&inquiry->link);
            return inquiry;
        }
    }
    return NULL;
}

static void search_mounts(struct link *inquiries, const char *process)
{
    FILE *file = fopen(phrase("/proc/%s/mountinfo", process).text, "re");
    struct mount_entry mount;
    char *line = NULL;
    size_t size = 0;

    if (!file)
        return;
    while (!list_empty(inquiries) && getline(&line, &size, file) > 0) {
        if (!mount_parse(line, &mount) || major(mount.device) == 0)
            continue;

        struct phrase name = block_name(mount.device);

        for (struct inquiry *inquiry; (inquiry = take_inquiry(inquiries, name.text));)
            cause_set(&inquiry->cause, -EBUSY, "/dev/%s is mounted on %.255s", name.text,
                      mount.place);
    }
    free(line);
    fclose(file);
}

static void search_descriptors(struct link *inquiries, const char *process, bool udev_counts)
{
    char path[PATH_MAX], command[32];
    const struct dirent *entry;
    bool hidden = false;
    DIR *directory;

    read_line(command, sizeof(command), "/proc/%s/comm", process);
    /* udev only looks, briefly, after each change. */
    if (!udev_counts &&
        (strcmp(command, "(udev-worker)") == 0 || strcmp(command, "systemd-udevd") == 0))
        return;
    directory = opendir(phrase("/proc/%s/fd", process).text);
    if (!directory)
        hidden = errno != ENOENT && errno != ESRCH;
    while (directory && !list_empty(inquiries) && !hidden && (entry = readdir(directory))) {
        if (readlinkat(dirfd(directory), entry->d_name, path, sizeof(path)) < 0) {
            hidden = errno == EACCES;
            continue;
        }

        struct phrase name = device_at(dirfd(directory), entry->d_name);

        for (struct inquiry *inquiry; (inquiry = take_inquiry(inquiries, name.text));)
            cause_set(&inquiry->cause, -EBUSY, "/dev/%s is open in process %s (%s)", name.text,
                      process, command);
    }
    if (directory)
        closedir(directory);
    if (!hidden)
        return;
    list_drain (struct inquiry, inquiry, inquiries)
        cause_set(&inquiry->cause, -EBUSY,
                  "cannot tell whether process %s (%s) has /dev/%s open; that takes "
                  "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
                  process, command, inquiry->disk);
}

static void search_processes(struct link *inquiries, bool udev_counts)
{
    DIR *directory = opendir("/proc");
    const struct dirent *entry;
    ino_t checked = 0;

    if (!directory) {
        int error = errno;

        list_drain (struct inquiry, inquiry, inquiries)
            cause_set(&inquiry->cause, -EBUSY, "cannot tell whether /dev/%s is in use: /proc: %s",
                      inquiry->disk, strerror(error));
        return;
    }
    while (!list_empty(inquiries) && (entry = readdir(directory))) {
        struct stat namespace = {0};
        unsigned pid;

        if (!parse_numbered(entry->d_name, "", &pid))
            continue;
        /* Runs of processes share their mounts. */
        if (stat(phrase("/proc/%u/ns/mnt", pid).text, &namespace) < 0 ||
            namespace.st_ino != checked)
            search_mounts(inquiries, entry->d_name);
        checked = namespace.st_ino;
        search_descriptors(inquiries, entry->d_name, udev_counts);
    }
    closedir(directory);
}

static int conclude(const struct inquiry *inquiry, struct cause *cause)
{
    if (inquiry->cause.error)
        *cause = inquiry->cause;
    return inquiry->cause.error;
}

static int check_own_mounts(const char *disk, struct cause *cause)
{
    struct inquiry inquiry = {.disk = disk};
    struct link alone;

    list_init(&alone);
    list_append(&alone, &inquiry.link);
    search_mounts(&alone, "self");
    return conclude(&inquiry, cause);
}

/*
 * A stop asks about every volume at once, and each volume adds descriptors to look through. So one
 * search answers all who asked before it began.
 */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t one_ended;
    struct link waiting;
    uint64_t begun, ended;
} searches = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .one_ended = PTHREAD_COND_INITIALIZER,
    .waiting = {&searches.waiting, &searches.waiting},
};

static int check_processes(const char *disk, struct cause *cause)
{
    struct inquiry inquiry = {.disk = disk};
    struct link batch;
    uint64_t turn;

    pthread_mutex_lock(&searches.lock);
    list_append(&searches.waiting, &inquiry.link);
    turn = searches.begun + 1;
    while (searches.ended < turn && searches.begun > searches.ended)
        pthread_cond_wait(&searches.one_ended, &searches.lock);
    if (searches.ended < turn) {
        searches.begun++;
        list_take_all(&batch, &searches.waiting);
        pthread_mutex_unlock(&searches.lock);
        search_processes(&batch, false);
        pthread_mutex_lock(&searches.lock);
        searches.ended++;
        pthread_cond_broadcast(&searches.one_ended);
    }
    pthread_mutex_unlock(&searches.lock);
    return conclude(&inquiry, cause);
}

/* Counting udev too. */
static bool is_open_in_a_process(unsigned number)
{
    struct phrase disk = phrase("ublkb%u", number);
    struct inquiry inquiry = {.disk = disk.text};
    struct link alone;

    list_init(&alone);
    list_append(&alone, &inquiry.link);
    search_processes(&alone, true);
    return inquiry.cause.error != 0;
}

int export_check_unused(unsigned number, struct cause *cause)
{
    char disk[32];
    glob_t partitions;
    int error;

    snprintf(disk, sizeof(disk), "ublkb%u", number);
    if (access(phrase("/sys/block/%s", disk).text, F_OK) < 0)
        return 0;
    error = check_own_mounts(disk, cause);
    if (!error)
        error = check_kernel_users(disk, cause);
    list_paths(&partitions, "/sys/block/%s/%sp*", disk, disk);
    for (size_t i = 0; i < partitions.gl_pathc && !error; i++)
        error = check_kernel_users(basename(partitions.gl_pathv[i]), cause);
    globfree(&partitions);
    if (!error)
        error = check_swap(disk, cause);
    if (!error)
        error = check_named_in(disk, "/sys/block/loop*/loop/backing_file", cause);
    if (!error)
        error = check_named_in(
            disk, "/sys/kernel/config/nvmet/subsystems/*/namespaces/*/device_path", cause);
    return error ? error : check_processes(disk, cause);
}

static bool can_stop_safely(unsigned number)
{
    struct ublksrv_ctrl_dev_info info;

    return driver_get_info(number, &info) == 0 && device_is_ours(&info) &&
           info.state == UBLK_S_DEV_LIVE && (info.flags & FLAG_SAFE_STOP_DEV);
}

int export_stop_if_unused(unsigned number, struct cause *cause)
{
    uint64_t deadline = monotonic_now() + CLOSE_TIMEOUT;
    int error;

    /* Any other failure is left to the removal that follows. */
    while (!(error = export_check_unused(number, cause)) && can_stop_safely(number) &&
           driver_try_stop(number) == -EBUSY) {
        /* udev may be waiting for a path, and must not keep the device for that. */
        if (monotonic_now() >= deadline)
            return is_open_in_a_process(number)
                       ? 0
                       : cause_set(cause, -EBUSY,
                                   "/dev/ublkb%u is open, in the kernel or in a process "
                                   "that nvpathd cannot see",
                                   number);
        thread_sleep(RETRY_INTERVAL);
    }
    return error;
}
