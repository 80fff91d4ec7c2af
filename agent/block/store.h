/* The place of a mirror's metadata. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define METADATA_BLOCK 4096

/*
 * Both calls block and return 0 or a negative errno (-ENODATA for a read
 * past the end); a write is durable on return. Memory, offset and size are multiples of
 * METADATA_BLOCK.
 */
struct store {
    int (*read)(struct store *store, void *data, size_t size, uint64_t offset);
    int (*write)(struct store *store, const void *data, size_t size, uint64_t offset);
    bool replaced;    /* a write found another file in the store's place, and has undone that */
    unsigned doubted; /* for metadata_write(): the bit of a record whose last write failed */
};
