#include <inttypes.h>
#include <string.h>

#include "agent/base/copies.h"
#include "agent/base/fields.h"
#include "agent/ctl/show.h"
#include "agent/ctl/table.h"
#include "policy/units.h"

#define COUNT_LABEL_WIDTH 24
#define DECISIONS_SHOWN 5

static const char *const sources[] = {"application", "remote", "local"};

static const char *source_name(json_object *answer, const char *source)
{
    return strcmp(source, "local") == 0 ? mirror_side(answer) : source;
}

static void show_verdict(struct screen *screen, json_object *answer)
{
    bool go = member_is(answer, "verdict", "go");

    screen_text(screen, 0, go ? TONE_GOOD : TONE_BAD, "%s: %s, from %s watched since %s",
                get_text(answer, "volume"), go ? "GO" : "NO-GO",
                span_phrase(get_number(answer, "covered_ns") / SEC).text,
                date_phrase(get_number(answer, "since")).text);
    for (size_t i = 0; i < get_count(answer, "reasons"); i++) {
        const char *reason = json_object_get_string(get_item(answer, "reasons", i));

        screen_item(screen, 4, "-", TONE_PLAIN, "%s", reason ? reason : "");
    }
}

static void add_percentiles(struct table *table, const char *label, json_object *figures)
{
    static const char *const keys[] = {"p50_ns", "p95_ns", "p99_ns", "p99_9_ns"};

    table_cell(table, TONE_PLAIN, label);
    table_cell(table, TONE_PLAIN, phrase("%" PRIu64, get_number(figures, "count")).text);
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        table_cell(table, TONE_PLAIN, latency_member(figures, keys[i]).text);
}

static void show_percentiles(struct screen *screen, json_object *answer)
{
    static const struct table_column columns[] = {
        {.heading = "LATENCY", .wraps = true}, {.heading = "I/OS", .right = true},
        {.heading = "P50", .right = true},     {.heading = "P95", .right = true},
        {.heading = "P99", .right = true},     {.heading = "P99.9", .right = true},
    };
    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        json_object *source = get_member(get_member(answer, "latency"), sources[i]);

        add_percentiles(table, source_name(answer, sources[i]), source);
        if (get_number(source, "count") == 0)
            continue;
        add_percentiles(table, "  reads", get_member(source, "read"));
        add_percentiles(table, "  writes", get_member(source, "write"));
    }
    table_finish(table);
}

static void show_drift(struct screen *screen, json_object *answer)
{
    static const struct table_column columns[] = {
        {.heading = "ONE-MINUTE P99", .wraps = true},
        {.heading = "LOWEST", .right = true},
        {.heading = "HIGHEST", .right = true},
        {.heading = "LARGEST RISE", .right = true},
    };
    struct table *table = table_new(screen, columns, ARRAY_SIZE(columns));

    for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
        json_object *source = get_member(get_member(answer, "latency"), sources[i]);
        struct phrase rise = phrase("+%" PRIu64 "%%", get_number(source, "drift_percent"));

        table_cell(table, TONE_PLAIN, source_name(answer, sources[i]));
        table_cell(table, TONE_PLAIN, latency_member(source, "lowest_minute_p99_ns").text);
        table_cell(table, TONE_PLAIN, latency_member(source, "highest_minute_p99_ns").text);
        table_cell(table, TONE_PLAIN, get_member(source, "drift_percent") ? rise.text : "-");
    }
    table_finish(table);
}

static void show_counts(struct screen *screen, json_object *answer)
{
    const struct {
        const char *key;
        const char *label;
    } counts[] = {
        {"peak_iops", "Peak IOPS"},
        {"windows", "Windows judged"},
        {"breached_windows", "Windows breached"},
        {"failovers", "Failovers"},
        {"remote_demotions", "Remote demotions"},
        {"remote_faults", "Remote faults"},
        {"local_demotions", get_member(answer, "copy") ? "Copy demotions" : "Local demotions"},
        {"io_errors", "I/O errors"},
        {"stalls", "Waits over a second"},
        {"rollbacks", "Automatic rollbacks"},
        {"manual_rollbacks", "Rollbacks by hand"},
        {"would_be_rollbacks", "Would-be rollbacks"},
        {"refused_rollbacks", "Refused rollbacks"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++)
        screen_item(screen, COUNT_LABEL_WIDTH, counts[i].label, TONE_PLAIN, "%" PRIu64,
                    get_number(answer, counts[i].key));
    screen_item(screen, COUNT_LABEL_WIDTH, "Last verify", TONE_PLAIN, "%s",
                last_verify_phrase(get_member(answer, "last_verify")).text);
}

static void show_decisions(struct screen *screen, json_object *answer)
{
    size_t count = get_count(answer, "decisions");

    if (count > 0)
        fputs("\nLatest decisions (--json has their evidence):\n", screen->out);
    for (size_t i = count - min_u64(count, DECISIONS_SHOWN); i < count; i++) {
        json_object *decision = get_item(answer, "decisions", i);

        screen_text(screen, 2, TONE_STRONG, "%s  %s",
                    date_phrase(get_number(decision, "time")).text, get_text(decision, "decision"));
        screen_text(screen, 6, TONE_PLAIN, "%s", get_text(decision, "reason"));
    }
}

void show_report(struct screen *screen, json_object *answer)
{
    show_verdict(screen, answer);
    fputc('\n', screen->out);
    show_percentiles(screen, answer);
    fputc('\n', screen->out);
    show_drift(screen, answer);
    fputc('\n', screen->out);
    show_classes(screen, answer);
    fputc('\n', screen->out);
    show_counts(screen, answer);
    show_decisions(screen, answer);
}
