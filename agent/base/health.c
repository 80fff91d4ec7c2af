#include "agent/base/health.h"

#include "agent/base/copies.h"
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

/* The words that follow "copy NAME", or NULL. */
static const char *copy_trouble(json_object *copy)
{
    json_object *label = get_member(copy, "label");

    if (member_is(label, "state", "foreign") || member_is(label, "state", "lost"))
        return "is another host's";
    if (label_has_failed(label))
        return "has a label that cannot be read";
    if (member_is(get_member(copy, "reservation"), "state", "foreign"))
        return "is reserved by another host";
    if (get_count(copy, "kernel_devices") > 0)
        return "is attached by this host's kernel too";
    if (get_number(copy, "usable_paths") == 0)
        return "has no usable path";
    if (get_member(copy, "problem"))
        return "has a problem";
    return down_path(copy) ? "has a path that is down" : NULL;
}

static const char *said_of_copy(const char *name, const char *words, struct phrase *room)
{
    *room = phrase("copy %s %s", name, words);
    return room->text;
}

static const char *mirror_health(json_object *volume, struct phrase *room)
{
    json_object *mirror = get_member(volume, "mirror");
    const char *name = get_optional_text(mirror, "copy");

    for (size_t i = 0; i < get_count(volume, "copies"); i++) {
        json_object *copy = get_item(volume, "copies", i);

        if (copy_trouble(copy))
            return said_of_copy(get_text(copy, "name"), copy_trouble(copy), room);
    }
    if (get_member(mirror, "disk_problem") || get_flag(mirror, "local_failing"))
        return name ? said_of_copy(name, "has a problem", room) : "the mirror's disk has a problem";
    if (get_flag(mirror, "metadata_failing"))
        return name ? "the mirror's metadata cannot be written" : "the mirror's disk has a problem";
    if (mirror && get_number(get_member(volume, "rollback"), "local_slow_ns"))
        return name ? said_of_copy(name, "is slow", room) : "the mirror's disk is slow";
    if (get_number(mirror, "dirty_bytes") ||
        (get_member(mirror, "complete") && !get_flag(mirror, "in_sync")))
        return "the mirror is catching up";
    return mirror && !get_member(mirror, "complete") ? "the mirror is not running" : HEALTHY;
}

const char *health_text(json_object *volume, struct phrase *room)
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
    return mirror_health(volume, room);
}
