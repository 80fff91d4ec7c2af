/*
 * The daemon's log: the journal under systemd, else standard error. Calls never block, whatever
 * the reader does, and may come from any thread. Control characters in the text are escaped, and
 * repeats of one event for one volume and path are rate-limited.
 */
#pragma once

#include <stddef.h>
#include <time.h>

#define LOG_RECENT_MAX 32
#define LOG_NAME_SIZE 192
#define LOG_TEXT_SIZE 1536

enum log_event {
    LOG_EVENT_NOTE,    /* for information; no alert */
    LOG_EVENT_PROBLEM, /* something failed that has no event of its own */
    LOG_EVENT_PATH_UP,
    LOG_EVENT_PATH_DOWN,
    LOG_EVENT_PATH_UNREACHABLE,
    LOG_EVENT_PATH_DEGRADED,
    LOG_EVENT_PATH_RECOVERED,
    LOG_EVENT_TCP_FALLBACK,
    LOG_EVENT_ANA_CHANGE,
    LOG_EVENT_NO_PATH,
    LOG_EVENT_CONNECTION_REFUSED,
    LOG_EVENT_AUTHENTICATION_REFUSED,
    LOG_EVENT_UNEXPECTED_IDENTITY,
    LOG_EVENT_VOLUME_READY,
    LOG_EVENT_VOLUME_FAILED,
    LOG_EVENT_IO_ERROR,
    LOG_EVENT_IO_STALLED,
    LOG_EVENT_RESERVATION_CONFLICT,
    LOG_EVENT_IN_DOUBT,
    LOG_EVENT_COPY_DEMOTED,
    LOG_EVENT_COPY_CHANGED,
    LOG_EVENT_COPIES_DIFFER,
    LOG_EVENT_RESYNC,
    LOG_EVENT_IN_SYNC,
    LOG_EVENT_STATE_UNWRITABLE,
    LOG_EVENT_BASELINE,
    LOG_EVENT_ROLLBACK_PENDING,
    LOG_EVENT_ROLLBACK,
    LOG_EVENT_ROLLBACK_OBSERVED,
    LOG_EVENT_ROLLBACK_REFUSED,
    LOG_EVENT_ROLLBACK_UNAVAILABLE,
    LOG_EVENT_ROLLFORWARD,
    LOG_EVENT_PAUSE_STORM,
    LOG_EVENT_METRICS_UNAVAILABLE,
    LOG_EVENT_OWNED_ELSEWHERE,
    LOG_EVENT_OWNERSHIP_LOST,
    LOG_EVENT_LABEL_UNREADABLE,
    LOG_EVENT_KERNEL_ATTACHED,
    LOG_EVENTS,
};

/* What identifies an event to the journal and to alerting. */
struct log_event_info {
    const char *name;       /* for NVPATH_EVENT */
    int priority;           /* as in syslog */
    const char *message_id; /* never changes */
};

extern const struct log_event_info log_events[LOG_EVENTS];

/* The strings are already escaped, and empty if absent. */
struct log_entry {
    enum log_event event;
    struct timespec time;
    unsigned suppressed; /* earlier repeats that this one stands for */
    char volume[LOG_NAME_SIZE];
    char path[LOG_NAME_SIZE];
    char text[LOG_TEXT_SIZE];
};

int log_open(void);
/* Writes out what is queued, waiting briefly at most. */
void log_close(void);

/* `volume` and `path` may be NULL. */
void log_event(enum log_event event, const char *volume, const char *path, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/* The latest entries, oldest first, whether or not they were written out. Returns how many. */
size_t log_recent(struct log_entry ret_entries[LOG_RECENT_MAX]);
