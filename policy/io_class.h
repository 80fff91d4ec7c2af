/* Latencies are only comparable within one kind and size of I/O. */
#pragma once

#include <stdbool.h>

#include "policy/units.h"

#define SMALL_IO_MAX (16 * KIB)

enum io_class {
    IO_SMALL_READ,
    IO_LARGE_READ,
    IO_SMALL_WRITE,
    IO_LARGE_WRITE,
    IO_CLASSES,
};

static inline enum io_class io_class_of(bool write, uint64_t length)
{
    if (write)
        return length > SMALL_IO_MAX ? IO_LARGE_WRITE : IO_SMALL_WRITE;
    return length > SMALL_IO_MAX ? IO_LARGE_READ : IO_SMALL_READ;
}

/* As in JSON and stored files. */
static inline const char *io_class_key(enum io_class kind)
{
    static const char *const keys[IO_CLASSES] = {
        [IO_SMALL_READ] = "small_read",
        [IO_LARGE_READ] = "large_read",
        [IO_SMALL_WRITE] = "small_write",
        [IO_LARGE_WRITE] = "large_write",
    };

    return keys[kind];
}

static inline const char *io_class_words(enum io_class kind)
{
    static const char *const words[IO_CLASSES] = {
        [IO_SMALL_READ] = "small reads",
        [IO_LARGE_READ] = "large reads",
        [IO_SMALL_WRITE] = "small writes",
        [IO_LARGE_WRITE] = "large writes",
    };

    return words[kind];
}
