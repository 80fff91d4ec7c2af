/* Shared by the files that make up a service. */
#pragma once

#include "agent/daemon/service.h"

static inline struct loop *service_loop(const struct service *service)
{
    return service->site->fabric.loops->control;
}

/* service.c */
void service_set_state(struct service *service, enum service_state state);
void service_fail(struct service *service, const struct cause *cause);
/* Has the state machine take whatever step is due, soon. */
void service_poke(struct service *service);
/* Runs `work` on a helper thread, counted in `pending`. One at a time. */
void service_offload(struct service *service, service_work_fn *work, service_then_fn *then);
/* Ends one of the things counted in `pending`. */
void service_step_done(struct service *service);

/* service_jobs.c: the blocking steps, on `work`. */
int service_load(struct service *service, struct cause *cause);
int service_bind(struct service *service, struct cause *cause);
/* On `lock_job`, beside the others. */
void service_lock_work(struct job *job);

/* service_engine.c */
int service_build_engine(struct service *service, struct cause *cause);

/* service_owner.c */
int service_create_label(struct service *service);
void service_set_detachment(struct service *service, enum detachment detachment);
/* Once it is loaded: what the last process of this boot has left. */
void service_recall_owner(struct service *service);
void service_open_label(struct service *service);
/* At each step from claiming to ready. Returns false if it has stopped the service. */
bool service_tend_owner(struct service *service);
/* Brings the binding into line with what has been found. */
void service_follow_label(struct service *service, const struct label_status *status);
int service_save_binding(struct service *service, struct cause *cause);

/* service_release.c: two steps of stopping. */
void service_plan_farewell(struct service *service);
void service_stop_label(struct service *service);

/* service_device.c */
int service_export(struct service *service, const struct offer *offer, struct cause *cause);
enum device_use service_device_use(void *context);
/* Removes or pauses the device, as `fate` says. */
void service_release_device(struct service *service);

/* service_stop.c */
void service_continue_stopping(struct service *service);
