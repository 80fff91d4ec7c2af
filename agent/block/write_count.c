#include "agent/block/write_count.h"

#include <errno.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/block/sysfs.h"
#include "agent/runtime/boot_file.h"
#include "policy/units.h"

#define MAGIC "NVPWRITE"
#define VERSION_NOW 1
/* LVM and md count a write twice if io_uring has to repeat it in a way that may block. */
#define COUNTED_MOST 2

struct reading {
    bool is_file;
    uint64_t disk_sequence; /* changes whenever the disk is replaced, or appears anew */
    uint64_t count;
};

static int take_reading(int fd, struct reading *ret_reading)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return -errno;
    *ret_reading = (struct reading){
        .is_file = S_ISREG(status.st_mode),
        .count = (uint64_t)status.st_mtim.tv_sec * SEC + (uint64_t)status.st_mtim.tv_nsec,
    };
    if (ret_reading->is_file)
        return 0;
    if (ioctl(fd, BLKGETDISKSEQ, &ret_reading->disk_sequence) < 0)
        return -errno;
    return block_bytes_written(fd, &ret_reading->count);
}

static enum outside_writes judge(const struct write_count *count, const struct reading *now,
                                 bool known, bool first_in_boot)
{
    uint64_t ours = count->begun - count->ended_before; /* since the reading */

    /* The kernel has counted from zero since nvpath last held it. */
    if (known ? count->disk_sequence != now->disk_sequence : first_in_boot)
        return !now->is_file && now->count > 0 ? OUTSIDE_WRITES_SOME : OUTSIDE_WRITES_UNKNOWN;
    /* A driver that has not counted nvpath's writes would not count another's. */
    if (!known || (now->count == 0 && count->begun > 0))
        return OUTSIDE_WRITES_UNKNOWN;
    if (now->is_file && ours > 0)
        return OUTSIDE_WRITES_UNKNOWN;
    if (now->count == count->reading + ours && count->begun == count->ended)
        return OUTSIDE_WRITES_NONE;
    if (now->is_file || now->count > count->reading + COUNTED_MOST * ours)
        return OUTSIDE_WRITES_SOME;
    return OUTSIDE_WRITES_UNKNOWN;
}

struct write_count *write_count_open(int fd, const char *runtime_dir, const char *identity,
                                     bool first_in_boot)
{
    struct write_count *count;
    struct boot_file file = {0};
    struct reading now = {0};
    struct cause cause;
    bool known;

    if (boot_file_path(file.path, runtime_dir, identity, ".writes", &cause) < 0)
        return NULL;
    if (take_reading(fd, &now) < 0 || boot_file_map(&file, sizeof(*count), &cause) < 0) {
        (void)unlink(file.path); /* or this process's writes would later pass for another's */
        return NULL;
    }
    count = file.memory;
    known = memcmp(count->magic, MAGIC, sizeof(count->magic)) == 0 &&
            count->version == VERSION_NOW && count->verdict <= OUTSIDE_WRITES_SOME;
    count->verdict = max_u64(known ? count->verdict : 0, judge(count, &now, known, first_in_boot));
    count->disk_sequence = now.disk_sequence;
    count->reading = now.count;
    count->ended_before = count->begun;
    count->ended = count->ended_before;
    count->version = VERSION_NOW;
    memcpy(count->magic, MAGIC, sizeof(count->magic));
    return count;
}

void write_count_update(struct write_count *count, int fd)
{
    uint64_t ended = count->ended;
    struct reading now = {0};

    if (ended == count->ended_before || take_reading(fd, &now) < 0)
        return;
    /* In this order, a crash between the two only widens the estimate. */
    count->reading = now.count;
    atomic_signal_fence(memory_order_seq_cst);
    count->ended_before = ended;
}

void write_count_close(struct write_count *count, int fd)
{
    if (!count)
        return;
    write_count_update(count, fd);
    munmap(count, sizeof(*count));
}
