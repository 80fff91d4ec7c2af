/* The sizes of I/O that a disk prefers, in bytes. Each is 0 where the disk does not say. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TOPOLOGY_SIZE_MAX (UINT32_C(1) << 28)

struct topology {
    uint32_t physical_block;
    uint32_t io_min;
    uint32_t io_opt;
};

/* ublk takes only powers of two, so of a stripe of 3 x 64 KiB this keeps 64 KiB. */
static inline uint32_t topology_size(uint64_t bytes)
{
    uint64_t power = bytes & -bytes;

    return power <= TOPOLOGY_SIZE_MAX ? (uint32_t)power : 0;
}

static inline bool topology_equals(struct topology a, struct topology b)
{
    return a.physical_block == b.physical_block && a.io_min == b.io_min && a.io_opt == b.io_opt;
}
