/* Telling one local disk from another. */
#pragma once

#include "agent/block/disk.h"

/* Blocks. Sets `identity` and `weak_identity`. The strings are stored, so must never change. */
int disk_identify(int fd, struct disk_info *info);
