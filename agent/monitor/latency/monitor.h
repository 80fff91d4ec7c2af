/*
 * Watches a volume's latency: its baseline, automatic and manual rollback, and the canary report.
 * Every volume has a latency monitor. Control loop only.
 */
#pragma once

#include "agent/mirror/volume.h"
#include "agent/runtime/call.h"
#include "agent/state/mirror_record.h"
#include "fabric/multipath/remote.h"

struct latency_monitor;

struct latmon_params {
    const struct loops *loops;
    struct volume *volume;
    struct remote *remote;                   /* NULL for a disk that the kernel attaches */
    const struct verify_record *last_verify; /* not used after latmon_stop() */
    const struct volume_config *config;      /* what is needed of it is copied */
    /* Optional. A new array of the paths as `status` shows them, kept with each decision. */
    json_object *(*describe_paths)(void *context);
    /* Optional. Whether a path that is not drained is down, slow or suspect. */
    bool (*paths_impaired)(void *context);
    void *context;
};

/* The application's I/O in the last second. */
struct latmon_load {
    uint64_t iops;
    uint64_t bytes_per_second;
    uint64_t p99; /* 0 if idle */
};

int latmon_create(const struct latmon_params *params, struct latency_monitor **ret_latmon);
/* Once: loads what was saved in `directory` and starts watching. */
void latmon_open(struct latency_monitor *latmon, const char *directory);
void latmon_configure(struct latency_monitor *latmon, const struct volume_config *config);
/* Call it right before volume_stop(). Nothing new starts, and no callback follows. */
void latmon_stop(struct latency_monitor *latmon);
/* After the volume's `stopped`. Saves, frees the latency monitor, then posts `closed` to the
 * control loop. */
void latmon_close(struct latency_monitor *latmon, struct task *closed);

/* The status member "rollback"; never NULL. */
json_object *latmon_status(const struct latency_monitor *latmon);
struct latmon_load latmon_load(const struct latency_monitor *latmon);

/* Commands; valid at any time before latmon_close(). */
void latmon_call_rollback(struct latency_monitor *latmon, struct call *call);
void latmon_call_rollforward(struct latency_monitor *latmon, struct call *call);
void latmon_call_maintenance(struct latency_monitor *latmon, struct call *call);
void latmon_call_baseline_show(struct latency_monitor *latmon, struct call *call);
void latmon_call_baseline_learn(struct latency_monitor *latmon, struct call *call);
void latmon_call_report(struct latency_monitor *latmon, struct call *call);
