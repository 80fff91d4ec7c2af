#include <string.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/ownership.h"
#include "agent/base/phrase.h"
#include "agent/monitor/metrics/series.h"
#include "policy/traffic.h"

/* A member of a status object, by its JSON pointer. Those named *_ns become seconds. */
struct number {
    const char *member;
    struct family family;
};

/* A word among several: 1 for the one that holds, and 0 for the others in `words`. */
struct choice {
    const char *member;
    struct family family;
    const char *label;
    const char *words[7];
};

static const struct number volume_numbers[] = {
    {"/ready", {"nvpath_volume_ready", "Whether the device is exported."}},
    {"/size", {"nvpath_volume_size_bytes", "Size of the device."}},
    {"/usable_paths", {"nvpath_volume_usable_paths", "Paths that could carry I/O now."}},
    {"/fenced_bytes",
     {"nvpath_volume_fenced_bytes", "Bytes that an unanswered write may still change."}},
    {"/failovers",
     {"nvpath_volume_failovers_total",
      "Times that I/O left a path that failed, lagged or lost access."}},
    {"/early_retries",
     {"nvpath_volume_early_retries_total", "Late commands that were sent again on another path."}},
    {"/rolled_back",
     {"nvpath_volume_rolled_back", "Whether the volume is rolled back to its mirror."}},
    {"/io/stalls", {"nvpath_volume_stalls_total", "Requests that waited for over a second."}},
    {"/io/stalled_requests",
     {"nvpath_volume_stalled_requests", "Requests that have been waiting for over a second."}},
    {"/io/stalled_ns",
     {"nvpath_volume_stalled_seconds", "How long the oldest of those has waited."}},
    {"/mirror/dirty_bytes", {"nvpath_mirror_dirty_bytes", "Bytes left to copy."}},
    {"/mirror/in_sync",
     {"nvpath_mirror_in_sync", "Whether nothing is left to copy, and no copy is in doubt."}},
    {"/mirror/copied_bytes",
     {"nvpath_mirror_copied_bytes_total", "Bytes copied in the background."}},
    {"/mirror/local_failing",
     {"nvpath_mirror_local_failing", "Whether the mirror's disk or copy is failing."}},
    {"/mirror/metadata_failing",
     {"nvpath_mirror_metadata_failing", "Whether the mirror's metadata cannot be written."}},
    {"/mirror/conflict",
     {"nvpath_mirror_reservation_conflict", "Whether another host has reserved the namespace."}},
    {"/rollback/possible",
     {"nvpath_rollback_possible", "Whether a rollback would be accepted now."}},
    {"/rollback/threshold",
     {"nvpath_rollback_threshold_ratio", "How far above its baseline the remote's p99 may go."}},
    {"/rollback/breach_ns",
     {"nvpath_rollback_breach_seconds", "How long the remote has been over its limit or failing."}},
    {"/rollback/after_ns",
     {"nvpath_rollback_after_seconds", "How long a breach must last for a rollback."}},
    {"/rollback/maintenance_ns", {"nvpath_rollback_maintenance_seconds", "Maintenance time left."}},
};

static const struct choice volume_choices[] = {
    {"/state", {"nvpath_volume_state", "The volume's state."}, "state", {NULL}},
    {"/mirror/state", {"nvpath_mirror_state", "The mirror's state."}, "state", {NULL}},
    {"/rollback/mode",
     {"nvpath_rollback_mode", "The rollback setting."},
     "mode",
     {"auto", "observe", "off"}},
};

static const struct number label_numbers[] = {
    {"/journal_bytes", {"nvpath_journal_bytes", "Bytes that the journal holds now."}},
    {"/journal_capacity", {"nvpath_journal_capacity_bytes", "Bytes that the journal can hold."}},
    {"/journal_writes", {"nvpath_journal_writes_total", "Writes that went by way of the journal."}},
    {"/journal_waits", {"nvpath_journal_waits_total", "Writes that found the journal full."}},
};

static const struct choice label_choices[] = {
    {"/state", {"nvpath_label_state", "What the label says of its owner."}, "state", {NULL}},
};

