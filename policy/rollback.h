/* Whether to roll a volume back: from its traffic and a few facts to one decision a window. */
#pragma once

#include "policy/breach.h"

enum rollback_mode {
    ROLLBACK_AUTO,
    ROLLBACK_OBSERVE,
    ROLLBACK_OFF,
};

struct rollback_settings {
    enum rollback_mode mode;
    double threshold; /* above the baseline: 0.3 for 30% */
    uint64_t after;
    uint64_t window;
    uint64_t baseline_learn;
    uint64_t baseline_read; /* both set, or both 0 to learn them */
    uint64_t baseline_write;
};

struct rollback_facts {
    struct remote_condition remote;
    bool lags_by_design; /* its background load is the usual state, and fit to learn from */
    bool paths_impaired;
    bool maintenance;
    bool mirrored;
    bool mirror_is_remote; /* on a second storage node, which may share the remote's trouble */
    bool rolled_back;      /* or on the way there */
    bool local_usable;     /* the local copy is complete, or can be made so */
};

/* Each is given once when the situation arises, not in every window that it lasts. */
enum rollback_decision {
    DECISION_NONE,
    DECISION_PENDING, /* a breach has lasted a third of the time allowed */
    DECISION_CLEARED, /* a breach that was announced has ended */
    DECISION_REFUSED_UNUSABLE,
    DECISION_REFUSED_SLOWER,
    DECISION_WOULD_ROLL_BACK,
    DECISION_ROLL_BACK, /* this one repeats until the facts say `rolled_back` */
};

struct rollback_outcome {
    enum rollback_decision decision;
    bool window_ended;
    bool baseline_learned;
};

/* Large: do not put it on a stack. It starts as zeroes, and is then configured. */
struct rollback_policy {
    struct rollback_settings settings;
    struct breach_rules rules;
    struct baseline learned;
    struct learner learner;
    const char *learning_paused; /* why, or NULL */
    struct breach breach;
    bool mirror_is_remote;
    enum rollback_decision standing; /* the last one given in this breach */
    bool observed;                   /* DECISION_WOULD_ROLL_BACK was among them */
    bool yielding;                   /* resync and verify are to pause, so that windows count */
    uint64_t yield_limit;            /* when that pause ends at the latest, or the next may begin */
};

void rollback_configure(struct rollback_policy *policy, const struct rollback_settings *settings);
/* What an earlier process had learned, and was learning. */
void rollback_restore(struct rollback_policy *policy, const struct baseline *learned,
                      const struct learner *learner);
/* The baseline in force stays so until the new one is ready. */
void rollback_relearn(struct rollback_policy *policy, uint64_t duration, bool forced);
void rollback_start_afresh(struct rollback_policy *policy);

struct rollback_outcome rollback_step(struct rollback_policy *policy, const struct traffic *traffic,
                                      const struct rollback_facts *facts, uint64_t now);

/* Whether the local copy is slower than the degraded remote, and in which class. */
bool rollback_local_is_slower(const struct rollback_policy *policy, enum io_class *ret_kind);
const char *rollback_mode_name(enum rollback_mode mode);
