/* What the latency monitor's files share. */
#pragma once

#include <limits.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/config/config.h"
#include "agent/monitor/latency/baseline_file.h"
#include "agent/monitor/latency/monitor.h"
#include "agent/monitor/latency/sampler.h"
#include "agent/runtime/log.h"
#include "agent/runtime/saved_file.h"
#include "agent/runtime/thread.h"
#include "agent/state/saver.h"
#include "policy/history.h"
#include "policy/local_speed.h"

enum latmon_file {
    FILE_BASELINE,
    FILE_DECISIONS, /* and the maintenance */
    FILE_HISTORY,
    LATMON_FILES,
};

enum latmon_state {
    LATMON_UNBOUND,
    LATMON_LOADING,
    LATMON_WATCHING,
};

struct latency_monitor {
    struct latmon_params params; /* without `config` */
    struct loop *control;
    char name[VOLUME_NAME_SIZE];
    enum latmon_state state;
    struct sampler sampler;
    struct rollback_policy *policy; /* the sampler's */
    struct history history;
    json_object *decisions;     /* oldest first, and packed */
    json_object *last_rollback; /* NULL unless the last decision was one */
    uint64_t counted[TALLIES];  /* how much of the volume's own totals is in the history */

    struct latmon_load load;
    struct local_speed local_speed;
    uint64_t unsaved_time;
    uint64_t learning_saved; /* the learner's `elapsed` */
    unsigned unavailable_windows;
    struct call *rollback_call;
    struct phrase rollback_doubt; /* as that call began */
    struct call *rollforward_call;
    struct call *maintenance_call;

    struct saver *savers[LATMON_FILES];
    struct {
        struct job job;
        char paths[LATMON_FILES][PATH_MAX];
        struct baseline learned;
        struct learner learner;
        json_object *last_rollback;
        uint64_t maintenance_end;
        struct cause problems[LATMON_FILES];
    } loading;

    bool stopping;
    struct task *closed;
    struct task close_step;
};

static inline uint64_t wall_seconds(void)
{
    return wall_clock() / SEC;
}

/* The end of latmon_open(), also when the latency monitor is stopping. */
void latmon_loaded(struct latency_monitor *latmon);
void latmon_save_baseline(struct latency_monitor *latmon);
void latmon_save_decisions(struct latency_monitor *latmon, saved_fn *done);
void latmon_save_history(struct latency_monitor *latmon);

void latmon_count(struct latency_monitor *latmon, enum tally tally, uint64_t amount);
/* Brings the counts of errors, stalls and demotions up to this moment. */
void latmon_count_incidents(struct latency_monitor *latmon);
/* Keeps a decision with the evidence as it stands. */
void latmon_record(struct latency_monitor *latmon, const char *decision, const char *reason);
/* When and why, for the status. NULL unless the decision is a rollback. */
json_object *summarise_rollback(json_object *decision);
/* A sentence to follow one about a rollback; empty unless the local copy is in doubt. */
struct phrase latmon_describe_doubt(const struct latency_monitor *latmon);
/* Alerts, and keeps, whatever the policy made of a window. */
void latmon_announce(struct latency_monitor *latmon, const struct sample *sample);

/* The worst class against its limit, or the remote's silence, as a clause. */
/* Of a breach: "network", "disk", or NULL if there is none or nothing tells. */
const char *latmon_likely_cause(const struct latency_monitor *latmon);
struct phrase latmon_describe_breach(const struct latency_monitor *latmon);
/* Empty if the local copy is not slower than the degraded remote. */
struct phrase latmon_describe_slower(const struct latency_monitor *latmon);
struct phrase latmon_describe_baseline(const struct latency_monitor *latmon);
/* "local", or a second namespace's name. */
const char *latmon_mirror_name(const struct latency_monitor *latmon);
/* Adds "copy": the second namespace's name, or null. */
void latmon_add_copy(const struct latency_monitor *latmon, json_object *object);
bool latmon_has_baseline(const struct latency_monitor *latmon);
/* By class: baseline, limit, and the latest p99 of both copies. */
json_object *latmon_classes(const struct latency_monitor *latmon);
json_object *latmon_learning(const struct latency_monitor *latmon);
/* The verdict and its objections; NULL until the history has been read. */
json_object *latmon_canary(const struct latency_monitor *latmon);
/* Why the remote may not be the only copy yet: a sentence under each key. `mirror` may be NULL. */
json_object *canary_objections(const struct period *total, bool has_baseline,
                               const struct mirror_status *mirror, bool behind,
                               const struct verify_record *verify);
/* Fails the call unless the saved state has been read. */
bool latmon_admit(const struct latency_monitor *latmon, struct call *call);
