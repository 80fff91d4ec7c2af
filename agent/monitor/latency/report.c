/* The canary verdict, with its figures: has the remote earned the right to be the only copy? */
#include "agent/monitor/latency/internal.h"

#define CANARY_TIME_MIN (24 * HOUR)
#define CANARY_WINDOWS_MIN 100
#define CANARY_BREACHED_PERCENT_MAX 5

static const char *const source_names[LATENCY_SOURCES] = {
    [LATENCY_APPLICATION] = "application",
    [LATENCY_REMOTE] = "remote",
    [LATENCY_LOCAL] = "local",
};

static const struct {
    const char *key;
    double quantile;
} percentiles[] = {{"p50_ns", 0.5}, {"p95_ns", 0.95}, {"p99_ns", 0.99}, {"p99_9_ns", 0.999}};

static const char *const tally_keys[TALLIES] = {
    [TALLY_TIME] = "covered_ns",
    [TALLY_WINDOWS] = "windows",
    [TALLY_BREACHED_WINDOWS] = "breached_windows",
    [TALLY_FAILOVERS] = "failovers",
    [TALLY_REMOTE_FAULTS] = "remote_faults",
    [TALLY_ERRORS] = "io_errors",
    [TALLY_ROLLBACKS] = "rollbacks",
    [TALLY_MANUAL_ROLLBACKS] = "manual_rollbacks",
    [TALLY_WOULD_BE_ROLLBACKS] = "would_be_rollbacks",
    [TALLY_REFUSED_ROLLBACKS] = "refused_rollbacks",
    [TALLY_OVERLOADS] = "overloads",
    [TALLY_REMOTE_DEMOTIONS] = "remote_demotions",
    [TALLY_LOCAL_DEMOTIONS] = "local_demotions",
    [TALLY_STALLS] = "stalls",
};

static void object_if(json_object *reasons, bool raised, const char *key, const char *reason)
{
    if (raised)
        field_add_text(reasons, key, reason);
}

static void judge_mirror(json_object *reasons, const struct mirror_status *mirror, bool behind)
{
    bool rolled_back = mirror->rolled_back || mirror->rollback_pending;
    /* With `mirror-mode = behind` the local copy lags by design, and the remote has everything. */
    bool in_sync = mirror->in_sync || (behind && mirror->copying && !mirror->initialising &&
                                       mirror->complete & SIDE_BIT(SIDE_REMOTE));

    object_if(reasons, rolled_back, "rolled-back", "the volume is rolled back");
    object_if(reasons, !rolled_back && !in_sync && !mirror->in_doubt, "not-in-sync",
              "the copies are not in sync");
    object_if(reasons, mirror->in_doubt, "in-doubt",
              "the copies are in doubt; `nvpathctl status` says why");
    object_if(reasons, mirror->conflict, "conflict", "another host has reserved the namespace");
}

json_object *canary_objections(const struct period *total, bool has_baseline,
                               const struct mirror_status *mirror, bool behind,
                               const struct verify_record *verify)
{
    const uint64_t *tallies = total->tallies;
    bool verified = verify->time && verify->time >= total->started;
    json_object *reasons = json_object_new_object();

    object_if(reasons, tallies[TALLY_TIME] < CANARY_TIME_MIN, "too-short",
              "the volume has been watched for less than 24 hours");
    object_if(reasons, !has_baseline, "no-baseline", "there is no baseline to judge the remote by");
    object_if(reasons, has_baseline && tallies[TALLY_WINDOWS] < CANARY_WINDOWS_MIN,
              "little-traffic", "fewer than 100 windows had enough traffic to be judged");
    object_if(reasons, tallies[TALLY_ERRORS], "io-errors", "the application saw I/O errors");
    object_if(reasons, tallies[TALLY_REMOTE_FAULTS], "remote-failed",
              "the remote failed or fell silent; without the mirror, I/O would have stalled");
    object_if(reasons,
              tallies[TALLY_ROLLBACKS] || tallies[TALLY_WOULD_BE_ROLLBACKS] ||
                  tallies[TALLY_REFUSED_ROLLBACKS] || tallies[TALLY_OVERLOADS],
              "too-slow", "the remote was slow for long enough to call for a rollback");
    object_if(reasons,
              tallies[TALLY_BREACHED_WINDOWS] * 100 >
                  tallies[TALLY_WINDOWS] * CANARY_BREACHED_PERCENT_MAX,
              "often-over-limit", "more than 5% of the windows were above the threshold");
    if (!mirror)
        return reasons;
    judge_mirror(reasons, mirror, behind);
    object_if(reasons, !verified, "not-verified",
              "the copies were not compared in this time; run `mirror verify`");
    object_if(reasons, verified && verify->differing_bytes, "copies-differ",
              "the last `mirror verify` found differences");
    return reasons;
}

