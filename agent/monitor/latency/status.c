/* The latency monitor's state, as JSON and in words. */
#include <string.h>

#include "agent/monitor/latency/internal.h"

const char *latmon_mirror_name(const struct latency_monitor *latmon)
{
    return volume_copy_name(latmon->params.volume, SIDE_LOCAL);
}

void latmon_add_copy(const struct latency_monitor *latmon, json_object *object)
{
    const char *name = latmon_mirror_name(latmon);

    field_add_text(object, "copy", strcmp(name, side_name(SIDE_LOCAL)) == 0 ? NULL : name);
}

bool latmon_has_baseline(const struct latency_monitor *latmon)
{
    return baseline_missing(&latmon->policy->rules.baseline) != ALL_CLASSES;
}

struct phrase latmon_describe_baseline(const struct latency_monitor *latmon)
{
    const struct breach_rules *rules = &latmon->policy->rules;
    struct phrase list = {""};

    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        if (rules->baseline.classes[kind].p99)
            list = phrase("%s%s%s p99 %s (limit %s)", list.text, *list.text ? ", " : "",
                          io_class_words(kind), time_phrase(rules->baseline.classes[kind].p99).text,
                          time_phrase(breach_limit(rules, kind)).text);
    return *list.text ? list : phrase("none yet");
}

static struct round_trip round_trip_of(const struct latency_monitor *latmon)
{
    struct remote_status remote = {0};

    if (latmon->params.remote && !latmon->stopping)
        remote_status(latmon->params.remote, &remote);
    return remote.round_trip;
}

const char *latmon_likely_cause(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;
    const struct breach *breach = &policy->breach;
    enum io_class kind = breach_worst_class(breach);
    struct round_trip trip = round_trip_of(latmon);

    if (!trip.high || breach->classes[kind].breached <= breach->faulted_time)
        return NULL;
    return round_trip_explains(trip, breach->classes[kind].last_p99,
                               policy->rules.baseline.classes[kind].p99)
               ? "network"
               : "disk";
}

static struct phrase describe_cause(const struct latency_monitor *latmon)
{
    const char *cause = latmon_likely_cause(latmon);

    if (!cause)
        return (struct phrase){""};
    return phrase(" (keep-alives take up to %s, so the likelier cause is the %s)",
                  time_phrase(round_trip_of(latmon).high).text,
                  strcmp(cause, "disk") == 0 ? "target's disk" : cause);
}

struct phrase latmon_describe_breach(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;
    const struct breach *breach = &policy->breach;
    enum io_class kind = breach_worst_class(breach);
    uint64_t lasted = breach_time(breach);

    if (breach->faulted_time > lasted / 2)
        return phrase("the remote has been failing or not answering for %s",
                      time_phrase(lasted).text);
    return phrase(
        "the remote's p99 for %s is %s, and has been above %s (baseline %s + %g%%) for %s%s",
        io_class_words(kind), time_phrase(breach->classes[kind].last_p99).text,
        time_phrase(breach_limit(&policy->rules, kind)).text,
        time_phrase(policy->rules.baseline.classes[kind].p99).text,
        policy->settings.threshold * 100, time_phrase(lasted).text, describe_cause(latmon).text);
}

struct phrase latmon_describe_doubt(const struct latency_monitor *latmon)
{
    struct mirror_status mirror;

    if (!mirror_status(latmon->params.volume, &mirror) || !mirror.in_doubt)
        return (struct phrase){""};
    return phrase(". The %s copy is %s", latmon_mirror_name(latmon), mirror.doubt);
}

struct phrase latmon_describe_slower(const struct latency_monitor *latmon)
{
    const struct breach *breach = &latmon->policy->breach;
    enum io_class kind;

