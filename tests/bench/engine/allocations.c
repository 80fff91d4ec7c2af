/* Stands in front of glibc's allocator, and counts. */
#include "tests/bench/engine/allocations.h"

#include <errno.h>
#include <stddef.h>

/* Assembler names spare the C code glibc's reserved identifiers. */
void *libc_malloc(size_t size) __asm__("__libc_malloc");
void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *libc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *libc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Thread_local uint64_t allocations;

uint64_t allocations_so_far(void)
{
    return allocations;
}

void *malloc(size_t size)
{
    allocations++;
    return libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    allocations++;
    return libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    allocations++;
    return libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    allocations++;
    return libc_memalign(alignment, size);
}

int posix_memalign(void **ret_memory, size_t alignment, size_t size)
{
    void *memory = aligned_alloc(alignment, size);

    if (!memory)
        return ENOMEM;
    *ret_memory = memory;
    return 0;
}