static const struct number namespace_numbers[] = {
    {"/usable_paths", {"nvpath_copy_usable_paths", "Paths that could carry a copy's I/O now."}},
    {"/fenced_bytes",
     {"nvpath_copy_fenced_bytes", "Bytes of a copy that an unanswered write may still change."}},
};

static const struct choice namespace_choices[] = {
    {"/label/state",
     {"nvpath_copy_label_state", "What a copy's label says of its owner."},
     "state",
     {NULL}},
};

static const struct number class_numbers[] = {
    {"/baseline_ns", {"nvpath_rollback_baseline_seconds", "The remote's baseline p99."}},
    {"/limit_ns", {"nvpath_rollback_limit_seconds", "The baseline plus the threshold."}},
    {"/p99_ns",
     {"nvpath_rollback_p99_seconds", "The remote's p99 that was last held against the limit."}},
};

static const struct number path_numbers[] = {
    {"/in_use", {"nvpath_path_in_use", "Whether the path carries application I/O."}},
    {"/drained", {"nvpath_path_drained", "Whether the operator has drained the path."}},
    {"/priority", {"nvpath_path_priority", "The path's priority; lower is preferred."}},
    {"/round_trip_ns",
     {"nvpath_path_round_trip_seconds",
      "The median time of recent keep-alives, which need no disk."}},
    {"/commands", {"nvpath_path_commands_total", "Commands sent, probes aside."}},
    {"/reconnects", {"nvpath_path_reconnects_total", "Times that the path came back."}},
    {"/failovers", {"nvpath_path_failovers_total", "Commands that the path lost or turned away."}},
    {"/early_retries",
     {"nvpath_path_early_retries_total",
      "Commands that were late on the path and were sent again."}},
    {"/digest_errors",
     {"nvpath_path_digest_errors_total", "Commands that failed their TCP digest."}},
};

static const struct choice path_choices[] = {
    {"/state",
     {"nvpath_path_state", "The path's connection state."},
     "state",
     {"connecting", "live", "stopping", "waiting"}},
    {"/ana",
     {"nvpath_path_ana_state", "The ANA state that the target gives the path."},
     "state",
     {"optimized", "non-optimized", "inaccessible", "persistent-loss", "change", "unknown"}},
    {"/use", {"nvpath_path_use", "Why the path does or does not carry I/O."}, "use", {NULL}},
};

static const struct family serving = {"nvpath_volume_serving", "Which copy serves."};
static const struct family can_grow = {"nvpath_volume_can_grow_bytes",
                                       "Bytes that nvpathctl grow would add."};
static const struct family moved = {"nvpath_volume_moved",
                                    "Whether a configured copy has become the only storage."};
static const struct family moving = {"nvpath_mirror_moving",
                                     "Whether the volume is being moved to its copy."};
static const struct family copy_owned = {"nvpath_copy_label_owned",
                                         "Whether a copy's label names this host."};
static const struct family in_doubt = {"nvpath_mirror_in_doubt",
                                       "Whether a comparison is due or has found differences."};
static const struct family doubt_bytes = {"nvpath_mirror_doubt_bytes", "Bytes left to compare."};
static const struct family differs = {
    "nvpath_mirror_copies_differ", "Whether the copies differ, and the operator must choose one."};
static const struct family local_slow = {"nvpath_mirror_local_slow",
                                         "Whether the mirror's disk or copy is slow."};
static const struct family complete = {"nvpath_copy_complete",
                                       "Whether a copy holds every acknowledged write."};
static const struct family demotions = {"nvpath_copy_demotions_total",
                                        "Times that a copy stopped being complete."};
static const struct family labelled = {"nvpath_volume_labelled", "Whether the volume has a label."};
static const struct family owned = {"nvpath_label_owned", "Whether this host owns the volume."};
static const struct family epoch = {"nvpath_label_epoch", "The owner's epoch."};
static const struct family standby = {
    "nvpath_volume_standby", "Whether a volume with start = manual is detached or another host's."};
static const struct family reservation_held = {
    "nvpath_volume_reservation_held", "Whether this host holds a reservation on the namespace."};
static const struct family kernel_devices = {
    "nvpath_volume_kernel_devices", "Devices that this host's kernel has for the same namespace."};