    if (!breach_time(breach) || !rollback_local_is_slower(latmon->policy, &kind))
        return (struct phrase){""};
    return phrase("the %s %s than the degraded remote (p99 %s for %s)", latmon_mirror_name(latmon),
                  latmon->policy->mirror_is_remote ? "copy is no faster" : "disk is slower",
                  time_phrase(breach->classes[kind].local_p99).text, io_class_words(kind));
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

static const char *background_note(const struct rollback_policy *policy)
{
    if (policy->yielding)
        return "; the resync or verify is paused, to judge the slow remote without its load";
    if (breach_verdict(&policy->breach) == WINDOW_EXCUSED)
        return "; the remote is slow under a resync or verify, which does not count as a breach";
    return "";
}

static struct phrase describe_watch(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;
    uint64_t held = sampler_held_for(&latmon->sampler);
    struct phrase slower = latmon_describe_slower(latmon);

    if (policy->settings.mode == ROLLBACK_OFF)
        return phrase("by hand only: rollback = off");
    if (held)
        return phrase("by hand only: in maintenance for another %s", time_phrase(held).text);
    if (*slower.text)
        return phrase("by hand only: %s", slower.text);
    if (breach_time(&policy->breach))
        return latmon_describe_breach(latmon);
    if (policy->settings.mode == ROLLBACK_OBSERVE)
        return phrase("by hand only: rollback = observe");
    if (latmon_has_baseline(latmon))
        return phrase("armed");
    if (policy->learning_paused)
        return phrase("by hand or if the remote fails: no baseline is learned while %s",
                      policy->learning_paused);
    return phrase("by hand or if the remote fails: the baseline is still being learned");
}

static bool can_roll_back(const struct latency_monitor *latmon, struct phrase *ret_reason)
{
    struct mirror_status mirror;
    struct cause cause;

    if (!mirror_status(latmon->params.volume, &mirror)) {
        *ret_reason = phrase("no mirror is running");
    } else if (mirror.rolled_back) {
        *ret_reason =
            phrase("already rolled back; `nvpathctl rollforward %s` returns", latmon->name);
    } else if (mirror.rollback_pending) {
        *ret_reason = phrase("a rollback is under way: the %s copy is catching up",
                             latmon_mirror_name(latmon));
    } else if (mirror_check_rollback(latmon->params.volume, &cause) < 0) {
        *ret_reason = phrase("%s", cause.text);
    } else {
        *ret_reason = phrase(
            "%s%s%s", describe_watch(latmon).text, background_note(latmon->policy),
            mirror.in_doubt ? phrase("; the %s copy is in doubt", latmon_mirror_name(latmon)).text
                            : "");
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
    struct phrase reason;

    mirror_status(latmon->params.volume, &mirror);
    field_add_flag(object, "possible", can_roll_back(latmon, &reason));
    field_add_text(object, "reason", reason.text);
    field_add_text(object, "mode", rollback_mode_name(policy->settings.mode));
    field_add_real(object, "threshold", policy->settings.threshold);
    field_add_text(object, "class", io_class_key(kind));
    field_add_optional(object, "baseline_ns", baseline, baseline);
    field_add_optional(object, "limit_ns", baseline, breach_limit(&policy->rules, kind));
    field_add_optional(object, "p99_ns", p99, p99);
    field_add_number(object, "breach_ns", breach_time(&policy->breach));
    field_add_text(object, "likely_cause", latmon_likely_cause(latmon));
    /* Also where that starts no clock: in maintenance, and under a resync or verify. */
    field_add_flag(object, "over_limit", breach_verdict(&policy->breach) >= WINDOW_EXCUSED);
    field_add_number(object, "local_slow_ns", latmon->local_speed.slow_latency);
    json_object_object_add(object, "last",
                           mirror.rolled_back ? json_object_get(latmon->last_rollback) : NULL);
    field_add_number(object, "after_ns", policy->settings.after);
    field_add_number(object, "maintenance_ns", sampler_held_for(&latmon->sampler));
    json_object_object_add(object, "canary", latmon_canary(latmon));
    json_object_object_add(object, "learning", latmon_learning(latmon));
    json_object_object_add(object, "classes", latmon_classes(latmon));
    return object;
}
