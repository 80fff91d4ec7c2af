#include "tests/sim/heap.h"

#include <malloc.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/sim/report.h"
#include "tests/sim/scheduler.h"

#define BLOCKS_MAX 4096
#define PAGE 4096
/* Fresh pages cost a seed half of its time. Under ASan they stay, so that a stale pointer faults.
 */
#ifdef __SANITIZE_ADDRESS__
#define REUSED_MOST 0
#else
#define REUSED_MOST (4 * MIB)
#endif

/* Assembler names spare the C code the linker's reserved identifiers. */
void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__real_realloc");
void *real_aligned_alloc(size_t alignment, size_t size) __asm__("__real_aligned_alloc");
void real_free(void *memory) __asm__("__real_free");
void *real_mmap(void *at, size_t size, int access, int flags, int fd,
                off_t offset) __asm__("__real_mmap");
int real_munmap(void *memory, size_t size) __asm__("__real_munmap");

void *wrap_malloc(size_t size) __asm__("__wrap_malloc");
void *wrap_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *wrap_realloc(void *memory, size_t size) __asm__("__wrap_realloc");
void *wrap_aligned_alloc(size_t alignment, size_t size) __asm__("__wrap_aligned_alloc");
char *wrap_strdup(const char *text) __asm__("__wrap_strdup");
void wrap_free(void *memory) __asm__("__wrap_free");
void *wrap_mmap(void *at, size_t size, int access, int flags, int fd,
                off_t offset) __asm__("__wrap_mmap");
int wrap_munmap(void *memory, size_t size) __asm__("__wrap_munmap");

static struct block {
    void *memory;
    size_t size;
    bool mapped;
    unsigned host;
} blocks[BLOCKS_MAX];

static struct heap_usage usage;

static void *track(void *memory, size_t size, bool mapped)
{
    if (!memory || usage.blocks == BLOCKS_MAX)
        sim_fail("the daemon's memory grows without bound");
    blocks[usage.blocks++] = (struct block){memory, size, mapped, running_host()};
    usage.bytes += size;
    usage.allocations++;
    return memory;
}

static void forget(const void *memory)
{
    for (size_t i = usage.blocks; i-- > 0;) {
        if (blocks[i].memory == memory) {
            usage.bytes -= blocks[i].size;
            blocks[i] = blocks[--usage.blocks];
            return;
        }
    }
}

void *wrap_malloc(size_t size)
{
    return track(real_malloc(size), size, false);
}

void *wrap_calloc(size_t count, size_t size)
{
    return track(real_calloc(count, size), count * size, false);
}

void *wrap_realloc(void *memory, size_t size)
{
    forget(memory);
    return track(real_realloc(memory, size), size, false);
}

void *wrap_aligned_alloc(size_t alignment, size_t size)
{
    return track(real_aligned_alloc(alignment, size), size, false);
}

char *wrap_strdup(const char *text)
{
    size_t size = strlen(text) + 1;

    return memcpy(wrap_malloc(size), text, size);
}

void wrap_free(void *memory)
{
    forget(memory);
    real_free(memory);
}

void *wrap_mmap(void *at, size_t size, int access, int flags, int fd, off_t offset)
{
    void *memory;

    /* Memory shared between the simulator's processes is not the daemon's. */
    if (flags & MAP_SHARED)
        return real_mmap(at, size, access, flags, fd, offset);
    if (size <= REUSED_MOST)
        return memset(wrap_aligned_alloc(PAGE, size), 0, size);
    memory = real_mmap(at, size, access, flags, fd, offset);
    return memory == MAP_FAILED ? memory : track(memory, size, true);
}

int wrap_munmap(void *memory, size_t size)
{
    forget(memory);
    if (size > REUSED_MOST)
        return real_munmap(memory, size);
    real_free(memory);
    return 0;
}

void heap_keep_pages(void)
{
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
}

struct heap_usage heap_usage(void)
{
    return usage;
}

size_t heap_reclaim(unsigned host)
{
    size_t before = usage.bytes;

    for (size_t i = usage.blocks; i-- > 0;) {
        struct block block = blocks[i];

        if (block.host == host && block.mapped)
            wrap_munmap(block.memory, block.size);
        else if (block.host == host)
            wrap_free(block.memory);
    }
    return before - usage.bytes;
}

void *sim_alloc(size_t size)
{
    void *memory = real_calloc(1, size);

    if (!memory)
        sim_fail("out of memory");
    return memory;
}

void sim_free(void *memory)
{
    real_free(memory);
}
