#include "agent/block/sysfs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "agent/runtime/files.h"

#define STAT_SECTORS_WRITTEN 6
#define SECTOR_SIZE 512
#define LINE_SIZE 512

struct phrase block_folder(dev_t device)
{
    return phrase("/sys/dev/block/%u:%u", major(device), minor(device));
}

struct phrase block_name(dev_t device)
{
    struct phrase target = {""};

    if (readlink(block_folder(device).text, target.text, sizeof(target.text) - 1) < 0)
        return target;
    return phrase("%s", basename(target.text));
}

/* A partition has its disk's attributes, where it has none of its own. */
static int read_attribute(int fd, const char *folder, const char *name, char line[LINE_SIZE])
{
    struct stat status;
    struct phrase device;
    int error;

    if (fstat(fd, &status) < 0)
        return -errno;
    device = block_folder(status.st_rdev);
    error = read_line(line, LINE_SIZE, "%s/%s%s", device.text, folder, name);
    return error == -ENOENT ? read_line(line, LINE_SIZE, "%s/../%s%s", device.text, folder, name)
                            : error;
}

static int read_column(int fd, const char *folder, const char *name, unsigned column,
                       uint64_t *ret_number)
{
    char line[LINE_SIZE] = "";
    char *at = line;
    int error = read_attribute(fd, folder, name, line);

    for (unsigned i = 0; i <= column && !error; i++)
        *ret_number = strtoull(at, &at, 10);
    return error;
}

int block_queue_number(int fd, const char *name, uint64_t *ret_number)
{
    return read_column(fd, "queue/", name, 0, ret_number);
}

bool block_has_write_cache(int fd)
{
    char line[LINE_SIZE] = "";

    return read_attribute(fd, "queue/", "write_cache", line) < 0 ||
           strcmp(line, "write through") != 0;
}

int block_sequence(int fd, uint64_t *ret_sequence)
{
    int error = read_column(fd, "", "diskseq", 0, ret_sequence);

    /* That is the answer for an attribute that goes while it is being read. */
    return error == -ENODEV ? -ENOENT : error;
}

int block_bytes_written(int fd, uint64_t *ret_bytes)
{
    uint64_t counted = 0;
    uint64_t sectors = 0;
    int error = block_queue_number(fd, "iostats", &counted);

    if (!error)
        error = counted ? read_column(fd, "", "stat", STAT_SECTORS_WRITTEN, &sectors) : -ENODATA;
    if (!error)
        *ret_bytes = sectors * SECTOR_SIZE;
    return error;
}

static void send_change(const char *uevent)
{
    int fd = open(uevent, O_WRONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    (void)write_all_at(fd, "change", strlen("change"), 0);
    close(fd);
}

void uevent_send_change(const char *path)
{
    struct stat status;
    glob_t found;

    if (stat(path, &status) < 0 || !S_ISBLK(status.st_mode))
        return;
    send_change(phrase("%s/uevent", block_folder(status.st_rdev).text).text);
    list_paths(&found, "%s/*/partition", block_folder(status.st_rdev).text);
    for (size_t i = 0; i < found.gl_pathc; i++)
        send_change(phrase("%s/uevent", dirname(found.gl_pathv[i])).text);
    globfree(&found);
}

/* The kernel puts dashes or spaces between the bytes. Anything else leaves `id` alone. */
static void read_identifier(const char *folder, const char *name, const char *prefix, uint8_t *id,
                            size_t size)
{
    char line[64];
    const char *at = line + strlen(prefix);
    uint8_t bytes[16];

    if (read_line(line, sizeof(line), "%s/%s", folder, name) < 0 ||
        strncmp(line, prefix, strlen(prefix)) != 0)
        return;
    for (size_t i = 0; i < size; i++, at += 2) {
        at += strspn(at, "- ");
        if (!isxdigit((unsigned char)at[0]) || !isxdigit((unsigned char)at[1]))
            return;
        bytes[i] = (uint8_t)strtoul((char[]){at[0], at[1], '\0'}, NULL, 16);
    }
    if (!*at)
        memcpy(id, bytes, size);
}

/* 0 if the disk is gone. */
static uint64_t read_sequence(const char *sysfs, const char *name)
{
    char line[32];

    read_line(line, sizeof(line), "%s/block/%s/diskseq", sysfs, name);
    return strtoull(line, NULL, 10);
}

static bool read_nvme_disk(const char *sysfs, const char *folder, struct nvme_disk *disk)
{
    struct namespace_id *id = &disk->id;

    *disk = (struct nvme_disk){0};
    /* Each path of a multipath device is a hidden disk, which cannot be opened. */
    if (!text_copy(disk->name, sizeof(disk->name), strrchr(folder, '/') + 1) ||
        read_number("%s/hidden", folder) == 1)
        return false;
    disk->sequence = read_sequence(sysfs, disk->name);
    /* Not "uuid", which shows the NGUID of a namespace that has no UUID. */
    read_identifier(folder, "wwid", "uuid.", id->uuid, sizeof(id->uuid));
    read_identifier(folder, "nguid", "", id->nguid, sizeof(id->nguid));
    read_identifier(folder, "eui", "", id->eui64, sizeof(id->eui64));
    return disk->sequence != 0;
}

int nvme_disks_list(const char *sysfs, struct nvme_disk **ret_disks)
{
    struct nvme_disk *disks;
    glob_t found;
    int count = 0;

    list_paths(&found, "%s/block/nvme*", sysfs);
    disks = calloc(found.gl_pathc + 1, sizeof(*disks));
    for (size_t i = 0; disks && i < found.gl_pathc; i++)
        count += read_nvme_disk(sysfs, found.gl_pathv[i], &disks[count]);
    globfree(&found);
    if (!disks)
        return -ENOMEM;
    *ret_disks = disks;
    return count;
}

bool nvme_disk_is_present(const char *sysfs, const struct nvme_disk *disk)
{
    return read_sequence(sysfs, disk->name) == disk->sequence;
}
