/* A volume's label, journal and reservation, and the kernel's devices for its namespace. */
#include <inttypes.h>

#include "agent/base/fields.h"
#include "agent/base/ownership.h"
#include "agent/base/text.h"
#include "agent/ctl/show.h"

static void show_label(struct screen *screen, json_object *volume)
{
    json_object *label = get_member(volume, "label");
    const char *reason = get_text(label, "reason");
    enum tone tone = label_is_sound(label) ? TONE_PLAIN : TONE_WARNING;

    if (label_has_failed(label))
        tone = TONE_BAD;
    screen_item(screen, LABEL_WIDTH, "Owner", tone, "%s", owner_phrase(label).text);
    if (*reason && !member_is(volume, "serving_reason", reason))
        screen_item(screen, LABEL_WIDTH, "", tone, "%s", reason);
}

static void show_journal(struct screen *screen, json_object *label)
{
    uint64_t bytes = get_number(label, "journal_bytes");
    uint64_t writes = get_number(label, "journal_writes");
    uint64_t waits = get_number(label, "journal_waits");
    struct phrase line = phrase("empty");

    if (!bytes && !member_is(label, "state", "owned"))
        return;
    if (bytes)
        line = phrase("%s of %s", size_phrase(bytes).text,
                      size_phrase(get_number(label, "journal_capacity")).text);
    if (writes)
        text_append(line.text, sizeof(line.text), "; %" PRIu64 " write%s so far", writes,
                    writes == 1 ? "" : "s");
    if (waits)
        text_append(line.text, sizeof(line.text), "; %" PRIu64 " found it full", waits);
    screen_item(screen, LABEL_WIDTH, "Journal", TONE_PLAIN, "%s", line.text);
}

void show_owner(struct screen *screen, json_object *volume)
{
    json_object *label = get_member(volume, "label");
    json_object *reservation = get_member(volume, "reservation");

    if (label) {
        show_label(screen, volume);
        show_journal(screen, label);
    } else if (*get_text(volume, "label_advice")) {
        screen_item(screen, LABEL_WIDTH, "Label", TONE_PLAIN, "%s",
                    get_text(volume, "label_advice"));
    }
    if (reservation)
        screen_item(screen, LABEL_WIDTH, "Reserved",
                    member_is(reservation, "state", "foreign") ? TONE_WARNING : TONE_PLAIN, "%s",
                    member_is(reservation, "state", "none") ? "no"
                                                            : reservation_phrase(reservation).text);
    for (size_t i = 0; i < get_count(volume, "kernel_devices"); i++) {
        json_object *device = get_item(volume, "kernel_devices", i);

        screen_item(screen, LABEL_WIDTH, "Kernel",
                    get_flag(device, "held") ? TONE_WARNING : TONE_BAD, "has the namespace as %s",
                    kernel_device_phrase(device).text);
    }
}
