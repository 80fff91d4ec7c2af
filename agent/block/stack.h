/* What a file or block device lies on: filesystems, partitions, loop, md and dm. These block. */
#pragma once

#include <stdbool.h>

/* A `path` that does not exist yet is judged by its directory. Nothing is opened. */
bool stack_includes_nvpath(const char *path);
/* Whether `path` is `base`, or keeps its data on it. False if `base` is missing. */
bool stack_includes(const char *path, const char *base);
