/*
 * Tells whether a disk was written while nvpath did not hold it. The kernel counts what is written
 * to a block device, and a mapped file in the runtime directory counts nvpath's share. For a
 * regular file, its modification time stands in.
 */
#pragma once

#include <stdatomic.h>

#include "agent/volume/metadata.h"

/* In the host's byte order. */
struct write_count {
    char magic[8];
    uint64_t version;
    uint64_t disk_sequence;
    _Atomic uint64_t expected; /* the kernel's count, were nobody else to write */
    _Atomic uint64_t pending;  /* bytes that it may or may not have counted besides */
    _Atomic uint64_t verdict;  /* an enum outside_writes that is not yet in the metadata */
    _Atomic uint64_t exact;    /* 1 if `expected` was read at an orderly close */
};

/*
 * Blocks. Judges the time since the disk was last held, and counts from here on. `first_in_boot`:
 * nvpath is known not to have held it since the host started. NULL if it cannot keep a count.
 */
struct write_count *write_count_open(int fd, const char *runtime_dir, const char *identity,
                                     bool first_in_boot);
/* Blocks. No I/O may be under way. */
void write_count_close(struct write_count *count, int fd);

static inline void write_count_begin(struct write_count *count, uint64_t bytes)
{
    count->pending += bytes;
}

/* Not for a write that failed, of which the kernel may have counted any part. */
static inline void write_count_end(struct write_count *count, uint64_t bytes, uint64_t written)
{
    count->expected += written;
    count->pending -= bytes;
}
