#include "agent/block/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "agent/block/backing.h"
#include "agent/block/disk_queue.h"
#include "agent/block/identify.h"
#include "agent/block/sysfs.h"
#include "agent/block/write_count.h"
#include "agent/runtime/ring.h"

#define ZEROES_SIZE (256 * KIB)
#define RETRIES_MAX 16

/* The ways to zero come first, best first. */
enum step {
    STEP_PUNCH_HOLE,
    STEP_ZERO_RANGE,
    STEP_WRITE_ZEROES,
    STEP_READ,
    STEP_WRITE,
    STEP_SYNC,
    STEP_REFUSE,
};

struct disk {
    struct disk_queue queue;
    struct disk_caller own; /* for I/O from that queue */
    struct disk_info info;
    int fd;
    uint64_t sequence; /* the kernel's; 0 for a file */
    void *zeroes;
    struct write_count *count; /* NULL if none is kept */
    atomic_bool unsupported[STEP_WRITE_ZEROES];

    struct job closing;
    void (*closed)(void *context);
    void *context;
    char path[];
};

/* Lives in the I/O's scratch space. */
struct __attribute__((may_alias)) progress {
    struct ring_op op;
    struct disk *disk;
    struct disk_caller *caller;
    unsigned worker;
    enum step step;
    uint32_t done;
    unsigned retries;
};

_Static_assert(sizeof(struct progress) <= DISK_CALLER_SCRATCH * sizeof(uint64_t), "it must fit");

/* The bytes that the present step is to change. */
static uint32_t step_changes(const struct copy_io *io, const struct progress *progress)
{
    uint32_t left = io->length - progress->done;

    if (progress->step == STEP_WRITE_ZEROES)
        return (uint32_t)min_u64(left, ZEROES_SIZE);
    return progress->step < STEP_WRITE_ZEROES || progress->step == STEP_WRITE ? left : 0;
}

static void issue(struct copy_io *io, struct progress *progress)
{
    struct disk *disk = progress->disk;
    uint64_t offset = io->offset + progress->done;
    uint32_t left = io->length - progress->done;
    struct io_uring_sqe sqe = {0};

    while (progress->step < STEP_WRITE_ZEROES && atomic_load(&disk->unsupported[progress->step]))
        progress->step++;
    switch (progress->step) {
    case STEP_PUNCH_HOLE:
    case STEP_ZERO_RANGE:
        /* Both promise zeroes, on a block device too; neither is a mere discard. */
        io_uring_prep_fallocate(
            &sqe, disk->fd,
            FALLOC_FL_KEEP_SIZE |
                (progress->step == STEP_PUNCH_HOLE ? FALLOC_FL_PUNCH_HOLE : FALLOC_FL_ZERO_RANGE),
            (off_t)offset, left);
        break;
    case STEP_WRITE_ZEROES:
        io_uring_prep_write(&sqe, disk->fd, disk->zeroes, step_changes(io, progress), offset);
        break;
    case STEP_READ:
        io_uring_prep_read(&sqe, disk->fd, disk_io_data(io) + progress->done, left, offset);
        break;
    case STEP_WRITE:
        io_uring_prep_write(&sqe, disk->fd, disk_io_data(io) + progress->done, left, offset);
        sqe.rw_flags = io->flags & IO_FUA ? RWF_DSYNC : 0;
        break;
    case STEP_SYNC:
        io_uring_prep_fsync(&sqe, disk->fd, IORING_FSYNC_DATASYNC);
        break;
    case STEP_REFUSE:
        io_uring_prep_nop(&sqe);
        break;
    }
    if (disk->count && step_changes(io, progress))
        disk->count->begun += step_changes(io, progress);
    ring_queue(disk->queue.channels[progress->worker].loop, &sqe, &progress->op);
}

#define MORE_TO_DO 1

