/* A file or block device, opened for direct I/O by this process alone. These block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "fabric/base/cause.h"

struct backing {
    int fd;
    bool is_file;
    bool in_use; /* from backing_look(): backing_open() would have got -EBUSY */
    uint64_t size;
    uint32_t alignment;
};

/*
 * `flags` are added to open()'s. `role` is the setting that names it, for messages. Where a
 * filesystem has no O_DIRECT, I/O goes through the page cache, and syncs are as binding.
 */
int backing_open(const char *path, int flags, const char *role, struct backing *ret_backing,
                 struct cause *cause);
/* Read-only, and it leaves the file or device to whoever has it or wants it. */
int backing_look(const char *path, const char *role, struct backing *ret_backing,
                 struct cause *cause);
/* The present size. */
int backing_size(int fd, uint64_t *ret_size);
/* Whether `path` names the file or device that `fd` has open. */
bool is_open_as(const char *path, int fd);
