/*
 * One configured volume, from its saved state to its device and back. Control loop; no callback
 * runs from inside a call.
 *
 *   loading -> connecting <-> binding -> claiming -> waiting -> exporting -> ready
 *
 * Any of these may lead to failed or stopping. A service runs once: detaching a volume, or trying
 * a failed one again, stops it and starts another.
 */
#pragma once

#include "agent/daemon/manager/manager.h"
#include "agent/daemon/path_set.h"
#include "agent/monitor/latency/monitor.h"
#include "agent/state/binding.h"
#include "agent/state/fence_file.h"
#include "agent/state/owner_file.h"
#include "agent/ublk/export.h"

enum service_state {
    SERVICE_LOADING,    /* its saved state */
    SERVICE_CONNECTING, /* until the paths have shown the disk and its limits */
    SERVICE_BINDING,    /* saving which disk it is, and that writes may follow */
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

/* What the `label` command has the label do. */
enum label_task {
    LABEL_TASK_NONE,
    LABEL_TASK_ADD,
    LABEL_TASK_REMOVE,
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
    const char *state_dir;
    const char *runtime_dir;
    struct link services;
    struct link connect_queue;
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
    struct binding binding;
    bool found; /* there was a saved binding */
    unsigned queue_depth;
    struct export_info device;
    bool has_device;
    char name[VOLUME_NAME_SIZE];
};

struct service {
    struct link link;
    struct site *site;
    struct volume_config config;
    enum service_state state;
    enum detachment detachment;
    struct cause problem; /* why it has failed, or cannot save its binding */

    struct binding binding;
    bool claimed;         /* no other service may use binding.disk.id */
    bool bound;           /* `binding` is on disk */
    bool binding_unsaved; /* but for what it says of the label */
    bool saving_binding;
    uint64_t save_at; /* after a failure */
    struct export_info device;
    bool has_device;
    uint64_t unused_until; /* how long to believe the last check that found the device unused */
    uint64_t grace_end;    /* of the wait for slow paths; NEVER until that begins */
    uint64_t retry_at;
    bool had_path;

    struct boot_file owner_file;
    uint64_t served_size;   /* of a namespace that has served here without a label; else 0 */
    struct label_goal goal; /* the last that the label was given */
    bool claim_due;         /* it has been asked for since */
    bool needs_namespace;   /* for a command, although it is detached */
    uint64_t needed_until;
    enum label_state told_state;
    uint64_t look_at;
    enum label_task label_task;
    struct call *label_call; /* until it is answered, which may be before that task ends */
    struct timer label_deadline;

    struct buffer_arena *arena;
    struct job lock_job;
    bool arena_locked;
    struct fence_file fences;
    struct remote *remote;
    struct label *label;
    struct volume *volume;
    struct mirror_manager *manager;
    struct latency_monitor *latmon;
    struct path_set paths; /* started along with the latency monitor */
    struct export *export;
    bool export_running;

    struct task advance;
    struct timer timer;
    struct service_job work;
    unsigned pending; /* jobs and steps of stopping that are under way */

    unsigned stop_steps; /* how many have begun */
    enum device_fate fate;
    bool rebinding; /* the stop ends by releasing the binding */
    bool removed;   /* from the configuration */
    enum label_farewell farewell;
    struct cause kept; /* why the stop has not released the volume */
    struct cause stop_problem;
    struct task part_closed;
    service_done_fn *stop_done;
    void *stop_context;
};

const char *service_state_name(enum service_state state);

/* Adds it to the site. Fails only for lack of memory. */
int service_start(struct site *site, const struct volume_config *config, bool detached);
/* `config` has the same name and address. Its queue depth and write cache are not applied. */
void service_configure(struct service *service, const struct volume_config *config);
/* Undoes `detach`, and tries again for a volume that was not to be had. */
void service_attach(struct service *service);
/* Stops one that has left the configuration, and is not in use. */
void service_remove(struct service *service, service_done_fn *done, void *context);
/* Not for a service that is stopping. */
int service_check_unused(struct service *service, service_checked_fn *done, void *context);
/* Not for one that is stopping. `done` may be NULL, and gets a cause if the device stayed. */
void service_stop(struct service *service, enum device_fate fate, service_done_fn *done,
                  void *context);
/* The same, and the volume then stays unexported. */
void service_detach(struct service *service, enum device_fate fate, service_done_fn *done,
                    void *context);
/* The same, and the volume then starts again with whichever disk the target shows. */
void service_rebind(struct service *service, service_done_fn *done, void *context);

/* These are for one that is running. */
enum label_state service_label_state(const struct service *service,
                                     struct label_status *ret_status);
/* Of the namespace, what the volume may use. */
uint64_t service_data_size(const struct service *service);
/* A command is about to use it, so it is claimed although it is detached. */
void service_need_namespace(struct service *service);
/* Whether its claim has ended well, and that is on record. */
bool service_owns_namespace(const struct service *service);
/* Whether the label is out of reach, for lack of a path or because the target fails its I/O. */
bool service_label_is_away(const struct service *service);
/* From claiming on, unless the label is owned, lost, or busy for a command. */
void service_acquire(struct service *service, bool force);
void service_look_at_owner(struct service *service);

/* Whether it has a remote, a label, a volume, a mirror manager, a latency monitor and paths, all of
 * which take calls. */
static inline bool service_is_running(const struct service *service)
{
    return service->latmon && service->state != SERVICE_STOPPING;
}
