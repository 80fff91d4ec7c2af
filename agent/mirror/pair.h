/*
 * A mirror on a second namespace. Each label says whether its copy is complete, so that any host
 * can tell which copy may serve.
 *
 * At a start, claim both labels, wait a moment for one that is away, and ask pair_judge(). If it
 * says RESUME or REBUILD, pass what pair_metadata() gives to mirror_open(). Otherwise serve
 * nothing, and ask again when a label has changed. Give the mirror the second copy only once its
 * label is owned, and take that of an incomplete copy by force only if pair_may_take() says so.
 */
#pragma once

#include <string.h>

#include "agent/mirror/metadata.h"
#include "fabric/label/label.h"

struct pair {
    struct label *labels[SIDES];
    struct namespace_id ids[SIDES]; /* empty for a namespace that no path has shown yet */
    char name[LABEL_NAME_SIZE];     /* of the second copy */
    char where[SIDES][LABEL_WHERE_SIZE];
};

#define PAIR_ID_PREFIX "namespace:"

/* What a mirror's binding calls the second namespace, in place of a disk's identity. */
void pair_identify(const struct pair *pair, char local_id[LOCAL_ID_SIZE]);

static inline bool pair_is_named_by(const char *local_id)
{
    return strncmp(local_id, PAIR_ID_PREFIX, strlen(PAIR_ID_PREFIX)) == 0;
}

enum pair_verdict {
    PAIR_RESUME,   /* from this host's metadata */
    PAIR_REBUILD,  /* from the labels alone */
    PAIR_MOVED,    /* the second copy is the volume's only storage */
    PAIR_UNPAIRED, /* the volume's own label knows of no second namespace */
    PAIR_UNSEEN,   /* no label that says anything has been read */
    PAIR_TAKEN,    /* `side` is needed, and is not this host's */
    /* Only the operator can overrule the rest. */
    PAIR_STALE,    /* `side` is the only one at hand, and incomplete */
    PAIR_UNPROVEN, /* `side` was complete, but the other may have served alone since */
    PAIR_FORKED,   /* each has served alone */
    PAIR_STRANGER, /* `side` belongs with a third namespace */
};

struct pair_ruling {
    enum pair_verdict verdict;
    enum side side;
    unsigned complete; /* SIDE_BITs, for the first two verdicts */
};

/* `metadata` is NULL if this host has none. `in_use`: a device has served from it until now. */
struct pair_ruling pair_judge(const struct pair *pair, const struct metadata *metadata,
                              bool in_use);
/*
 * Turns the metadata that was judged into what to open; for a REBUILD it is only written to. The
 * operator's choice of a copy is a REBUILD, with `accepted` set afterwards.
 */
void pair_metadata(const struct pair *pair, struct pair_ruling ruling, uint32_t block_size,
                   struct metadata *metadata);
/* For an incomplete copy that another host owns: whether that host cannot be serving from it. */
bool pair_may_take(const struct pair *pair, enum side side);
/* That namespace's own, or while no path has shown it, what the other's label calls it. */
struct namespace_id pair_id(const struct pair *pair, enum side side);
/* The note, if it is one of a pair with the other namespace; else LABEL_ROLE_NONE. */
enum label_role pair_role(const struct pair *pair, enum side side);
