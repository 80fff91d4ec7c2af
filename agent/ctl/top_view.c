#include "agent/ctl/top_view.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/ctl/show.h"
#include "agent/ctl/table.h"
#include "policy/io_class.h"
#include "policy/units.h"

#define SPARK_LEVELS 8
#define SPARK_LEGEND_WIDTH 16
#define BAR_WIDTH 20

static bool has_bad_path(json_object *storage)
{
    for (size_t i = 0; i < get_count(storage, "paths"); i++)
        if (path_label(get_item(storage, "paths", i)).tone >= TONE_WARNING)
            return true;
    return false;
}

static bool needs_a_look(json_object *volume)
{
    json_object *rollback = get_member(volume, "rollback");

    for (size_t i = 0; i < get_count(volume, "copies"); i++)
        if (has_bad_path(get_item(volume, "copies", i)))
            return true;
    return !member_is(volume, "serving", "remote") || !is_healthy(volume) || has_bad_path(volume) ||
           (get_member(volume, "mirror") && !get_flag(rollback, "possible"));
}

struct phrase top_summary(json_object *status, enum tone *ret_tone)
{
    size_t count = get_count(status, "volumes");
    size_t troubled = 0;

    for (size_t i = 0; i < count; i++)
        troubled += needs_a_look(get_item(status, "volumes", i));
    *ret_tone = troubled || get_flag(status, "stopping") ? TONE_WARNING : TONE_GOOD;
    if (get_flag(status, "stopping"))
        return phrase("nvpathd is stopping");
    if (count == 0)
        return phrase("no volume is configured");
    if (count == 1)
        return phrase("1 volume, %s", troubled ? "which needs a look" : "healthy");
    if (troubled == 0)
        return phrase("%zu volumes, all healthy", count);
    return phrase("%zu volumes, %zu need%s a look", count, troubled, troubled == 1 ? "s" : "");
}

/* Scaled from zero, so that steady latency looks steady. */
static void show_sparkline(struct screen *screen, const struct trend *trend, json_object *volume)
{
    static const char *const blocks[SPARK_LEVELS] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const marks[SPARK_LEVELS] = {"_", ".", ":", "-", "=", "+", "*", "#"};
    size_t count = min_u64(screen->width - LABEL_WIDTH - SPARK_LEGEND_WIDTH, TREND_LENGTH);
    uint64_t p99[TREND_LENGTH];
    uint64_t peak = 0;

    trend_history(trend, volume, p99, count);
    for (size_t i = 0; i < count; i++)
        peak = max_u64(peak, p99[i]);
    if (peak == 0)
        return;
    fprintf(screen->out, "  %-*s", LABEL_WIDTH - 2, "p99 trend");
    for (size_t i = 0; i < count; i++) {
        size_t level = (size_t)((double)p99[i] / (double)peak * (SPARK_LEVELS - 1));

        fputs(p99[i] ? (screen->unicode ? blocks : marks)[level] : " ", screen->out);
    }
    fprintf(screen->out, "  peak %s\n", latency_phrase((double)peak).text);
}

static struct phrase bar(double share)
{
    struct phrase result = {"["};

    for (unsigned i = 1; i <= BAR_WIDTH; i++)
        result.text[i] = share * BAR_WIDTH >= i ? '#' : '.';
    result.text[BAR_WIDTH + 1] = ']';
    return result;
}

static void show_limits(struct screen *screen, json_object *volume)
{
    json_object *classes = get_member(get_member(volume, "rollback"), "classes");
    const char *label = "Remote p99";

    /* While the remote does not serve, its figures are old. */
    for (enum io_class i = 0; i < IO_CLASSES && member_is(volume, "serving", "remote"); i++) {
        json_object *entry = get_member(classes, io_class_key(i));
        double p99 = get_real(entry, "p99_ns");
        double limit = get_real(entry, "limit_ns");

        if (p99 <= 0 || limit <= 0)
            continue;
        screen_item(screen, LABEL_WIDTH, label, p99 > limit ? TONE_BAD : TONE_PLAIN,
                    "%s %-12s %s, %s %s%s", bar(p99 / limit).text, io_class_words(i),
                    latency_member(entry, "p99_ns").text, p99 > limit ? "OVER" : "limit",
                    latency_member(entry, "limit_ns").text, mirror_p99_phrase(volume, entry).text);
        label = "";
    }
}

