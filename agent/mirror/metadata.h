/* A mirror's durable record: which copies are complete, and where they may differ. */
#pragma once

#include <stddef.h>

#include "agent/block/past.h"
#include "agent/block/store.h"
#include "fabric/base/cause.h"
#include "fabric/base/extent.h"
#include "fabric/nvme/identity.h"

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

#define METADATA_VERSION 2
#define INTENT_REGIONS_MAX 2048
#define INTENT_WORDS (INTENT_REGIONS_MAX / 64)
#define VOLUME_SIZE_MOST (UINT64_C(1) << 56)
#define SAMPLED_WRITES 16
#define RECHECKS_STORED 64

/* What `mirror init` fixes for good. */
struct mirror_binding {
    struct namespace_id remote_id;
    char local_id[LOCAL_ID_SIZE]; /* WWID, inode or the like */
    uint64_t size;
    uint32_t block_size;
};

/* Blocks that were written last, and their checksum. An extent of length 0 ends the list. */
struct samples {
    struct extent extents[SAMPLED_WRITES];
    uint64_t checksum;
};

/* Where the copies should be equal, and are not known to be. */
struct doubt {
    uint64_t unchecked[INTENT_WORDS]; /* regions that are yet to be compared */
    uint64_t differing[INTENT_WORDS]; /* regions whose difference is the operator's to judge */
    struct extent rechecks[RECHECKS_STORED]; /* where an abandoned write may have landed late */
    bool crashed;                            /* another host may have taken over since */
    bool local_may_be_right; /* it may have been written outside nvpath, or has served alone */
    bool compare_first;      /* the incomplete copy may hold another's data: do not write to it */
    bool restored;           /* this record may be out of date: do not serve */
};

/* Why writes fail and nothing is copied until the operator has chosen a copy. */
enum conflict_kind {
    CONFLICT_RESERVED, /* another host has reserved the namespace */
    CONFLICT_TAKEN,    /* the label says that another host has, or has had, the volume */
    CONFLICT_RESTORED, /* the label knows of a later record than the one that the mirror went by */
};

struct metadata {
    struct mirror_binding binding;
    uint64_t sequence;
    unsigned complete; /* SIDE_BITs, never none */
    bool rolled_back;
    bool clean;        /* stopped in order, with the dirty map saved */
    bool initialising; /* the first copy is unfinished */
    bool retired;      /* mirroring ended with a complete remote */
    bool accepted; /* the operator gave up the incomplete copy's data, and it is being replaced */
    bool conflict;
    enum conflict_kind conflict_kind;
    unsigned changed;             /* sides that were written outside nvpath */
    unsigned fingerprinted;       /* sides whose fingerprint holds, as they were not used since */
    uint64_t fingerprints[SIDES]; /* of the first and last MiB */
    struct samples samples[SIDES];
    uint32_t dirty_map_checksum;
    uint64_t intent[INTENT_WORDS]; /* a bit a region that may differ between the copies */
    struct doubt doubt;
    uint8_t boot[BOOT_ID_SIZE]; /* in which the local disk was last held; zero if unknown */
    uint64_t written_at;        /* seconds since 1970; 0 if unknown */
};

/* Whether they agree on which copy may serve and be written; and on the marks too. */
bool metadata_same_state(const struct metadata *a, const struct metadata *b);
bool metadata_same(const struct metadata *a, const struct metadata *b);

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
