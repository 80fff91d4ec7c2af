/* The model local disk. It touches a buffer only when the I/O executes, however late that is. */
#pragma once

#include "agent/block/disk_queue.h"
#include "tests/sim/medium.h"

struct local_disk {
    struct disk_queue queue;
    struct medium medium;
    uint64_t delay;       /* added to each I/O */
    uint64_t flush_delay; /* and this to each flush */
    uint64_t zero_rate;   /* bytes a second, shared by all zeroes; 0 for no limit */
    unsigned error_odds;  /* one I/O in so many fails; 0 for none */
    unsigned failing_ops; /* a bit an io_op that always fails */
    uint64_t bad_block;   /* unless 0, it cannot be read */
    bool forgetful;       /* a failed flush or FUA change loses the cache */
    bool hung;            /* see local_disk_hang() */

    uint64_t zeroing_until;
    uint64_t last_error;
    bool flush_failed;
    uint64_t bytes_written;
    uint64_t reads;   /* submitted */
    uint64_t flushes; /* submitted */
};

extern struct local_disk local_disk;

void local_disk_init(uint32_t blank);
void local_disk_done(void);
void local_disk_attach(const struct loops *loops);
/* At an orderly stop. */
void local_disk_close(void);
/* The daemon died. The kernel finishes or cancels its I/O before the disk can be opened again. */
void local_disk_detach(void);
void local_disk_hang(bool hung);
void local_disk_lose_power(void);
bool local_disk_can_touch(const void *data);
bool local_disk_is_idle(void);