/* Takes a step's result. Returns MORE_TO_DO, or the outcome. */
static int advance(struct copy_io *io, struct progress *progress, int result)
{
    bool allocating = progress->step < STEP_WRITE_ZEROES;

    if (progress->step == STEP_REFUSE)
        return -EINVAL;
    if ((result == -EINTR || result == -EAGAIN) && progress->retries++ < RETRIES_MAX)
        return MORE_TO_DO;
    if (allocating && (result == -EOPNOTSUPP || result == -EINVAL || result == -ENOSPC)) {
        if (result == -EOPNOTSUPP)
            atomic_store(&progress->disk->unsupported[progress->step], true);
        if (result == -EOPNOTSUPP && progress->step == STEP_PUNCH_HOLE)
            progress->disk->queue.copy.writes_zeroes = true;
        progress->step++;
        return MORE_TO_DO;
    }
    if (result < 0 || progress->step == STEP_SYNC)
        return result;
    if (!allocating && result == 0)
        return -EIO; /* it has shrunk */
    progress->done = allocating ? io->length : progress->done + (uint32_t)result;
    if (progress->done < io->length)
        return MORE_TO_DO;
    if (progress->step > STEP_WRITE_ZEROES || !(io->flags & IO_FUA))
        return 0;
    progress->step = STEP_SYNC;
    return MORE_TO_DO;
}

static void step_done(struct ring_op *op, int result)
{
    struct copy_io *io = container_of(op, struct copy_io, scratch);
    struct progress *progress = (struct progress *)io->scratch;

    if (progress->disk->count && step_changes(io, progress))
        progress->disk->count->ended += step_changes(io, progress);
    result = advance(io, progress, result);
    if (result == MORE_TO_DO)
        issue(io, progress);
    else
        progress->caller->ended(progress->caller, progress->worker, io, result);
}

static enum step first_step(const struct disk *disk, const struct copy_io *io)
{
    uint64_t size = disk->info.size;

    if (io->op == IO_FLUSH)
        return STEP_SYNC;
    /* A file would grow rather than refuse. */
    if (io->length == 0 || io->offset > size || io->length > size - io->offset)
        return STEP_REFUSE;
    if (io->op == IO_READ)
        return STEP_READ;
    if (io->op == IO_WRITE)
        return STEP_WRITE;
    return io->op == IO_DISCARD || (io->flags & IO_MAY_UNMAP) ? STEP_PUNCH_HOLE : STEP_ZERO_RANGE;
}

void disk_start(struct disk *disk, struct disk_caller *caller, unsigned worker, struct copy_io *io)
{
    struct progress *progress = (struct progress *)io->scratch;

    *progress = (struct progress){
        .op.done = step_done,
        .disk = disk,
        .caller = caller,
        .worker = worker,
        .step = first_step(disk, io),
    };
    issue(io, progress);
}

static void start(struct disk_queue *queue, unsigned worker, struct copy_io *io)
{
    struct disk *disk = container_of(queue, struct disk, queue);

    disk_start(disk, &disk->own, worker, io);
}

static void ended(struct disk_caller *caller, unsigned worker, struct copy_io *io, int error)
{
    disk_queue_end(&container_of(caller, struct disk, own)->queue, worker, io, error);
}

/* A SATA disk cannot: the kernel then writes the zeroes out. */
static bool offloads_zeroes(int fd)
{
    uint64_t most;

    return block_queue_number(fd, "write_zeroes_max_bytes", &most) == 0 && most > 0;
}

static uint32_t preferred_size(int fd, const char *attribute)
{
    uint64_t bytes;

    return block_queue_number(fd, attribute, &bytes) == 0 ? topology_size(bytes) : 0;
}

/* Takes the descriptor, also when it fails. */
static int make_disk(const struct loops *loops, const char *path, const struct backing *backing,
                     struct disk **ret_disk, struct cause *cause)
{
    size_t path_size = strlen(path) + 1;
    struct disk *disk = calloc(1, sizeof(*disk) + path_size);
    int error;

    if (!disk || disk_queue_init(&disk->queue, loops) < 0) {
        free(disk);
        close(backing->fd);
        return cause_set(cause, -ENOMEM, "cannot open %s: out of memory", path);
    }
    memcpy(disk->path, path, path_size);
    disk->queue.start = start;
    disk->own.ended = ended;
    disk->queue.copy.volatile_cache = true;
    disk->queue.copy.writes_zeroes = !backing->is_file && !offloads_zeroes(backing->fd);
    disk->fd = backing->fd;
    if (!backing->is_file) {
        ioctl(disk->fd, BLKGETDISKSEQ, &disk->sequence);
        disk->info.topology = (struct topology){
            .physical_block = preferred_size(disk->fd, "physical_block_size"),
            .io_min = preferred_size(disk->fd, "minimum_io_size"),
            .io_opt = preferred_size(disk->fd, "optimal_io_size"),
        };
    }
    disk->info.size = backing->size - backing->size % backing->alignment;
    disk->info.block_size = backing->alignment;
    disk->info.write_cache = backing->is_file || block_has_write_cache(disk->fd);
    disk->info.in_use = backing->in_use;
    disk->zeroes = mmap(NULL, ZEROES_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    error = disk->zeroes == MAP_FAILED ? -ENOMEM : disk_identify(disk->fd, &disk->info);
    /* What sysfs said of a device that went meanwhile is not to be trusted. */
    if (!error && disk_is_gone(disk))
        error = -ENODEV;
    if (error) {
        disk_close(disk);
        return cause_set(cause, error, "cannot examine %s: %s", path, strerror(-error));
    }
    *ret_disk = disk;
    return 0;
}

int disk_open_as(const struct loops *loops, const char *path, const char *role,
                 struct disk **ret_disk, struct cause *cause)
{
    struct backing backing;
    int error = backing_open(path, 0, role, &backing, cause);

