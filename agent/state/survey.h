/* Finds out from the disks what mirror a namespace has. This blocks, and writes no state. */
#pragma once

#include "agent/block/disk.h"
#include "agent/mirror/mirror.h"
#include "agent/state/mirror_record.h"

/* A copy of all that a helper thread needs to know. */
struct mirror_site {
    const struct loops *loops;
    const char *runtime_dir;
    struct namespace_id remote_id;
    char record[PATH_MAX];
    char default_metadata[PATH_MAX];
    char tracking[PATH_MAX];
    char disk[PATH_MAX]; /* this and `metadata` as configured; empty if not */
    char metadata[PATH_MAX];
};

struct survey {
    struct mirror_record record;
    bool record_changed;  /* it finishes or takes back a step that a crash interrupted */
    struct cause refusal; /* nothing says which copy is complete; then nothing is open */
    struct store *store;  /* NULL without a mirror */
    struct metadata metadata;
    struct mirror_past past; /* the caller frees its `tracking` */
    bool left_remote_stale;  /* the last mirror of this boot did, whatever is left of its state */
    struct disk *disk;
    struct cause disk_problem; /* why a mirror has no `disk` */
};

void survey_mirror(const struct mirror_site *site, struct survey *ret_survey);
/* Looks for the recorded disk in its recorded and configured places, and records where it was. */
int survey_disk(const struct mirror_site *site, struct mirror_record *record,
                struct disk **ret_disk, struct cause *cause);
/* `path` is a `metadata` member. */
const char *site_metadata_path(const struct mirror_site *site, const char *path);
