#include <string.h>

#include "agent/base/fields.h"
#include "agent/monitor/metrics/series.h"

/* A member of a status object. Those named *_ns become seconds. */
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
    {"ready", {"nvpath_volume_ready", "gauge", "Whether the device is exported."}},
    {"size", {"nvpath_volume_size_bytes", "gauge", "Size of the device."}},
    {"usable_paths", {"nvpath_volume_usable_paths", "gauge", "Paths that could carry I/O now."}},
    {"fenced_bytes",
     {"nvpath_volume_fenced_bytes", "gauge", "Bytes that an unanswered write may still change."}},
    {"failovers",
     {"nvpath_volume_failovers_total", "counter",
      "Times that I/O left a path that failed, lagged or lost access."}},
    {"early_retries",
     {"nvpath_volume_early_retries_total", "counter",
      "Late commands that were sent again on another path."}},
    {"rolled_back",
     {"nvpath_volume_rolled_back", "gauge",
      "Whether the volume is rolled back to its local copy."}},
};

static const struct number io_numbers[] = {
    {"stalls",
     {"nvpath_volume_stalls_total", "counter", "Requests that waited for over a second."}},
    {"stalled_requests",
     {"nvpath_volume_stalled_requests", "gauge",
      "Requests that have been waiting for over a second."}},
    {"stalled_ns",
     {"nvpath_volume_stalled_seconds", "gauge", "How long the oldest of those has waited."}},
};

static const struct choice volume_choices[] = {
    {"state", {"nvpath_volume_state", "gauge", "The volume's state."}, "state", {NULL}},
    {"serving",
     {"nvpath_volume_serving", "gauge", "Which copy serves."},
     "copy",
     {"remote", "local", "none"}},
};

static const struct number mirror_numbers[] = {
    {"dirty_bytes", {"nvpath_mirror_dirty_bytes", "gauge", "Bytes left to copy."}},
    {"in_sync",
     {"nvpath_mirror_in_sync", "gauge",
      "Whether nothing is left to copy, and no copy is in doubt."}},
    {"copied_bytes",
     {"nvpath_mirror_copied_bytes_total", "counter", "Bytes copied in the background."}},
    {"local_failing",
     {"nvpath_mirror_local_failing", "gauge", "Whether the local disk is failing."}},
    {"metadata_failing",
     {"nvpath_mirror_metadata_failing", "gauge",
      "Whether the mirror's metadata cannot be written."}},
    {"conflict",
     {"nvpath_mirror_reservation_conflict", "gauge",
      "Whether another host has reserved the namespace."}},
};

static const struct family in_doubt = {"nvpath_mirror_in_doubt", "gauge",
                                       "Whether a comparison is due or has found differences."};
static const struct family doubt_bytes = {"nvpath_mirror_doubt_bytes", "gauge",
                                          "Bytes left to compare."};
static const struct family differs = {
    "nvpath_mirror_copies_differ", "gauge",
    "Whether the copies differ, and the operator must choose one."};
static const struct family local_slow = {"nvpath_mirror_local_slow", "gauge",
                                         "Whether the local disk is slow."};

static const struct choice mirror_state = {
    "state", {"nvpath_mirror_state", "gauge", "The mirror's state."}, "state", {NULL}};
static const struct family complete = {"nvpath_copy_complete", "gauge",
                                       "Whether a copy holds every acknowledged write."};
static const struct family demotions = {"nvpath_copy_demotions_total", "counter",
                                        "Times that a copy stopped being complete."};

static const struct number rollback_numbers[] = {
    {"possible",
     {"nvpath_rollback_possible", "gauge", "Whether a rollback would be accepted now."}},
    {"threshold",
     {"nvpath_rollback_threshold_ratio", "gauge",
      "How far above its baseline the remote's p99 may go."}},
    {"breach_ns",
     {"nvpath_rollback_breach_seconds", "gauge",
      "How long the remote has been over its limit or failing."}},
    {"after_ns",
     {"nvpath_rollback_after_seconds", "gauge", "How long a breach must last for a rollback."}},
    {"maintenance_ns", {"nvpath_rollback_maintenance_seconds", "gauge", "Maintenance time left."}},
};

static const struct choice rollback_mode = {
    "mode",
    {"nvpath_rollback_mode", "gauge", "The rollback setting."},
    "mode",
    {"auto", "observe", "off"}};

static const struct number class_numbers[] = {
    {"baseline_ns", {"nvpath_rollback_baseline_seconds", "gauge", "The remote's baseline p99."}},
    {"limit_ns", {"nvpath_rollback_limit_seconds", "gauge", "The baseline plus the threshold."}},
    {"p99_ns",
     {"nvpath_rollback_p99_seconds", "gauge",
      "The remote's p99 that was last held against the limit."}},
};

static const struct number path_numbers[] = {
    {"in_use", {"nvpath_path_in_use", "gauge", "Whether the path carries application I/O."}},
    {"drained", {"nvpath_path_drained", "gauge", "Whether the operator has drained the path."}},
    {"priority", {"nvpath_path_priority", "gauge", "The path's priority; lower is preferred."}},
    {"commands", {"nvpath_path_commands_total", "counter", "Commands sent, probes aside."}},
    {"reconnects", {"nvpath_path_reconnects_total", "counter", "Times that the path came back."}},
    {"failovers",
     {"nvpath_path_failovers_total", "counter", "Commands that the path lost or turned away."}},
    {"early_retries",
     {"nvpath_path_early_retries_total", "counter",
      "Commands that were late on the path and were sent again."}},
    {"digest_errors",
     {"nvpath_path_digest_errors_total", "counter", "Commands that failed their TCP digest."}},
};

