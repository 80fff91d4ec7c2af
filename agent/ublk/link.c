#include "agent/ublk/link.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
#include "agent/runtime/uevent.h"
#include "agent/ublk/export.h"

#define TARGET_PREFIX "../ublkb"
/* Followed by the disk's sequence number, which unlike its name is never given out again. */
#define PROPERTIES_PREFIX ".ublkb%u-"

static bool is_plain_name(const char *name)
{
    return name[0] && name[0] != '.' && !strchr(name, '/') && strlen(name) <= NAME_MAX;
}

int link_read(const char *name, unsigned *ret_number)
{
    char path[PATH_MAX], target[64] = "";

    snprintf(path, sizeof(path), EXPORT_LINK_DIRECTORY "/%s", name);
    if (!is_plain_name(name) || readlink(path, target, sizeof(target) - 1) < 0)
        return -ENOENT;
    return parse_numbered(target, TARGET_PREFIX, ret_number) ? 0 : -ENOENT;
}

void links_remove(unsigned number, const char *keep)
{
    DIR *directory = opendir(EXPORT_LINK_DIRECTORY);
    const struct dirent *entry;
    char properties[32];
    unsigned linked;

    if (!directory)
        return;
    snprintf(properties, sizeof(properties), PROPERTIES_PREFIX, number);
    while ((entry = readdir(directory))) {
        bool is_link = link_read(entry->d_name, &linked) == 0 && linked == number;

        if (is_link ? !keep || strcmp(entry->d_name, keep) != 0
                    : !keep && strncmp(entry->d_name, properties, strlen(properties)) == 0)
            unlinkat(dirfd(directory), entry->d_name, 0);
    }
    closedir(directory);
}

/* For 63-nvpath.rules: systemd knows a device only by the names that udev gives it. */
static int tell_udev(const char *name, unsigned number)
{
    char sequence[32], path[96], line[NAME_MAX + 32];
    int error = read_line(sequence, sizeof(sequence), "/sys/block/ublkb%u/diskseq", number);
    struct cause ignored; /* the caller has the remedy */

    if (error < 0)
        return error;
    snprintf(path, sizeof(path), EXPORT_LINK_DIRECTORY "/" PROPERTIES_PREFIX "%s", number,
             sequence);
    snprintf(line, sizeof(line), "NVPATH_VOLUME=%s\n", name);
    error = file_replace(path, line, strlen(line), &ignored);
    snprintf(path, sizeof(path), "/dev/ublkb%u", number);
    uevent_send_change(path);
    return error;
}

int link_make(const char *name, unsigned number, struct cause *cause)
{
    char path[PATH_MAX], draft[64], target[32];
    int error;

    if (!is_plain_name(name))
        return cause_set(cause, -EINVAL, "\"%s\" cannot name a device. Rename the volume", name);
    snprintf(path, sizeof(path), EXPORT_LINK_DIRECTORY "/%s", name);
    snprintf(draft, sizeof(draft), EXPORT_LINK_DIRECTORY "/.new%u", number);
    snprintf(target, sizeof(target), TARGET_PREFIX "%u", number);
    if (mkdir(EXPORT_LINK_DIRECTORY, 0755) == 0)
        chmod(EXPORT_LINK_DIRECTORY, 0755); /* whatever the umask */
    unlink(draft);
    /* By renaming, so that the name is never missing during a recovery. */
    if (symlink(target, draft) < 0 || rename(draft, path) < 0) {
        error = cause_set(cause, -errno,
                          "cannot make the link %s: %m. Check that " EXPORT_LINK_DIRECTORY
                          " is a writable directory",
                          path);
        unlink(draft);
        return error;
    }
    links_remove(number, name);
    error = tell_udev(name, number);
    if (error < 0)
        return cause_set(cause, error,
                         "cannot name the device for udev: %s. Check that " EXPORT_LINK_DIRECTORY
                         " is a writable directory",
                         strerror(-error));
    return 0;
}
