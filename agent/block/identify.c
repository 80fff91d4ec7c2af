#include "agent/block/identify.h"

#include <blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>
#include <uuid/uuid.h>

#include "agent/base/text.h"
#include "agent/block/sysfs.h"
#include "agent/runtime/files.h"

#define TEXT_SIZE 1024
#define VALUE_SIZE 512

/* The first version of XFS's geometry record, whose header is not among the kernel's. */
struct xfs_geometry {
    uint64_t before[8];
    uuid_t uuid;
    uint64_t after[4];
};

#define XFS_GET_GEOMETRY _IOR('X', 100, struct xfs_geometry)

static void make_printable(char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

static int identify_file(int fd, char text[TEXT_SIZE])
{
    struct xfs_geometry geometry = {0};
    char filesystem[UUID_STR_LEN];
    struct statx status;
    struct statfs system;
    unsigned halves[2];

    if (fstatfs(fd, &system) < 0 ||
        statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status) < 0)
        return -errno;
    memcpy(halves, &system.f_fsid, sizeof(halves));
    snprintf(filesystem, sizeof(filesystem), "%08x%08x", halves[0], halves[1]);
    /* XFS derives its identifier from a device number, which a reboot may change. */
    if (system.f_type == XFS_SUPER_MAGIC && ioctl(fd, XFS_GET_GEOMETRY, &geometry) == 0)
        uuid_unparse_lower(geometry.uuid, filesystem);
    /* A file that is deleted and made again often gets the same inode. */
    if (!(status.stx_mask & STATX_BTIME))
        status.stx_btime = (struct statx_timestamp){0};
    snprintf(text, TEXT_SIZE, "file:%s:%llu:%lld.%09u", filesystem, status.stx_ino,
             status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
    return 0;
}

static void append_attribute(char text[TEXT_SIZE], const char *sysfs, const char *attribute)
{
    char value[32];

    if (read_line(value, sizeof(value), "%s/%s", sysfs, attribute) == 0)
        text_append(text, TEXT_SIZE, "@%s", value);
}

static bool identify_loop(const char *sysfs, char text[TEXT_SIZE])
{
    char path[PATH_MAX];
    struct stat status;
    bool known;
    int fd;

    if (read_line(path, sizeof(path), "%s/loop/backing_file", sysfs) < 0)
        return false;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    known = identify_file(fd, text) == 0;
    close(fd);
    /* Without an offset it is the same disk as the file itself. */
    if (known && read_line(path, sizeof(path), "%s/loop/offset", sysfs) == 0 &&
        strcmp(path, "0") != 0)
        append_attribute(text, sysfs, "loop/offset");
    return known;
}

/* Returns false if it could only say where the disk sits. */
static bool identify_whole_disk(const char *sysfs, char text[TEXT_SIZE])
{
    static const char *const sources[][2] = {
        {"dm", "dm/uuid"},       {"md", "md/uuid"},    {"wwid", "wwid"},
        {"wwid", "device/wwid"}, {"serial", "serial"}, {"serial", "device/serial"},
    };
    char value[VALUE_SIZE], place[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        if (read_line(value, sizeof(value), "%s/%s", sysfs, sources[i][1]) == 0) {
            snprintf(text, TEXT_SIZE, "%s:%s", sources[i][0], value);
            return true;
        }
    }
    if (identify_loop(sysfs, text))
        return true;
    if (read_line(value, sizeof(value), "%s/dm/name", sysfs) == 0)
        snprintf(text, TEXT_SIZE, "dm-name:%s", value);
    else
        snprintf(text, TEXT_SIZE, "place:%.1000s", realpath(sysfs, place) ? place : sysfs);
    return false;
}

/* By name, since libblkid reads unaligned, which a descriptor with O_DIRECT refuses. */
static blkid_probe new_probe(int fd)
{
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return blkid_new_probe_from_filename(phrase("/proc/self/fd/%d", fd).text);
}

static bool identify_by_partition_table(int fd, char text[TEXT_SIZE])
{
    blkid_probe probe = new_probe(fd);
    const char *uuid = NULL;

    if (!probe)
        return false;
    blkid_probe_enable_superblocks(probe, 0);
    blkid_probe_enable_partitions(probe, 1);
    blkid_probe_set_partitions_flags(probe, BLKID_PARTS_ENTRY_DETAILS);
    if (blkid_do_fullprobe(probe) == 0 &&
        blkid_probe_lookup_value(probe, "PART_ENTRY_UUID", &uuid, NULL) == 0)
        snprintf(text, TEXT_SIZE, "partuuid:%s", uuid);
    blkid_free_probe(probe);
    return uuid != NULL;
}

static bool identify_device(int fd, const char *sysfs, char text[TEXT_SIZE])
{
    bool strong;

    if (read_number("%s/partition", sysfs) == ABSENT)
        return identify_whole_disk(sysfs, text);
    /* The disk's own name comes first, since a cloned disk has the same partition table. */
    strong = identify_whole_disk(phrase("%s/..", sysfs).text, text) ||
             identify_by_partition_table(fd, text);
    append_attribute(text, sysfs, "start");
    return strong;
}

int disk_identify(int fd, struct disk_info *info)
{
    char text[TEXT_SIZE] = "";
    struct stat status;
    int error = 0;

    if (fstat(fd, &status) < 0)
        return -errno;
    if (S_ISBLK(status.st_mode))
        info->weak_identity = !identify_device(fd, block_folder(status.st_rdev).text, text);
    else
        error = identify_file(fd, text);
    if (strlen(text) < sizeof(info->identity))
        memcpy(info->identity, text, strlen(text) + 1);
    else
        snprintf(info->identity, sizeof(info->identity), "%.200s~%016jx", text,
                 (uintmax_t)crc64_ecma_refl(0, (const unsigned char *)text, strlen(text)));
    make_printable(info->identity);
    return error;
}

static const char *probed(blkid_probe probe, const char *name)
{
    const char *value = "";

    blkid_probe_lookup_value(probe, name, &value, NULL);
    return value;
}

static int describe_signature(blkid_probe probe, struct contents *contents)
{
    char *text = contents->text;
    const char *type, *label, *uuid;
    int result;

    blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_LABEL |
                                                 BLKID_SUBLKS_UUID | BLKID_SUBLKS_USAGE |
                                                 BLKID_SUBLKS_BADCSUM);
    blkid_probe_enable_partitions(probe, 1);
    result = blkid_do_safeprobe(probe);
    if (result == -1)
        return -EIO;
    type = probed(probe, "TYPE");
    label = probed(probe, "LABEL");
    uuid = probed(probe, "UUID");
    snprintf(contents->uuid, sizeof(contents->uuid), "%s", *uuid ? uuid : probed(probe, "PTUUID"));
    if (result == -2)
        snprintf(text, DISK_SIGNATURE_SIZE, "several conflicting signatures");
    else if (type[0])
        snprintf(text, DISK_SIGNATURE_SIZE, "%s %s%s%.64s%s", type,
                 strcmp(probed(probe, "USAGE"), "filesystem") == 0 ? "filesystem" : "signature",
                 label[0] ? " \"" : "", label, label[0] ? "\"" : "");
    else if (probed(probe, "PTTYPE")[0])
        snprintf(text, DISK_SIGNATURE_SIZE, "%s partition table", probed(probe, "PTTYPE"));
    make_printable(text);
    return text[0] != '\0';
}

int disk_signature(int fd, struct contents *ret_contents)
{
    blkid_probe probe = new_probe(fd);
    int result;

    *ret_contents = (struct contents){0};
    if (!probe)
        return errno ? -errno : -EIO;
    result = describe_signature(probe, ret_contents);
    blkid_free_probe(probe);
    return result;
}
