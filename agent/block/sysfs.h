/* Block devices in sysfs. These block. */
#pragma once

#include <sys/types.h>

#include "agent/base/phrase.h"
#include "fabric/nvme/identity.h"

struct phrase block_folder(dev_t device);
/* The kernel's, such as "sda1"; empty if there is no such device. */
struct phrase block_name(dev_t device);
/* An attribute of the device's queue; a partition has its disk's. */
int block_queue_number(int fd, const char *name, uint64_t *ret_number);
/* False only if the kernel says that completed writes are durable without a flush. */
bool block_has_write_cache(int fd);
/* No other disk or medium has this number until the next boot. -ENOENT once it has been removed. */
int block_sequence(int fd, uint64_t *ret_sequence);
/* The bytes written to it since it appeared, zeroes included. -ENODATA if they are not counted. */
int block_bytes_written(int fd, uint64_t *ret_bytes);
/* Has udev look at a block device and its partitions again; does nothing for anything else. */
void uevent_send_change(const char *path);

/* A namespace as the kernel's own NVMe host offers it: a multipath head or a plain disk. */
struct nvme_disk {
    char name[32];     /* such as "nvme0n1", which the next disk may get too */
    uint64_t sequence; /* no other disk has it until the next boot */
    struct namespace_id id;
};

/* Returns how many there are. The list is for free(). */
int nvme_disks_list(const char *sysfs, struct nvme_disk **ret_disks);
bool nvme_disk_is_present(const char *sysfs, const struct nvme_disk *disk);
