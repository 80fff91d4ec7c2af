#include "agent/mirror/tracking.h"

#include <assert.h>
#include <string.h>

#include "agent/mirror/metadata.h"

#define MAGIC "NVPTRACK"
#define VERSION_NOW 1
#define SLOTS_MOST (1 << 24)

static_assert(sizeof(struct tracking) == 64, "tracking file header");

size_t tracking_size(uint64_t volume_size, size_t slot_count)
{
    return sizeof(struct tracking) + dirty_word_count(volume_size) * sizeof(uint64_t) +
           slot_count * sizeof(struct extent_slot);
}

struct tracking *tracking_init(void *memory, uint64_t volume_size, size_t slot_count)
{
    struct tracking *tracking = memory;

    memcpy(tracking->magic, MAGIC, sizeof(tracking->magic));
    tracking->version = VERSION_NOW;
    tracking->volume_size = volume_size;
    tracking->slot_count = slot_count;
    return tracking;
}

_Atomic uint64_t *tracking_words(struct tracking *tracking)
{
    return (_Atomic uint64_t *)(tracking + 1);
}

struct extent_slot *tracking_slots(struct tracking *tracking)
{
    return (struct extent_slot *)(tracking_words(tracking) +
                                  dirty_word_count(tracking->volume_size));
}

struct tracking *tracking_parse(void *bytes, size_t size)
{
    struct tracking *tracking = bytes;
    const struct extent_slot *slots;

    if (size < sizeof(*tracking) || memcmp(tracking->magic, MAGIC, sizeof(tracking->magic)) != 0 ||
        tracking->version != VERSION_NOW || tracking->volume_size > VOLUME_SIZE_MOST ||
        tracking->slot_count > SLOTS_MOST ||
        size != tracking_size(tracking->volume_size, tracking->slot_count))
        return NULL;
    slots = tracking_slots(tracking);
    for (size_t i = 0; i < tracking->slot_count; i++)
        if (!extent_fits((struct extent){slots[i].offset, slots[i].length}, tracking->volume_size))
            return NULL;
    return tracking;
}

bool tracking_matches(const struct tracking *tracking, uint64_t volume_size, uint64_t sequence)
{
    return tracking && tracking->volume_size >= volume_size && tracking->committed != 0 &&
           tracking->committed <= sequence && sequence <= tracking->attempted;
}
