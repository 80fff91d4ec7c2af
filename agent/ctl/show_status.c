#include <inttypes.h>
#include <string.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/base/health.h"
#include "agent/base/text.h"
#include "agent/ctl/show.h"
#include "agent/ctl/table.h"
#include "policy/units.h"

static const struct path_label path_labels[] = {
    {"in-use", "in use", TONE_GOOD},
    {"fallback", "fallback", TONE_WARNING},
    {"last-resort", "last resort", TONE_WARNING},
    {"standby-ana", "standby", TONE_PLAIN},
    {"standby-priority", "standby", TONE_PLAIN},
    {"standby-tcp", "standby", TONE_PLAIN},
    {"other-network", "not needed", TONE_PLAIN},
    {"held-down", "held down", TONE_WARNING},
    {"no-access", "no access", TONE_BAD},
    {"down", "down", TONE_BAD},
};

/* An answer can hold any number, or NaN. */
static int whole_percent(double share)
{
    if (share >= 1)
        return 100;
    return share > 0 ? (int)(share * 100) : 0;
}

struct phrase copy_phrase(json_object *mirror)
{
    uint64_t left = get_number(mirror, "dirty_bytes");
    struct phrase result = phrase("%s to copy", size_phrase(left).text);

    if (!get_flag(mirror, "copying"))
        return result;
    /* A resync starts with most of the volume in place, so only a first copy has a percentage. */
    if (get_flag(mirror, "initialising"))
        result = phrase("%d%% done, %s", whole_percent(get_real(mirror, "progress")), result.text);
    if (get_member(mirror, "seconds_left"))
        text_append(result.text, sizeof(result.text), ", about %s left",
                    span_phrase(get_number(mirror, "seconds_left")).text);
    return result;
}

struct phrase verify_phrase(json_object *volume)
{
    json_object *verify = get_member(get_member(volume, "mirror"), "verify");
    uint64_t size = get_number(volume, "size");
    uint64_t differing = get_number(verify, "differing_bytes");

    return phrase("compared %u%% of %s, %s so far",
                  percent_of(get_number(verify, "compared_bytes"), size), size_phrase(size).text,
                  differing ? phrase("%s differing", size_phrase(differing).text).text : "equal");
}

static void show_title(struct screen *screen, json_object *volume)
{
    const char *link = get_text(volume, "link");
    const char *device = get_text(volume, "device");
    struct phrase title = phrase("%s:", get_text(volume, "name"));

    if (*link)
        text_append(title.text, sizeof(title.text), " %s (%s)", link, device);
    else
        text_append(title.text, sizeof(title.text), " %s", *device ? device : "no device");
    if (get_member(volume, "size"))
        text_append(title.text, sizeof(title.text), ", %s",
                    size_phrase(get_number(volume, "size")).text);
    screen_text(screen, 0, TONE_STRONG, "%s%s", title.text,
                get_flag(volume, "read_only") ? ", read-only" : "");
}

bool is_healthy(json_object *volume)
{
    return strcmp(health_of(volume), HEALTHY) == 0;
}

static void show_serving(struct screen *screen, json_object *volume)
{
    const char *reason = health_of(volume);

    if (member_is(volume, "serving", "none"))
        screen_item(screen, LABEL_WIDTH, "Serving", TONE_BAD, "NOTHING: %s", reason);
    else
        screen_item(screen, LABEL_WIDTH, "Serving", is_healthy(volume) ? TONE_GOOD : TONE_WARNING,
                    "%s copy: %s", get_text(volume, "serving"), reason);
}

struct phrase doubt_phrase(json_object *doubt, const char *lead)
{
    uint64_t differing = get_number(doubt, "differing_bytes");
    uint64_t left = get_number(doubt, "bytes_left");
    struct phrase result = phrase("%s", lead);

    if (differing)
        text_append(result.text, sizeof(result.text), "; %s found to differ",
                    size_phrase(differing).text);
    if (left)
        text_append(result.text, sizeof(result.text), "; %s left to compare",
                    size_phrase(left).text);
    return result;
}

static void show_doubt(struct screen *screen, json_object *volume, json_object *doubt)
{
    bool differs = get_flag(doubt, "differs");
    const char *lead = get_text(doubt, "reason");

    if (member_is(volume, "serving_reason", lead))
        lead = differs ? "IN DOUBT: the copies differ" : "in doubt";
    screen_item(screen, LABEL_WIDTH, "Data", differs ? TONE_BAD : TONE_WARNING, "%s",
                doubt_phrase(doubt, lead).text);
}

