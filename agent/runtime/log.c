#include "agent/runtime/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/runtime/log_output.h"
#include "agent/runtime/thread.h"
#include "policy/units.h"

#define QUEUE_LENGTH 256
#define CLOSE_TIMEOUT SEC

#define LIMITS 128
#define LIMIT_WINDOW (10 * SEC)
#define LIMIT_BURST 10
#define LIMIT_BURST_GENERAL 50 /* notes and problems, whose repeats are mostly unrelated */

/* One event for one volume and path, in the current window. */
struct limit {
    uint64_t ends; /* 0 if unused */
    unsigned count;
    unsigned held;
    uint64_t held_at;
    struct log_entry latest; /* logged when the window ends, so that the log ends on the truth */
};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t writer;
    bool queueing;
    bool closing;
    struct log_entry queue[QUEUE_LENGTH];
    unsigned first;
    unsigned length;
    unsigned long dropped;
    struct limit limits[LIMITS];
    struct log_entry recent[LOG_RECENT_MAX];
    uint64_t total;
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void enqueue(const struct log_entry *entry)
{
    if (state.length == QUEUE_LENGTH)
        state.dropped += 1 + entry->suppressed;
    else
        state.queue[(state.first + state.length++) % QUEUE_LENGTH] = *entry;
}

static bool same_subject(const struct log_entry *a, const struct log_entry *b)
{
    return strcmp(a->volume, b->volume) == 0 && strcmp(a->path, b->path) == 0;
}

/* Queues, oldest first, what is held in windows that end by `time`; of one subject, or of all. */
static void release_held(uint64_t time, const struct log_entry *subject)
{
    for (;;) {
        struct limit *oldest = NULL;

        for (struct limit *limit = state.limits; limit < state.limits + LIMITS; limit++)
            if (limit->held > 0 && limit->ends <= time &&
                (!subject || same_subject(&limit->latest, subject)) &&
                (!oldest || limit->held_at < oldest->held_at))
                oldest = limit;
        if (!oldest)
            return;
        oldest->latest.suppressed = oldest->held - 1;
        oldest->held = 0;
        enqueue(&oldest->latest);
    }
}

/* Ends the windows that are over by `now`. Returns when the next one that holds an entry ends. */
static uint64_t end_windows(uint64_t now)
{
    uint64_t next = NEVER;

    release_held(now, NULL);
    for (struct limit *limit = state.limits; limit < state.limits + LIMITS; limit++) {
        if (limit->ends <= now)
            limit->ends = 0;
        else if (limit->held > 0)
            next = min_u64(next, limit->ends);
    }
    return next;
}

/*
 * All events of one volume and path share a window. Otherwise a held `path-down` could come out
 * after the `path-up` that followed it.
 */
static uint64_t window_end(const struct log_entry *entry, uint64_t now)
{
    for (const struct limit *limit = state.limits; limit < state.limits + LIMITS; limit++)
        if (limit->ends != 0 && same_subject(&limit->latest, entry))
            return limit->ends;
    return now + LIMIT_WINDOW;
}

/* NULL if too many different things are happening to keep track of. */
static struct limit *find_limit(const struct log_entry *entry, uint64_t now)
{
    struct limit *unused = NULL;

    for (struct limit *limit = state.limits; limit < state.limits + LIMITS; limit++) {
        if (limit->ends == 0)
            unused = unused ? unused : limit;
        else if (limit->latest.event == entry->event && same_subject(&limit->latest, entry))
            return limit;
    }
    if (unused)
        *unused = (struct limit){.ends = window_end(entry, now), .latest = *entry};
    return unused;
}

static void admit(const struct log_entry *entry)
{
    bool general = entry->event == LOG_EVENT_NOTE || entry->event == LOG_EVENT_PROBLEM;
    uint64_t now = monotonic_now();
    struct limit *limit;

    end_windows(now);
    limit = find_limit(entry, now);
    if (limit && ++limit->count > (general ? LIMIT_BURST_GENERAL : LIMIT_BURST)) {
        limit->held++;
        limit->held_at = now;
        limit->latest = *entry;
        return;
    }
    release_held(NEVER, entry); /* keeps the story of one volume and path in order */
    enqueue(entry);
}

/* False once the log is closed and empty. */
static bool await_entry(struct log_entry *entry)
{
    for (;;) {
        struct timespec deadline =
            timespec_of(end_windows(state.closing ? NEVER : monotonic_now()));

        if (state.length > 0) {
            *entry = state.queue[state.first];
            state.first = (state.first + 1) % QUEUE_LENGTH;
            state.length--;
            return true;
        }
        if (state.dropped > 0) {
            *entry = (struct log_entry){.event = LOG_EVENT_PROBLEM};
            clock_gettime(CLOCK_REALTIME, &entry->time);
            snprintf(entry->text, sizeof(entry->text),
                     "%lu messages were dropped because the log's reader did not keep up",
                     state.dropped);
            state.dropped = 0;
            return true;
        }
        if (state.closing)
            return false;
        pthread_cond_clockwait(&state.changed, &state.lock, CLOCK_MONOTONIC, &deadline);
    }
}

static void *writer_main(void *context)
{
    bool journal = log_stderr_is_journal();
    struct log_entry entry;

    (void)context;
    pthread_setname_np(pthread_self(), "nvpath-log");
    pthread_mutex_lock(&state.lock);
    while (await_entry(&entry)) {
        pthread_mutex_unlock(&state.lock);
        log_output(&entry, journal);
        pthread_mutex_lock(&state.lock);
    }
    state.queueing = false;
    state.closing = false;
    pthread_mutex_unlock(&state.lock);
    return NULL;
}

int log_open(void)
{
    int error = -EALREADY;

    pthread_mutex_lock(&state.lock);
    if (!state.queueing) {
        error = thread_start(&state.writer, NULL, writer_main, NULL);
        state.queueing = !error;
    }
    pthread_mutex_unlock(&state.lock);
    return error;
}

void log_close(void)
{
    bool open;

    pthread_mutex_lock(&state.lock);
    open = state.queueing && !state.closing;
    if (open)
        state.closing = true;
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.lock);
    if (open)
        thread_join_within(state.writer, CLOSE_TIMEOUT);
}

void log_event(enum log_event event, const char *volume, const char *path, const char *format, ...)
{
    struct log_entry entry = {.event = event};
    int callers_errno = errno;
    char text[LOG_TEXT_SIZE];
    va_list arguments;
    bool queueing;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    clock_gettime(CLOCK_REALTIME, &entry.time);
    text_printable(entry.volume, sizeof(entry.volume), volume ? volume : "");
    text_printable(entry.path, sizeof(entry.path), path ? path : "");
    text_printable(entry.text, sizeof(entry.text), text);

    pthread_mutex_lock(&state.lock);
    state.recent[state.total++ % LOG_RECENT_MAX] = entry;
    queueing = state.queueing;
    if (queueing) {
        admit(&entry);
        pthread_cond_signal(&state.changed);
    }
    pthread_mutex_unlock(&state.lock);
    /* While the log is not open no I/O depends on the caller, so it can afford to wait. */
    if (!queueing)
        log_output(&entry, log_stderr_is_journal());
    errno = callers_errno;
}

size_t log_recent(struct log_entry ret_entries[LOG_RECENT_MAX])
{
    size_t count = 0;

    pthread_mutex_lock(&state.lock);
    for (uint64_t i = state.total - min_u64(state.total, LOG_RECENT_MAX); i < state.total; i++)
        ret_entries[count++] = state.recent[i % LOG_RECENT_MAX];
    pthread_mutex_unlock(&state.lock);
    return count;
}
