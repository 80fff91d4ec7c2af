/*
 * Whether a device is in use, from /sys and /proc alone. Opening it would be the direct way, but a
 * daemon killed inside that open or close can wait forever on I/O that only its successor, which
 * it then blocks, could serve.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/runtime/files.h"
#include "agent/runtime/mounts.h"
#include "agent/ublk/export.h"

#define PARTS_MAX 257

/* The disk, then its partitions. */
struct parts {
    dev_t numbers[PARTS_MAX];
    char names[PARTS_MAX][32];
    size_t count;
};

static const char *part_numbered(const struct parts *parts, dev_t number)
{
    for (size_t i = 0; i < parts->count; i++)
        if (parts->numbers[i] == number)
            return parts->names[i];
    return NULL;
}

/* Without asking the filesystem, which may be hung. */
static const char *part_at(const struct parts *parts, int directory, const char *path)
{
    struct statx status;

    if (statx(directory, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, STATX_TYPE, &status) < 0 ||
        !S_ISBLK(status.stx_mode))
        return NULL;
    return part_numbered(parts, makedev(status.stx_rdev_major, status.stx_rdev_minor));
}

static void add_part(struct parts *parts, const char *name)
{
    char line[32];

    if (parts->count == PARTS_MAX ||
        read_line(line, sizeof(line), "/sys/class/block/%s/dev", name) < 0)
        return;
    parts->numbers[parts->count] = parse_device_number(line);
    snprintf(parts->names[parts->count++], sizeof(parts->names[0]), "%s", name);
}

static void list_parts(struct parts *parts, unsigned number)
{
    char text[64];
    glob_t found;

    parts->count = 0;
    snprintf(text, sizeof(text), "ublkb%u", number);
    add_part(parts, text);
    list_paths(&found, "/sys/block/%s/%sp*", text, text);
    for (size_t i = 0; i < found.gl_pathc; i++)
        add_part(parts, basename(found.gl_pathv[i]));
    globfree(&found);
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
static int check_named_in(const struct parts *parts, const char *pattern, struct cause *cause)
{
    char path[PATH_MAX];
    const char *name;
    glob_t found;
    int error = 0;

    list_paths(&found, "%s", pattern);
    for (size_t i = 0; i < found.gl_pathc && !error; i++)
        if (read_line(path, sizeof(path), "%s", found.gl_pathv[i]) == 0 &&
            (name = part_at(parts, AT_FDCWD, path)))
            error = cause_set(cause, -EBUSY, "/dev/%s is used by the kernel (%s)", name,
                              found.gl_pathv[i]);
    globfree(&found);
    return error;
}

static int check_swap(const struct parts *parts, struct cause *cause)
{
    FILE *file = fopen("/proc/swaps", "re");
    const char *name = NULL;
    char line[PATH_MAX];

    if (!file)
        return 0;
    while (!name && fgets(line, sizeof(line), file))
        name = part_at(parts, AT_FDCWD, swap_path(line));
    fclose(file);
    return name ? cause_set(cause, -EBUSY, "/dev/%s is in use as swap", name) : 0;
}

static int check_mounts(const struct parts *parts, const char *process, struct cause *cause)
{
    struct mount_entry mount;
    char path[PATH_MAX];
    char *line = NULL;
    const char *name;
    size_t size = 0;
    int error = 0;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/%s/mountinfo", process);
    file = fopen(path, "re");
    if (!file)
        return 0;
    while (!error && getline(&line, &size, file) > 0)
        if (mount_parse(line, &mount) && (name = part_numbered(parts, mount.device)))
            error = cause_set(cause, -EBUSY, "/dev/%s is mounted on %.255s", name, mount.place);
    free(line);
    fclose(file);
    return error;
}

static int check_descriptors(const struct parts *parts, const char *process, struct cause *cause)
{
    char path[PATH_MAX], command[32];
    const struct dirent *entry;
    const char *name = NULL;
    bool hidden = false;
    DIR *directory;

    read_line(command, sizeof(command), "/proc/%s/comm", process);
    /* udev only looks, briefly, after each change. */
    if (strcmp(command, "(udev-worker)") == 0 || strcmp(command, "systemd-udevd") == 0)
        return 0;
    snprintf(path, sizeof(path), "/proc/%s/fd", process);
    directory = opendir(path);
    if (directory) {
        while (!name && !hidden && (entry = readdir(directory))) {
            if (readlinkat(dirfd(directory), entry->d_name, path, sizeof(path)) < 0)
                hidden = errno == EACCES;
            else
                name = part_at(parts, dirfd(directory), entry->d_name);
        }
        closedir(directory);
    } else {
        hidden = errno != ENOENT && errno != ESRCH;
    }
    if (name)
        return cause_set(cause, -EBUSY, "/dev/%s is open in process %s (%s)", name, process,
                         command);
    if (hidden)
        return cause_set(cause, -EBUSY,
                         "cannot tell whether process %s (%s) has /dev/%s open; that takes "
                         "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
                         process, command, parts->names[0]);
    return 0;
}

static int check_processes(const struct parts *parts, struct cause *cause)
{
    DIR *directory = opendir("/proc");
    const struct dirent *entry;
    ino_t checked = 0;
    int error = 0;

    if (!directory)
        return cause_set(cause, -EBUSY, "cannot tell whether /dev/%s is in use: /proc: %m",
                         parts->names[0]);
    while (!error && (entry = readdir(directory))) {
        struct stat namespace = {0};
        char path[PATH_MAX];
        unsigned pid;

        if (!parse_numbered(entry->d_name, "", &pid))
            continue;
        /* Runs of processes share their mounts. */
        snprintf(path, sizeof(path), "/proc/%u/ns/mnt", pid);
        if (stat(path, &namespace) < 0 || namespace.st_ino != checked)
            error = check_mounts(parts, entry->d_name, cause);
        checked = namespace.st_ino;
        if (!error)
            error = check_descriptors(parts, entry->d_name, cause);
    }
    closedir(directory);
    return error;
}

int export_check_unused(unsigned number, struct cause *cause)
{
    struct parts parts;
    int error;

    list_parts(&parts, number);
    if (parts.count == 0)
        return 0;
    error = check_mounts(&parts, "self", cause);
    for (size_t i = 0; i < parts.count && !error; i++)
        error = check_kernel_users(parts.names[i], cause);
    if (!error)
        error = check_swap(&parts, cause);
    if (!error)
        error = check_named_in(&parts, "/sys/block/loop*/loop/backing_file", cause);
    if (!error)
        error = check_named_in(
            &parts, "/sys/kernel/config/nvmet/subsystems/*/namespaces/*/device_path", cause);
    return error ? error : check_processes(&parts, cause);
}
