/* The latency monitor's state, as JSON and in words. */
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/monitor/latency/internal.h"

bool latmon_has_baseline(const struct latency_monitor *latmon)
{
    return baseline_missing(&latmon->policy->rules.baseline) != ALL_CLASSES;
}

void latmon_describe_baseline(const struct latency_monitor *latmon, char text[CAUSE_TEXT_MAX])
{
    const struct breach_rules *rules = &latmon->policy->rules;

    text[0] = '\0';
    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        if (rules->baseline.classes[kind].p99)
            text_append(text, CAUSE_TEXT_MAX, "%s%s p99 %s (limit %s)", *text ? ", " : "",
                        io_class_words(kind), time_phrase(rules->baseline.classes[kind].p99).text,
                        time_phrase(breach_limit(rules, kind)).text);
    if (!*text)
        text_append(text, CAUSE_TEXT_MAX, "none yet");
}

void latmon_describe_breach(const struct latency_monitor *latmon, char text[CAUSE_TEXT_MAX])
{
    const struct rollback_policy *policy = latmon->policy;
    const struct breach *breach = &policy->breach;
    enum io_class kind = breach_worst_class(breach);
    uint64_t lasted = breach_time(breach);

    text[0] = '\0';
    if (breach->faulted_time > lasted / 2)
        text_append(text, CAUSE_TEXT_MAX, "the remote has been failing or not answering for %s",
                    time_phrase(lasted).text);
    else
        text_append(
            text, CAUSE_TEXT_MAX,
            "the remote's p99 for %s is %s, and has been above %s (baseline %s + %g%%) for %s",
            io_class_words(kind), time_phrase(breach->classes[kind].last_p99).text,
            time_phrase(breach_limit(&policy->rules, kind)).text,
            time_phrase(policy->rules.baseline.classes[kind].p99).text,
            policy->settings.threshold * 100, time_phrase(lasted).text);
}

void latmon_describe_doubt(const struct latency_monitor *latmon, char text[CAUSE_TEXT_MAX])
{
    struct mirror_status mirror;

    text[0] = '\0';
    if (mirror_status(latmon->params.volume, &mirror) && mirror.in_doubt)
        text_append(text, CAUSE_TEXT_MAX, ". The local copy is %s", mirror.doubt);
}

bool latmon_describe_slower(const struct latency_monitor *latmon, char text[CAUSE_TEXT_MAX])
{
    const struct breach *breach = &latmon->policy->breach;
    enum io_class kind;

    text[0] = '\0';
    if (!breach_time(breach) || !rollback_local_is_slower(latmon->policy, &kind))
        return false;
    text_append(text, CAUSE_TEXT_MAX,
                "the local disk is slower than the degraded remote (p99 %s for %s)",
                time_phrase(breach->classes[kind].local_p99).text, io_class_words(kind));
    return true;
}

json_object *latmon_classes(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;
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
json_object *latmon_learning(const struct latency_monitor *latmon)
{
    const struct learner *learner = &latmon->policy->learner;
    json_object *object;

    if (!learner->requested && latmon_has_baseline(latmon))
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "duration_ns", learner->duration);
    field_add_number(object, "left_ns",
                     learner->duration - min_u64(learner->elapsed, learner->duration));
    field_add_text(object, "paused", latmon->policy->learning_paused);
    return object;
}

static bool is_excused(const struct rollback_policy *policy)
{
    const struct window_record *latest = breach_window(&policy->breach, 0);

    return latest && latest->verdict == WINDOW_EXCUSED;
}

