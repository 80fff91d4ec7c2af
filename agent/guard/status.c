/* The guard's state, as JSON and in words. */
#include <string.h>

#include "agent/guard/internal.h"

const char *time_text(uint64_t time, char text[TIME_TEXT_MAX])
{
    static const struct {
        uint64_t from;
        uint64_t length;
        const char *name;
    } units[] = {{2 * HOUR, HOUR, "h"},
                 {2 * MINUTE, MINUTE, "min"},
                 {SEC, SEC, "s"},
                 {MSEC, MSEC, "ms"},
                 {0, USEC, "us"}};
    size_t unit = 0;
    double value;

    while (time < units[unit].from)
        unit++;
    value = (double)time / (double)units[unit].length;
    snprintf(text, TIME_TEXT_MAX, value < 100 ? "%.3g%s" : "%.0f%s", value, units[unit].name);
    return text;
}

bool guard_has_baseline(const struct guard *guard)
{
    return baseline_missing(&guard->policy->rules.baseline) != ALL_CLASSES;
}

void guard_describe_baseline(const struct guard *guard, char text[CAUSE_TEXT_MAX])
{
    const struct breach_rules *rules = &guard->policy->rules;
    size_t length = 0;

    snprintf(text, CAUSE_TEXT_MAX, "none yet");
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        char p99[TIME_TEXT_MAX];
        char limit[TIME_TEXT_MAX];

        if (rules->baseline.classes[kind].p99)
            length +=
                (size_t)snprintf(text + length, CAUSE_TEXT_MAX - length, "%s%s p99 %s (limit %s)",
                                 length ? ", " : "", io_class_words(kind),
                                 time_text(rules->baseline.classes[kind].p99, p99),
                                 time_text(breach_limit(rules, kind), limit));
    }
}

void guard_describe_breach(const struct guard *guard, char text[CAUSE_TEXT_MAX])
{
    const struct rollback_policy *policy = guard->policy;
    const struct breach *breach = &policy->breach;
    enum io_class kind = breach_worst_class(breach);
    uint64_t lasted = breach_time_at_any_load(breach);
    char times[4][TIME_TEXT_MAX];

    time_text(lasted, times[0]);
    if (breach->faulted_time > lasted / 2)
        snprintf(text, CAUSE_TEXT_MAX, "the remote has been failing or not answering for %s",
                 times[0]);
    else
        snprintf(text, CAUSE_TEXT_MAX,
                 "the remote's p99 for %s is %s, and has been above %s (baseline %s + %g%%) for %s",
                 io_class_words(kind), time_text(breach->classes[kind].last_p99, times[1]),
                 time_text(breach_limit(&policy->rules, kind), times[2]),
                 time_text(policy->rules.baseline.classes[kind].p99, times[3]),
                 policy->settings.threshold * 100, times[0]);
}

bool guard_describe_slower(const struct guard *guard, char text[CAUSE_TEXT_MAX])
{
    const struct breach *breach = &guard->policy->breach;
    char local[TIME_TEXT_MAX];
    enum io_class kind;

    text[0] = '\0';
    if (!breach_time_at_any_load(breach) || !rollback_local_is_slower(guard->policy, &kind))
        return false;
    snprintf(text, CAUSE_TEXT_MAX,
             "the local disk is slower than the degraded remote (p99 %s for %s)",
             time_text(breach->classes[kind].local_p99, local), io_class_words(kind));
    return true;
}

json_object *guard_classes(const struct guard *guard)
{
    const struct rollback_policy *policy = guard->policy;
    json_object *classes = json_object_new_object();

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        const struct class_baseline *baseline = &policy->rules.baseline.classes[kind];
        const struct class_track *track = &policy->breach.classes[kind];
        const char *origin = baseline->load.iops ? "learned" : "set";
        json_object *entry = json_object_new_object();

        field_add_text(entry, "origin", baseline->p99 ? origin : NULL);
        field_add_optional(entry, "baseline_ns", baseline->p99, baseline->p99);
        field_add_optional(entry, "baseline_iops", baseline->load.iops, baseline->load.iops);
        field_add_optional(entry, "baseline_bytes_per_second", baseline->load.iops,
                           baseline->load.bytes_per_second);
        field_add_optional(entry, "limit_ns", baseline->p99, breach_limit(&policy->rules, kind));
        field_add_optional(entry, "p99_ns", track->last_p99, track->last_p99);
        field_add_optional(entry, "local_p99_ns", track->local_p99, track->local_p99);
        json_object_object_add(classes, io_class_key(kind), entry);
    }
    return classes;
}

/* Waiting for a class that the application may never use is not worth a mention. */
json_object *guard_learning(const struct guard *guard)
{
    const struct learner *learner = &guard->policy->learner;
    json_object *object;

    if (!learner->requested && guard_has_baseline(guard))
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "duration_ns", learner->duration);
    field_add_number(object, "left_ns",
                     learner->duration - min_u64(learner->elapsed, learner->duration));
    field_add_text(object, "paused", guard->policy->learning_paused);
    return object;
}

