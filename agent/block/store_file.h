/* A mirror's metadata store on a file or a block device. Everything here blocks. */
#pragma once

#include "agent/block/store.h"
#include "fabric/base/cause.h"

/*
 * Opens and locks the store. With `create_size` 0 it is left as it is, and a missing one gives
 * -ENOENT. Otherwise a missing or empty file is made that long, of durable zeroes, a shorter one is
 * extended, and a smaller device is refused; existing contents are never changed.
 *
 * -EBUSY if it is in use. -ELOOP if it lies on an nvpath device, or on the mirror at `mirror_path`,
 * which may be NULL or missing.
 */
int store_file_open(const char *path, uint64_t create_size, const char *mirror_path,
                    struct store **ret_store, struct cause *cause);
/* Blocks, and is safe beside the store's use. Gives it room for `size` bytes. */
int store_file_extend(struct store *store, const char *path, uint64_t size, struct cause *cause);
void store_file_close(struct store *store);
/* Whether something else has written the file since nvpath did, at `written_at`. */
bool store_file_was_restored(const struct store *store, uint64_t written_at);
/* For disk_signature(). */
int store_file_fd(const struct store *store);
