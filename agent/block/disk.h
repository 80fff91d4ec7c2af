/* A block device or a file as a copy, driven with O_DIRECT from the workers' io_urings. */
#pragma once

#include "agent/block/past.h"
#include "fabric/base/cause.h"
#include "fabric/base/copy.h"
#include "fabric/base/topology.h"

struct disk;

struct disk_info {
    _Atomic uint64_t size; /* disk_refresh() may raise it */
    uint32_t block_size;   /* offsets and lengths must be multiples of this */
    struct topology topology;
    char identity[LOCAL_ID_SIZE]; /* printable ASCII; the same after a reboot */
    bool weak_identity;           /* it has no serial number, so this only says where it sits */
    bool write_cache;             /* a write is durable only with FUA or after a flush */
    bool in_use;                  /* from disk_open_to_look(): disk_open() would have got -EBUSY */
};

/*
 * Blocks. Holds the disk exclusively until it is closed. -EBUSY if it is mounted, held or locked,
 * -ELOOP if it is or lies on an nvpath device, -ENOENT if it is missing.
 */
int disk_open(const struct loops *loops, const char *path, struct disk **ret_disk,
              struct cause *cause);
/* The same for another setting than `mirror`. Messages name `role`. */
int disk_open_as(const struct loops *loops, const char *path, const char *role,
                 struct disk **ret_disk, struct cause *cause);
/* Blocks. Read-only, and beside whoever has it mounted: for disk_info() and disk_fd() alone. */
int disk_open_to_look(const struct loops *loops, const char *path, struct disk **ret_disk,
                      struct cause *cause);
/* Blocks. No I/O may be under way. */
void disk_close(struct disk *disk);
/* The same on a helper thread. `closed` then runs on `loop`, which is the caller's. */
void disk_close_later(struct disk *disk, struct loop *loop, void (*closed)(void *context),
                      void *context);

/* Blocks. Whether the kernel has removed the device, for good: one that returns must be opened
 * anew. */
bool disk_is_gone(const struct disk *disk);
/*
 * Blocks, and is safe beside I/O. Takes up the size of a disk that has grown. -ERANGE if it has
 * shrunk; the size then stays.
 */
int disk_refresh(struct disk *disk, struct cause *cause);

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

/* A copy with a disk_queue of its own, which uses the disk in place of disk_copy(). */
struct disk_caller {
    void (*ended)(struct disk_caller *caller, unsigned worker, struct copy_io *io, int error);
};

#define DISK_CALLER_SCRATCH 5 /* this word of an I/O's `scratch` is left to the caller */

/* For that queue's `start`. */
void disk_start(struct disk *disk, struct disk_caller *caller, unsigned worker, struct copy_io *io);