static void show_safety(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");
    const char *complete = get_text(mirror, "complete");
    const char *changed = get_text(mirror, "changed");
    json_object *doubt = get_member(mirror, "doubt");
    bool healthy = is_healthy(volume);
    bool local_lost = get_flag(mirror, "local_failing") || !get_flag(mirror, "local_present");

    if (!mirror) {
        /* Until the volume runs, the daemon does not know whether there is one. */
        if (get_flag(volume, "ready"))
            screen_item(screen, LABEL_WIDTH, "Data", TONE_PLAIN, "on the remote only: no mirror");
    } else if (get_flag(mirror, "conflict")) {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_BAD,
                    "RESERVED by another host: writes fail, and nothing is copied; see nvpathctl "
                    "mirror accept --help");
    } else if (*changed) {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_BAD,
                    "IN DOUBT: changed outside nvpath (%s); see nvpathctl mirror accept --help",
                    changed);
    } else if (!*complete) {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_WARNING, "not mirrored: %s",
                    strcmp(get_text(mirror, "reason"), get_text(volume, "serving_reason")) == 0
                        ? "see above"
                        : get_text(mirror, "reason"));
    } else if (strcmp(complete, mirror_side(mirror)) == 0 && local_lost) {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_BAD,
                    "AT RISK: only the %s copy is complete, and its %s is %s", complete,
                    get_member(mirror, "copy") ? "namespace" : "disk",
                    get_flag(mirror, "local_present") ? "failing" : "missing");
    } else if (doubt) {
        show_doubt(screen, volume, doubt);
    } else if (differences_remain(mirror)) {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_BAD,
                    "IN DOUBT: the copies differ; see nvpathctl mirror verify --help");
    } else if (strcmp(complete, "both") == 0) {
        screen_item(screen, LABEL_WIDTH, "Data", healthy ? TONE_GOOD : TONE_PLAIN,
                    "%sboth copies are complete", healthy ? "safe: " : "");
    } else if (get_flag(mirror, "in_sync")) {
        screen_item(screen, LABEL_WIDTH, "Data", healthy ? TONE_GOOD : TONE_PLAIN,
                    "%s on the %s copy; the other follows, and is up to date",
                    healthy ? "safe" : "complete", complete);
    } else {
        screen_item(screen, LABEL_WIDTH, "Data", TONE_WARNING, "complete on the %s copy only",
                    complete);
    }
}

static void show_verify(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");
    json_object *last = get_member(mirror, "last_verify");

    if (get_member(mirror, "verify"))
        screen_item(screen, LABEL_WIDTH, "Verify", TONE_PLAIN, "%s", verify_phrase(volume).text);
    else if (last)
        screen_item(screen, LABEL_WIDTH, "Verify",
                    differences_remain(mirror) ? TONE_BAD : TONE_PLAIN, "%s",
                    last_verify_phrase(last).text);
}

struct phrase last_verify_phrase(json_object *last)
{
    uint64_t differing = get_number(last, "differing_bytes");
    struct phrase date = date_phrase(get_number(last, "time"));

    if (!last)
        return phrase("never run");
    if (differing == 0)
        return phrase("equal at %s", date.text);
    return phrase("%s differed at %s, %s", size_phrase(differing).text, date.text,
                  get_flag(last, "repaired") ? "and was repaired" : "NOT repaired");
}

void show_copying(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");

    if (get_flag(mirror, "copying"))
        screen_item(screen, LABEL_WIDTH, "Copying", TONE_PLAIN, "%s", copy_phrase(mirror).text);
    else if (get_number(mirror, "dirty_bytes") > 0)
        screen_item(screen, LABEL_WIDTH, "Copying", TONE_WARNING, "on hold, with %s",
                    copy_phrase(mirror).text);
}

static struct phrase mirror_phrase(json_object *mirror)
{
    if (get_member(mirror, "copy"))
        return phrase("copy %s", get_text(mirror, "copy"));
    return phrase("%s", get_text(mirror, "disk"));
}

static bool disk_is_troubled(json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");

    return *get_text(mirror, "disk_problem") || get_flag(mirror, "local_failing") ||
           get_number(get_member(volume, "rollback"), "local_slow_ns");
}