static const struct choice path_choices[] = {
    {"state",
     {"nvpath_path_state", "gauge", "The path's connection state."},
     "state",
     {"connecting", "live", "stopping", "waiting"}},
    {"ana",
     {"nvpath_path_ana_state", "gauge", "The ANA state that the target gives the path."},
     "state",
     {"optimized", "non-optimized", "inaccessible", "persistent-loss", "change", "unknown"}},
    {"use",
     {"nvpath_path_use", "gauge", "Why the path does or does not carry I/O."},
     "use",
     {NULL}},
};

static const struct family path_info = {"nvpath_path_info", "gauge", "Where the path leads."};

static void add_numbers(struct page *page, const struct labels *labels, json_object *object,
                        const struct number *numbers, size_t count)
{
    for (const struct number *number = numbers; number < numbers + count; number++) {
        const char *unit = strrchr(number->member, '_');
        json_object *value;

        if (!json_object_object_get_ex(object, number->member, &value) || !value)
            continue;
        if (unit && strcmp(unit, "_ns") == 0)
            page_real(page, &number->family, "", labels, json_object_get_double(value) / SEC);
        else if (json_object_is_type(value, json_type_double))
            page_real(page, &number->family, "", labels, json_object_get_double(value));
        else
            page_count(page, &number->family, "", labels, json_object_get_uint64(value));
    }
}

static void add_choices(struct page *page, struct labels *labels, json_object *object,
                        const struct choice *choices, size_t count)
{
    for (const struct choice *choice = choices; choice < choices + count; choice++) {
        const char *chosen = get_optional_text(object, choice->member);

        if (!chosen)
            continue;
        page_count_by(page, &choice->family, labels, choice->label, chosen, 1);
        for (const char *const *word = choice->words; *word; word++) {
            if (strcmp(*word, chosen) != 0)
                page_count_by(page, &choice->family, labels, choice->label, *word, 0);
        }
    }
}

static void add_mirror(struct page *page, struct labels *labels, json_object *mirror)
{
    static const char *const copies[][2] = {{"remote", "remote_demotions"},
                                            {"local", "local_demotions"}};
    const char *holders = get_optional_text(mirror, "complete");

    add_numbers(page, labels, mirror, mirror_numbers, ARRAY_SIZE(mirror_numbers));
    add_choices(page, labels, mirror, &mirror_state, 1);
    for (size_t i = 0; i < ARRAY_SIZE(copies); i++) {
        const char *copy = copies[i][0];
        uint64_t count;

        if (holders)
            page_count_by(page, &complete, labels, "copy", copy,
                          strcmp(holders, "both") == 0 || strcmp(holders, copy) == 0);
        if (field_number(mirror, copies[i][1], &count))
            page_count_by(page, &demotions, labels, "copy", copy, count);
    }
}

static void add_mirror_health(struct page *page, struct labels *labels, json_object *status)
{
    json_object *mirror = get_member(status, "mirror");
    json_object *doubt = get_member(mirror, "doubt");

    if (!mirror)
        return;
    page_count(page, &in_doubt, "", labels, doubt != NULL);
    page_count(page, &doubt_bytes, "", labels, get_number(doubt, "bytes_left"));
    page_count(page, &differs, "", labels, get_flag(doubt, "differs"));
    page_count(page, &local_slow, "", labels,
               get_number(get_member(status, "rollback"), "local_slow_ns") > 0);
}

static void add_rollback(struct page *page, struct labels *labels, json_object *rollback)
{
    static const char *const classes[][3] = {{"small_read", "read", "small"},
                                             {"large_read", "read", "large"},
                                             {"small_write", "write", "small"},
                                             {"large_write", "write", "large"}};
    json_object *by_class = field_of_type(rollback, "classes", json_type_object);

    add_numbers(page, labels, rollback, rollback_numbers, ARRAY_SIZE(rollback_numbers));
    add_choices(page, labels, rollback, &rollback_mode, 1);
    for (size_t i = 0; i < ARRAY_SIZE(classes); i++) {
        size_t before = labels_add(labels, "op", classes[i][1]);

        labels_add(labels, "size", classes[i][2]);
        add_numbers(page, labels, field_of_type(by_class, classes[i][0], json_type_object),
                    class_numbers, ARRAY_SIZE(class_numbers));
        labels_cut(labels, before);
    }
}

void series_of_volume_status(struct page *page, struct labels *labels, json_object *status)
{
    add_numbers(page, labels, status, volume_numbers, ARRAY_SIZE(volume_numbers));
    add_choices(page, labels, status, volume_choices, ARRAY_SIZE(volume_choices));
    add_numbers(page, labels, get_member(status, "io"), io_numbers, ARRAY_SIZE(io_numbers));
    add_mirror(page, labels, field_of_type(status, "mirror", json_type_object));
    add_mirror_health(page, labels, status);
    add_rollback(page, labels, field_of_type(status, "rollback", json_type_object));
}

void series_of_path_status(struct page *page, struct labels *labels, json_object *status)
{
    static const char *const address[] = {"transport", "traddr", "trsvcid"};
    size_t before = labels->length;

    add_numbers(page, labels, status, path_numbers, ARRAY_SIZE(path_numbers));
    add_choices(page, labels, status, path_choices, ARRAY_SIZE(path_choices));
    for (size_t i = 0; i < ARRAY_SIZE(address); i++)
        labels_add(labels, address[i], get_text(status, address[i]));
    page_count(page, &path_info, "", labels, 1);
    labels_cut(labels, before);
}
