/*
 * Zeroed pages of their own: for what is shared with a device, is mostly never touched, or is large
 * and comes and goes with a path. The heap is locked, so it keeps every page that such blocks
 * touch.
 */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

static inline void *pages_allocate(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return pages == MAP_FAILED ? NULL : pages;
}

static inline void pages_free(void *pages, size_t size)
{
    if (pages)
        munmap(pages, size);
}
