/*
 * The mapped files in which a remote's write fences outlive the process, and so does the flag that
 * says its next flush must fail. They are named after the namespace's address, which is known
 * before any path answers. All calls block.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "agent/runtime/boot_file.h"

/* Starts zeroed. */
struct fence_file {
    char path[PATH_MAX];
    struct boot_file draft; /* a new file, which the next process sees only once it is published */
    char *previous;         /* what the last process left, or NULL */
    size_t previous_size;
    struct boot_file loss;
    atomic_bool *writes_lost; /* in `loss` */
};

int fence_file_open(struct fence_file *file, const char *runtime_dir, const char *nqn,
                    uint32_t nsid, size_t size, struct cause *cause);
/* Replaces the previous file. Call it once `draft` holds what was inherited, before any I/O. */
int fence_file_publish(struct fence_file *file, struct cause *cause);
/* Leaves the published file for the next process. */
void fence_file_close(struct fence_file *file);
