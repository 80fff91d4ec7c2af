#include "agent/base/ownership.h"

#include <inttypes.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/text.h"

bool label_is_sound(json_object *label)
{
    return member_is(label, "state", "owned") || member_is(label, "state", "released") ||
           member_is(label, "state", "read-only");
}

bool label_has_failed(json_object *label)
{
    return member_is(label, "state", "lost") || member_is(label, "state", "damaged") ||
           member_is(label, "state", "newer") || member_is(label, "state", "missing");
}

bool is_owned_elsewhere(json_object *volume)
{
    json_object *label = get_member(volume, "label");

    if (get_flag(volume, "ready") || member_is(label, "state", "claiming"))
        return false;
    /* While its own node is out of reach, only the copy can tell. */
    if (!label || member_is(label, "state", "unknown"))
        label = get_member(find_copy(volume, mirror_side(get_member(volume, "mirror"))), "label");
    return member_is(label, "state", "foreign") ||
           member_is(get_member(volume, "reservation"), "state", "foreign");
}

bool is_standby(json_object *volume)
{
    return !member_is(volume, "start", "auto") &&
           (member_is(volume, "state", "detached") || is_owned_elsewhere(volume));
}

struct phrase owner_phrase(json_object *label)
{
    const char *name = get_text(label, *get_text(label, "owner") ? "owner" : "owner_hostid");
    /* Whoever can write to the disk chooses the name, so it never stands for our own words. */
    struct phrase host = *name ? phrase("host \"%s\"", EXCERPT(name)) : phrase("an unnamed host");
    uint64_t epoch = get_number(label, "epoch");

    if (member_is(label, "state", "owned"))
        return phrase("this host, epoch %" PRIu64, epoch);
    if (member_is(label, "state", "released"))
        return phrase("none: released, epoch %" PRIu64, epoch);
    if (member_is(label, "state", "read-only"))
        return phrase("not claimed: the namespace is read-only");
    if (member_is(label, "state", "foreign"))
        return phrase("%s, epoch %" PRIu64, host.text, epoch);
    if (member_is(label, "state", "claiming"))
        return phrase("this host is claiming it");
    if (member_is(label, "state", "lost"))
        return phrase("LOST to %s, epoch %" PRIu64, host.text, epoch);
    if (member_is(label, "state", "unknown"))
        return phrase("not known: no path has read the label yet");
    return phrase("not known: the label is %s", EXCERPT(get_text(label, "state")));
}

struct phrase reservation_phrase(json_object *reservation)
{
    const char *holder = get_text(reservation, "holder");

    if (member_is(reservation, "state", "held"))
        return phrase("held by this host");
    if (member_is(reservation, "state", "foreign"))
        return phrase("held by another host%s%s", *holder ? ", " : "", EXCERPT(holder));
    return phrase("%s", EXCERPT(get_text(reservation, "state")));
}

struct phrase kernel_device_phrase(json_object *device)
{
    const char *problem = get_text(device, "problem");

    return phrase("%s; %s%s%s", get_text(device, "device"),
                  get_flag(device, "held") ? "nvpathd holds it, so nothing can mount it"
                                           : "nvpathd does NOT hold it",
                  *problem ? ": " : "", problem);
}
