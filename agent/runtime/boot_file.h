/* Files in the runtime directory that outlive a process but not the boot. These block. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "fabric/base/cause.h"

/* Starts zeroed, and is then given its `path`. */
struct boot_file {
    char path[PATH_MAX];
    void *memory; /* NULL unless mapped */
    size_t size;
};

/* `key` may be any text. The name is a digest of it and the boot ID, and then `suffix`. */
int boot_file_path(char path[PATH_MAX], const char *runtime_dir, const char *key,
                   const char *suffix, struct cause *cause);
/* Maps the first `size` bytes. A file that is missing or short gets zeroes. */
int boot_file_map(struct boot_file *file, size_t size, struct cause *cause);
/* The same with a new file, which nobody else has mapped, in place of any earlier mapping. */
int boot_file_map_new(struct boot_file *file, size_t size, struct cause *cause);
void boot_file_unmap(struct boot_file *file);
/* A missing one is no error. */
int boot_file_remove(const char *path, struct cause *cause);
