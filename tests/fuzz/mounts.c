/* The lists of mounts and swaps. The input has a name, a NUL, and the text of a list. */
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "agent/runtime/mounts.h"
#include "tests/fuzz/harness.h"

#define DEVICE makedev(259, 1048575)

/* As the kernel shows a name. Free it. */
static char *escaped(const char *name)
{
    struct capture text;

    capture_begin(&text);
    for (; *name; name++)
        fprintf(text.out, strchr(" \t\n\\#", *name) ? "\\%03o" : "%c", *name);
    capture_end(&text);
    return text.text;
}

static void require_name_survives(const char *name)
{
    struct mount_entry mount;
    char *shown = escaped(name);
    char *line;

    REQUIRE(asprintf(&line, "7 1 259:1048575 /%1$s /%1$s rw shared:1 - xfs %1$s rw\n", shown) > 0);
    REQUIRE_OF(mount_parse(line, &mount) && mount.device == DEVICE, shown);
    REQUIRE_OF(strcmp(mount.place + 1, name) == 0 && strcmp(mount.source, name) == 0, shown);
    free(line);
    REQUIRE(asprintf(&line, "%s partition\t1024\t0\t-2\n", shown) > 0);
    REQUIRE_OF(strcmp(swap_path(line), name) == 0, shown);
    free(line);
    free(shown);
}

void fuzz(struct input *input)
{
    struct input first = take_until(input, '\0');
    char *name = take_text(&first);
    char *text = take_text(input);
    FILE *list = fmemopen(text, strlen(text) + 1, "r");
    char source[PATH_MAX];

    require_name_survives(name);
    REQUIRE(list);
    if (mount_source_of(list, name, DEVICE, source))
        REQUIRE(strlen(source) < strlen(text));
    fclose(list);
    REQUIRE(swap_path(text) == text);
    free(text);
    free(name);
}

void write_seeds(void)
{
    seed_bytes("/srv/my data/image", sizeof("/srv/my data/image"));
    seed_text("21 1 8:2 / / rw,relatime shared:1 - ext4 /dev/sda2 rw\n"
              "31 21 0:41 / /srv/my\\040data rw - btrfs /dev/ublkb0 rw\n"
              "32 21 259:1048575 / /mnt rw - xfs /dev/ublkb1 rw\n");
    seed_end();
}