static const struct family likely_cause = {"nvpath_rollback_likely_cause",
                                           "Whether a breach is likelier due to this."};
static const struct family canary_go = {"nvpath_canary_go", "Whether the canary's verdict is go."};
static const struct family objection = {"nvpath_canary_objection",
                                        "A reason why the verdict is no-go."};
static const struct family path_info = {"nvpath_path_info", "Where the path leads."};

static void add_numbers(struct page *page, const char *labels, json_object *object,
                        const struct number *numbers, size_t count)
{
    for (const struct number *number = numbers; number < numbers + count; number++) {
        const char *unit = strrchr(number->member, '_');
        json_object *value;

        if (json_pointer_get(object, number->member, &value) < 0 || !value)
            continue;
        if (unit && strcmp(unit, "_ns") == 0)
            page_real(page, &number->family, labels, json_object_get_double(value) / SEC);
        else if (json_object_is_type(value, json_type_double))
            page_real(page, &number->family, labels, json_object_get_double(value));
        else
            page_count(page, &number->family, labels, json_object_get_uint64(value));
    }
}

static void add_choices(struct page *page, const char *labels, json_object *object,
                        const struct choice *choices, size_t count)
{
    for (const struct choice *choice = choices; choice < choices + count; choice++) {
        json_object *value;
        const char *chosen;

        if (json_pointer_get(object, choice->member, &value) < 0 || !value)
            continue;
        chosen = json_object_get_string(value);
        page_count(page, &choice->family, labels_and(labels, choice->label, chosen).text, 1);
        for (const char *const *word = choice->words; *word; word++) {
            if (strcmp(*word, chosen) != 0)
                page_count(page, &choice->family, labels_and(labels, choice->label, *word).text, 0);
        }
    }
}

static void add_serving(struct page *page, const char *labels, json_object *status)
{
    const char *const copies[] = {"remote", mirror_side(get_member(status, "mirror")), "none"};
    const char *chosen = get_optional_text(status, "serving");

    if (!chosen)
        return;
    page_count(page, &serving, labels_and(labels, "copy", chosen).text, 1);
    for (size_t i = 0; i < ARRAY_SIZE(copies); i++)
        if (strcmp(copies[i], chosen) != 0)
            page_count(page, &serving, labels_and(labels, "copy", copies[i]).text, 0);
}

/* `storage` is the volume's status, or an item of its `copies`. */
static void add_namespace(struct page *page, const char *labels, json_object *storage,
                          const char *copy)
{
    const struct labels of_copy = labels_and(labels, "copy", copy);
    json_object *label = get_member(storage, "label");

    add_numbers(page, of_copy.text, storage, namespace_numbers, ARRAY_SIZE(namespace_numbers));
    add_choices(page, of_copy.text, storage, namespace_choices, ARRAY_SIZE(namespace_choices));
    if (label && !member_is(label, "state", "unknown"))
        page_count(page, &copy_owned, of_copy.text, member_is(label, "state", "owned"));
}

static void add_storage(struct page *page, const char *labels, json_object *status)
{
    uint64_t size = max_u64(get_number(status, "size"), get_number(status, "size_at_next_attach"));

    add_namespace(page, labels, status, "remote");
    for (size_t i = 0; i < get_count(status, "copies"); i++) {
        json_object *copy = get_item(status, "copies", i);

        add_namespace(page, labels, copy, get_text(copy, "name"));
    }
    if (size)
        page_count(page, &can_grow, labels,
                   max_u64(get_number(status, "can_grow_to"), size) - size);
    page_count(page, &moved, labels, get_member(status, "moved_to") != NULL);
}

/* `side` is "remote" or "local", as the members of `mirror` have it for a copy too. */
static void add_copy(struct page *page, const char *labels, json_object *mirror, const char *side,
                     const char *copy)
{
    const struct labels of_copy = labels_and(labels, "copy", copy);
    uint64_t count;

    if (get_optional_text(mirror, "complete"))
        page_count(page, &complete, of_copy.text,
                   member_is(mirror, "complete", "both") || member_is(mirror, "complete", copy));
    if (field_number(mirror, phrase("%s_demotions", side).text, &count))
        page_count(page, &demotions, of_copy.text, count);
}

