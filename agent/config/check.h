/* What no single line shows: a section's settings against each other, and against other sections.
 */
#pragma once

#include "agent/config/keys.h"
#include "agent/config/lines.h"

enum disk_role {
    DISK_DEVICE,
    DISK_MIRROR,
    DISK_METADATA,
    DISK_ROLES,
};

/* What the loader remembers of a volume or a copy for the checks. */
struct section_source {
    struct origin section;
    struct origin keys[CONFIG_KEYS_MAX]; /* by index in config_keys; of a list, its first line */
    char *disks[DISK_ROLES];             /* with links resolved; the owner frees them */
};

/* In the order of the configuration's. */
struct config_sources {
    struct section_source volumes[CONFIG_VOLUMES_MAX];
    struct section_source copies[CONFIG_COPIES_MAX];
};

/* Checks the last volume, reads its secrets and sets what follows from other keys. */
int volume_finish(struct config *config, struct config_sources *sources, struct cause *cause);
/* The same for the last copy. */
int copy_finish(struct config *config, const struct config_sources *sources, struct cause *cause);
/* Checks copies against volumes once all files are read, since either may come first. */
int check_copies(const struct config *config, const struct config_sources *sources,
                 struct cause *cause);
