/* Telling one local disk from another. */
#pragma once

#include <blkid.h>

#include "agent/block/disk.h"

/* Blocks. Sets `identity` and `weak_identity`. The strings are stored, so must never change. */
int disk_identify(int fd, struct disk_info *info);
/* Blocks. A probe of what is on the disk now, past the page cache; NULL on failure. */
blkid_probe disk_new_probe(int fd);
