#include "policy/rollback.h"

#include <stddef.h>

#define PENDING_SHARE 3
#define WINDOWS_BETWEEN_YIELDS 6

static void apply_baseline(struct rollback_policy *policy)
{
    const struct rollback_settings *settings = &policy->settings;
    struct learner *learner = &policy->learner;
    unsigned missing;

    policy->rules = (struct breach_rules){
        .baseline =
            baseline_in_force(&policy->learned, settings->baseline_read, settings->baseline_write),
        .threshold = settings->threshold,
        .window = settings->window,
        .after = settings->after,
    };
    if (learner->requested)
        return;
    missing = baseline_missing(&policy->rules.baseline);
    if (learner->wanted != missing)
        learner_start(learner, missing, settings->baseline_learn, false);
    learner->duration = settings->baseline_learn;
}

void rollback_configure(struct rollback_policy *policy, const struct rollback_settings *settings)
{
    const struct rollback_settings *old = &policy->settings;

    /* Windows that were judged by another limit prove nothing about this one. */
    if (old->threshold != settings->threshold || old->baseline_read != settings->baseline_read ||
        old->baseline_write != settings->baseline_write)
        rollback_start_afresh(policy);
    policy->settings = *settings;
    apply_baseline(policy);
}

void rollback_restore(struct rollback_policy *policy, const struct baseline *learned,
                      const struct learner *learner)
{
    policy->learned = *learned;
    policy->learner = *learner;
    apply_baseline(policy);
}

void rollback_relearn(struct rollback_policy *policy, uint64_t duration, bool forced)
{
    learner_start(&policy->learner, ALL_CLASSES, duration, true);
    policy->learner.forced = forced;
}

static void stand_down(struct rollback_policy *policy)
{
    breach_excuse(&policy->breach);
    policy->standing = DECISION_NONE;
    policy->observed = false;
}

void rollback_start_afresh(struct rollback_policy *policy)
{
    stand_down(policy);
    breach_forgive(&policy->breach);
}

/*
 * The operator may want a peak learned that is over the old limit. But only its end tells it from a
 * fault, so the new baseline must not take over before that.
 */
static bool may_learn_breach(const struct learner *learner, const struct traffic *traffic)
{
    return learner->forced ||
           (learner->requested && learner->elapsed + traffic->elapsed < learner->duration);
}

static const char *why_not_learn(const struct rollback_policy *policy,
                                 const struct traffic *traffic, const struct rollback_facts *facts)
{
    if (facts->rolled_back)
        return "the volume is rolled back";
    if (facts->maintenance)
        return "the volume is in maintenance";
    if (facts->remote.faulted || facts->remote.overdue_for >= traffic->elapsed)
        return "the remote is not answering";
    if (policy->yielding || (facts->remote.background_load && !facts->lags_by_design))
        return "a resync or verify is running";
    if (facts->paths_impaired)
        return "a path is down or slow";
    if (breach_time(&policy->breach) && !may_learn_breach(&policy->learner, traffic))
        return "latency is above the threshold";
    return NULL;
}

static bool learn(struct rollback_policy *policy, const struct traffic *traffic,
                  const struct rollback_facts *facts)
{
    bool replacing = policy->learner.requested;

    policy->learning_paused = why_not_learn(policy, traffic, facts);
    if (policy->learning_paused || !learner_feed(&policy->learner, traffic, &policy->learned))
        return false;
    apply_baseline(policy);
    if (replacing)
        rollback_start_afresh(policy);
    return true;
}

/*
 * Of two nodes behind one slow link, either has the better window half of the time. Any class can
 * show that, and writes do first: the mirror's reads are only a probe a second.
 */
static bool shares_breach(const struct rollback_policy *policy, enum io_class kind)
{
    const struct class_track *track = &policy->breach.classes[kind];

    return policy->mirror_is_remote && track->breached &&
           track->local_p99 > breach_limit(&policy->rules, kind) &&
           (double)track->local_p99 * (1 + policy->settings.threshold) > (double)track->last_p99;
}

bool rollback_local_is_slower(const struct rollback_policy *policy, enum io_class *ret_kind)
{
    const struct breach *breach = &policy->breach;
    uint64_t degraded = breach->classes[breach_worst_class(breach)].last_p99;

    /* Any disk is faster than a remote that does not answer. */
    if (breach_verdict(breach) == WINDOW_FAULTED || !degraded)
        return false;
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        const struct class_track *track = &breach->classes[kind];

        if (io_class_is_large(kind) && !track->last_p99)
            continue;
        if (track->local_p99 > max_u64(degraded, track->last_p99) || shares_breach(policy, kind)) {
            *ret_kind = kind;
            return true;
        }
    }
    return false;
}

