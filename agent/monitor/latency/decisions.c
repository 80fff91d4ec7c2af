/* Turns the policy's decisions into alerts, and keeps each with its evidence. */
#include "agent/base/phrase.h"
#include "agent/monitor/latency/internal.h"

#define DECISIONS_KEPT 16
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

static json_object *describe_windows(const struct guard *guard)
{
    json_object *array = json_object_new_array();

    for (unsigned age = WINDOWS_KEPT; age-- > 0;) {
        const struct window_record *window = breach_window(&guard->policy->breach, age);

        if (window)
            json_object_array_add(array, describe_window(window, loop_now(guard->control)));
    }
    return array;
}

void guard_record(struct guard *guard, const char *decision, const char *reason)
{
    const struct guard_params *params = &guard->params;
    json_object *object = json_object_new_object();
    struct mirror_status mirror = {0};
    size_t count;

    field_add_number(object, "time", wall_seconds());
    field_add_text(object, "decision", decision);
    field_add_text(object, "reason", reason);
    mirror_status(params->volume, &mirror);
    field_add_text(object, "doubt", mirror.in_doubt ? mirror.doubt : NULL);
    field_add_real(object, "threshold", guard->policy->settings.threshold);
    field_add_number(object, "breach_ns", breach_time(&guard->policy->breach));
    json_object_object_add(object, "classes", guard_classes(guard));
    json_object_object_add(object, "windows", describe_windows(guard));
    json_object_object_add(object, "paths",
                           params->describe_paths && !guard->stopping
                               ? params->describe_paths(params->context)
                               : NULL);
    guard_note_decision(guard, object);
    json_object_array_add(guard->decisions, json_pack(object));
    json_object_put(object);
    count = json_object_array_length(guard->decisions);
    if (count > DECISIONS_KEPT)
        json_object_array_del_idx(guard->decisions, 0, count - DECISIONS_KEPT);
    guard_save_decisions(guard, NULL);
    guard_save_history(guard);
}

static void watch_availability(struct guard *guard, const struct sample *sample)
{
    const struct rollback_facts *facts = &sample->facts;
    bool wanted =
        facts->mirrored && !facts->rolled_back && guard->policy->settings.mode != ROLLBACK_OFF;

    if (wanted && !facts->local_usable) {
        if (++guard->unavailable_windows == UNAVAILABLE_WINDOWS)
            log_event(LOG_EVENT_ROLLBACK_UNAVAILABLE, guard->name, NULL,
                      "Rollback is unavailable: %s", sample->obstacle.text);
        return;
    }
    if (wanted && guard->unavailable_windows >= UNAVAILABLE_WINDOWS)
        log_event(LOG_EVENT_NOTE, guard->name, NULL, "Rollback is available again");
    guard->unavailable_windows = 0;
}

static void alert_pending(const struct guard *guard, const char *breach)
{
    const struct rollback_policy *policy = guard->policy;

    log_event(LOG_EVENT_ROLLBACK_PENDING, guard->name, NULL,
              "Rollback is pending: %s. It %s after %s; `nvpathctl maintenance %s --for TIME` "
              "holds it off",
              breach, policy->settings.mode == ROLLBACK_AUTO ? "follows" : "would follow",
              time_phrase(policy->settings.after).text, guard->name);
}

static void decide(struct guard *guard, const char *decision, enum tally tally,
                   enum log_event event, const char *headline, const char *but)
{
    char breach[CAUSE_TEXT_MAX];
    char doubt[CAUSE_TEXT_MAX];
    char text[DECISION_TEXT_MAX];

    guard_describe_breach(guard, breach);
    guard_describe_doubt(guard, doubt);
    snprintf(text, sizeof(text), "%s: %s%s%s%s", headline, breach, but ? ", but " : "",
             but ? but : "", but ? "" : doubt);
    log_event(event, guard->name, NULL, "%s", text);
    guard_count(guard, tally, 1);
    guard_record(guard, decision, text);
}

static void refuse(struct guard *guard, const char *why)
{
    decide(guard, "refused", TALLY_REFUSED_ROLLBACKS, LOG_EVENT_ROLLBACK_REFUSED,
           "Rollback is refused, with a new look every window", why);
}

void guard_announce(struct guard *guard, const struct sample *sample)
{
    char text[CAUSE_TEXT_MAX];

    watch_availability(guard, sample);
    switch (sample->outcome.decision) {
    case DECISION_NONE:
        break;
    case DECISION_PENDING:
        guard_describe_breach(guard, text);
        alert_pending(guard, text);
        break;
    case DECISION_CLEARED:
        log_event(LOG_EVENT_NOTE, guard->name, NULL,
                  "The remote's latency is back under the threshold");
        break;
    case DECISION_REFUSED_UNUSABLE:
        refuse(guard, sample->obstacle.text);
        break;
    case DECISION_REFUSED_SLOWER:
        guard_describe_slower(guard, text);
        refuse(guard, text);
        break;
    case DECISION_WOULD_ROLL_BACK:
        decide(guard, "would-roll-back", TALLY_WOULD_BE_ROLLBACKS, LOG_EVENT_ROLLBACK_OBSERVED,
               "With `rollback = auto` this would have rolled back", NULL);
        break;
    case DECISION_ROLL_BACK:
        /* The alert comes from the volume, once the rollback is on record. */
        decide(guard, "rollback", TALLY_ROLLBACKS, LOG_EVENT_NOTE, "Rolling back", NULL);
        break;
    }
}
