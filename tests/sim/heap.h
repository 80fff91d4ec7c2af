/*
 * The daemon's memory. The linker routes the engine's allocations through here, so that a crash
 * can take them all back and an orderly stop can be held to leaving none.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct heap_usage {
    size_t blocks;
    size_t bytes;
    uint64_t allocations; /* ever made */
};

/* For many runs in one process: freed memory is not given back to the kernel. */
void heap_keep_pages(void);
struct heap_usage heap_usage(void);
/* Returns how many bytes that host had left. */
size_t heap_reclaim(unsigned host);

/* The simulator's own memory, which outlives daemons: zeroed, and never NULL. */
void *sim_alloc(size_t size);
void sim_free(void *memory);