static void show_incidents(struct screen *screen, json_object *io)
{
    json_object *error = get_member(io, "last_error");
    json_object *stall = get_member(io, "last_stall");
    uint64_t stalled = get_number(io, "stalled_requests");

    if (stalled)
        screen_item(screen, LABEL_WIDTH, "Stalled", TONE_BAD,
                    "%" PRIu64 " request%s for up to %s: %s", stalled,
                    stalled == 1 ? " waits" : "s wait", span_member(io, "stalled_ns").text,
                    get_text(stall, "cause"));
    else if (stall)
        screen_item(screen, LABEL_WIDTH, "Stalls",
                    incident_is_within(stall, STALLS_RECENT) ? TONE_WARNING : TONE_PLAIN,
                    "%" PRIu64 " so far; until %s, %s waited %s: %s", get_number(io, "stalls"),
                    date_phrase(get_number(stall, "time")).text, get_text(stall, "request"),
                    span_member(stall, "waited_ns").text, get_text(stall, "cause"));
    if (error)
        screen_item(screen, LABEL_WIDTH, "Errors",
                    incident_is_within(error, ERRORS_RECENT) ? TONE_BAD : TONE_PLAIN,
                    "%" PRIu64 " so far; at %s, %s failed: %s", get_number(io, "errors"),
                    date_phrase(get_number(error, "time")).text, get_text(error, "request"),
                    get_text(error, "cause"));
}

void show_headlines(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");
    const char *problem = get_text(mirror, "disk_problem");

    show_title(screen, volume);
    show_serving(screen, volume);
    show_incidents(screen, get_member(volume, "io"));
    show_safety(screen, volume);
    if (*problem)
        screen_item(screen, LABEL_WIDTH, "Mirror", TONE_BAD, "%s", problem);
    else if (get_flag(mirror, "local_failing"))
        screen_item(screen, LABEL_WIDTH, "Mirror", TONE_BAD, "%s is failing",
                    mirror_phrase(mirror).text);
    else if (mirror && disk_is_troubled(volume))
        screen_item(screen, LABEL_WIDTH, "Mirror", TONE_WARNING, "%s is slow: its I/O takes %s",
                    mirror_phrase(mirror).text,
                    latency_member(get_member(volume, "rollback"), "local_slow_ns").text);
    if (get_flag(mirror, "metadata_failing"))
        screen_item(screen, LABEL_WIDTH, "Metadata", TONE_BAD,
                    "%s cannot be written, so writes may fail", get_text(mirror, "metadata"));
}

static void show_mirror(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");

    if (!get_flag(mirror, "moving"))
        show_copying(screen, volume);
    if (get_member(mirror, "disk") && !disk_is_troubled(volume))
        screen_item(screen, LABEL_WIDTH, "Mirror", TONE_PLAIN, "%s", mirror_phrase(mirror).text);
    show_verify(screen, volume);
}

void show_load(struct screen *screen, json_object *volume)
{
    json_object *io = get_member(volume, "io");

    if (get_number(io, "iops") > 0)
        screen_item(screen, LABEL_WIDTH, "Load", TONE_PLAIN, "%" PRIu64 " IOPS, %s/s, p99 %s",
                    get_number(io, "iops"), size_phrase(get_number(io, "bytes_per_second")).text,
                    latency_phrase(get_real(io, "p99_us")).text);
    else if (get_flag(volume, "ready"))
        screen_item(screen, LABEL_WIDTH, "Load", TONE_PLAIN, "no I/O finished in the last second");
    show_fence(screen, volume, "the remote");
}

struct path_label path_label(json_object *path)
{
    for (size_t i = 0; i < ARRAY_SIZE(path_labels); i++)
        if (member_is(path, "use", path_labels[i].use))
            return path_labels[i];
    return (struct path_label){.text = get_text(path, "use"), .tone = TONE_WARNING};
}

struct phrase path_latency_phrase(json_object *path)
{
    if (!member_is(path, "state", "live") || !get_member(path, "latency_us"))
        return phrase("-");
    return latency_phrase(get_real(path, "latency_us"));
}

static void add_remark(struct phrase *note, const char *remark)
{
    text_append(note->text, sizeof(note->text), "%s%s", note->text[0] ? "; " : "", remark);
}

