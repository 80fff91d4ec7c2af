#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "agent/base/text.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"
#include "policy/units.h"

static pthread_mutex_t journal_stall = PTHREAD_MUTEX_INITIALIZER;
static char output[MIB];
static int real_stderr;

/* Stands in for the journal: an entry becomes one line of fields. */
int sd_journal_sendv(const struct iovec *iov, int n)
{
    pthread_mutex_lock(&journal_stall);
    pthread_mutex_unlock(&journal_stall);
    for (int i = 0; i < n; i++)
        dprintf(STDERR_FILENO, "%.*s|", (int)iov[i].iov_len, (const char *)iov[i].iov_base);
    dprintf(STDERR_FILENO, "\n");
    return 0;
}

static void begin_capture(bool as_journal)
{
    int fd = memfd_create("log", 0);
    struct stat status;
    char stream[64];

    assert_int_equal(fstat(fd, &status), 0);
    snprintf(stream, sizeof(stream), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", as_journal ? stream : "1:1", 1);
    real_stderr = dup(STDERR_FILENO);
    dup2(fd, STDERR_FILENO);
    close(fd);
}

static bool has_written(const char *text)
{
    ssize_t size = pread(STDERR_FILENO, output, sizeof(output) - 1, 0);

    output[size > 0 ? size : 0] = '\0';
    return strstr(output, text) != NULL;
}

static void end_capture(const char *last_words)
{
    log_close();
    while (!has_written(last_words))
        thread_sleep(MSEC);
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
}

static unsigned occurrences(const char *text)
{
    unsigned count = 0;

    for (const char *at = output; (at = strstr(at, text)); at++)
        count++;
    return count;
}

static void it_works_before_it_is_opened(void **state)
{
    (void)state;
    begin_capture(false);
    log_event(LOG_EVENT_PATH_DOWN, "match", "tcp:a", "gone %d\n\033[2J", 7);
    end_capture("\n");
    assert_non_null(strstr(output, "Z warning [path-down] match: tcp:a: gone 7\\x0a\\x1b[2J\n"));
}

static void only_printable_text_gets_through(void **state)
{
    char text[64];

    (void)state;
    text_printable(text, sizeof(text), "5 µs \xc2\x9b \xff \xe2\x82");
    assert_string_equal(text, "5 µs \\xc2\\x9b \\xff \\xe2\\x82");
    text_printable(text, 12, "aaaaaaaaaaaaaaaaaaaa");
    assert_string_equal(text, "aaaaa...");
}

static void the_journal_gets_fields(void **state)
{
    (void)state;
    begin_capture(true);
    log_open();
    log_event(LOG_EVENT_ANA_CHANGE, "match", "rdma:b", "now optimized");
    log_event(LOG_EVENT_ROLLBACK, "match", NULL, "done");
    end_capture("NVPATH_EVENT=rollback|NVPATH_VOLUME=match|\n");
    assert_non_null(strstr(output, "ana-change|NVPATH_VOLUME=match|NVPATH_PATH=rdma:b|"));
    assert_non_null(strstr(output, log_events[LOG_EVENT_ROLLBACK].message_id));
    assert_non_null(strstr(output, "PRIORITY=3|"));
}

static void a_flapping_path_is_limited_and_ends_on_its_last_state(void **state)
{
    (void)state;
    begin_capture(false);
    log_open();
    for (int i = 0; i < 100; i++) {
        log_event(LOG_EVENT_PATH_DOWN, "v", "a", "down %d", i);
        log_event(LOG_EVENT_PATH_UP, "v", "a", "up %d", i);
    }
    log_event(LOG_EVENT_PATH_DOWN, "v", "b", "another path");
    end_capture("up 99 (89 earlier like it suppressed)\n");
    assert_int_equal(occurrences("\n"), 23);
    assert_int_equal(occurrences("another path"), 1);
    assert_non_null(strstr(output, "down 99"));
    assert_true(strstr(output, "down 99") < strstr(output, "up 99"));
}

static void a_stalled_journal_costs_only_counted_messages(void **state)
{
    char name[16], expected[64];

    (void)state;
    begin_capture(true);
    pthread_mutex_lock(&journal_stall);
    log_open();
    for (int i = 0; i < 1000; i++) {
        snprintf(name, sizeof(name), "v%d", i);
        log_event(LOG_EVENT_NO_PATH, name, NULL, "text");
    }
    pthread_mutex_unlock(&journal_stall);
    end_capture("NVPATH_EVENT=problem|");
    snprintf(expected, sizeof(expected), "=%u messages were dropped",
             1000 - occurrences("=no-path|"));
    assert_non_null(strstr(output, expected));
}

static void every_event_has_its_own_name_and_identifier(void **state)
{
    (void)state;
    for (enum log_event a = 0; a < LOG_EVENTS; a++) {
        assert_non_null(log_events[a].name);
        assert_int_equal(strlen(log_events[a].message_id), 32);
        for (enum log_event b = 0; b < a; b++) {
            assert_string_not_equal(log_events[a].name, log_events[b].name);
            assert_string_not_equal(log_events[a].message_id, log_events[b].message_id);
        }
    }
}

static void the_latest_entries_are_remembered_in_order(void **state)
{
    struct log_entry entries[LOG_RECENT_MAX];

    (void)state;
    begin_capture(false);
    for (int i = 0; i < 100; i++)
        log_event(LOG_EVENT_NOTE, NULL, NULL, "%d", i);
    end_capture("99");
    assert_int_equal(log_recent(entries), LOG_RECENT_MAX);
    for (int i = 0; i < LOG_RECENT_MAX; i++)
        assert_int_equal(strtol(entries[i].text, NULL, 10), 100 - LOG_RECENT_MAX + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_works_before_it_is_opened),
        cmocka_unit_test(only_printable_text_gets_through),
        cmocka_unit_test(the_journal_gets_fields),
        cmocka_unit_test(a_flapping_path_is_limited_and_ends_on_its_last_state),
        cmocka_unit_test(a_stalled_journal_costs_only_counted_messages),
        cmocka_unit_test(the_latest_entries_are_remembered_in_order),
        cmocka_unit_test(every_event_has_its_own_name_and_identifier),
    };

    alarm(60);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
