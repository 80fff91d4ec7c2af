#include "agent/base/health.h"

#include "agent/base/fields.h"
#include "agent/base/ownership.h"

bool incident_is_within(json_object *incident, uint64_t time)
{
    return incident && get_number(incident, "age_ns") < time;
}

bool differences_remain(json_object *mirror)
{
    json_object *last = get_member(mirror, "last_verify");

    return get_number(last, "differing_bytes") > 0 && !get_flag(last, "repaired");
}

const char *health_of(json_object *volume)
{
    json_object *io = get_member(volume, "io");
    json_object *mirror = get_member(volume, "mirror");
    json_object *label = get_member(volume, "label");
    json_object *rollback = get_member(volume, "rollback");

    if (!member_is(volume, "serving_reason", HEALTHY))
        return get_text(volume, "serving_reason");
    if (member_is(label, "state", "lost"))
        return "another host has taken the volume over";
    if (label_has_failed(label))
        return "its label cannot be read";
    if (get_flag(mirror, "conflict") ||
        member_is(get_member(volume, "reservation"), "state", "foreign"))
        return "writes fail: another host holds a reservation";
    if (get_number(io, "stalled_requests"))
        return "I/O is stalled";
    if (incident_is_within(get_member(io, "last_error"), ERRORS_RECENT))
        return "I/O has failed in the last 5 minutes";
    if (get_member(mirror, "doubt") || differences_remain(mirror))
        return "the copies may differ";
    if (get_count(volume, "kernel_devices") > 0)
        return "this host's kernel has attached the namespace too";
    if (incident_is_within(get_member(io, "last_stall"), STALLS_RECENT))
        return "I/O was stalled a moment ago";
    if (get_number(rollback, "breach_ns") || get_flag(rollback, "over_limit"))
        return "its latency is over the limit";
    if (get_member(mirror, "disk_problem") || get_flag(mirror, "local_failing") ||
        get_flag(mirror, "metadata_failing"))
        return "the mirror's disk has a problem";
    if (mirror && get_number(rollback, "local_slow_ns"))
        return "the mirror's disk is slow";
    if (get_number(mirror, "dirty_bytes") ||
        (get_member(mirror, "complete") && !get_flag(mirror, "in_sync")))
        return "the mirror is catching up";
    return mirror && !get_member(mirror, "complete") ? "the mirror is not running" : HEALTHY;
}
