/* What the guard's files share. */
#pragma once

#include <limits.h>

#include "agent/base/fields.h"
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

enum guard_file {
    FILE_BASELINE,
    FILE_DECISIONS, /* and the maintenance */
    FILE_HISTORY,
    GUARD_FILES,
};

enum guard_state {
    GUARD_UNBOUND,
    GUARD_LOADING,
    GUARD_WATCHING,
};

#define DECISION_TEXT_MAX (4 * CAUSE_TEXT_MAX)

struct last_rollback {
    uint64_t time; /* seconds since 1970; 0 unless the last decision was one */
    bool by_hand;
    char reason[DECISION_TEXT_MAX];
};

struct guard {
    struct guard_params params; /* without `config` */
    struct loop *control;
    char name[VOLUME_NAME_SIZE];
    bool behind; /* mirror-mode */
    enum guard_state state;
    struct sampler *sampler;
    struct rollback_policy *policy;
    struct history history;
    json_object *decisions; /* oldest first, and packed */
    struct last_rollback last_rollback;
    uint64_t counted[TALLIES]; /* how much of the volume's own totals is in the history */

    struct guard_load load;
    struct local_speed local_speed;
    uint64_t unsaved_time;
    uint64_t learning_saved; /* the learner's `elapsed` */
    unsigned unavailable_windows;
    struct call *rollback_call;
    char rollback_doubt[CAUSE_TEXT_MAX]; /* as that call began */
    struct call *rollforward_call;
    struct call *maintenance_call;

    struct saver *savers[GUARD_FILES];
    struct {
        struct job job;
        char paths[GUARD_FILES][PATH_MAX];
        struct baseline learned;
        struct learner learner;
        json_object *decisions;
        json_object *last_decision; /* not packed */
        uint64_t maintenance_end;
        struct cause problems[GUARD_FILES];
    } loading;

    bool stopping;
    struct task *closed;
    struct task close_step;
};

static inline uint64_t wall_seconds(void)
{
    return wall_clock() / SEC;
}

void guard_load_files(struct guard *guard, const char *directory);
/* The end of that, also when the guard is stopping. */
void guard_loaded(struct guard *guard);
void guard_save_baseline(struct guard *guard);
void guard_save_decisions(struct guard *guard, saved_fn *done);
void guard_save_history(struct guard *guard);

void guard_count(struct guard *guard, enum tally tally, uint64_t amount);
/* Brings the counts of errors, stalls and demotions up to this moment. */
void guard_count_incidents(struct guard *guard);
/* Keeps a decision with the evidence as it stands. */
void guard_record(struct guard *guard, const char *decision, const char *reason);
void guard_note_decision(struct guard *guard, json_object *decision);
/* NULL unless the volume is rolled back, and that is on record. */
json_object *guard_last_rollback(const struct guard *guard);
/* A sentence to follow one about a rollback; empty unless the local copy is in doubt. */
void guard_describe_doubt(const struct guard *guard, char text[CAUSE_TEXT_MAX]);
/* Alerts, and keeps, whatever the policy made of a window. */
void guard_announce(struct guard *guard, const struct sample *sample);

/* The worst class against its limit, or the remote's silence, as a clause. */
void guard_describe_breach(const struct guard *guard, char text[CAUSE_TEXT_MAX]);
/* False if the local copy is not slower than the degraded remote. */
bool guard_describe_slower(const struct guard *guard, char text[CAUSE_TEXT_MAX]);
void guard_describe_baseline(const struct guard *guard, char text[CAUSE_TEXT_MAX]);
bool guard_has_baseline(const struct guard *guard);
/* By class: baseline, limit, and the latest p99 of both copies. */
json_object *guard_classes(const struct guard *guard);
json_object *guard_learning(const struct guard *guard);
/* Fails the call unless the saved state has been read. */
bool guard_admit(const struct guard *guard, struct call *call);
