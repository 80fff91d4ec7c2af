/* rollback, rollforward, maintenance and baseline. */
#include "agent/base/text.h"
#include "agent/monitor/latency/internal.h"

#define DURATION_MAX (HOUR * 24 * 366)

bool latmon_admit(const struct latency_monitor *latmon, struct call *call)
{
    if (latmon->stopping)
        call_fail(call, "the volume is stopping");
    else if (latmon->state != LATMON_WATCHING)
        call_fail(call, "%s has not started yet; `nvpathctl status` says what it waits for",
                  latmon->name);
    else
        return true;
    return false;
}

static bool require_mirror(const struct latency_monitor *latmon, struct call *call,
                           struct mirror_status *ret_mirror)
{
    if (!latmon_admit(latmon, call))
        return false;
    if (mirror_status(latmon->params.volume, ret_mirror))
        return true;
    call_fail(call, "no mirror is running for %s; see `nvpathctl status` and `mirror init`",
              latmon->name);
    return false;
}

static struct call *take(struct call **slot)
{
    struct call *call = *slot;

    *slot = NULL;
    return call;
}

static void rolled_back(void *context, const struct cause *cause)
{
    struct latency_monitor *latmon = context;
    struct call *call = take(&latmon->rollback_call);
    struct phrase reason = phrase("The operator rolled back%s", latmon->rollback_doubt.text);

    if (cause) {
        call_fail(call, "cannot roll back: %s", cause->text);
        return;
    }
    latmon_count(latmon, TALLY_MANUAL_ROLLBACKS, 1);
    latmon_record(latmon, "manual-rollback", reason.text);
    log_event(LOG_EVENT_NOTE, latmon->name, NULL, "%s", reason.text);
    call_succeed(call, NULL,
                 "%s is rolled back: the %s copy alone serves it until "
                 "`nvpathctl rollforward %s`%s",
                 latmon->name, latmon_mirror_name(latmon), latmon->name,
                 latmon->rollback_doubt.text);
}

void latmon_call_rollback(struct latency_monitor *latmon, struct call *call)
{
    struct mirror_status mirror;
    struct cause cause;

    if (!require_mirror(latmon, call, &mirror))
        return;
    if (mirror.rolled_back) {
        call_succeed(call, NULL, "%s is rolled back already", latmon->name);
    } else if (mirror.rollback_pending || latmon->rollback_call) {
        call_fail(call, "a rollback is under way; `nvpathctl status` shows what is left to copy");
    } else {
        latmon->rollback_call = call;
        latmon->rollback_doubt = latmon_describe_doubt(latmon);
        if (mirror_rollback(latmon->params.volume, rolled_back, latmon, &cause) < 0)
            rolled_back(latmon, &cause);
    }
}

static void rolled_forward(void *context, const struct cause *cause)
{
    struct latency_monitor *latmon = context;
    struct call *call = take(&latmon->rollforward_call);

    if (cause) {
        call_fail(call, "cannot roll forward: %s", cause->text);
        return;
    }
    latmon_record(latmon, "rollforward", "The operator rolled forward");
    rollback_start_afresh(latmon->policy);
    call_succeed(call, NULL,
                 "%s is rolling forward: the remote serves again once it has caught up. "
                 "`nvpathctl wait %s in-sync` waits for that",
                 latmon->name, latmon->name);
}

void latmon_call_rollforward(struct latency_monitor *latmon, struct call *call)
{
    struct mirror_status mirror;
    struct cause cause;

    if (!require_mirror(latmon, call, &mirror))
        return;
    if (latmon->rollforward_call) {
        call_fail(call, "a roll forward is under way");
    } else if (!mirror.rolled_back && !mirror.rollback_pending) {
        call_succeed(call, NULL, "%s is not rolled back", latmon->name);
    } else {
        latmon->rollforward_call = call;
        if (mirror_rollforward(latmon->params.volume, rolled_forward, latmon, &cause) < 0)
            rolled_forward(latmon, &cause);
    }
}

