#include "agent/runtime/log_output.h"

#include <errno.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#define MESSAGE_SIZE (2 * LOG_NAME_SIZE + LOG_TEXT_SIZE + 128)
#define FIELDS_MAX 7

bool log_stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char ours[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, ours) == 0;
}

static void compose_message(const struct log_entry *entry, char message[MESSAGE_SIZE])
{
    char repeats[64] = "";

    if (entry->suppressed > 0)
        snprintf(repeats, sizeof(repeats), " (%u earlier like it suppressed)", entry->suppressed);
    snprintf(message, MESSAGE_SIZE, "%s%s%s%s%s%s", entry->volume, entry->volume[0] ? ": " : "",
             entry->path, entry->path[0] ? ": " : "", entry->text, repeats);
}

static int send_to_journal(const struct log_entry *entry, const char *message)
{
    const struct log_event_info *info = &log_events[entry->event];
    const char priority[] = {(char)('0' + info->priority), '\0'};
    const char *const fields[FIELDS_MAX][2] = {
        {"MESSAGE", message},         {"MESSAGE_ID", info->message_id},
        {"PRIORITY", priority},       {"SYSLOG_IDENTIFIER", program_invocation_short_name},
        {"NVPATH_EVENT", info->name}, {"NVPATH_VOLUME", entry->volume},
        {"NVPATH_PATH", entry->path},
    };
    char texts[FIELDS_MAX][MESSAGE_SIZE + 32];
    struct iovec vectors[FIELDS_MAX];
    int count = 0;

    for (size_t i = 0; i < FIELDS_MAX; i++) {
        if (!fields[i][1][0])
            continue;
        snprintf(texts[i], sizeof(texts[i]), "%s=%s", fields[i][0], fields[i][1]);
        vectors[count++] = (struct iovec){texts[i], strlen(texts[i])};
    }
    return sd_journal_sendv(vectors, count);
}

/* Not through stdio, whose lock a stalled reader would leave held at exit. */
static void write_to_stderr(const char *text, size_t size)
{
    while (size > 0) {
        struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
        ssize_t count = write(STDERR_FILENO, text, size);

        if (count > 0) {
            text += count;
            size -= (size_t)count;
        } else if (count < 0 && errno == EAGAIN) {
            poll(&output, 1, -1);
        } else if (count == 0 || errno != EINTR) {
            return;
        }
    }
}

static const char *priority_name(int priority)
{
    if (priority <= LOG_ERR)
        return "error";
    return priority == LOG_WARNING ? "warning" : "info";
}

void log_output(const struct log_entry *entry, bool journal)
{
    const struct log_event_info *info = &log_events[entry->event];
    char message[MESSAGE_SIZE], line[MESSAGE_SIZE + 128], date[32] = "";
    struct tm parts;

    compose_message(entry, message);
    if (journal && send_to_journal(entry, message) >= 0)
        return;
    if (gmtime_r(&entry->time.tv_sec, &parts))
        strftime(date, sizeof(date), "%FT%T", &parts);
    snprintf(line, sizeof(line), "%s.%03ldZ %s [%s] %s\n", date, entry->time.tv_nsec / 1000000,
             priority_name(info->priority), info->name, message);
    write_to_stderr(line, strlen(line));
}
