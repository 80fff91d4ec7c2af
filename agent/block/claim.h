/*
 * Keeping a block device open with O_EXCL, so that nothing can mount it or its partitions, or build
 * on them. It is never read or written.
 *
 * A child process has it open. While a device's I/O is stuck, opening and closing it can sleep
 * through any signal, and a thread that did so would keep this process from ending, and so the next
 * from starting. The child ends when this process does, however that happens.
 */
#pragma once

#include <sys/types.h>

struct claim {
    pid_t child;
    int socket; /* closing it ends the claim; it becomes readable if the child has ended */
};

/* Blocks. -EBUSY if the device or a partition is mounted or claimed already. */
int claim_take(const char *path, struct claim *ret_claim);
/* Once `socket` is closed: blocks until the device is free. */
void claim_await_end(const struct claim *claim);
