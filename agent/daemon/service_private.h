/* Shared by the files that make up a service and its storage. */
#pragma once

#include "agent/daemon/service.h"

static inline struct loop *service_loop(const struct service *service)
{
    return service->site->fabric.loops->control;
}

static inline bool service_is_in_use(const struct service *service)
{
    return service->has_device || service->export_running;
}

/* service.c */

void service_set_state(struct service *service, enum service_state state);
void service_fail(struct service *service, const struct cause *cause);
/* Has the state machine take whatever step is due, soon. */
void service_poke(struct service *service);
/* Returns whether the time has come; if not, it takes a step then. */
bool service_reached(struct service *service, uint64_t moment);
/* Runs `work` on a helper thread, counted in `pending`. One at a time. */
void service_offload(struct service *service, service_work_fn *work, service_then_fn *then);
/* Ends one of the things counted in `pending`. */
void service_step_done(struct service *service);
void service_open_manager(struct service *service);

/* service_load.c */

/* At each step while it is loading. */
void service_continue_loading(struct service *service);

/* service_engine.c */

int service_build_engine(struct service *service, struct cause *cause);
/* These two are for a storage that is, or is about to be, its own. */
int service_create_manager(struct service *service, const struct storage *storage,
                           struct mirror_manager **ret_manager);
int service_create_latmon(struct service *service, const struct storage *storage,
                          struct mirror_manager *manager, struct latency_monitor **ret_latmon);

/* service_storage.c */

/* At each step while it is running: its second storage, and what the mirror manager sees of both.
 */
void service_tend_storages(struct service *service);
void service_configure_storages(struct service *service, const struct storage_config *own);
/* Its saved state has to be loaded anew. */
void service_restart_storage(struct storage *storage);
/* Drops a `mirror =` that names the storage that the volume has moved to. */
void service_follow_move(struct service *service);

/* service_owner.c */

void service_set_detachment(struct service *service, enum detachment detachment);
/* Once it is loaded: what the last process of this boot has left. */
void service_recall_detachment(struct service *service);
/* For LABEL_FOREIGN and LABEL_LOST. */
void service_note_other_owner(struct storage *storage, enum label_state state);
/* At each step from claiming to ready. Returns false if it has stopped the service. */
bool service_tend_owner(struct service *service);

/* service_move.c */

void service_continue_move(struct service *service);

/* service_device.c */

int service_export(struct service *service, const struct offer *offer, struct cause *cause);
enum device_use service_device_use(void *context);
void service_grow_device(void *context, uint64_t size, mirror_done_fn *done, void *done_context);
void service_continue_growth(struct service *service);
/* Removes or pauses the device, as `fate` says. */
void service_release_device(struct service *service);

/* service_stop.c */

void service_continue_stopping(struct service *service);
