/*
 * The mapped file in which a remote's write fences outlive the process. It is named after the
 * namespace's address, which is known before any path answers. All calls block.
 */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#include "fabric/base/cause.h"

/* Starts zeroed. */
struct fence_file {
    char path[PATH_MAX];
    void *memory; /* of a new file, which the next process sees only once it is published */
    size_t size;
    char *previous; /* what the last process left, or NULL */
    size_t previous_size;
};

int fence_file_open(struct fence_file *file, const char *runtime_dir, const char *nqn,
                    uint32_t nsid, size_t size, struct cause *cause);
/* Replaces the previous file. Call it once `memory` holds what was inherited, before any I/O. */
int fence_file_publish(struct fence_file *file, struct cause *cause);
/* Removes the published file, which does not describe this namespace's last user. */
int fence_file_discard(const struct fence_file *file, struct cause *cause);
/* Leaves the published file for the next process. */
void fence_file_close(struct fence_file *file);
