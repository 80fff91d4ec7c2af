/*
 * The label's bytes, as docs/formats.md describes them. It has a claim, a confirmation, pairs of
 * slots for records, and then the journal's data. All three kinds share one 512-byte layout; a
 * record is followed by the journal's entries.
 */
#pragma once

#include <stddef.h>

#include "fabric/label/journal_map.h"
#include "fabric/label/place.h"
#include "fabric/nvme/identity.h"

#define LABEL_VERSION 1

/* Offsets within a label. */
#define LABEL_PAGE (4 * KIB)
#define LABEL_CLAIM 0
#define LABEL_CONFIRMATION LABEL_PAGE
#define LABEL_HEAD_SIZE (2 * LABEL_PAGE)
#define LABEL_SLOT_SIZE (16 * KIB)
#define LABEL_PAIRS 8
#define LABEL_JOURNAL (LABEL_HEAD_SIZE + LABEL_PAIRS * (2 * LABEL_SLOT_SIZE))
/*
 * The next owner cannot know whether a release is still on its way, so releases have a pair to
 * themselves. One that lands late can only make the volume seem not to be released.
 */
#define LABEL_RELEASE_PAIR 0

/* Epochs and sequence numbers are less, which leaves room to count on. */
#define LABEL_COUNT_MOST (UINT64_C(1) << 62)

#define LABEL_ID_SIZE 16
#define LABEL_NAME_SIZE 64
#define LABEL_WHERE_SIZE 128

static inline uint64_t label_slot(unsigned pair, unsigned half)
{
    return LABEL_HEAD_SIZE + (2 * pair + half) * LABEL_SLOT_SIZE;
}

/* Stored numbers. */
enum label_kind {
    LABEL_KIND_NONE,
    /* In the claim and the confirmation. */
    LABEL_KIND_CLAIM,    /* of a volume that is new or released */
    LABEL_KIND_RECLAIM,  /* by what seems to be its owner, which objects if it is running */
    LABEL_KIND_TAKEOVER, /* the owner must stop */
    LABEL_KIND_REMOVED,  /* only the confirmation: the rest is being erased, or has moved */
    /* In a record. */
    LABEL_KIND_OWNED,
    LABEL_KIND_RELEASED,
};

/* A host is itself only if `token` and `machine` both agree. */
struct label_host {
    uint8_t token[LABEL_ID_SIZE];   /* random, and kept in its state directory */
    uint8_t machine[LABEL_ID_SIZE]; /* which a copy of that directory does not bring along */
    uint8_t boot[LABEL_ID_SIZE];
    uint8_t session[LABEL_ID_SIZE]; /* random, and kept in its runtime directory */
    uint8_t hostid[LABEL_ID_SIZE];  /* NVMe's; for the operator, as is the name */
    char name[LABEL_NAME_SIZE];
};

/* What a namespace is to the other one that holds, or held, the same volume. Stored numbers. */
enum label_role {
    LABEL_ROLE_NONE,
    LABEL_ROLE_ALONE, /* the only complete copy */
    LABEL_ROLE_BOTH,  /* the other was complete too, and may have served alone since */
    LABEL_ROLE_STALE,
    LABEL_ROLE_MOVED_HERE, /* the other is no copy any more */
    LABEL_ROLES,
};

static inline bool label_role_is_paired(enum label_role role)
{
    return role != LABEL_ROLE_NONE && role != LABEL_ROLE_MOVED_HERE;
}

/* What one host has said of its mirror. */
struct label_mirror {
    bool present;
    bool remote_stale;   /* that it is not may be out of date: a mirror serves without the label */
    uint64_t generation; /* of its record of complete copies */
    char where[LABEL_WHERE_SIZE];
    /* The rest is for a mirror on a second namespace, and zero otherwise. */
    enum label_role role;
    struct namespace_id peer;
    uint32_t max_transfer; /* the volume's, for a host that cannot ask the other node */
    bool clean;            /* stopped in order, so complete copies are equal */
    bool rolled_back;
};

struct label_record {
    enum label_kind kind;
    struct extent place;
    uint64_t epoch;    /* counts the claims that have succeeded, from 0 for the making */
    uint64_t sequence; /* orders the records of an epoch */
    uint64_t nonce;    /* of the claim */
    uint8_t id[LABEL_ID_SIZE];
    struct namespace_id namespace;
    uint64_t data_size;
    struct label_host owner;
    uint64_t lease;
    uint64_t hold;
    struct label_mirror mirror;
    uint8_t mirror_token[LABEL_ID_SIZE]; /* of the host that said it */
    bool mirror_superseded;              /* another has had the volume since */
    /* Before `place`, one that the label has left and that is not erased yet. After it, in the
     * mark of a removal, where the label has gone. */
    struct extent other_place;
    bool provisional; /* it counts only if the other place has a mark that leads here */
};

static inline bool label_is_forwarded(const struct label_record *confirmation)
{
    return confirmation->other_place.offset > confirmation->place.offset;
}

enum label_verdict {
    LABEL_IS_ABSENT,
    LABEL_IS_VALID,
    LABEL_IS_DAMAGED,
    LABEL_IS_NEWER,
    LABEL_IS_PROVISIONAL, /* else valid */
};

/* What is missing or unreadable has the kind NONE. */
struct label_head {
    struct label_record claim;
    struct label_record confirmation;
};

struct label_contents {
    struct label_head head;
    struct label_record record; /* the newest; none if the making is unfinished */
    unsigned pair;              /* of the newest that is not a release */
    struct journal_map journal;
};

/* Where the bytes were read. */
struct label_source {
    uint64_t offset;
    uint64_t namespace_size;
    uint32_t block_size;
};

/* Returns how many bytes to write: whole pages, at most a slot. `journal` may be NULL. */
size_t label_encode(const struct label_record *record, const struct journal_map *journal,
                    void *bytes);

/* These take untrusted bytes from the label's start: `size`, LABEL_HEAD_SIZE for the next two,
 * and LABEL_JOURNAL. */
bool label_may_be_at(const void *bytes, size_t size, uint64_t offset);
bool label_is_removed(const void *bytes, uint64_t offset); /* and not moved */
void label_parse_head(const void *bytes, const struct label_source *source,
                      struct label_head *ret_head);
enum label_verdict label_parse(const void *bytes, const struct label_source *source,
                               struct label_contents *ret_contents);

/* From the confirmation's page of the label at `offset`: where that has moved to, or 0. */
uint64_t label_moved_to(const void *page, uint64_t offset);

uint32_t label_checksum(const void *data, size_t size);
bool label_is_blank(const void *bytes, size_t size);
