#include "agent/block/store_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/block/backing.h"
#include "agent/block/stack.h"
#include "agent/runtime/files.h"
#include "fabric/base/list.h"
#include "policy/units.h"

#define WRITE_SECONDS_MOST 10

struct store_file {
    struct store store;
    int fd;
    char *path; /* NULL for a device */
};

int store_file_fd(const struct store *store)
{
    return container_of(store, const struct store_file, store)->fd;
}

static int store_read(struct store *store, void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pread(store_file_fd(store), (char *)data + done, size - done, (off_t)(offset + done));

        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return -errno;
        if (count == 0 || count % METADATA_BLOCK != 0)
            return -ENODATA;
        done += (size_t)count;
    }
    return 0;
}

static int copy_contents(int from, int to)
{
    char *block = aligned_alloc(METADATA_BLOCK, MIB);
    int error = block ? 0 : -ENOMEM;
    ssize_t count = 1;

    for (off_t offset = 0; !error && count > 0; offset += count) {
        count = pread(from, block, MIB, offset);
        error = count < 0 ? -errno : write_all_at(to, block, (size_t)count, (uint64_t)offset);
    }
    free(block);
    return error;
}

/* The open file has lost its name, so the next start would read another, or none. */
static int put_back(struct store_file *file)
{
    char draft[PATH_MAX];
    struct backing backing;
    struct cause cause;
    int error;

    if (snprintf(draft, sizeof(draft), "%s.new", file->path) >= (int)sizeof(draft))
        return -ENAMETOOLONG;
    error = backing_open(draft, O_DSYNC | O_CREAT | O_TRUNC, "metadata", &backing, &cause);
    if (error)
        return error;
    error = copy_contents(file->fd, backing.fd);
    if (!error && (fsync(backing.fd) < 0 || rename(draft, file->path) < 0))
        error = -errno;
    if (!error)
        error = sync_parent_directory(file->path);
    if (!error && dup3(backing.fd, file->fd, O_CLOEXEC) < 0)
        error = -errno;
    close(backing.fd);
    file->store.replaced |= !error;
    return error;
}

static int store_write(struct store *store, const void *data, size_t size, uint64_t offset)
{
    struct store_file *file = container_of(store, struct store_file, store);
    int error = write_all_at(file->fd, data, size, offset);

    if (error || !file->path || is_open_as(file->path, file->fd))
        return error;
    error = put_back(file);
    if (error == -ENOENT) /* the whole directory is gone, which the next start will see */
        return 0;
    /* Again, so that the file's times are those of a write: see store_file_was_restored(). */
    return error ? error : write_all_at(file->fd, data, size, offset);
}

bool store_file_was_restored(const struct store *store, uint64_t written_at)
{
    struct stat status;

    if (written_at == 0 || fstat(store_file_fd(store), &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    /* A write sets both times. A restore either brings back the one, or makes both too new. */
    return status.st_ctim.tv_sec != status.st_mtim.tv_sec ||
           status.st_ctim.tv_nsec != status.st_mtim.tv_nsec ||
           (uint64_t)status.st_mtim.tv_sec > written_at + WRITE_SECONDS_MOST;
}

/* Written out, not just allocated, so that later writes need nothing from the filesystem. */
static int extend_with_zeroes(const struct backing *backing, uint64_t size)
{
    uint64_t offset = (backing->size + METADATA_BLOCK - 1) / METADATA_BLOCK * METADATA_BLOCK;
    void *zeroes = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int error = 0;

    if (zeroes == MAP_FAILED)
        return -ENOMEM;
    if (offset > backing->size && ftruncate(backing->fd, (off_t)offset) < 0)
        error = -errno;
    for (; !error && offset < size; offset += MIB)
        error = write_all_at(backing->fd, zeroes, min_u64(MIB, size - offset), offset);
    munmap(zeroes, MIB);
    return error;
}

static int provide_space(const struct backing *backing, const char *path, uint64_t size,
                         struct cause *cause)
{
    int error = 0;

    if (!backing->is_file && backing->size < size)
        return cause_set(cause, -ENOSPC,
                         "%s has %ju bytes, and the mirror's metadata needs %ju. Set `metadata` to "
                         "a larger device or to a file",
                         path, (uintmax_t)backing->size, (uintmax_t)size);
    if (!backing->is_file)
        return 0;
    if (backing->size < size)
        error = extend_with_zeroes(backing, size);
    if (!error && fsync(backing->fd) < 0)
        error = -errno;
    if (!error)
        error = sync_parent_directory(path);
    if (error)
        return cause_set(cause, error,
                         "cannot write %ju bytes to %s: %s. Free some space, or set `metadata` to "
                         "another place",
                         (uintmax_t)size, path, strerror(-error));
    return 0;
}

int store_file_extend(struct store *store, const char *path, uint64_t size, struct cause *cause)
{
    const struct store_file *file = container_of(store, struct store_file, store);
    off_t end = lseek(file->fd, 0, SEEK_END);
    struct backing backing = {.fd = file->fd, .is_file = file->path != NULL, .size = (uint64_t)end};

    if (end < 0)
        return cause_set(cause, -errno, "cannot examine %s: %m", path);
    return provide_space(&backing, path, size, cause);
}

int store_file_open(const char *path, uint64_t create_size, const char *mirror_path,
                    struct store **ret_store, struct cause *cause)
{
    struct store_file *file;
    struct backing backing;
    int error;

    if (mirror_path && (stack_includes(path, mirror_path) || stack_includes(mirror_path, path)))
        return cause_set(cause, -ELOOP,
                         "the metadata %s and the mirror %s share the same blocks, so one would "
                         "overwrite the other. Set `metadata` to a place on another disk or "
                         "partition",
                         path, mirror_path);
    error = backing_open(path, O_DSYNC | (create_size ? O_CREAT : 0), "metadata", &backing, cause);
    if (error)
        return error;
    if (create_size)
        error = provide_space(&backing, path, create_size, cause);
    file = error ? NULL : malloc(sizeof(*file));
    if (!file) {
        close(backing.fd);
        return error ? error : cause_set(cause, -ENOMEM, "cannot open %s: out of memory", path);
    }
    *file =
        (struct store_file){.store = {.read = store_read, .write = store_write}, .fd = backing.fd};
    file->path = backing.is_file ? realpath(path, NULL) : NULL;
    *ret_store = &file->store;
    return 0;
}

void store_file_close(struct store *store)
{
    if (!store)
        return;
    close(store_file_fd(store));
    free(container_of(store, struct store_file, store)->path);
    free(container_of(store, struct store_file, store));
}
