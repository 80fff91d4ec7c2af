/* The canary verdict, with the figures behind it. */
#include "agent/monitor/latency/internal.h"
#include "agent/state/mirror_record.h"
#include "policy/canary.h"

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

static const char *const objection_words[OBJECTIONS] = {
    [OBJECTION_TOO_SHORT] = "the volume has been watched for less than 24 hours",
    [OBJECTION_NO_BASELINE] = "there is no baseline to judge the remote by",
    [OBJECTION_TOO_LITTLE_TRAFFIC] = "fewer than 100 windows had enough traffic to be judged",
    [OBJECTION_IO_ERRORS] = "the application saw I/O errors",
    [OBJECTION_REMOTE_FAULTS] =
        "the remote failed or fell silent; without the mirror, I/O would have stalled",
    [OBJECTION_ROLLBACKS] = "the remote was slow for long enough to call for a rollback",
    [OBJECTION_OFTEN_SLOW] = "more than 5% of the windows were above the threshold",
    [OBJECTION_ROLLED_BACK] = "the volume is rolled back",
    [OBJECTION_OUT_OF_SYNC] = "the copies are not in sync",
    [OBJECTION_IN_DOUBT] = "the copies are in doubt; `nvpathctl status` says why",
    [OBJECTION_CONFLICT] = "another host has reserved the namespace",
    [OBJECTION_NOT_VERIFIED] = "the copies were not compared in this time; run `mirror verify`",
    [OBJECTION_COPIES_DIFFERED] = "the last `mirror verify` found differences",
};

static unsigned objections(const struct latency_monitor *latmon, const struct period *total)
{
    const struct verify_record *verify = latmon->params.last_verify;
    struct mirror_status mirror = {0};
    struct canary_facts facts = {
        .has_baseline = latmon_has_baseline(latmon),
        .mirrored = mirror_status(latmon->params.volume, &mirror),
        .verified = verify->time && verify->time >= total->started,
        .differed = verify->differing_bytes > 0,
    };

    facts.in_doubt = mirror.in_doubt;
    facts.conflict = mirror.conflict;
    facts.rolled_back = mirror.rolled_back || mirror.rollback_pending;
    /* With `mirror-mode = behind` the local copy lags by design, and the remote has everything. */
    facts.in_sync =
        mirror.in_sync || (latmon->sampler.behind && mirror.copying && !mirror.initialising &&
                           mirror.complete & SIDE_BIT(SIDE_REMOTE));
    return canary_objections(total->tallies, &facts);
}

static json_object *describe_objections(unsigned raised)
{
    json_object *reasons = json_object_new_array();

    for (unsigned objection = 0; objection < OBJECTIONS; objection++)
        if (raised & 1U << objection)
            json_object_array_add(reasons, json_object_new_string(objection_words[objection]));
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

void latmon_call_report(struct latency_monitor *latmon, struct call *call)
{
    struct period total = {0};
    json_object *fields;
    unsigned raised;

    if (!latmon_admit(latmon, call))
        return;
    latmon_count_incidents(latmon); /* which also gives an empty history its start */
    history_total(&latmon->history, &total);
    raised = objections(latmon, &total);
    fields = json_object_new_object();
    field_add_text(fields, "volume", latmon->name);
    field_add_text(fields, "verdict", raised ? "no-go" : "go");
    field_add_number(fields, "since", total.started);
    json_object_object_add(fields, "reasons", describe_objections(raised));
    add_figures(fields, latmon, &total);
    call_succeed(call, fields, "%s: %s", latmon->name, raised ? "no-go" : "go");
}
