#include <inttypes.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/ctl/show.h"
#include "agent/ctl/table.h"
#include "policy/io_class.h"
#include "policy/units.h"

struct phrase latency_member(json_object *object, const char *name)
{
    if (!get_member(object, name))
        return phrase("-");
    return latency_phrase(get_real(object, name) / (double)USEC);
}

struct phrase span_member(json_object *object, const char *name)
{
    uint64_t time = get_number(object, name);

    return time < SEC ? time_phrase(time) : span_phrase((time + SEC / 2) / SEC);
}

static struct phrase learning_phrase(json_object *learning)
{
    struct phrase needs = phrase("learning; needs more normal traffic");

    if (get_number(learning, "left_ns") >= SEC)
        needs = phrase("learning; needs %s more of normal traffic",
                       span_member(learning, "left_ns").text);
    if (get_member(learning, "paused"))
        return phrase("%s, and waits while %s", needs.text, get_text(learning, "paused"));
    return needs;
}

struct phrase mirror_p99_phrase(json_object *volume, json_object *class)
{
    if (!get_member(class, "local_p99_ns"))
        return (struct phrase){""};
    return phrase("; %s %s", mirror_side(get_member(volume, "mirror")),
                  latency_member(class, "local_p99_ns").text);
}

void show_latency(struct screen *screen, json_object *volume)
{
    json_object *rollback = get_member(volume, "rollback");
    json_object *class = get_member(get_member(rollback, "classes"), get_text(rollback, "class"));
    const char *words = "";

    for (enum io_class i = 0; i < IO_CLASSES; i++)
        if (member_is(rollback, "class", io_class_key(i)))
            words = io_class_words(i);
    if (member_is(volume, "serving", "remote") && get_number(rollback, "breach_ns") == 0 &&
        get_member(rollback, "p99_ns") && get_member(rollback, "limit_ns"))
        screen_item(
            screen, LABEL_WIDTH, "Latency", TONE_PLAIN, "remote p99 %s for %s; the limit is %s%s",
            latency_member(rollback, "p99_ns").text, words,
            latency_member(rollback, "limit_ns").text, mirror_p99_phrase(volume, class).text);
}

static void show_rolled_back(struct screen *screen, json_object *rollback)
{
    json_object *last = get_member(rollback, "last");

    if (last)
        screen_item(screen, LABEL_WIDTH, "Rollback", TONE_WARNING, "at %s. %s",
                    date_phrase(get_number(last, "time")).text, get_text(last, "reason"));
    else
        screen_item(screen, LABEL_WIDTH, "Rollback", TONE_WARNING,
                    "its time and cause are not on record; see the journal");
    screen_item(screen, LABEL_WIDTH, "", TONE_WARNING, "%s", get_text(rollback, "reason"));
}

static const char *cause_words(json_object *rollback)
{
    if (member_is(rollback, "likely_cause", "network"))
        return "; likely the network";
    return member_is(rollback, "likely_cause", "disk") ? "; likely the target's disk" : "";
}

void show_rollback(struct screen *screen, json_object *volume)
{
    json_object *rollback = get_member(volume, "rollback");
    const char *reason = get_text(rollback, "reason");
    bool mirrored = get_member(volume, "mirror");

    if (!rollback)
        return;
    if (get_flag(volume, "rolled_back")) {
        show_rolled_back(screen, rollback);
        return;
    }
    if (get_flag(rollback, "possible"))
        screen_item(screen, LABEL_WIDTH, "Rollback",
                    get_number(rollback, "breach_ns") > 0 ? TONE_WARNING : TONE_GOOD,
                    "possible now; %s", reason);
    else
        screen_item(screen, LABEL_WIDTH, "Rollback", mirrored ? TONE_BAD : TONE_PLAIN,
                    "not possible: %s", reason);
    if (get_number(rollback, "breach_ns") > 0)
        screen_item(screen, LABEL_WIDTH, "Latency", TONE_WARNING,
                    "over the limit for %s of the %s allowed%s",
                    span_member(rollback, "breach_ns").text, span_member(rollback, "after_ns").text,
                    cause_words(rollback));
    if (mirrored && get_member(rollback, "learning"))
        screen_item(screen, LABEL_WIDTH, "Baseline", TONE_PLAIN, "%s",
                    learning_phrase(get_member(rollback, "learning")).text);
}

/* A copy's name may be too long for a column. */
static const char *mirror_heading(json_object *answer)
{
    return get_member(answer, "copy") ? "COPY" : "LOCAL";
}

void show_classes(struct screen *screen, json_object *answer)
{
    const struct table_column columns[] = {
        {.heading = "P99 OF"},
        {.heading = "BASELINE", .right = true},
        {.heading = "LIMIT", .right = true},
        {.heading = "REMOTE", .right = true},
        {.heading = mirror_heading(answer), .right = true},
        {.heading = "ORIGIN", .wraps = true},
    };
    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    for (enum io_class i = 0; i < IO_CLASSES; i++) {
        json_object *entry = get_member(get_member(answer, "classes"), io_class_key(i));
        uint64_t limit = get_number(entry, "limit_ns");
        bool over = limit > 0 && get_number(entry, "p99_ns") > limit;
        struct phrase origin = phrase("%s", limit > 0 ? "configured" : "none yet");

        if (member_is(entry, "origin", "learned"))
            origin = phrase("learned at %" PRIu64 " IOPS", get_number(entry, "baseline_iops"));
        table_cell(table, TONE_PLAIN, io_class_words(i));
        table_cell(table, TONE_PLAIN, latency_member(entry, "baseline_ns").text);
        table_cell(table, TONE_PLAIN, latency_member(entry, "limit_ns").text);
        table_cell(table, over ? TONE_BAD : TONE_PLAIN, latency_member(entry, "p99_ns").text);
        table_cell(table, TONE_PLAIN, latency_member(entry, "local_p99_ns").text);
        table_cell(table, TONE_PLAIN, origin.text);
    }
    table_finish(table);
}

void show_baseline(struct screen *screen, json_object *answer)
{
    show_classes(screen, answer);
    fputc('\n', screen->out);
    screen_text(screen, 2, TONE_PLAIN,
                "The limit is the baseline + %g%%. REMOTE and %s are the latest measured.",
                get_real(answer, "threshold") * 100, mirror_heading(answer));
    if (get_member(answer, "learning"))
        screen_text(screen, 2, TONE_PLAIN, "Now %s.",
                    learning_phrase(get_member(answer, "learning")).text);
}
