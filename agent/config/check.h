/* What no single line shows: a volume's settings against each other, and against other volumes. */
#pragma once

#include "agent/config/keys.h"
#include "agent/config/lines.h"

enum storage_role {
    STORAGE_MIRROR,
    STORAGE_METADATA,
    STORAGE_ROLES,
};

/* What the loader remembers of a volume for the checks. */
struct volume_source {
    struct origin section;
    struct origin keys[CONFIG_KEYS_MAX]; /* by index in config_keys */
    char *storage[STORAGE_ROLES];        /* with links resolved; the owner frees them */
};

/* Checks the last of `count` volumes, reads its secrets and sets what follows from other keys. */
int volume_finish(struct volume_config *volumes, struct volume_source *sources, size_t count,
                  struct cause *cause);
