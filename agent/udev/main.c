/*
 * nvpath-udev DEVICE, for 63-nvpath.rules. If DEVICE is a member disk or a partition of one, it
 * prints the links that DEVICE may keep and exits with 0.
 *
 * nvpath-udev --hold DEVICE, in an initramfs. Keeps DEVICE busy until the initramfs is deleted.
 */
#include <fcntl.h>
#include <libudev.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/config/config.h"
#include "agent/state/mirror_record.h"
#include "agent/udev/members.h"
#include "agent/udev/mirror_links.h"

#define EXIT_USAGE 2
#define HOLD_CHECK_MICROSECONDS 50000

/* `path` may be NULL, or a copy's name. */
static bool leads_to(const char *path, const char *links, dev_t number)
{
    struct stat status;

    return path && !mirror_copy_name(path) &&
           (has_link(links, path) ||
            (stat(path, &status) == 0 && S_ISBLK(status.st_mode) && status.st_rdev == number));
}

static bool is_configured(const char *links, dev_t number)
{
    struct config *config;
    struct cause ignored; /* nvpathd reports it */
    bool found = false;

    if (config_load(NULL, &config, &ignored) < 0)
        return false;
    for (size_t i = 0; i < config->volume_count && !found; i++)
        found = leads_to(config->volumes[i].mirror, links, number) ||
                leads_to(config->volumes[i].storage.device, links, number);
    config_free(config);
    return found;
}

/* As on a host that does not keep its /etc, before /var is mounted. */
static bool members_are_unknown(void)
{
    return access(MEMBERS_FILE, F_OK) < 0 && access(DEFAULT_STATE_DIR "/" STATE_VOLUMES, F_OK) < 0;
}

static bool is_hidden(json_object *members, const char *path, const char *links, dev_t number)
{
    char id[LOCAL_ID_SIZE];

    if (members_are_unknown())
        return is_configured(links, number);
    return json_object_array_length(members) > 0 && disk_id_at(path, id) &&
           members_hide(members, id);
}

static bool parent_is_hidden(json_object *members, dev_t number)
{
    struct udev *udev = udev_new();
    struct udev_device *device = udev_device_new_from_devnum(udev, 'b', number);
    struct udev_device *parent =
        device ? udev_device_get_parent_with_subsystem_devtype(device, "block", "disk") : NULL;
    const char *node = parent ? udev_device_get_devnode(parent) : NULL;
    /* The disk's event comes before its partitions', so its links exist by now. */
    bool found = node && is_hidden(members, node, "", udev_device_get_devnum(parent));

    udev_device_unref(device);
    udev_unref(udev);
    return found;
}

static enum mirror_role role_of(const char *path, const char *links, dev_t number)
{
    json_object *members = members_current(&system_member_files);
    enum mirror_role role = NOT_A_MIRROR;

    if (is_hidden(members, path, links, number))
        role = IS_MIRROR;
    else if (parent_is_hidden(members, number))
        role = INSIDE_MIRROR;
    json_object_put(members);
    return role;
}

/* If it is busy already, so much the better: a disk's holder covers its partitions too. */
static int hold(const char *path, const char *program)
{
    if (open(path, O_RDONLY | O_EXCL | O_CLOEXEC) < 0)
        return EXIT_SUCCESS;
    if (daemon(0, 0) < 0)
        return EXIT_FAILURE;
    while (access(program, F_OK) == 0)
        usleep(HOLD_CHECK_MICROSECONDS);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    bool holding = argc == 3 && strcmp(argv[1], "--hold") == 0;
    const char *links = getenv("DEVLINKS");
    enum mirror_role role;
    struct stat status;

    if ((argc != 2 && !holding) || stat(argv[argc - 1], &status) < 0 || !S_ISBLK(status.st_mode)) {
        fputs("Usage: nvpath-udev [--hold] BLOCK-DEVICE\nIt is meant to be run by udev.\n", stderr);
        return EXIT_USAGE;
    }
    if (holding)
        return hold(argv[2], argv[0]);
    if (!links)
        links = "";
    role = role_of(argv[1], links, status.st_rdev);
    if (role == NOT_A_MIRROR)
        return EXIT_FAILURE;
    print_safe_links(stdout, links, role);
    return EXIT_SUCCESS;
}
