/* A host for a mirror that need not outlive its process. It serves one mirror at a time. */
#pragma once

#include <errno.h>
#include <stdlib.h>

#include "agent/mirror/mirror.h"

static inline int heap_host_map(struct mirror_host *host, size_t size, void **ret_memory,
                                struct cause *cause)
{
    static void *memory;

    (void)host;
    free(memory);
    memory = calloc(1, size);
    *ret_memory = memory;
    return memory ? 0 : cause_set(cause, -ENOMEM, "out of memory");
}

static inline bool heap_host_agrees(struct mirror_host *host)
{
    (void)host;
    return true;
}

static inline void heap_host_ignores(struct mirror_host *host)
{
    (void)host;
}

static inline struct mirror_host *heap_host(void)
{
    static struct mirror_host host = {
        heap_host_map, heap_host_agrees, heap_host_ignores, heap_host_ignores, {0}};

    return &host;
}
