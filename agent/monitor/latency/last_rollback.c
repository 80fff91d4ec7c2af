/* When and why the volume rolled back. It is the last stored decision, so it outlasts a restart. */
#include "agent/base/text.h"
#include "agent/monitor/latency/internal.h"

void latmon_note_decision(struct latency_monitor *latmon, json_object *decision)
{
    struct last_rollback *last = &latmon->last_rollback;

    *last = (struct last_rollback){.by_hand = member_is(decision, "decision", "manual-rollback")};
    if (!last->by_hand && !member_is(decision, "decision", "rollback"))
        return;
    last->time = get_number(decision, "time");
    text_append(last->reason, sizeof(last->reason), "%s", get_text(decision, "reason"));
}

json_object *latmon_last_rollback(const struct latency_monitor *latmon)
{
    const struct last_rollback *last = &latmon->last_rollback;
    struct mirror_status mirror;
    json_object *object;

    if (!last->time || !mirror_status(latmon->params.volume, &mirror) || !mirror.rolled_back)
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "time", last->time);
    field_add_flag(object, "by_hand", last->by_hand);
    field_add_text(object, "reason", last->reason);
    return object;
}