static json_object *describe_histogram(const struct histogram *histogram)
{
    json_object *object = json_object_new_object();

    field_add_number(object, "count", histogram->count);
    for (size_t i = 0; i < ARRAY_SIZE(percentiles); i++)
        field_add_optional(object, percentiles[i].key, histogram->count,
                           histogram_quantile(histogram, percentiles[i].quantile));
    return object;
}

static json_object *describe_source(const struct source_history *source)
{
    struct histogram all = source->reads;
    bool has_minutes = source->highest_minute;
    json_object *object;

    histogram_add(&all, &source->writes);
    object = describe_histogram(&all);
    json_object_object_add(object, "read", describe_histogram(&source->reads));
    json_object_object_add(object, "write", describe_histogram(&source->writes));
    field_add_optional(object, "lowest_minute_p99_ns", has_minutes, source->lowest_minute);
    field_add_optional(object, "highest_minute_p99_ns", has_minutes, source->highest_minute);
    field_add_optional(object, "drift_percent", has_minutes, source->drift);
    return object;
}

static void add_figures(json_object *fields, const struct latency_monitor *latmon,
                        const struct period *total)
{
    json_object *latency = json_object_new_object();

    for (unsigned source = 0; source < LATENCY_SOURCES; source++)
        json_object_object_add(latency, source_names[source],
                               describe_source(&total->sources[source]));
    json_object_object_add(fields, "latency", latency);
    field_add_number(fields, "peak_iops", total->peak_iops);
    for (unsigned tally = 0; tally < TALLIES; tally++)
        field_add_number(fields, tally_keys[tally], total->tallies[tally]);
    json_object_object_add(fields, "last_verify",
                           verify_record_to_json(latmon->params.last_verify));
    json_object_object_add(fields, "classes", latmon_classes(latmon));
    json_object_object_add(fields, "decisions", json_object_get(latmon->decisions));
}

static json_object *judge(const struct latency_monitor *latmon, const struct period *total)
{
    struct mirror_status mirror;
    json_object *canary = json_object_new_object();
    json_object *objections =
        canary_objections(total, latmon_has_baseline(latmon),
                          mirror_status(latmon->params.volume, &mirror) ? &mirror : NULL,
                          latmon->sampler.behind, latmon->params.last_verify);

    field_add_text(canary, "verdict",
                   objections && json_object_object_length(objections) == 0 ? "go" : "no-go");
    json_object_object_add(canary, "objections", objections);
    return canary;
}

json_object *latmon_canary(const struct latency_monitor *latmon)
{
    struct period total;

    if (latmon->stopping || latmon->state != LATMON_WATCHING)
        return NULL;
    history_tallies(&latmon->history, &total);
    return judge(latmon, &total);
}

static json_object *list_reasons(json_object *objections)
{
    json_object *reasons = json_object_new_array();

    if (!objections)
        return reasons;
    json_object_object_foreach (objections, key, reason) {
        (void)key;
        json_object_array_add(reasons, json_object_get(reason));
    }
    return reasons;
}

void latmon_call_report(struct latency_monitor *latmon, struct call *call)
{
    struct period total = {0};
    json_object *canary;
    json_object *fields;
    const char *verdict;

    if (!latmon_admit(latmon, call))
        return;
    latmon_count_incidents(latmon); /* which also gives an empty history its start */
    history_total(&latmon->history, &total);
    canary = judge(latmon, &total);
    verdict = get_text(canary, "verdict");
    fields = json_object_new_object();
    field_add_text(fields, "volume", latmon->name);
    latmon_add_copy(latmon, fields);
    field_add_text(fields, "verdict", verdict);
    field_add_number(fields, "since", total.started);
    json_object_object_add(fields, "reasons", list_reasons(get_member(canary, "objections")));
    add_figures(fields, latmon, &total);
    call_succeed(call, fields, "%s: %s", latmon->name, verdict);
    json_object_put(canary);
}
