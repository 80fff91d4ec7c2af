/* The local copy: a block device or a file, driven with O_DIRECT from the workers' io_urings. */
#pragma once

#include "agent/block/past.h"
#include "fabric/base/cause.h"
#include "fabric/base/copy.h"

struct disk;

struct disk_info {
    uint64_t size;
    uint32_t block_size;          /* offsets and lengths must be multiples of this */
    char identity[LOCAL_ID_SIZE]; /* printable ASCII; the same after a reboot */
    bool weak_identity;           /* it has no serial number, so this only says where it sits */
};

/*
 * Blocks. Holds the disk exclusively until it is closed. -EBUSY if it is mounted, held or locked,
 * -ELOOP if it is or lies on an nvpath device, -ENOENT if it is missing.
 */
int disk_open(const struct loops *loops, const char *path, struct disk **ret_disk,
              struct cause *cause);
/* Blocks. No I/O may be under way. */
void disk_close(struct disk *disk);

/*
 * Blocks. Call it before any write. Says whether someone else has written to the disk since nvpath
 * last held it, which was in the boot `held_in`; NULL for a disk whose past is of no interest. The
 * answer stands, for later processes too, until disk_forget_outside_writes().
 */
enum outside_writes disk_count_writes(struct disk *disk, const char *runtime_dir,
                                      const uint8_t held_in[BOOT_ID_SIZE]);
void disk_forget_outside_writes(struct disk *disk);
/* Every second or so, which keeps the answer sharp after a crash. It only reads from memory. */
void disk_update_count(struct disk *disk);

/* A discard runs as a zero. */
struct copy *disk_copy(struct disk *disk);
const struct disk_info *disk_info(const struct disk *disk);
int disk_fd(const struct disk *disk);
