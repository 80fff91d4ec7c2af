/*
 * The daemon's log: the journal under systemd, else standard error. Calls never block, whatever
 * the reader does, and may come from any thread. Control characters in the text are escaped, and
 * repeats of one event for one volume and path are rate-limited.
 */
#pragma once

/* Each has a name for NVPATH_EVENT, a priority and a MESSAGE_ID that never changes. */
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
    LOG_EVENTS,
};

int log_open(void);
/* Writes out what is queued, waiting briefly at most. */
void log_close(void);

/* `volume` and `path` may be NULL. */
void log_event(enum log_event event, const char *volume, const char *path, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#define LOG_RECENT_MAX 32

struct log_entry;

/* The latest entries, oldest first, whether or not they were written out. `visit` must not log. */
void log_each_recent(void (*visit)(void *context, const struct log_entry *entry), void *context);