/* Also where that starts no clock: in maintenance, and under a resync or verify. */
static bool is_over_limit(const struct rollback_policy *policy)
{
    const struct window_record *latest = breach_window(&policy->breach, 0);

    return is_excused(policy) || (latest && window_is_breached(latest->verdict));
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

static void describe_watch(const struct latency_monitor *latmon, char text[CAUSE_TEXT_MAX])
{
    const struct rollback_policy *policy = latmon->policy;
    uint64_t held = sampler_held_for(latmon->sampler);
    char slower[CAUSE_TEXT_MAX];

    text[0] = '\0';
    if (policy->settings.mode == ROLLBACK_OFF)
        text_append(text, CAUSE_TEXT_MAX, "by hand only: rollback = off");
    else if (held)
        text_append(text, CAUSE_TEXT_MAX, "by hand only: in maintenance for another %s",
                    time_phrase(held).text);
    else if (latmon_describe_slower(latmon, slower))
        text_append(text, CAUSE_TEXT_MAX, "by hand only: %s", slower);
    else if (breach_time(&policy->breach))
        latmon_describe_breach(latmon, text);
    else if (policy->settings.mode == ROLLBACK_OBSERVE)
        text_append(text, CAUSE_TEXT_MAX, "by hand only: rollback = observe");
    else if (!latmon_has_baseline(latmon))
        text_append(text, CAUSE_TEXT_MAX, "by hand or if the remote fails: %s%s",
                    policy->learning_paused ? "no baseline is learned while "
                                            : "the baseline is still being learned",
                    policy->learning_paused ? policy->learning_paused : "");
    else
        text_append(text, CAUSE_TEXT_MAX, "armed");
}

static bool can_roll_back(const struct latency_monitor *latmon, char reason[CAUSE_TEXT_MAX])
{
    struct mirror_status mirror;
    struct cause cause;

    if (!mirror_status(latmon->params.volume, &mirror)) {
        snprintf(reason, CAUSE_TEXT_MAX, "no mirror is running");
    } else if (mirror.rolled_back) {
        snprintf(reason, CAUSE_TEXT_MAX, "already rolled back; `nvpathctl rollforward %s` returns",
                 latmon->name);
    } else if (mirror.rollback_pending) {
        snprintf(reason, CAUSE_TEXT_MAX, "a rollback is under way: the local copy is catching up");
    } else if (mirror_check_rollback(latmon->params.volume, &cause) < 0) {
        memcpy(reason, cause.text, CAUSE_TEXT_MAX);
    } else {
        describe_watch(latmon, reason);
        note_background_load(latmon->policy, reason);
        if (mirror.in_doubt)
            text_append(reason, CAUSE_TEXT_MAX, "; the local copy is in doubt");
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

json_object *latmon_status(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;
    enum io_class kind = leading_class(policy);
    uint64_t baseline = policy->rules.baseline.classes[kind].p99;
    uint64_t p99 = policy->breach.classes[kind].last_p99;
    json_object *object = json_object_new_object();
    struct mirror_status mirror = {0};
    char reason[CAUSE_TEXT_MAX];

    mirror_status(latmon->params.volume, &mirror);
    field_add_flag(object, "possible", can_roll_back(latmon, reason));
    field_add_text(object, "reason", reason);
    field_add_text(object, "mode", rollback_mode_name(policy->settings.mode));
    field_add_real(object, "threshold", policy->settings.threshold);
    field_add_text(object, "class", io_class_key(kind));
    field_add_optional(object, "baseline_ns", baseline, baseline);
    field_add_optional(object, "limit_ns", baseline, breach_limit(&policy->rules, kind));
    field_add_optional(object, "p99_ns", p99, p99);
    field_add_number(object, "breach_ns", breach_time(&policy->breach));
    field_add_flag(object, "over_limit", is_over_limit(policy));
    field_add_number(object, "local_slow_ns", latmon->local_speed.slow_latency);
    json_object_object_add(object, "last",
                           mirror.rolled_back ? json_object_get(latmon->last_rollback) : NULL);
    field_add_number(object, "after_ns", policy->settings.after);
    field_add_number(object, "maintenance_ns", sampler_held_for(latmon->sampler));
    json_object_object_add(object, "learning", latmon_learning(latmon));
    json_object_object_add(object, "classes", latmon_classes(latmon));
    return object;
}
