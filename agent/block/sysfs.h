/* What sysfs says of an open block device. These block. */
#pragma once

#include <stdint.h>

/* An attribute of the device's queue; a partition has its disk's. */
int block_queue_number(int fd, const char *name, uint64_t *ret_number);
/* The bytes written to it since it appeared, zeroes included. -ENODATA if they are not counted. */
int block_bytes_written(int fd, uint64_t *ret_bytes);
