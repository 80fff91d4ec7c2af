/*
 * The last 48 hours or more of a volume's life, in bounded space. Only time that was watched
 * counts, so neither a stop nor a change of the clock loses any.
 */
#pragma once

#include "policy/traffic.h"

#define HISTORY_PERIOD (2 * HOUR)
#define HISTORY_PERIODS 25 /* 24 whole ones, and the one being filled */
#define HISTORY_SOURCES 3  /* the application, the remote, the local copy */
#define MINUTE_SAMPLES_MIN 100

/* The order of these is a stored format. */
enum tally {
    TALLY_TIME,
    TALLY_WINDOWS, /* that were judged against a baseline, or faulted */
    TALLY_BREACHED_WINDOWS,
    TALLY_FAILOVERS,
    TALLY_REMOTE_FAULTS,
    TALLY_ERRORS,
    TALLY_ROLLBACKS,
    TALLY_MANUAL_ROLLBACKS,
    TALLY_WOULD_BE_ROLLBACKS,
    TALLY_REFUSED_ROLLBACKS,
    TALLY_OVERLOADS,        /* breaches that an earlier version let pass for their load */
    TALLY_REMOTE_DEMOTIONS, /* for any cause */
    TALLY_LOCAL_DEMOTIONS,
    TALLY_STALLS,
    TALLIES,
};

struct source_history {
    struct histogram reads;
    struct histogram writes;
    uint64_t lowest_minute; /* of the one-minute p99s; 0 if no minute had enough samples */
    uint64_t highest_minute;
    uint64_t drift; /* their largest rise from one minute to the next, in percent */
};

struct period {
    uint64_t started; /* seconds since 1970 */
    uint64_t peak_iops;
    uint64_t tallies[TALLIES];
    struct source_history sources[HISTORY_SOURCES];
};

/* Large. All zeroes is an empty one. */
struct history {
    uint64_t period_count;
    struct period periods[HISTORY_PERIODS];
    uint64_t minute_elapsed;
    struct histogram minute[HISTORY_SOURCES];
    uint64_t last_minute_p99[HISTORY_SOURCES];
};

/* Begins a period, in place of the oldest if need be. */
struct period *history_extend(struct history *history, uint64_t wall_time);
/* The period being filled. */
struct period *history_current(struct history *history, uint64_t wall_time);
unsigned history_length(const struct history *history);
/* `index` 0 is the oldest. */
const struct period *history_period(const struct history *history, unsigned index);

void history_feed(struct history *history,
                  const struct histogram latency[HISTORY_SOURCES][IO_CLASSES], uint64_t elapsed,
                  uint64_t requests, uint64_t wall_time);
/* Quick, as it leaves the histograms empty. */
void history_tallies(const struct history *history, struct period *ret_total);
/* Merges the histograms, so that the percentiles are true ones. */
void history_total(const struct history *history, struct period *ret_total);
