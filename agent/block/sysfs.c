#include "agent/block/sysfs.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "agent/runtime/files.h"

#define STAT_SECTORS_WRITTEN 6
#define SECTOR_SIZE 512

static int read_column(int fd, const char *folder, const char *name, unsigned column,
                       uint64_t *ret_number)
{
    struct stat status;
    char line[512];
    char *at = line;
    int error;

    if (fstat(fd, &status) < 0)
        return -errno;
    error = read_line(line, sizeof(line), "/sys/dev/block/%u:%u/%s%s", major(status.st_rdev),
                      minor(status.st_rdev), folder, name);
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