static enum rollback_decision judge(const struct rollback_policy *policy,
                                    const struct rollback_facts *facts)
{
    const struct breach *breach = &policy->breach;
    uint64_t lasted = breach_time(breach);
    uint64_t after = policy->settings.after;
    enum io_class kind;

    if (!lasted)
        return policy->standing == DECISION_NONE ? DECISION_NONE : DECISION_CLEARED;
    if (!window_is_breached(breach_verdict(breach)) || lasted < after / PENDING_SHARE)
        return policy->standing;
    if (lasted < after)
        return DECISION_PENDING;
    if (!facts->local_usable)
        return DECISION_REFUSED_UNUSABLE;
    if (rollback_local_is_slower(policy, &kind))
        return DECISION_REFUSED_SLOWER;
    return policy->settings.mode == ROLLBACK_AUTO ? DECISION_ROLL_BACK : DECISION_WOULD_ROLL_BACK;
}

static enum rollback_decision announce(struct rollback_policy *policy,
                                       enum rollback_decision decision)
{
    bool known = decision == policy->standing;

    policy->standing = decision;
    switch (decision) {
    case DECISION_CLEARED:
        policy->standing = DECISION_NONE;
        policy->observed = false;
        break;
    case DECISION_WOULD_ROLL_BACK:
        known = policy->observed;
        policy->observed = true;
        break;
    case DECISION_ROLL_BACK:
        policy->standing = DECISION_PENDING; /* if it fails, the next window decides anew */
        break;
    default:
        break;
    }
    return known ? DECISION_NONE : decision;
}

/*
 * A slow window under the agent's own load proves nothing, and that load can last for hours. So it
 * pauses until the remote is seen to be well or the breach has been decided on.
 */
static void consider_yielding(struct rollback_policy *policy, const struct rollback_facts *facts,
                              uint64_t now)
{
    const struct rollback_settings *settings = &policy->settings;
    const struct window_record *latest = breach_window(&policy->breach, 0);
    uint64_t lasted = breach_time(&policy->breach);
    bool armed = facts->local_usable && !facts->maintenance && settings->mode != ROLLBACK_OFF;
    bool undecided = lasted ? lasted < settings->after : latest->verdict != WINDOW_HEALTHY;

    if (!policy->yielding) {
        policy->yielding = armed && latest->verdict == WINDOW_EXCUSED && now >= policy->yield_limit;
        if (policy->yielding)
            policy->yield_limit = now + settings->after + 2 * settings->window;
    } else if (!armed || !undecided || !latest->load.iops || now >= policy->yield_limit) {
        policy->yielding = false;
        policy->yield_limit = now + WINDOWS_BETWEEN_YIELDS * settings->window;
    }
}

struct rollback_outcome rollback_step(struct rollback_policy *policy, const struct traffic *traffic,
                                      const struct rollback_facts *facts, uint64_t now)
{
    struct rollback_outcome outcome = {0};

    policy->mirror_is_remote = facts->mirror_is_remote;
    outcome.baseline_learned = learn(policy, traffic, facts);
    outcome.window_ended =
        breach_feed(&policy->breach, &policy->rules, traffic, &facts->remote, now);
    if (!outcome.window_ended)
        return outcome;
    if (facts->maintenance || facts->rolled_back)
        stand_down(policy);
    else if (facts->mirrored && policy->settings.mode != ROLLBACK_OFF)
        outcome.decision = announce(policy, judge(policy, facts));
    else
        policy->standing = DECISION_NONE;
    /* What led to a rollback was a fault, and must not become part of the next baseline. */
    if (outcome.decision == DECISION_ROLL_BACK && policy->learner.requested &&
        !policy->learner.forced)
        rollback_relearn(policy, policy->learner.duration, false);
    consider_yielding(policy, facts, now);
    return outcome;
}

const char *rollback_mode_name(enum rollback_mode mode)
{
    static const char *const names[] = {
        [ROLLBACK_AUTO] = "auto",
        [ROLLBACK_OBSERVE] = "observe",
        [ROLLBACK_OFF] = "off",
    };

    return names[mode];
}
