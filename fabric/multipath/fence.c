#include "fabric/multipath/fence.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FENCE_MAGIC "NVPFENCE"
/* With more unanswered writes than this to inherit, the whole disk is fenced instead. */
#define INHERITED_MAX 1024
#define HOLD_PLAUSIBLE (24 * HOUR)
#define WHOLE_DISK ((struct extent){0, UINT64_MAX})

struct fence_header {
    char magic[8];
    uint64_t version;
    uint64_t slot_count;
    uint64_t hold;
    uint8_t reserved[32];
};
static_assert(sizeof(struct fence_header) == 64, "fence file header");
static_assert(sizeof(struct extent_slot) == sizeof(struct extent), "fence file slot");

/* The first INHERITED_MAX slots hold what was inherited; the rest, this process's writes. */
struct fence_image {
    struct fence_header header;
    struct extent_slot slots[];
};

size_t fence_file_size(size_t slots)
{
    return sizeof(struct fence_image) + (INHERITED_MAX + slots) * sizeof(struct extent_slot);
}

static bool read_previous(struct fence *fence, const char *previous, size_t size)
{
    struct fence_header header;

    if (!previous || size < sizeof(header))
        return false;
    memcpy(&header, previous, sizeof(header));
    if (memcmp(header.magic, FENCE_MAGIC, sizeof(header.magic)) != 0 ||
        header.version != FENCE_FILE_VERSION || header.hold > HOLD_PLAUSIBLE ||
        header.slot_count < INHERITED_MAX ||
        header.slot_count > (size - sizeof(header)) / sizeof(struct extent))
        return false;
    fence->file->header.hold = header.hold;
    for (size_t i = 0; i < header.slot_count; i++) {
        struct extent extent;

        memcpy(&extent, previous + sizeof(header) + i * sizeof(extent), sizeof(extent));
        if (extent.length == 0)
            continue;
        if (fence->inherited_count == INHERITED_MAX || extent_end(extent) < extent.offset)
            return false;
        fence->inherited[fence->inherited_count++].extent = extent;
    }
    return true;
}

int fence_init(struct fence *fence, void *memory, size_t slots, const void *previous,
               size_t previous_size, bool known_quiet)
{
    *fence = (struct fence){.file = memory};
    fence->inherited = calloc(INHERITED_MAX, sizeof(*fence->inherited));
    if (!fence->inherited)
        return -ENOMEM;
    fence->writes = &fence->file->slots[INHERITED_MAX];
    pthread_mutex_init(&fence->lock, NULL);
    list_init(&fence->standing);
    memcpy(fence->file->header.magic, FENCE_MAGIC, sizeof(fence->file->header.magic));
    fence->file->header.version = FENCE_FILE_VERSION;
    fence->file->header.slot_count = INHERITED_MAX + slots;

    if (!read_previous(fence, previous, previous_size)) {
        fence->inherited[0].extent = WHOLE_DISK;
        fence->inherited_count = known_quiet ? 0 : 1;
    }
    if (fence->inherited_count == 0)
        fence->file->header.hold = 0;
    for (size_t i = 0; i < fence->inherited_count; i++) {
        extent_slot_set(&fence->file->slots[i], fence->inherited[i].extent);
        fence_raise(fence, &fence->inherited[i]);
    }
    return 0;
}

void fence_done(struct fence *fence)
{
    if (!fence->inherited)
        return;
    free(fence->inherited);
    pthread_mutex_destroy(&fence->lock);
}

bool fence_blocks(struct fence *fence, uint64_t offset, uint64_t length, bool write)
{
    bool blocked = false;

    pthread_mutex_lock(&fence->lock);
    list_each (const struct fence_entry, entry, &fence->standing) {
        if ((write || !entry->settled) &&
            extents_overlap(entry->extent, (struct extent){offset, length})) {
            blocked = true;
            break;
        }
    }
    pthread_mutex_unlock(&fence->lock);
    return blocked;
}

void fence_raise(struct fence *fence, struct fence_entry *entry)
{
    pthread_mutex_lock(&fence->lock);
    list_append(&fence->standing, &entry->link);
    fence->count++;
    fence->unsettled += !entry->settled;
    pthread_mutex_unlock(&fence->lock);
}

void fence_lower(struct fence *fence, struct fence_entry *entry, bool by_timer)
{
    pthread_mutex_lock(&fence->lock);
    list_remove(&entry->link);
    fence->count--;
    fence->unsettled -= !entry->settled;
    if (by_timer)
        extent_set_add(&fence->expired, entry->extent);
    pthread_mutex_unlock(&fence->lock);
}

uint64_t fence_hold(const struct fence *fence)
{
    return fence->file->header.hold;
}

void fence_extend_hold(struct fence *fence, uint64_t hold)
{
    fence->file->header.hold = max_u64(fence->file->header.hold, hold);
}

bool fence_is_whole(const struct fence *fence)
{
    return fence->inherited_count > 0 && fence->inherited[0].extent.length == WHOLE_DISK.length;
}

void fence_release_inherited(struct fence *fence)
{
    /* A fence over everything names no write, so it leaves no range to check again. */
    bool names_writes = !fence_is_whole(fence);

    for (size_t i = 0; i < fence->inherited_count; i++) {
        fence_lower(fence, &fence->inherited[i], names_writes);
        extent_slot_clear(&fence->file->slots[i]);
    }
    fence->inherited_count = 0;
}

uint64_t fence_bytes(struct fence *fence, uint64_t disk_size)
{
    uint64_t bytes = 0;

    if (fence_is_whole(fence))
        return disk_size;
    pthread_mutex_lock(&fence->lock);
    list_each (struct fence_entry, entry, &fence->standing)
        bytes += entry->extent.length;
    pthread_mutex_unlock(&fence->lock);
    return bytes;
}

void fence_take_expired(struct fence *fence, struct extent_set *ret_expired)
{
    pthread_mutex_lock(&fence->lock);
    *ret_expired = fence->expired;
    fence->expired.count = 0;
    pthread_mutex_unlock(&fence->lock);
}
