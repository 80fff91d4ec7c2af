#include "agent/disk/store_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/disk/backing.h"
#include "agent/disk/stack.h"
#include "agent/runtime/files.h"
#include "fabric/base/list.h"
#include "policy/units.h"

struct store_file {
    struct store store;
    int fd;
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

static int store_write(struct store *store, const void *data, size_t size, uint64_t offset)
{
    return write_all_at(store_file_fd(store), data, size, offset);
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
    *ret_store = &file->store;
    return 0;
}

void store_file_close(struct store *store)
{
    if (!store)
        return;
    close(store_file_fd(store));
    free(container_of(store, struct store_file, store));
}
