/* Files in the runtime directory that outlive a process but not the boot. These block. */
#pragma once

#include <limits.h>
#include <stddef.h>

#include "fabric/base/cause.h"

/* `key` may be any text. The name is a digest of it and the boot ID, and then `suffix`. */
int boot_file_path(char path[PATH_MAX], const char *runtime_dir, const char *key,
                   const char *suffix, struct cause *cause);
/* Maps the first `size` bytes, for munmap(). A file that is missing or short gets zeroes. */
int boot_file_map(const char *path, size_t size, void **ret_memory);
/* The same with a new file, which nobody else has mapped. */
int boot_file_map_new(const char *path, size_t size, void **ret_memory);
