/* A mirror's durable record: which copies are complete, and where they may differ. */
#pragma once

#include <stddef.h>

#include "fabric/base/cause.h"
#include "fabric/host/identity.h"

enum side {
    SIDE_REMOTE,
    SIDE_LOCAL,
    SIDES,
};

#define SIDE_BIT(side) (1U << (side))
#define BOTH_SIDES (SIDE_BIT(SIDE_REMOTE) | SIDE_BIT(SIDE_LOCAL))

/* The remote, if it is among them. */
static inline enum side first_side(unsigned sides)
{
    return sides & SIDE_BIT(SIDE_REMOTE) ? SIDE_REMOTE : SIDE_LOCAL;
}

static inline enum side other_side(enum side side)
{
    return side == SIDE_REMOTE ? SIDE_LOCAL : SIDE_REMOTE;
}

/* "remote" or "local"; for a set of sides also "both". */
const char *side_name(enum side side);
const char *sides_name(unsigned sides);

#define METADATA_VERSION 1
#define METADATA_BLOCK 4096
#define INTENT_REGIONS_MAX 2048
#define INTENT_WORDS (INTENT_REGIONS_MAX / 64)
#define LOCAL_ID_SIZE 256

/* What `mirror init` fixes for good. */
struct mirror_binding {
    struct namespace_id remote_id;
    char local_id[LOCAL_ID_SIZE]; /* WWID, inode or the like */
    uint64_t size;
    uint32_t block_size;
};

struct metadata {
    struct mirror_binding binding;
    uint64_t sequence;
    unsigned complete; /* SIDE_BITs, never none */
    bool rolled_back;
    bool clean;             /* stopped in order, with the dirty map saved */
    bool initialising;      /* the first copy is unfinished */
    bool retired;           /* mirroring ended with a complete remote */
    unsigned fingerprinted; /* sides whose fingerprint holds, as they were not used since */
    uint64_t fingerprints[SIDES];
    uint32_t dirty_map_checksum;
    uint64_t intent[INTENT_WORDS]; /* a bit a region that may differ between the copies */
};

/*
 * Where the record lives. Both calls block and return 0 or a negative errno (-ENODATA for a read
 * past the end); a write is durable on return. Memory, offset and size are multiples of
 * METADATA_BLOCK.
 */
struct store {
    int (*read)(struct store *store, void *data, size_t size, uint64_t offset);
    int (*write)(struct store *store, const void *data, size_t size, uint64_t offset);
    unsigned doubted; /* for metadata_write(): the bit of a record whose last write failed */
};

/* The bytes to preallocate for a volume of this size. */
uint64_t metadata_size(uint64_t volume_size);

/*
 * These block. Reading gives -ENOENT for a store that is all zeroes, -EILSEQ for one that holds
 * something else, -EBADMSG for a damaged or truncated one and -EPROTONOSUPPORT for a newer
 * version. It never writes.
 */
int metadata_read(struct store *store, struct metadata *ret_metadata, struct cause *cause);
int metadata_write(struct store *store, const struct metadata *metadata);

/* The dirty map follows the records, and only counts while the record says `clean`. These block. */
struct dirty_map;
int metadata_save_dirty_map(struct store *store, const struct dirty_map *map,
                            uint32_t *ret_checksum);
int metadata_load_dirty_map(struct store *store, struct dirty_map *map, uint32_t checksum);

/* An intent bit stands for 2^shift bytes. Part of the stored format. */
unsigned intent_region_shift(uint64_t volume_size);
