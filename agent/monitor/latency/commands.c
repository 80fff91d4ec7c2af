/* rollback, rollforward, maintenance and baseline. */
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/monitor/latency/internal.h"

#define DURATION_MAX (HOUR * 24 * 366)

bool guard_admit(const struct guard *guard, struct call *call)
{
    if (guard->stopping)
        call_fail(call, "the volume is stopping");
    else if (guard->state != GUARD_WATCHING)
        call_fail(call, "%s has not started yet; `nvpathctl status` says what it waits for",
                  guard->name);
    else
        return true;
    return false;
}

static bool require_mirror(const struct guard *guard, struct call *call,
                           struct mirror_status *ret_mirror)
{
    if (!guard_admit(guard, call))
        return false;
    if (mirror_status(guard->params.volume, ret_mirror))
        return true;
    call_fail(call, "no mirror is running for %s; see `nvpathctl status` and `mirror init`",
              guard->name);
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
    struct guard *guard = context;
    struct call *call = take(&guard->rollback_call);
    struct phrase reason = phrase("The operator rolled back%s", guard->rollback_doubt);

    if (cause) {
        call_fail(call, "cannot roll back: %s", cause->text);
        return;
    }
    guard_count(guard, TALLY_MANUAL_ROLLBACKS, 1);
    guard_record(guard, "manual-rollback", reason.text);
    log_event(LOG_EVENT_NOTE, guard->name, NULL, "%s", reason.text);
    call_succeed(call, NULL,
                 "%s is rolled back: the local copy alone serves it until "
                 "`nvpathctl rollforward %s`%s",
                 guard->name, guard->name, guard->rollback_doubt);
}

void guard_call_rollback(struct guard *guard, struct call *call)
{
    struct mirror_status mirror;
    struct cause cause;

    if (!require_mirror(guard, call, &mirror))
        return;
    if (mirror.rolled_back) {
        call_succeed(call, NULL, "%s is rolled back already", guard->name);
    } else if (mirror.rollback_pending || guard->rollback_call) {
        call_fail(call, "a rollback is under way; `nvpathctl status` shows what is left to copy");
    } else {
        guard->rollback_call = call;
        guard_describe_doubt(guard, guard->rollback_doubt);
        if (mirror_rollback(guard->params.volume, rolled_back, guard, &cause) < 0)
            rolled_back(guard, &cause);
    }
}

static void rolled_forward(void *context, const struct cause *cause)
{
    struct guard *guard = context;
    struct call *call = take(&guard->rollforward_call);

    if (cause) {
        call_fail(call, "cannot roll forward: %s", cause->text);
        return;
    }
    guard_record(guard, "rollforward", "The operator rolled forward");
    rollback_start_afresh(guard->policy);
    call_succeed(call, NULL,
                 "%s is rolling forward: the remote serves again once it has caught up. "
                 "`nvpathctl wait %s in-sync` waits for that",
                 guard->name, guard->name);
}

void guard_call_rollforward(struct guard *guard, struct call *call)
{
    struct mirror_status mirror;
    struct cause cause;

    if (!require_mirror(guard, call, &mirror))
        return;
    if (guard->rollforward_call) {
        call_fail(call, "a roll forward is under way");
    } else if (!mirror.rolled_back && !mirror.rollback_pending) {
        call_succeed(call, NULL, "%s is not rolled back", guard->name);
    } else {
        guard->rollforward_call = call;
        if (mirror_rollforward(guard->params.volume, rolled_forward, guard, &cause) < 0)
            rolled_forward(guard, &cause);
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
    struct guard *guard = context;
    struct call *call = take(&guard->maintenance_call);

    if (cause)
        call_fail(call, "the change is in force, but a restart would undo it: %s", cause->text);
    else if (call_flag(call, "end"))
        call_succeed(call, NULL, "The maintenance of %s has ended", guard->name);
    else
        call_succeed(call, NULL,
                     "%s does not roll back by itself for %s; failures are still handled",
                     guard->name, time_phrase(call_number(call, "for", 0)).text);
}

void guard_call_maintenance(struct guard *guard, struct call *call)
{
    uint64_t duration = call_number(call, "for", 0);
    bool end = call_flag(call, "end");

    if (!guard_admit(guard, call) || (!end && !check_duration(call, duration)))
        return;
    if (guard->maintenance_call) {
        call_fail(call, "the last maintenance command is still being saved; try again");
        return;
    }
    sampler_hold(guard->sampler, end ? 0 : loop_now(guard->control) + duration);
    if (end)
        log_event(LOG_EVENT_NOTE, guard->name, NULL, "The maintenance has ended");
    else
        log_event(LOG_EVENT_NOTE, guard->name, NULL, "In maintenance for %s",
                  time_phrase(duration).text);
    guard->maintenance_call = call;
    guard_save_decisions(guard, maintenance_saved);
}

void guard_call_baseline_show(struct guard *guard, struct call *call)
{
    const struct rollback_policy *policy = guard->policy;
    char learning_text[CAUSE_TEXT_MAX] = "";
    char text[CAUSE_TEXT_MAX];
    json_object *learning;
    json_object *fields;
    uint64_t time_left;

    if (!guard_admit(guard, call))
        return;
    learning = guard_learning(guard);
    if (field_number(learning, "left_ns", &time_left))
        text_append(learning_text, sizeof(learning_text),
                    ". Learning needs %s%s normal traffic%s%s",
                    time_left ? time_phrase(time_left).text : "", time_left ? " more of" : "more",
                    policy->learning_paused ? ", and waits while " : "",
                    policy->learning_paused ? policy->learning_paused : "");
    fields = json_object_new_object();
    field_add_real(fields, "threshold", policy->settings.threshold);
    json_object_object_add(fields, "classes", guard_classes(guard));
    json_object_object_add(fields, "learning", learning);
    guard_describe_baseline(guard, text);
    call_succeed(call, fields, "Baseline of %s%s: %s%s", guard->name,
                 policy->settings.baseline_read ? ", as configured" : "", text, learning_text);
}

void guard_call_baseline_learn(struct guard *guard, struct call *call)
{
    uint64_t duration = call_number(call, "for", guard->policy->settings.baseline_learn);
    bool force = call_flag(call, "force");
    char breach[CAUSE_TEXT_MAX];

    if (!guard_admit(guard, call) || !check_duration(call, duration))
        return;
    if (guard->policy->settings.baseline_read) {
        call_fail(call,
                  "the baseline of %s is set in the configuration; remove baseline-read and "
                  "baseline-write and reload to learn one",
                  guard->name);
        return;
    }
    if (breach_time(&guard->policy->breach) && !force) {
        guard_describe_breach(guard, breach);
        call_fail(call,
                  "%s. Learning now would take that as normal; repair it first, or add --force "
                  "if it is",
                  breach);
        return;
    }
    rollback_relearn(guard->policy, duration, force);
    guard_save_baseline(guard);
    call_succeed(call, NULL, "Learning a baseline for %s from the next %s of healthy traffic%s",
                 guard->name, time_phrase(duration).text,
                 guard_has_baseline(guard) ? "; the old one stays armed until then" : "");
}
