/*
 * Watches a volume's latency: its baseline, automatic and manual rollback, and the canary report.
 * Every volume has a guard. Control loop only.
 */
#pragma once

#include "agent/mirror/volume.h"
#include "agent/runtime/call.h"
#include "agent/state/mirror_record.h"
#include "fabric/multipath/remote.h"

struct guard;

struct guard_params {
    const struct loops *loops;
    struct volume *volume;
    struct remote *remote;
    const struct verify_record *last_verify; /* not used after guard_stop() */
    const struct volume_config *config;      /* what is needed of it is copied */
    /* Optional. A new array of the paths as `status` shows them, kept with each decision. */
    json_object *(*describe_paths)(void *context);
    /* Optional. Whether a path that is not drained is down, slow or suspect. */
    bool (*paths_impaired)(void *context);
    void *context;
};

/* The application's I/O in the last second. */
struct guard_load {
    uint64_t iops;
    uint64_t bytes_per_second;
    uint64_t p99; /* 0 if idle */
};

int guard_create(const struct guard_params *params, struct guard **ret_guard);
/* Once: loads what was saved in `directory` and starts watching. */
void guard_open(struct guard *guard, const char *directory);
void guard_configure(struct guard *guard, const struct volume_config *config);
/* Call it right before volume_stop(). Nothing new starts, and no callback follows. */
void guard_stop(struct guard *guard);
/* After the volume's `stopped`. Saves, frees the guard, then posts `closed` to the control loop. */
void guard_close(struct guard *guard, struct task *closed);

/* The status member "rollback"; never NULL. */
json_object *guard_status(const struct guard *guard);
void guard_load(const struct guard *guard, struct guard_load *ret_load);

/* Commands; valid at any time before guard_close(). */
void guard_call_rollback(struct guard *guard, struct call *call);
void guard_call_rollforward(struct guard *guard, struct call *call);
void guard_call_maintenance(struct guard *guard, struct call *call);
void guard_call_baseline_show(struct guard *guard, struct call *call);
void guard_call_baseline_learn(struct guard *guard, struct call *call);
void guard_call_report(struct guard *guard, struct call *call);
