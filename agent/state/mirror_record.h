/* mirror.json: where a namespace's mirror and its metadata are. It outranks the configuration. */
#pragma once

#include <json-c/json.h>
#include <limits.h>
#include <string.h>

#include "agent/mirror/metadata.h"

#define STATE_VOLUMES "volumes" /* in the state directory */
#define RECORD_FILE "mirror.json"
#define RECORD_VERSION 1
#define DEFAULT_METADATA_FILE "mirror.meta"
#define TRACKING_SUFFIX ".mirror" /* in the runtime directory */

#define COPY_PREFIX "copy:"

/* Of a `mirror =` or a record's `disk`: the NAME of "copy:NAME", else NULL. */
static inline const char *mirror_copy_name(const char *mirror)
{
    bool is_copy = mirror && strncmp(mirror, COPY_PREFIX, strlen(COPY_PREFIX)) == 0;

    return is_copy ? mirror + strlen(COPY_PREFIX) : NULL;
}

enum record_state {
    RECORD_UNMIRRORED,
    RECORD_STARTING,   /* the metadata was blanked; if it still is, nothing was copied */
    RECORD_RECOVERING, /* the same, but in place of lost metadata: the remote is not trusted */
    RECORD_MIRRORED,
    RECORD_RETIRED,
    RECORD_STATES,
};

/* The outcome of the last `mirror verify` that ran to its end. */
struct verify_record {
    uint64_t time; /* seconds since 1970; 0 for never */
    uint64_t compared_bytes;
    uint64_t differing_bytes;
    bool repaired;
};

struct mirror_record {
    enum record_state state;
    bool exported; /* the remote alone holds data that an application may have seen */
    uint64_t size; /* with block_size; 0 for the remote's own */
    uint32_t block_size;
    enum side source;
    char disk[PATH_MAX];
    char disk_id[LOCAL_ID_SIZE];
    char metadata[PATH_MAX]; /* empty for the default, so that the state directory can be moved */
    uint64_t generation;     /* with which the last mirror ended; see struct label_mirror */
    struct verify_record verify;
    bool moving; /* the second namespace is to become the only storage */
};

static inline bool record_has_mirror(const struct mirror_record *record)
{
    return record->state != RECORD_UNMIRRORED && record->state != RECORD_RETIRED;
}

/* Blocks. -ENOENT if there is none. */
int record_read(const char *path, struct mirror_record *ret_record, struct cause *cause);
json_object *record_to_json(const struct mirror_record *record);
json_object *verify_record_to_json(const struct verify_record *verify);
/* Blocks. Makes this a directory's record, whatever mirror it knew of. */
int record_start_over(const char *directory, const char *runtime_dir,
                      const struct mirror_record *record, struct cause *cause);
/* Takes back an init that copied nothing. */
void record_undo_start(struct mirror_record *record);
