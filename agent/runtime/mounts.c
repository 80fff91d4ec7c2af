#include "agent/runtime/mounts.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "agent/runtime/files.h"

/* The kernel writes a blank or a backslash in a name as a backslash and three octal digits. */
static const char *unescape(char *name)
{
    char *to = name;

    for (const char *from = name; *from; to++) {
        if (from[0] == '\\' && from[1] <= '3' && strspn(from + 1, "01234567") >= 3) {
            *to = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 4;
        } else {
            *to = *from++;
        }
    }
    *to = '\0';
    return name;
}

static char *field_after(char **rest, unsigned skipped)
{
    while (skipped--)
        strsep(rest, " ");
    return strsep(rest, " \n");
}

bool mount_parse(char *line, struct mount_entry *ret_mount)
{
    const char *number = field_after(&line, 2);
    char *place = field_after(&line, 1);
    char *filesystem = line ? strstr(line, " - ") : NULL;
    char *source = field_after(&filesystem, 3);

    if (!source)
        return false;
    *ret_mount =
        (struct mount_entry){parse_device_number(number), unescape(place), unescape(source)};
    return true;
}

const char *swap_path(char *line)
{
    return unescape(strsep(&line, " \t\n"));
}

/* Higher is better, and 0 is no match. A subvolume has a number of its own, so places count too. */
static size_t closeness(const struct mount_entry *mount, const char *path, dev_t device)
{
    size_t length = strlen(mount->place);

    if (mount->device == device)
        return SIZE_MAX;
    if (strncmp(path, mount->place, length) != 0)
        return 0;
    return length == 1 || path[length] == '\0' || path[length] == '/' ? length : 0;
}

bool mount_source_of(FILE *mountinfo, const char *path, dev_t device, char source[PATH_MAX])
{
    size_t size = 0, best = 0;
    struct mount_entry mount;
    char *line = NULL;

    while (getline(&line, &size, mountinfo) > 0) {
        size_t fit = mount_parse(line, &mount) ? closeness(&mount, path, device) : 0;

        /* Of two mounts in one place, the later hides the earlier. */
        if (fit > 0 && fit >= best) {
            best = fit;
            snprintf(source, PATH_MAX, "%s", mount.source);
        }
    }
    free(line);
    return best > 0;
}
