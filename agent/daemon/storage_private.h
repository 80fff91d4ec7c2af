/* Shared by the files that make up a storage. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/daemon/service_private.h"

#define SAVE_RETRY (5 * SEC)

static inline struct loop *storage_loop(const struct storage *storage)
{
    return service_loop(storage->service);
}

static inline const char *volume_of(const struct storage *storage)
{
    return storage->service->config.name;
}

/* storage.c */

void storage_set_state(struct storage *storage, enum storage_state state);
void storage_fail(struct storage *storage, const struct cause *cause);
/* Runs `work` on a helper thread, counted in `pending`. One at a time. */
void storage_offload(struct storage *storage, storage_work_fn *work, storage_then_fn *then);
/* Ends one of the things counted in `pending`. */
void storage_step_done(void *storage);
/* Returns whether the time has come; if not, the service takes a step then. */
bool storage_reached(struct storage *storage, uint64_t moment);
/* To go before a message about it: empty for a volume's own, else "Copy NAME: ". */
struct phrase storage_prefix(const struct storage *storage);

/* storage_jobs.c: the blocking steps, on `work`. */

int storage_load(struct storage *storage, struct cause *cause);
int storage_open_files(struct storage *storage, struct cause *cause);
int storage_bind(struct storage *storage, struct cause *cause);
int storage_save_binding(struct storage *storage, struct cause *cause);

/* storage_paths.c */

int storage_create_remote(struct storage *storage);
void storage_start_paths(struct storage *storage);

/* storage_disk.c */

int storage_create_disk(struct storage *storage);
void storage_watch_disk(struct storage *storage);

/* storage_owner.c */

int storage_create_label(struct storage *storage);
/* Once its files are open: what the last process of this boot has left. */
void storage_recall_owner(struct storage *storage);
void storage_open_label(struct storage *storage);
void storage_tend_owner(struct storage *storage);
/* Brings the binding into line with what has been found. */
void storage_follow_label(struct storage *storage, const struct label_status *status);

/* storage_stop.c */

void storage_continue_stopping(struct storage *storage);
