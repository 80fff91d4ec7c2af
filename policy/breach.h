/* Cuts traffic into windows, and measures for how long every one of them has been breached. */
#pragma once

#include "policy/baseline.h"

#define WINDOW_SAMPLES_MIN 100 /* the fewest whose p99 is not simply the slowest */
#define LOCAL_SAMPLES_MIN 5    /* an otherwise idle disk gets one probe a second */
#define WINDOWS_KEPT 24

struct breach_rules {
    struct baseline baseline;
    double threshold; /* above the baseline: 0.3 for 30% */
    uint64_t window;
    uint64_t after;
};

/* The state of the remote during one `struct traffic`. */
struct remote_condition {
    bool faulted;         /* it was, or still is, demoted for its own fault */
    bool background_load; /* a resync or verify competes with the application */
    uint64_t overdue_for; /* late I/O has waited this long with none succeeding */
};

enum window_verdict {
    WINDOW_IDLE, /* or too few samples so far */
    WINDOW_HEALTHY,
    WINDOW_EXCUSED, /* slow, but under the agent's own load */
    WINDOW_SLOW,
    WINDOW_FAULTED,
};

struct window_record {
    uint64_t end;
    enum window_verdict verdict; /* the worst of its classes */
    struct load load;
    uint64_t p99[IO_CLASSES]; /* 0 for a class whose window did not close here */
    uint64_t samples[IO_CLASSES];
};

struct class_track {
    struct histogram samples; /* of the open window */
    uint64_t active_time;
    uint64_t slow_time;
    bool grown;
    bool background_load;

    uint64_t last_p99;
    uint64_t breached;
    uint64_t contradicted; /* healthy time of other classes since this one was last slow */

    struct histogram local_samples;
    uint64_t local_p99; /* 0 if there is no recent one */
    uint64_t local_age;
};

struct breach {
    struct class_track classes[IO_CLASSES];
    uint64_t faulted_time;

    struct open_window {
        uint64_t elapsed;
        uint64_t requests;
        uint64_t bytes;
        bool faulted;
        bool answered;
    } open;

    struct window_record windows[WINDOWS_KEPT];
    uint64_t window_count;
};

/* The p99 that a class may reach; 0 if it has no baseline. */
uint64_t breach_limit(const struct breach_rules *rules, enum io_class kind);

/* Returns true if a window ended. */
bool breach_feed(struct breach *breach, const struct breach_rules *rules,
                 const struct traffic *traffic, const struct remote_condition *condition,
                 uint64_t now);
/* Drops what speaks against the remote, and keeps the latest figures. */
void breach_forgive(struct breach *breach);
/* The same, but a quiet class goes on collecting for its next figure. */
void breach_excuse(struct breach *breach);

/* How long the breach has lasted. */
uint64_t breach_time(const struct breach *breach);
enum io_class breach_worst_class(const struct breach *breach);
/* `age` 0 is the latest. NULL beyond what is kept. */
const struct window_record *breach_window(const struct breach *breach, unsigned age);
/* Of the latest window; idle before the first. */
enum window_verdict breach_verdict(const struct breach *breach);
const char *window_verdict_name(enum window_verdict verdict);

static inline bool window_is_breached(enum window_verdict verdict)
{
    return verdict >= WINDOW_SLOW;
}
