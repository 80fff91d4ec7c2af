#include "agent/ublk/link.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/block/sysfs.h"
#include "agent/runtime/files.h"
#include "agent/runtime/saved_file.h"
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
    struct phrase path = phrase(EXPORT_LINK_DIRECTORY "/%s", name);
    char target[64] = "";

    if (!is_plain_name(name) || readlink(path.text, target, sizeof(target) - 1) < 0)
        return -ENOENT;
    return parse_numbered(target, TARGET_PREFIX, ret_number) ? 0 : -ENOENT;
}

void links_remove(unsigned number, const char *keep)
{
    DIR *directory = opendir(EXPORT_LINK_DIRECTORY);
    const struct dirent *entry;
    struct phrase properties = phrase(PROPERTIES_PREFIX "*", number);
    unsigned linked;

    if (!directory)
        return;
    while ((entry = readdir(directory))) {
        bool is_link = link_read(entry->d_name, &linked) == 0 && linked == number;

        if (is_link ? !keep || strcmp(entry->d_name, keep) != 0
                    : !keep && fnmatch(properties.text, entry->d_name, 0) == 0)
            unlinkat(dirfd(directory), entry->d_name, 0);
    }
    closedir(directory);
}

/* For 63-nvpath.rules: systemd knows a device only by the names that udev gives it. */
static int tell_udev(const char *name, const char *wwn, unsigned number)
{
    char sequence[32];
    int error = read_line(sequence, sizeof(sequence), "/sys/block/ublkb%u/diskseq", number);
    struct phrase path = phrase(EXPORT_LINK_DIRECTORY "/" PROPERTIES_PREFIX "%s", number, sequence);
    struct phrase line =
        phrase(*wwn ? "NVPATH_VOLUME=%s\nID_WWN=%s\n" : "NVPATH_VOLUME=%s\n", name, wwn);
    struct cause ignored; /* the caller has the remedy */

    if (error < 0)
        return error;
    error = file_replace(path.text, line.text, strlen(line.text), &ignored);
    uevent_send_change(phrase("/dev/ublkb%u", number).text);
    return error;
}

int link_make(const char *name, const char *wwn, unsigned number, struct cause *cause)
{
    struct phrase path = phrase(EXPORT_LINK_DIRECTORY "/%s", name);
    struct phrase draft = phrase(EXPORT_LINK_DIRECTORY "/.new%u", number);
    int error;

    if (!is_plain_name(name))
        return cause_set(cause, -EINVAL, "\"%s\" cannot name a device. Rename the volume", name);
    if (mkdir(EXPORT_LINK_DIRECTORY, 0755) == 0)
        chmod(EXPORT_LINK_DIRECTORY, 0755); /* whatever the umask */
    unlink(draft.text);
    /* By renaming, so that the name is never missing during a recovery. */
    if (symlink(phrase(TARGET_PREFIX "%u", number).text, draft.text) < 0 ||
        rename(draft.text, path.text) < 0) {
        error = cause_set(cause, -errno,
                          "cannot make the link %s: %m. Check that " EXPORT_LINK_DIRECTORY
                          " is a writable directory",
                          path.text);
        unlink(draft.text);
        return error;
    }
    links_remove(number, name);
    error = tell_udev(name, wwn, number);
    if (error < 0)
        return cause_set(cause, error,
                         "cannot name the device for udev: %s. Check that " EXPORT_LINK_DIRECTORY
                         " is a writable directory",
                         strerror(-error));
    return 0;
}
