/* The file behind a mirror's tracking memory. It is in the runtime directory, so little blocks. */
#pragma once

#include <limits.h>

#include "agent/mirror/tracking.h"
#include "fabric/base/cause.h"

struct tracking_file {
    char path[PATH_MAX];
    void *memory;
    size_t size;
};

/* What the last process left at `path`, for free(); NULL if nothing usable. Blocks. */
struct tracking *tracking_file_read(const char *path);
/* Replaces the file, and the mapping of the last one. */
int tracking_file_map(struct tracking_file *file, size_t size, struct cause *cause);
void tracking_file_unmap(struct tracking_file *file);