static void add_path(struct table *table, json_object *path)
{
    struct path_label label = path_label(path);
    bool live = member_is(path, "state", "live");
    struct phrase note = {""};

    table_cell(table, TONE_PLAIN, get_text(path, "name"));
    table_cell(table, label.tone, label.text);
    table_cell(table, TONE_PLAIN, live ? get_text(path, "ana") : "-");
    table_cell(table, TONE_PLAIN, phrase("%" PRIu64, get_number(path, "priority")).text);
    table_cell(table, TONE_PLAIN, path_latency_phrase(path).text);
    table_cell(table, TONE_PLAIN, latency_member(path, "round_trip_ns").text);

    if (!member_is(path, "reason", label.text))
        add_remark(&note, get_text(path, "reason"));
    if (get_flag(path, "old_tls_key"))
        add_remark(&note, "still connected with the previous TLS key");
    if (get_member(path, "drained_seconds_left"))
        add_remark(&note, phrase("restored in %s",
                                 span_phrase(get_number(path, "drained_seconds_left")).text)
                              .text);
    if (get_member(path, "priority_seconds_left"))
        add_remark(&note, phrase("this priority ends in %s",
                                 span_phrase(get_number(path, "priority_seconds_left")).text)
                              .text);
    if (note.text[0])
        table_note(table, note.text);
}

/* All paths of a namespace have it, or none. */
static bool has_tls(json_object *storage)
{
    return get_count(storage, "paths") > 0 && get_flag(get_item(storage, "paths", 0), "tls");
}

static void show_tls(struct screen *screen, json_object *volume, json_object *storage)
{
    bool elsewhere = has_tls(volume);

    for (size_t i = 0; i < get_count(volume, "copies"); i++)
        elsewhere = elsewhere || has_tls(get_item(volume, "copies", i));
    if (has_tls(storage))
        screen_item(screen, LABEL_WIDTH, "TLS", TONE_PLAIN, "on every path");
    else if (elsewhere && get_count(storage, "paths") > 0)
        screen_item(screen, LABEL_WIDTH, "TLS", TONE_WARNING,
                    "NOT on these paths, although the other copy has it; set tls-key-file");
}

static void show_paths(struct screen *screen, json_object *storage)
{
    static const struct table_column columns[] = {
        {.heading = "PATH", .wraps = true},
        {.heading = "USE"},
        {.heading = "ANA"},
        {.heading = "PRIO", .right = true},
        {.heading = "LATENCY", .right = true},
        {.heading = "RTT", .right = true},
    };

    for (size_t i = 0; i < get_count(storage, "discovery"); i++) {
        json_object *source = get_item(storage, "discovery", i);

        if (get_member(source, "problem"))
            screen_item(screen, LABEL_WIDTH, "Discovery", TONE_WARNING, "%s: %s",
                        get_text(source, "name"), get_text(source, "problem"));
    }
    if (get_count(storage, "paths") == 0)
        return;

    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    for (size_t i = 0; i < get_count(storage, "paths"); i++)
        add_path(table, get_item(storage, "paths", i));
    fputc('\n', screen->out);
    table_finish(table);
}

void show_status(struct screen *screen, json_object *answer)
{
    size_t count = get_count(answer, "volumes");

    if (get_flag(answer, "stopping"))
        screen_text(screen, 0, TONE_WARNING, "nvpathd is stopping.");
    else if (count == 0)
        screen_text(screen, 0, TONE_PLAIN,
                    "nvpathd is running, with no volumes. Add a [volume NAME] section to its "
                    "configuration, then run nvpathctl reload.");
    for (size_t i = 0; i < count; i++) {
        json_object *volume = get_item(answer, "volumes", i);

        if (i > 0)
            fputc('\n', screen->out);
        show_headlines(screen, volume);
        show_storage(screen, volume);
        show_mirror(screen, volume);
        show_owner(screen, volume);
        show_rollback(screen, volume);
        show_latency(screen, volume);
        show_load(screen, volume);
        show_tls(screen, volume, volume);
        show_paths(screen, volume);
        for (size_t k = 0; k < get_count(volume, "copies"); k++) {
            show_copy(screen, volume, get_item(volume, "copies", k));
            show_tls(screen, volume, get_item(volume, "copies", k));
            show_paths(screen, get_item(volume, "copies", k));
        }
    }
}
