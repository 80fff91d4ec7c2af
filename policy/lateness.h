/* When a command counts as late, and how many early retries can be afforded. */
#pragma once

#include <stdbool.h>

#include "policy/units.h"

/* Four buckets an octave, in units of about a microsecond. */
#define LATENESS_BUCKETS 96
#define LATENESS_UNIT_SHIFT 10
#define LATENESS_SAMPLES_PER_UPDATE 32
#define LATE_FACTOR 3
#define LATE_WHILE_UNKNOWN (100 * MSEC)

/* The recent p99 of one kind of command. All zeroes is a valid start. */
struct lateness {
    uint64_t p99;     /* 0 until there are enough samples */
    unsigned total;   /* samples in the buckets at the last update */
    unsigned fresh;   /* and those added since */
    unsigned highest; /* the last bucket that is not empty */
    uint16_t buckets[LATENESS_BUCKETS];
};

void lateness_update(struct lateness *lateness);

static inline void lateness_observe(struct lateness *lateness, uint64_t latency)
{
    uint64_t units = (latency >> LATENESS_UNIT_SHIFT) + 4;
    unsigned octave = (63 ^ (unsigned)__builtin_clzll(units)) - 2;
    unsigned bucket = 4 * octave + (unsigned)((units >> octave) & 3);

    if (bucket > lateness->highest) {
        bucket = (unsigned)min_u64(bucket, LATENESS_BUCKETS - 1);
        lateness->highest = bucket;
    }
    lateness->buckets[bucket]++;
    if (++lateness->fresh == LATENESS_SAMPLES_PER_UPDATE)
        lateness_update(lateness);
}

static inline uint64_t lateness_limit(const struct lateness *lateness, uint64_t floor)
{
    return max_u64(floor, lateness->p99 ? LATE_FACTOR * lateness->p99 : LATE_WHILE_UNKNOWN);
}

/* A token bucket that successes refill, so that retries stay a small share of the load. */
struct retry_budget {
    unsigned credit;
    unsigned most;
};

#define SUCCESSES_PER_RETRY 20
/* A path that has answered nothing for this long is not merely busy, and earns no budget. */
#define RETRY_ANYWAY_AFTER (100 * MSEC)

static inline struct retry_budget retry_budget_full(unsigned burst)
{
    return (struct retry_budget){burst * SUCCESSES_PER_RETRY, burst * SUCCESSES_PER_RETRY};
}

static inline void retry_budget_earn(struct retry_budget *budget)
{
    budget->credit += budget->credit < budget->most;
}

/* `silence` is how long the late command's path has answered nothing. */
static inline bool retry_budget_allows(const struct retry_budget *budget, uint64_t silence)
{
    return budget->credit >= SUCCESSES_PER_RETRY || silence >= RETRY_ANYWAY_AFTER;
}

static inline void retry_budget_spend(struct retry_budget *budget)
{
    budget->credit -= (unsigned)min_u64(budget->credit, SUCCESSES_PER_RETRY);
}
