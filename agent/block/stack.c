#include "agent/block/stack.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "agent/block/sysfs.h"
#include "agent/block/ublk_driver.h"
#include "agent/runtime/files.h"
#include "agent/runtime/mounts.h"

#define DEPTH_MAX 16

/* A block device has no inode. */
struct layer {
    dev_t device;
    ino_t inode;
};

/* Each search below is for the layer `wanted`, or for any nvpath device if that is NULL. */
static bool search_from(const struct layer *wanted, struct layer layer, unsigned depth);

static bool is_nvpath(struct layer layer)
{
    unsigned number;

    return !layer.inode && parse_numbered(block_name(layer.device).text, "ublkb", &number) &&
           device_number_is_ours(number);
}

static bool layer_at(const char *path, struct layer *ret_layer)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return false;
    *ret_layer = S_ISBLK(status.st_mode) ? (struct layer){status.st_rdev, 0}
                                         : (struct layer){status.st_dev, status.st_ino};
    return true;
}

/* `pattern` matches sysfs attributes that each hold a device number. */
static bool search_listed(const struct layer *wanted, const char *pattern, unsigned depth)
{
    bool found = false;
    char line[32];
    glob_t files;

    list_paths(&files, "%s", pattern);
    for (size_t i = 0; i < files.gl_pathc && !found; i++)
        found = read_line(line, sizeof(line), "%s", files.gl_pathv[i]) == 0 &&
                search_from(wanted, (struct layer){parse_device_number(line), 0}, depth);
    globfree(&files);
    return found;
}

/* A filesystem such as btrfs has a made-up device number, but its mount names a real device. */
static bool source_of_mount(dev_t device, const char *path, struct layer *ret_layer)
{
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    char source[PATH_MAX];
    bool found;

    if (!mounts)
        return false;
    found = mount_source_of(mounts, path, device, source);
    fclose(mounts);
    return found && source[0] == '/' && layer_at(source, ret_layer) && ret_layer->inode == 0;
}

static bool search_path(const struct layer *wanted, const char *path, unsigned depth)
{
    char resolved[PATH_MAX];
    struct layer layer;

    if (!realpath(path, resolved) || !layer_at(resolved, &layer))
        return false;
    if (search_from(wanted, layer, depth))
        return true;
    return layer.inode && major(layer.device) == 0 &&
           source_of_mount(layer.device, resolved, &layer) && search_from(wanted, layer, depth);
}

static bool search_from(const struct layer *wanted, struct layer layer, unsigned depth)
{
    struct phrase sysfs = block_folder(layer.device);
    char file[PATH_MAX];

    if (wanted ? layer.device == wanted->device && layer.inode == wanted->inode : is_nvpath(layer))
        return true;
    if (++depth > DEPTH_MAX)
        return false;
    if (layer.inode)
        return search_from(wanted, (struct layer){layer.device, 0}, depth);
    if (read_line(file, sizeof(file), "%s/loop/backing_file", sysfs.text) == 0)
        return search_path(wanted, file, depth);
    if (read_number("%s/partition", sysfs.text) != ABSENT)
        return search_listed(wanted, phrase("%s/../dev", sysfs.text).text, depth);
    return search_listed(wanted, phrase("%s/slaves/*/dev", sysfs.text).text, depth);
}

static bool search_path_or_parent(const struct layer *wanted, const char *path)
{
    char copy[PATH_MAX];
    struct layer layer;

    snprintf(copy, sizeof(copy), "%s", path);
    return search_path(wanted, layer_at(path, &layer) ? path : dirname(copy), 0);
}

bool stack_includes_nvpath(const char *path)
{
    return search_path_or_parent(NULL, path);
}

bool stack_includes(const char *path, const char *base)
{
    struct layer wanted;

    return layer_at(base, &wanted) && search_path_or_parent(&wanted, path);
}