static void add_owner(struct page *page, const char *labels, json_object *status)
{
    json_object *label = get_member(status, "label");

    page_count(page, &standby, labels, is_standby(status));
    page_count(page, &reservation_held, labels,
               member_is(get_member(status, "reservation"), "state", "held"));
    page_count(page, &kernel_devices, labels, get_count(status, "kernel_devices"));
    if (!label) {
        /* Otherwise the namespace may not have been read yet. */
        if (get_flag(status, "ready") || get_member(status, "label_advice"))
            page_count(page, &labelled, labels, 0);
        return;
    }
    add_choices(page, labels, label, label_choices, ARRAY_SIZE(label_choices));
    if (member_is(label, "state", "unknown"))
        return;
    page_count(page, &labelled, labels, !member_is(label, "state", "missing"));
    page_count(page, &owned, labels, member_is(label, "state", "owned"));
    if (label_has_failed(label) && !member_is(label, "state", "lost"))
        return;
    page_count(page, &epoch, labels, get_number(label, "epoch"));
    add_numbers(page, labels, label, label_numbers, ARRAY_SIZE(label_numbers));
}

static void add_cause(struct page *page, const char *labels, json_object *rollback)
{
    static const char *const causes[] = {"network", "disk"};

    for (size_t i = 0; rollback && i < ARRAY_SIZE(causes); i++)
        page_count(page, &likely_cause, labels_and(labels, "cause", causes[i]).text,
                   member_is(rollback, "likely_cause", causes[i]));
}

static void add_canary(struct page *page, const char *labels, json_object *canary)
{
    json_object *objections = get_member(canary, "objections");

    if (!json_object_is_type(objections, json_type_object))
        return;
    page_count(page, &canary_go, labels, member_is(canary, "verdict", "go"));
    json_object_object_foreach (objections, key, words) {
        (void)words;
        page_count(page, &objection, labels_and(labels, "reason", key).text, 1);
    }
}

void series_of_volume_status(struct page *page, const char *labels, json_object *status)
{
    json_object *mirror = get_member(status, "mirror");
    json_object *doubt = get_member(mirror, "doubt");
    json_object *rollback = get_member(status, "rollback");
    json_object *classes = get_member(rollback, "classes");

    add_numbers(page, labels, status, volume_numbers, ARRAY_SIZE(volume_numbers));
    add_choices(page, labels, status, volume_choices, ARRAY_SIZE(volume_choices));
    add_serving(page, labels, status);
    add_storage(page, labels, status);
    add_owner(page, labels, status);
    add_cause(page, labels, rollback);
    add_canary(page, labels, get_member(rollback, "canary"));
    for (enum io_class kind = 0; kind < IO_CLASSES; kind++) {
        struct labels of_class =
            labels_and(labels, "op", io_class_is_write(kind) ? "write" : "read");

        of_class = labels_and(of_class.text, "size", io_class_is_large(kind) ? "large" : "small");
        add_numbers(page, of_class.text, get_member(classes, io_class_key(kind)), class_numbers,
                    ARRAY_SIZE(class_numbers));
    }
    if (!mirror)
        return;
    add_copy(page, labels, mirror, "remote", "remote");
    add_copy(page, labels, mirror, "local", mirror_side(mirror));
    page_count(page, &moving, labels, get_flag(mirror, "moving"));
    page_count(page, &in_doubt, labels, doubt != NULL);
    page_count(page, &doubt_bytes, labels, get_number(doubt, "bytes_left"));
    page_count(page, &differs, labels, get_flag(doubt, "differs"));
    page_count(page, &local_slow, labels, get_number(rollback, "local_slow_ns") > 0);
}

void series_of_path_status(struct page *page, const char *labels, json_object *status)
{
    struct labels address = labels_and(labels, "transport", get_text(status, "transport"));

    address = labels_and(address.text, "traddr", get_text(status, "traddr"));
    address = labels_and(address.text, "trsvcid", get_text(status, "trsvcid"));
    page_count(page, &path_info, address.text, 1);
    add_numbers(page, labels, status, path_numbers, ARRAY_SIZE(path_numbers));
    add_choices(page, labels, status, path_choices, ARRAY_SIZE(path_choices));
}
