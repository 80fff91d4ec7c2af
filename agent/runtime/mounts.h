/*
 * The kernel's lists of mounts and swaps. libmount is not used, because it may probe disks to name
 * the root device, and an nvpath device must not be opened.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

struct mount_entry {
    dev_t device;
    const char *place;
    const char *source;
};

/* These two take a line of mountinfo or of /proc/swaps apart in place, and undo its escapes. */
bool mount_parse(char *line, struct mount_entry *ret_mount);
const char *swap_path(char *line);

/* What was mounted to give `path`, which is resolved and has this device number. Blocks. */
bool mount_source_of(FILE *mountinfo, const char *path, dev_t device, char source[PATH_MAX]);
