/* Turns the policy's decisions into alerts, and keeps each with its evidence. */
#include "agent/monitor/latency/internal.h"

#define DECISIONS_KEPT 16
#define DECISION_TEXT_MAX (4 * CAUSE_TEXT_MAX)
#define UNAVAILABLE_WINDOWS 2 /* so that the moment a volume takes to start raises no alert */

static json_object *describe_window(const struct window_record *window, uint64_t now)
{
    json_object *object = json_object_new_object();

    field_add_number(object, "age_ns", now - window->end);
    field_add_text(object, "verdict", window_verdict_name(window->verdict));
    field_add_number(object, "iops", window->load.iops);
    field_add_number(object, "bytes_per_second", window->load.bytes_per_second);
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        json_object *entry;

        if (!window->samples[kind])
            continue;
        entry = json_object_new_object();
        field_add_number(entry, "p99_ns", window->p99[kind]);
        field_add_number(entry, "samples", window->samples[kind]);
        json_object_object_add(object, io_class_key(kind), entry);
    }
    return object;
}

static json_object *describe_windows(const struct latency_monitor *latmon)
{
    json_object *array = json_object_new_array();

    for (unsigned age = WINDOWS_KEPT; age-- > 0;) {
        const struct window_record *window = breach_window(&latmon->policy->breach, age);

        if (window)
            json_object_array_add(array, describe_window(window, loop_now(latmon->control)));
    }
    return array;
}

json_object *summarise_rollback(json_object *decision)
{
    bool by_hand = member_is(decision, "decision", "manual-rollback");
    json_object *summary;

    if (!get_number(decision, "time") || (!by_hand && !member_is(decision, "decision", "rollback")))
        return NULL;
    summary = json_object_new_object();
    field_add_number(summary, "time", get_number(decision, "time"));
    field_add_flag(summary, "by_hand", by_hand);
    field_add_text(summary, "reason", get_text(decision, "reason"));
    return summary;
}

void latmon_record(struct latency_monitor *latmon, const char *decision, const char *reason)
{
    const struct latmon_params *params = &latmon->params;
    json_object *object = json_object_new_object();
    struct mirror_status mirror = {0};
    size_t count;

    field_add_number(object, "time", wall_seconds());
    field_add_text(object, "decision", decision);
    field_add_text(object, "reason", reason);
    mirror_status(params->volume, &mirror);
    field_add_text(object, "doubt", mirror.in_doubt ? mirror.doubt : NULL);
    field_add_real(object, "threshold", latmon->policy->settings.threshold);
    field_add_number(object, "breach_ns", breach_time(&latmon->policy->breach));
    field_add_text(object, "likely_cause", latmon_likely_cause(latmon));
    json_object_object_add(object, "classes", latmon_classes(latmon));
    json_object_object_add(object, "windows", describe_windows(latmon));
    json_object_object_add(object, "paths",
                           params->describe_paths && !latmon->stopping
                               ? params->describe_paths(params->context)
                               : NULL);
    json_object_put(latmon->last_rollback);
    latmon->last_rollback = summarise_rollback(object);
    json_object_array_add(latmon->decisions, json_pack(object));
    json_object_put(object);
    count = json_object_array_length(latmon->decisions);
    if (count > DECISIONS_KEPT)
        json_object_array_del_idx(latmon->decisions, 0, count - DECISIONS_KEPT);
    latmon_save_decisions(latmon, NULL);
    latmon_save_history(latmon);
}

static void watch_availability(struct latency_monitor *latmon, const struct sample *sample)
{
    const struct rollback_facts *facts = &sample->facts;
    bool wanted =
        facts->mirrored && !facts->rolled_back && latmon->policy->settings.mode != ROLLBACK_OFF;

    if (wanted && !facts->local_usable) {
        if (++latmon->unavailable_windows == UNAVAILABLE_WINDOWS)
            log_event(LOG_EVENT_ROLLBACK_UNAVAILABLE, latmon->name, NULL,
                      "Rollback is unavailable: %s", sample->obstacle.text);
        return;
    }
    if (wanted && latmon->unavailable_windows >= UNAVAILABLE_WINDOWS)
        log_event(LOG_EVENT_NOTE, latmon->name, NULL, "Rollback is available again");
    latmon->unavailable_windows = 0;
}

static void alert_pending(const struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;

    log_event(LOG_EVENT_ROLLBACK_PENDING, latmon->name, NULL,
              "Rollback is pending: %s. It %s after %s; `nvpathctl maintenance %s --for TIME` "
              "holds it off",
              latmon_describe_breach(latmon).text,
              policy->settings.mode == ROLLBACK_AUTO ? "follows" : "would follow",
              time_phrase(policy->settings.after).text, latmon->name);
}

static void decide(struct latency_monitor *latmon, const char *decision, enum tally tally,
                   enum log_event event, const char *headline, const char *but)
{
    struct phrase ending = but ? phrase(", but %s", but) : latmon_describe_doubt(latmon);
    char text[DECISION_TEXT_MAX];

    snprintf(text, sizeof(text), "%s: %s%s", headline, latmon_describe_breach(latmon).text,
             ending.text);
    log_event(event, latmon->name, NULL, "%s", text);
    latmon_count(latmon, tally, 1);
    latmon_record(latmon, decision, text);
}

static void refuse(struct latency_monitor *latmon, const char *why)
{
    decide(latmon, "refused", TALLY_REFUSED_ROLLBACKS, LOG_EVENT_ROLLBACK_REFUSED,
           "Rollback is refused, with a new look every window", why);
}

void latmon_announce(struct latency_monitor *latmon, const struct sample *sample)
{
    watch_availability(latmon, sample);
    switch (sample->outcome.decision) {
    case DECISION_NONE:
        break;
    case DECISION_PENDING:
        alert_pending(latmon);
        break;
    case DECISION_CLEARED:
        log_event(LOG_EVENT_NOTE, latmon->name, NULL,
                  "The remote's latency is back under the threshold");
        break;
    case DECISION_REFUSED_UNUSABLE:
        refuse(latmon, sample->obstacle.text);
        break;
    case DECISION_REFUSED_SLOWER:
        refuse(latmon, latmon_describe_slower(latmon).text);
        break;
    case DECISION_WOULD_ROLL_BACK:
        decide(latmon, "would-roll-back", TALLY_WOULD_BE_ROLLBACKS, LOG_EVENT_ROLLBACK_OBSERVED,
               "With `rollback = auto` this would have rolled back", NULL);
        break;
    case DECISION_ROLL_BACK:
        /* The alert comes from the volume, once the rollback is on record. */
        decide(latmon, "rollback", TALLY_ROLLBACKS, LOG_EVENT_NOTE, "Rolling back", NULL);
        break;
    }
}
