/* What a `mirror init` would do, and whether the disks allow it. Everything here blocks. */
#pragma once

#include "agent/block/contents.h"
#include "agent/config/config.h"
#include "agent/state/survey.h"

/* Another namespace whose saved state has the disk as its mirror. */
struct former_owner {
    char name[NAMESPACE_ID_TEXT_SIZE]; /* empty for none */
    struct mirror_binding binding;
    unsigned complete; /* SIDE_BITs; none if that is not known */
};

struct init_plan {
    /* Given. */
    char name[VOLUME_NAME_SIZE];
    struct mirror_site site;
    enum side source;
    bool dry_run;
    uint64_t remote_size;  /* with a label, of the data before it */
    uint64_t label_offset; /* of the one that it has; 0 for none */
    uint32_t remote_block_size;
    const struct mirror_record *lost; /* for `mirror accept`: what is on record; else NULL */
    struct disk *current_disk;        /* of the mirror that this replaces, or NULL */
    struct store *current_store;

    /* Given for a remote source, and found for a local one. */
    uint64_t size;
    uint32_t block_size;

    /* Found. The caller closes `disk` and `store`. */
    struct disk *disk;
    char identity[LOCAL_ID_SIZE]; /* of that, or of a second namespace */
    struct store *store;          /* stays NULL if `current_store` is used again */
    bool reuses_store;
    struct contents holds[SIDES]; /* the destination's, and with `lost` the local disk's */
    char store_holds[DISK_SIGNATURE_SIZE];
    struct former_owner owner;
    bool has_look; /* at what a namespace holds: */
    enum side looks_at;
    uint64_t look_size;
    char *ends; /* of that; later, a sample of it. The caller frees it. */
    size_t end_size;

    /* Found with `lost`. */
    struct metadata left; /* this namespace's, if any is intact; else `complete` is 0 */
    bool left_names_another_disk;
    uint64_t left_out; /* of a larger disk, if nothing records the volume's size */
};

/* Opens the disk and checks it and the metadata's place. Writes nothing. */
int plan_inspect(struct init_plan *plan, struct cause *cause);
/* The second half of that, for a mirror without a disk. */
int plan_inspect_store(struct init_plan *plan, struct cause *cause);
/* Also starts the count of writes to the disk. */
int plan_create_store(struct init_plan *plan, struct cause *cause);
int plan_blank_store(struct init_plan *plan, struct cause *cause);

/* For keeping the remote alone. Leaves `disk` open if plan_compare_copies() must settle the size.
 */
int plan_inspect_abandoned(struct init_plan *plan, struct cause *cause);
/* Once both of `holds` are known. */
int plan_compare_copies(struct init_plan *plan, struct cause *cause);
/* So that the abandoned mirror cannot come back if its record is lost again. */
int plan_retire_left(struct init_plan *plan, struct cause *cause);
