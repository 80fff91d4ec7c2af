/* The code, the journal catalog and the runbook describe the same alerts in the same words. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <syslog.h>

#include "agent/runtime/log.h"
#include "agent/runtime/saved_file.h"

#define ADVICE "What to do:"
#define ENTRY_MAX 2048

static char *read_text(const char *path)
{
    struct cause cause;
    char *text = NULL;
    size_t size;

    assert_int_equal(file_read(path, MIB, &text, &size, &cause), 0);
    return text;
}

static unsigned count(const char *text, const char *part)
{
    unsigned found = 0;

    for (; (text = strstr(text, part)); text++)
        found++;
    return found;
}

/* The letters and digits of the advice in the entry that starts with `head` and ends at `end`. */
static void find_advice(const char *text, const char *head, const char *end, char advice[ENTRY_MAX])
{
    const char *entry = strstr(text, head);
    const char *at = entry ? strstr(entry, ADVICE) : NULL;
    const char *stop = entry ? strstr(entry + 1, end) : NULL;
    size_t used = 0;

    if (!at || (stop && at > stop)) {
        fail_msg("no entry with advice starts with:%s", head);
        return;
    }
    for (at += strlen(ADVICE); *at && at != stop && used < ENTRY_MAX - 1; at++)
        if (isalnum((unsigned char)*at))
            advice[used++] = *at;
    advice[used] = '\0';
    assert_true(used > 0);
}

static void journal_alerts_agree(void **state)
{
    static const char *const priorities[] = {[LOG_CRIT] = "crit",
                                             [LOG_ERR] = "err",
                                             [LOG_WARNING] = "warning",
                                             [LOG_NOTICE] = "notice",
                                             [LOG_INFO] = "info"};
    char *catalog = read_text(SOURCE_DIR "/units/nvpath.catalog");
    char *runbook = read_text(SOURCE_DIR "/docs/runbook.md");

    (void)state;
    for (enum log_event event = 0; event < LOG_EVENTS; event++) {
        const struct log_event_info *info = &log_events[event];
        char head[256], in_catalog[ENTRY_MAX], in_runbook[ENTRY_MAX];

        snprintf(head, sizeof(head), "\n-- %s\nSubject: %s: ", info->message_id, info->name);
        find_advice(catalog, head, "\n-- ", in_catalog);
        snprintf(head, sizeof(head), "\n### %s\n\nPriority `%s`, `MESSAGE_ID=%s`\n", info->name,
                 priorities[info->priority], info->message_id);
        find_advice(runbook, head, "\n#", in_runbook);
        assert_string_equal(in_catalog, in_runbook);
    }
    assert_int_equal(count(catalog, "\n-- "), LOG_EVENTS);
    assert_int_equal(count(runbook, "`MESSAGE_ID="), LOG_EVENTS);
    assert_int_equal(count(runbook, "\n### "), LOG_EVENTS);
    free(catalog);
    free(runbook);
}

static void each_prometheus_alert_has_an_entry(void **state)
{
    char *rules = read_text(SOURCE_DIR "/contrib/prometheus/nvpath.rules.yml");
    char *runbook = read_text(SOURCE_DIR "/docs/runbook.md");

    (void)state;
    for (const char *at = rules; (at = strstr(at, "- alert: ")); at++) {
        char name[64], severity[16], head[80], when[256], advice[512];
        const char *row;

        assert_int_equal(sscanf(at, "- alert: %63s", name), 1);
        assert_int_equal(sscanf(strstr(at, "severity: "), "severity: %15[a-z]", severity), 1);
        snprintf(head, sizeof(head), "\n| %s |", name);
        row = strstr(runbook, head);
        assert_non_null(row);
        assert_int_equal(sscanf(row + strlen(head), " %255[^|\n]| %511[^|\n]", when, advice), 2);
        assert_string_equal(severity,
                            row < strstr(runbook, "\n| Warning |") ? "critical" : "warning");
    }
    assert_int_equal(count(runbook, "\n| Nvpath"), count(rules, "- alert: "));
    free(rules);
    free(runbook);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(journal_alerts_agree),
        cmocka_unit_test(each_prometheus_alert_has_an_entry),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
