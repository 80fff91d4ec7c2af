/*
 * One configured volume, from its saved state to its device and back. Control loop; no callback
 * runs from inside a call.
 *
 *   loading -> connecting -> claiming -> waiting -> exporting -> ready
 *
 * Any of these may lead to failed or stopping. A service runs once: detaching a volume, or trying
 * a failed one again, stops it and starts another.
 */
#pragma once

#include "agent/daemon/manager/manager.h"
#include "agent/daemon/storage.h"
#include "agent/monitor/latency/monitor.h"
#include "agent/ublk/export.h"

enum service_state {
    SERVICE_LOADING,    /* its saved state */
    SERVICE_CONNECTING, /* until its own storage is open */
    SERVICE_CLAIMING,   /* until the label and the reservation say that it is this host's */
    SERVICE_WAITING,    /* for the mirror manager, for a copy that can serve, or for the operator */
    SERVICE_EXPORTING,
    SERVICE_READY,
    SERVICE_FAILED,
    SERVICE_STOPPING,
    SERVICE_STATES,
};

/*
 * `detach` keeps a volume unexported until `attach`. Unless its start is manual, so does a reload,
 * or a `mirror` command that renews it.
 */
enum detachment {
    NOT_DETACHED,
    DETACHED_UNTIL_SETTLED, /* the mirror manager has not yet made its first offer */
    DETACHED_UNTIL_RENEWED,
};

enum device_fate {
    DEVICE_REMOVE,
    DEVICE_FORCE_OUT, /* also one that is known only by its link, as when the binding is damaged */
    DEVICE_REMOVE_IF_UNUSED, /* else it is left paused, so the daemon must exit next */
    DEVICE_LEAVE,            /* one that an earlier daemon left */
};

struct service;

/* What all services share. */
struct site {
    struct fabric_access fabric;
    struct label_host host;
    const struct config *config; /* the present one, for its copies */
    const char *state_dir;
    const char *runtime_dir;
    struct link services;
    struct link connect_queue;
    struct binding_list bindings; /* empty, but while the daemon's first services are made */
    unsigned preparing;           /* services that are getting their buffers */
    struct nic_watch *nics;
    void (*changed)(struct site *site); /* a service has changed state */
    /* It is off the list, and is freed on return. */
    void (*stopped)(struct site *site, const struct service *service);
};

/* `cause` is NULL on success. The service is freed on return. */
typedef void service_done_fn(const struct service *service, void *context,
                             const struct cause *cause);
/* `in_use` is NULL unless the device is. */
typedef void service_checked_fn(struct service *service, void *context, const struct cause *in_use);
/* A step that blocks, and what follows it on the control loop. `cause` is NULL there on success. */
typedef int service_work_fn(struct service *service, struct cause *cause);
typedef void service_then_fn(struct service *service, const struct cause *cause);

/* The blocking step under way. Until it is done, these belong to its helper thread. */
struct service_job {
    struct job job;
    service_work_fn *run;
    service_then_fn *then;
    struct cause cause;
    struct binding binding; /* of its own storage */
    bool bound;
    unsigned queue_depth;
    uint32_t max_io_size;
    struct export_info device;
    bool has_device;
    char name[VOLUME_NAME_SIZE];
};

enum move_step {
    MOVE_NOT,
    MOVE_RECORDING, /* in the state directory */
    MOVE_RECORDED,
    MOVE_HANDING_OVER,
};

/* The end of a move, once the second namespace's label says so. */
struct service_move {
    enum move_step step;
    uint64_t retry_at;
    struct binding binding; /* these two are the job's */
    struct mirror_record record;
    /* Made beforehand, so that nothing can fail after the hand-over. */
    struct mirror_manager *next_manager;
    struct latency_monitor *next_latmon;
    /* What the volume has left, until it has closed. */
    struct storage *storage;
    struct mirror_manager *manager;
    struct task closed;
};

/* The end of a `grow`. */
struct service_growth {
    uint64_t size; /* 0 unless the device is to get it */
    bool resizing;
    mirror_done_fn *done;
    void *context;
};

struct service {
    struct link link;
    struct site *site;
    struct volume_config config; /* after a move, without the `mirror =` that it went to */
    enum service_state state;
    enum detachment detachment;
    struct cause problem; /* why it has failed */

    struct link storages;    /* also those that are being stopped */
    struct storage *storage; /* its own */
    struct storage *second;  /* for `mirror = copy:`, or NULL */
    unsigned moves_followed;
    bool needs_namespace; /* for a command, although it is detached */
    uint64_t needed_until;

    struct export_info device;
    bool has_device;
    uint64_t unused_until; /* how long to believe the last check that found the device unused */

    struct buffer_arena *arena;
    struct job lock_job;
    bool arena_locked;
    struct volume *volume;
    struct mirror_manager *manager;
    struct latency_monitor *latmon;
    struct export *export;
    bool export_running;
    bool expects_loss; /* of the device, since a check may stop it */
    struct cause loss; /* if that has come */

    struct task advance;
    struct timer timer;
    struct service_job work;
    unsigned pending; /* jobs and steps of stopping that are under way */
    struct service_move move;
    struct service_growth growth;

    unsigned stop_steps; /* how many have begun */
    enum device_fate fate;
    bool rebinding;    /* the stop ends by releasing its own storage's binding */
    bool removed;      /* from the configuration */
    struct cause kept; /* why the stop has not released the volume */
    struct cause stop_problem;
    struct task part_closed;
    service_done_fn *stop_done;
    void *stop_context;
};

const char *service_state_name(const struct service *service);

/* Adds it to the site. Fails only for lack of memory. */
int service_start(struct site *site, const struct volume_config *config, bool detached);
/* What describes its own storage in a new configuration of the volume; NULL if that is another. */
const struct storage_config *service_find_storage(const struct service *service,
                                                  const struct volume_config *config);
/* For such a configuration. Its queue depth, I/O size and write cache are not applied. */
void service_configure(struct service *service, const struct volume_config *config);
/* Undoes `detach`, and tries again for a volume that was not to be had. */
void service_attach(struct service *service);
/* Stops one that has left the configuration, and is not in use. */
void service_remove(struct service *service, service_done_fn *done, void *context);
/* Not for a service that is stopping. */
int service_check_unused(struct service *service, service_checked_fn *done, void *context);
/* The same, if `done` stops the service and removes a device that is unused. */
int service_check_removable(struct service *service, service_checked_fn *done, void *context);
/* Not for one that is stopping. `done` may be NULL, and gets a cause if the device stayed. */
void service_stop(struct service *service, enum device_fate fate, service_done_fn *done,
                  void *context);
/* The same, and the volume then stays unexported. */
void service_detach(struct service *service, enum device_fate fate, service_done_fn *done,
                    void *context);
/* The same, and the volume then starts again with whichever disk the target shows. */
void service_rebind(struct service *service, service_done_fn *done, void *context);

/* These are for one that is running. */
/* A command is about to use its namespaces, so they are claimed although it is detached. */
void service_need_namespace(struct service *service);
/* The storage whose label says most about whether this host has the volume. */
struct storage *service_lead(const struct service *service);

/* Whether it has a volume, a mirror manager, a latency monitor and a storage, all of which take
 * calls. */
static inline bool service_is_running(const struct service *service)
{
    return service->latmon && service->state != SERVICE_STOPPING;
}

/* Visits those whose paths and label take calls. */
#define each_running_storage(storage, service)                                                     \
    list_each (struct storage, storage, &(service)->storages)                                      \
        if (storage_is_running(storage))