static bool is_excused(const struct rollback_policy *policy)
{
    const struct window_record *latest = breach_window(&policy->breach, 0);

    return latest && latest->verdict == WINDOW_EXCUSED;
}

static void note_background_load(const struct rollback_policy *policy, char text[CAUSE_TEXT_MAX])
{
    size_t length = strlen(text);

    if (policy->yielding)
        snprintf(text + length, CAUSE_TEXT_MAX - length,
                 "; the resync or verify is paused, to judge the slow remote without its load");
    else if (is_excused(policy))
        snprintf(text + length, CAUSE_TEXT_MAX - length,
                 "; the remote is slow under a resync or verify, which does not count as a breach");
}

static void describe_watch(const struct guard *guard, char text[CAUSE_TEXT_MAX])
{
    const struct rollback_policy *policy = guard->policy;
    uint64_t held = sampler_held_for(guard->sampler);
    char left[TIME_TEXT_MAX];
    char slower[CAUSE_TEXT_MAX];

    if (policy->settings.mode == ROLLBACK_OFF)
        snprintf(text, CAUSE_TEXT_MAX, "by hand only: rollback = off");
    else if (held)
        snprintf(text, CAUSE_TEXT_MAX, "by hand only: in maintenance for another %s",
                 time_text(held, left));
    else if (guard_describe_slower(guard, slower))
        snprintf(text, CAUSE_TEXT_MAX, "by hand only: %.600s", slower);
    else if (policy->standing == DECISION_OVERLOADED)
        snprintf(text, CAUSE_TEXT_MAX, "by hand only: slow, but at over twice the baseline's load");
    else if (breach_time_at_any_load(&policy->breach))
        guard_describe_breach(guard, text);
    else if (policy->settings.mode == ROLLBACK_OBSERVE)
        snprintf(text, CAUSE_TEXT_MAX, "by hand only: rollback = observe");
    else if (!guard_has_baseline(guard))
        snprintf(text, CAUSE_TEXT_MAX, "by hand or if the remote fails: %s%s",
                 policy->learning_paused ? "no baseline is learned while "
                                         : "the baseline is still being learned",
                 policy->learning_paused ? policy->learning_paused : "");
    else
        snprintf(text, CAUSE_TEXT_MAX, "armed");
}

static bool can_roll_back(const struct guard *guard, char reason[CAUSE_TEXT_MAX])
{
    struct mirror_status mirror;
    struct cause cause;

    if (!mirror_status(guard->params.volume, &mirror)) {
        snprintf(reason, CAUSE_TEXT_MAX, "no mirror is running");
    } else if (mirror.rolled_back) {
        snprintf(reason, CAUSE_TEXT_MAX, "already rolled back; `nvpathctl rollforward %s` returns",
                 guard->name);
    } else if (mirror.rollback_pending) {
        snprintf(reason, CAUSE_TEXT_MAX, "a rollback is under way: the local copy is catching up");
    } else if (mirror_check_rollback(guard->params.volume, &cause) < 0) {
        memcpy(reason, cause.text, CAUSE_TEXT_MAX);
    } else {
        describe_watch(guard, reason);
        note_background_load(guard->policy, reason);
        return true;
    }
    return false;
}

/* The class that is nearest to its limit, or furthest past it. */
static enum io_class leading_class(const struct rollback_policy *policy)
{
    double highest = -1;
    unsigned leader = 0;

    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        uint64_t p99 = policy->breach.classes[kind].last_p99;
        uint64_t limit = breach_limit(&policy->rules, kind);
        double share = limit ? (double)p99 / (double)limit : 0;

        if ((p99 || limit) && share > highest) {
            highest = share;
            leader = kind;
        }
    }
    return leader;
}

json_object *guard_status(const struct guard *guard)
{
    const struct rollback_policy *policy = guard->policy;
    enum io_class kind = leading_class(policy);
    uint64_t baseline = policy->rules.baseline.classes[kind].p99;
    uint64_t p99 = policy->breach.classes[kind].last_p99;
    json_object *object = json_object_new_object();
    char reason[CAUSE_TEXT_MAX];

    field_add_flag(object, "possible", can_roll_back(guard, reason));
    field_add_text(object, "reason", reason);
    field_add_text(object, "mode", rollback_mode_name(policy->settings.mode));
    field_add_real(object, "threshold", policy->settings.threshold);
    field_add_text(object, "class", io_class_key(kind));
    field_add_optional(object, "baseline_ns", baseline, baseline);
    field_add_optional(object, "limit_ns", baseline, breach_limit(&policy->rules, kind));
    field_add_optional(object, "p99_ns", p99, p99);
    field_add_number(object, "breach_ns", breach_time_at_any_load(&policy->breach));
    field_add_number(object, "after_ns", policy->settings.after);
    field_add_number(object, "maintenance_ns", sampler_held_for(guard->sampler));
    json_object_object_add(object, "learning", guard_learning(guard));
    json_object_object_add(object, "classes", guard_classes(guard));
    return object;
}
