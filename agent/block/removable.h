/*
 * One copy that lasts while disks come and go, for a device that the kernel attaches over a fabric.
 * While there is no disk, I/O waits. All of these are for the control loop, and no callback runs
 * from inside a call.
 */
#pragma once

#include "agent/block/disk.h"

struct removable;

/* It starts without a disk. */
int removable_create(const struct loops *loops, struct removable **ret_removable);
/*
 * Fails the I/O that waits with -ESHUTDOWN, lets the disk finish the rest, and closes it. Then it
 * frees the removable and posts `closed` to the control loop. Submit nothing after this call. The
 * copy's user is told nothing more.
 */
void removable_close(struct removable *removable, struct task *closed);

/* It is `networked`, and has a `volatile_cache`. */
struct copy *removable_copy(struct removable *removable);
/* Its timeout is that, but at least a disk's. */
void removable_set_timeout(struct removable *removable, uint64_t no_path_timeout);

/*
 * Takes a disk from disk_open_as(), in place of any earlier one. That first ends the I/O that it
 * has, as a removed device does at once, and is then closed on a helper thread. If it may have
 * taken unflushed writes along, the user hears `cache_lost` before any I/O reaches the new one.
 */
void removable_insert(struct removable *removable, struct disk *disk);
/* The same without a new one. */
void removable_eject(struct removable *removable);
/* The last one inserted, or NULL. Keep it inserted for as long as a job of yours uses it. */
struct disk *removable_disk(const struct removable *removable);
