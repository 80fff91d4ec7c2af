/*
 * What a namespace's directory still says about its mirror, when some of it may be lost. It takes
 * no lock and writes nothing, so it may be another volume's, or a running daemon's. This blocks.
 */
#pragma once

#include "agent/mirror/tracking.h"
#include "agent/state/mirror_record.h"

struct remains {
    char name[NAMESPACE_ID_TEXT_SIZE]; /* of the directory */
    bool has_mirror;                   /* by the metadata if that is intact, else by the record */
    struct mirror_binding binding;     /* without `remote_id` unless the metadata is intact */
    char disk[PATH_MAX];               /* where it last was; empty if not known */
    struct cause problem;              /* why the metadata is not intact */
    struct metadata metadata;
};

/* Like metadata_read(), and -ENOENT also for a missing file. */
int remains_read_metadata(const char *path, struct metadata *ret_metadata, struct cause *cause);
/* The tracking file that the last process left, for free(); NULL if nothing usable. */
struct tracking *remains_read_tracking(const char *path);

/* Visits each directory in `volumes` that has or may have a mirror, until `visit` returns false. */
int remains_each(const char *volumes, bool (*visit)(void *context, const struct remains *remains),
                 void *context, struct cause *cause);