static bool check_duration(struct call *call, uint64_t duration)
{
    if (duration > 0 && duration <= DURATION_MAX)
        return true;
    call_fail(call, "--for needs a time above zero and of at most a year, such as 2h");
    return false;
}

static void maintenance_saved(void *context, const struct cause *cause)
{
    struct latency_monitor *latmon = context;
    struct call *call = take(&latmon->maintenance_call);

    if (cause)
        call_fail(call, "the change is in force, but a restart would undo it: %s", cause->text);
    else if (call_flag(call, "end"))
        call_succeed(call, NULL, "The maintenance of %s has ended", latmon->name);
    else
        call_succeed(call, NULL,
                     "%s does not roll back by itself for %s; failures are still handled",
                     latmon->name, time_phrase(call_number(call, "for", 0)).text);
}

void latmon_call_maintenance(struct latency_monitor *latmon, struct call *call)
{
    uint64_t duration = call_number(call, "for", 0);
    bool end = call_flag(call, "end");

    if (!latmon_admit(latmon, call) || (!end && !check_duration(call, duration)))
        return;
    if (latmon->maintenance_call) {
        call_fail(call, "the last maintenance command is still being saved; try again");
        return;
    }
    sampler_maintain(&latmon->sampler, end ? 0 : loop_now(latmon->control) + duration);
    if (end)
        log_event(LOG_EVENT_NOTE, latmon->name, NULL, "The maintenance has ended");
    else
        log_event(LOG_EVENT_NOTE, latmon->name, NULL, "In maintenance for %s",
                  time_phrase(duration).text);
    latmon->maintenance_call = call;
    latmon_save_decisions(latmon, maintenance_saved);
}

void latmon_call_baseline_show(struct latency_monitor *latmon, struct call *call)
{
    const struct rollback_policy *policy = latmon->policy;
    char learning_text[CAUSE_TEXT_MAX] = "";
    json_object *learning;
    json_object *fields;
    uint64_t time_left;

    if (!latmon_admit(latmon, call))
        return;
    learning = latmon_learning(latmon);
    if (field_number(learning, "left_ns", &time_left))
        text_append(learning_text, sizeof(learning_text),
                    ". Learning needs %s%s normal traffic%s%s",
                    time_left ? time_phrase(time_left).text : "", time_left ? " more of" : "more",
                    policy->learning_paused ? ", and waits while " : "",
                    policy->learning_paused ? policy->learning_paused : "");
    fields = json_object_new_object();
    latmon_add_copy(latmon, fields);
    field_add_real(fields, "threshold", policy->settings.threshold);
    json_object_object_add(fields, "classes", latmon_classes(latmon));
    json_object_object_add(fields, "learning", learning);
    call_succeed(call, fields, "Baseline of %s%s: %s%s", latmon->name,
                 policy->settings.baseline_read ? ", as configured" : "",
                 latmon_describe_baseline(latmon).text, learning_text);
}

void latmon_call_baseline_learn(struct latency_monitor *latmon, struct call *call)
{
    uint64_t duration = call_number(call, "for", latmon->policy->settings.baseline_learn);
    bool force = call_flag(call, "force");

    if (!latmon_admit(latmon, call) || !check_duration(call, duration))
        return;
    if (latmon->policy->settings.baseline_read) {
        call_fail(call,
                  "the baseline of %s is set in the configuration; remove baseline-read and "
                  "baseline-write and reload to learn one",
                  latmon->name);
        return;
    }
    if (breach_time(&latmon->policy->breach) && !force) {
        call_fail(call,
                  "%s. Learning now would take that as normal; repair it first, or add --force "
                  "if it is",
                  latmon_describe_breach(latmon).text);
        return;
    }
    rollback_relearn(latmon->policy, duration, force);
    latmon_save_baseline(latmon);
    call_succeed(call, NULL, "Learning a baseline for %s from the next %s of healthy traffic%s",
                 latmon->name, time_phrase(duration).text,
                 latmon_has_baseline(latmon) ? "; the old one stays armed until then" : "");
}