    return error ? error : make_disk(loops, path, &backing, ret_disk, cause);
}

int disk_open(const struct loops *loops, const char *path, struct disk **ret_disk,
              struct cause *cause)
{
    return disk_open_as(loops, path, "mirror", ret_disk, cause);
}

int disk_open_to_look(const struct loops *loops, const char *path, struct disk **ret_disk,
                      struct cause *cause)
{
    struct backing backing;
    int error = backing_look(path, "mirror", &backing, cause);

    return error ? error : make_disk(loops, path, &backing, ret_disk, cause);
}

static void release(struct disk *disk)
{
    if (disk->zeroes != MAP_FAILED)
        munmap(disk->zeroes, ZEROES_SIZE);
    write_count_close(disk->count, disk->fd);
    close(disk->fd);
    disk_queue_done(&disk->queue);
}

void disk_close(struct disk *disk)
{
    if (disk)
        release(disk);
    free(disk);
}

static void release_on_helper(struct job *job)
{
    release(container_of(job, struct disk, closing));
}

static void on_released(struct task *task)
{
    struct disk *disk = container_of(task, struct disk, closing.done);

    disk->closed(disk->context);
    free(disk);
}

void disk_close_later(struct disk *disk, struct loop *loop, void (*closed)(void *context),
                      void *context)
{
    disk->closed = closed;
    disk->context = context;
    loop_offload(loop, &disk->closing, release_on_helper, on_released);
}

/* Its device number may be another disk's by now. */
bool disk_is_gone(const struct disk *disk)
{
    uint64_t sequence = disk->sequence;

    return disk->sequence &&
           (block_sequence(disk->fd, &sequence) == -ENOENT || sequence != disk->sequence);
}

int disk_refresh(struct disk *disk, struct cause *cause)
{
    uint64_t known = disk->info.size;
    uint64_t size;
    int error = disk_is_gone(disk) ? -ENODEV : backing_size(disk->fd, &size);

    if (error)
        return cause_set(cause, error, "cannot read the size of %s: %s. See the kernel's log",
                         disk->path, strerror(-error));
    size -= size % disk->info.block_size;
    if (size < known)
        return cause_set(cause, -ERANGE, "%s has shrunk from %ju to %ju bytes. Restore its size",
                         disk->path, (uintmax_t)known, (uintmax_t)size);
    while (known < size && !atomic_compare_exchange_weak(&disk->info.size, &known, size))
        continue;
    return 0;
}

enum outside_writes disk_count_writes(struct disk *disk, const char *runtime_dir,
                                      const uint8_t held_in[BOOT_ID_SIZE])
{
    sd_id128_t then = SD_ID128_NULL;
    sd_id128_t now;

    if (held_in)
        memcpy(then.bytes, held_in, BOOT_ID_SIZE);
    disk->count = write_count_open(disk->fd, runtime_dir, disk->info.identity,
                                   !sd_id128_is_null(then) && sd_id128_get_boot(&now) == 0 &&
                                       !sd_id128_equal(then, now));
    if (!held_in)
        disk_forget_outside_writes(disk);
    return disk->count ? (enum outside_writes)disk->count->verdict : OUTSIDE_WRITES_UNKNOWN;
}

void disk_update_count(struct disk *disk)
{
    if (disk->count)
        write_count_update(disk->count, disk->fd);
}

void disk_forget_outside_writes(struct disk *disk)
{
    if (disk->count)
        disk->count->verdict = OUTSIDE_WRITES_NONE;
}

struct copy *disk_copy(struct disk *disk)
{
    return &disk->queue.copy;
}

const struct disk_info *disk_info(const struct disk *disk)
{
    return &disk->info;
}

int disk_fd(const struct disk *disk)
{
    return disk->fd;
}
