/*
 * What a mirror keeps in memory that outlives the process but not the boot: its dirty map, the
 * changes under way, and how far the metadata has come. After a crash it tells the differences
 * that nvpath caused from any others.
 */
#pragma once

#include "agent/mirror/dirty_map.h"

enum tracking_flag {
    TRACKING_EXACT = 1 << 0, /* no copy has lost anything that the map and the slots do not name */
    TRACKING_WRITE_BACK = 1 << 1,
    TRACKING_HAS_LOCAL = 1 << 2,
    TRACKING_REMOTE_STALE = 1 << 3, /* by the last record */
};

/* In the host's byte order. The dirty map's words follow, and then the slots: changes that may have
 * reached only one copy. */
struct tracking {
    char magic[8];
    uint64_t version;
    uint64_t volume_size;
    uint64_t slot_count;
    _Atomic uint64_t committed; /* the sequence of the last record; 0 without a mirror */
    _Atomic uint64_t attempted; /* and of the last that may have been written */
    _Atomic uint64_t served_at; /* to the second, on the loops' clock; 0 for never */
    _Atomic uint64_t flags;
};

size_t tracking_size(uint64_t volume_size, size_t slot_count);
/* `memory` is zeroed, and of that size. */
struct tracking *tracking_init(void *memory, uint64_t volume_size, size_t slot_count);
_Atomic uint64_t *tracking_words(struct tracking *tracking);
struct extent_slot *tracking_slots(struct tracking *tracking);
/* What an earlier process left, in memory from malloc(). NULL unless it is whole. */
struct tracking *tracking_parse(void *bytes, size_t size);
/* Whether it belongs with the record of this sequence number. It grows before that does. */
bool tracking_matches(const struct tracking *tracking, uint64_t volume_size, uint64_t sequence);
