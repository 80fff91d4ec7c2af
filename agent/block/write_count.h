/*
 * Tells whether a disk was written while nvpath did not hold it. The kernel counts what is written
 * to a block device, and a mapped file in the runtime directory counts nvpath's share. For a
 * regular file, its modification time stands in.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/block/past.h"

/* In the host's byte order. */
struct write_count {
    char magic[8];
    uint64_t version;
    uint64_t disk_sequence;
    uint64_t reading;       /* the kernel's count, when it was last read */
    uint64_t ended_before;  /* `ended`, just before that */
    _Atomic uint64_t begun; /* nvpath's own bytes */
    _Atomic uint64_t ended;
    uint64_t verdict; /* an enum outside_writes that is not yet in the metadata */
};

/*
 * Blocks. Judges the time since the disk was last held, and counts from here on. `first_in_boot`:
 * nvpath is known not to have held it since the host started. NULL if it cannot keep a count.
 */
struct write_count *write_count_open(int fd, const char *runtime_dir, const char *identity,
                                     bool first_in_boot);
/* Reads the kernel's count again if there have been writes, so that less of it is an estimate. */
void write_count_update(struct write_count *count, int fd);
/* No I/O may be under way. */
void write_count_close(struct write_count *count, int fd);
