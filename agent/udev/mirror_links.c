#include "agent/udev/mirror_links.h"

#include <string.h>

#define DEV_PREFIX "/dev/"

/* Steps to the next word. Returns its length, which is 0 at the end. */
static size_t next_word(const char **at)
{
    *at += strspn(*at, " ");
    return strcspn(*at, " ");
}

bool has_link(const char *links, const char *link)
{
    for (size_t length; (length = next_word(&links)) > 0; links += length)
        if (length == strlen(link) && memcmp(links, link, length) == 0)
            return true;
    return false;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool comes_from_data(const char *link, enum mirror_role role)
{
    return starts_with(link, "disk/by-uuid/") || starts_with(link, "disk/by-label/") ||
           starts_with(link, "disk/by-id/lvm-pv-uuid-") ||
           (role == INSIDE_MIRROR &&
            (starts_with(link, "disk/by-partuuid/") || starts_with(link, "disk/by-partlabel/")));
}

void print_safe_links(FILE *output, const char *links, enum mirror_role role)
{
    const char *gap = "";

    for (size_t length; (length = next_word(&links)) > 0; links += length) {
        size_t skipped = starts_with(links, DEV_PREFIX) ? strlen(DEV_PREFIX) : 0;

        if (comes_from_data(links + skipped, role))
            continue;
        fprintf(output, "%s%.*s", gap, (int)(length - skipped), links + skipped);
        gap = " ";
    }
    fputc('\n', output);
}
