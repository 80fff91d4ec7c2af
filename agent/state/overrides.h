/*
 * What the operator has said about paths at run time: paths.json. Times are nanoseconds since 1970,
 * so that they hold across a reboot.
 */
#pragma once

#include <json-c/json.h>

#include "fabric/multipath/remote.h"

#define OVERRIDES_FILE "paths.json"
#define OVERRIDES_VERSION 1
#define OVERRIDES_MAX (2 * REMOTE_PATHS_MAX)

struct override {
    char path[ENDPOINT_NAME_SIZE]; /* endpoint_name(), so that it survives a new `name=` */
    uint64_t drained_from;         /* in the future while it is restored for a time */
    uint64_t drained_until;        /* 0: not drained; or NEVER */
    uint64_t priority;
    uint64_t priority_until; /* 0: as configured; or NEVER */
};

struct overrides {
    size_t count;
    struct override items[OVERRIDES_MAX];
};

/* Blocks. A missing file gives none. */
int overrides_read(const char *directory, struct overrides *ret_overrides, struct cause *cause);
json_object *overrides_encode(const struct overrides *overrides);

/* Never NULL: a path without an override gets one that changes nothing. */
const struct override *overrides_find(const struct overrides *overrides,
                                      const struct endpoint *endpoint);
/* Finds or adds one; NULL if there is no room. */
struct override *overrides_edit(struct overrides *overrides, const struct endpoint *endpoint,
                                uint64_t now);
/* When an override next begins or ends, or NEVER. */
uint64_t overrides_next_change(const struct overrides *overrides, uint64_t now);

static inline bool override_drains(const struct override *override, uint64_t now)
{
    return override->drained_from <= now && now < override->drained_until;
}

static inline unsigned override_priority(const struct override *override, unsigned configured,
                                         uint64_t now)
{
    return now < override->priority_until ? (unsigned) override->priority : configured;
}