static void show_progress(struct screen *screen, json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");

    if (get_flag(mirror, "copying"))
        screen_item(screen, LABEL_WIDTH, "Copying", TONE_PLAIN, "%s %s",
                    bar(get_real(mirror, "progress")).text, copy_phrase(mirror).text);
    else
        show_copying(screen, volume);
    if (get_member(mirror, "verify"))
        screen_item(screen, LABEL_WIDTH, "Verify", TONE_PLAIN, "%s", verify_phrase(volume).text);
}

static void add_path(struct table *table, const struct trend *trend, json_object *volume,
                     json_object *copy, json_object *path)
{
    struct path_label label = path_label(path);
    uint64_t rate = 0;
    bool rated = trend_path_rate(trend, volume, copy, path, &rate);

    table_cell(table, TONE_PLAIN, get_text(path, "name"));
    table_cell(table, label.tone, label.text);
    table_cell(table, TONE_PLAIN, rated ? phrase("%" PRIu64, rate).text : "-");
    table_cell(table, TONE_PLAIN, path_latency_phrase(path).text);
    table_cell(table, TONE_PLAIN, latency_member(path, "round_trip_ns").text);
    table_cell(table, TONE_PLAIN, phrase("%" PRIu64, get_number(path, "failovers")).text);
    if (label.tone >= TONE_WARNING)
        table_note(table, get_text(path, "reason"));
}

/* `copy` is NULL for the volume's own. */
static void show_paths(struct screen *screen, const struct trend *trend, json_object *volume,
                       json_object *copy)
{
    static const struct table_column columns[] = {
        {.heading = "PATH", .wraps = true}, {.heading = "USE"},
        {.heading = "IOPS", .right = true}, {.heading = "LATENCY", .right = true},
        {.heading = "RTT", .right = true},  {.heading = "FAILOVERS", .right = true},
    };
    json_object *storage = copy ? copy : volume;

    if (get_member(storage, "storage_device"))
        return;

    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    for (size_t i = 0; i < get_count(storage, "paths"); i++)
        add_path(table, trend, volume, copy, get_item(storage, "paths", i));
    table_finish(table);
}

void top_show_volumes(struct screen *screen, const struct trend *trend)
{
    /* Those that need a look come first, so that they are on the screen. */
    for (int troubled = 1; troubled >= 0; troubled--) {
        for (size_t i = 0; i < get_count(trend->status, "volumes"); i++) {
            json_object *volume = get_item(trend->status, "volumes", i);

            if (needs_a_look(volume) != troubled)
                continue;
            fputc('\n', screen->out);
            show_headlines(screen, volume);
            show_storage(screen, volume);
            show_progress(screen, volume);
            show_owner(screen, volume);
            show_rollback(screen, volume);
            show_load(screen, volume);
            show_sparkline(screen, trend, volume);
            show_limits(screen, volume);
            show_paths(screen, trend, volume, NULL);
            for (size_t k = 0; k < get_count(volume, "copies"); k++) {
                show_copy(screen, volume, get_item(volume, "copies", k));
                show_paths(screen, trend, volume, get_item(volume, "copies", k));
            }
        }
    }
}

static void show_event(struct screen *screen, json_object *event)
{
    time_t then = (time_t)get_number(event, "time");
    bool recent = difftime(time(NULL), then) < 24 * 3600;
    const char *message = get_text(event, "message");
    struct phrase line = {""};
    struct tm date;

    if (!localtime_r(&then, &date) ||
        strftime(line.text, sizeof(line.text), recent ? "%T" : "%F", &date) == 0)
        line = phrase("-");
    /* The local address, after the @, would crowd out the message. */
    for (const char *const *part = (const char *[]){"volume", "path", NULL}; *part; part++)
        if (!strstr(message, get_text(event, *part)))
            text_append(line.text, sizeof(line.text),
                        " %.*s:", (int)strcspn(get_text(event, *part), "@"),
                        get_text(event, *part));
    screen_line(screen, TONE_PLAIN, "  %s %s", line.text, message);
}

void top_show_events(struct screen *screen, json_object *status, size_t most)
{
    size_t count = get_count(status, "events");

    if (count == 0 || most == 0)
        return;
    fputc('\n', screen->out);
    screen_line(screen, TONE_STRONG, "Recent events");
    for (size_t i = count - min_u64(count, most); i < count; i++)
        show_event(screen, get_item(status, "events", i));
}
