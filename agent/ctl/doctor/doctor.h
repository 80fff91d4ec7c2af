/* One examination: runs the checks in order. Blocks, and changes nothing. */
#pragma once

#include <json-c/json.h>

#include "agent/ctl/doctor/source.h"

#define DOCTOR_DEFAULT_SAMPLE (2 * SEC)

struct doctor_request {
    /* These three may be NULL. The last two then follow the daemon, or else the defaults. */
    const char *volume;
    const char *config_file;
    const char *state_dir;
    uint64_t sample;
    json_object *status;         /* the running daemon's, or NULL */
    struct cause status_trouble; /* why not; -ECONNREFUSED if none runs */
};

/* An answer in the daemon's form. NULL for an unknown volume, or without memory. */
json_object *doctor_examine(const struct doctor_source *source,
                            const struct doctor_request *request, struct cause *cause);
