#include "agent/block/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/runtime/files.h"

#define STAT_SECTORS_WRITTEN 6
#define SECTOR_SIZE 512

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

static int read_column(int fd, const char *folder, const char *name, unsigned column,
                       uint64_t *ret_number)
{
    struct stat status;
    char line[512];
    char *at = line;
    int error;

    if (fstat(fd, &status) < 0)
        return -errno;
    error =
        read_line(line, sizeof(line), "%s/%s%s", block_folder(status.st_rdev).text, folder, name);
    for (unsigned i = 0; i <= column && !error; i++)
        *ret_number = strtoull(at, &at, 10);
    return error;
}

int block_queue_number(int fd, const char *name, uint64_t *ret_number)
{
    int error = read_column(fd, "queue/", name, 0, ret_number);

    return error == -ENOENT ? read_column(fd, "../queue/", name, 0, ret_number) : error;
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
