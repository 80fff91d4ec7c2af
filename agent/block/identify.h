/* Telling one local disk from another, and what it is formatted as. */
#pragma once

#include "agent/block/disk.h"

#define DISK_SIGNATURE_SIZE 160

struct contents {
    char text[DISK_SIGNATURE_SIZE]; /* printable, as `ext4 filesystem "data"`; or empty */
    char uuid[64];                  /* of the filesystem, partition table or the like; or empty */
};

/* Blocks. Sets `identity` and `weak_identity`. The strings are stored, so must never change. */
int disk_identify(int fd, struct disk_info *info);
/* Blocks. Describes a filesystem, RAID member or partition table: 1, 0 for none, or an error. */
int disk_signature(int fd, struct contents *ret_contents);
