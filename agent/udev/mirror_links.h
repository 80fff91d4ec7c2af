/* Which of a mirror's links in /dev/disk may stay. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

enum mirror_role {
    NOT_A_MIRROR,
    IS_MIRROR,
    INSIDE_MIRROR, /* a partition of one */
};

/* `links` are separated by spaces, as udev gives them. */
bool has_link(const char *links, const char *link);

/* Prints, relative to /dev, those of `links` that do not come from the data on a mirror. */
void print_safe_links(FILE *output, const char *links, enum mirror_role role);
