/*
 * The stored history: "nvphist\n", then the version and the CRC32C of the rest as little-endian
 * 32-bit numbers. The rest is LEB128 numbers: the count of periods, and for each, oldest first, its
 * start, peak IOPS and tallies, and for each source the lowest and highest minute, the drift, and
 * the histograms of reads and of writes. A histogram is its sum, the count of buckets in use, and
 * the index and count of each of those.
 */
#pragma once

#include <stddef.h>

#include "fabric/base/cause.h"
#include "policy/history.h"

#define HISTORY_VERSION 2
#define HISTORY_FILE_MAX (2 * MIB) /* more than every bucket of every period takes */

/* Free the data. */
int history_encode(const struct history *history, char **ret_data, size_t *ret_size);
/* `history` starts empty, and is left so on failure. */
int history_decode(const void *data, size_t size, struct history *history, struct cause *cause);
