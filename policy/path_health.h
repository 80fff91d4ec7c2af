/* Whether a connected path can be trusted with application I/O, judged by its answers. */
#pragma once

#include <stdbool.h>

#include "policy/backoff.h"

enum health_state {
    HEALTH_GOOD,
    HEALTH_SUSPECT, /* a command was late */
    HEALTH_SLOW,    /* far slower than another path */
};

/* All zeroes is a healthy path of which nothing is known. */
struct path_health {
    enum health_state state;
    uint64_t latency;       /* of recent small reads and probes */
    uint64_t quiet_latency; /* the same, less what the path's own queue explains */
    uint64_t sampled_at;
    unsigned timely_answers; /* in a row */
    bool blamed;             /* since it was last good */
    uint64_t distrusted_until;
    struct flap_record flaps;
};

static inline uint64_t health_smoothed(uint64_t average, uint64_t sample)
{
    return average ? (3 * average + sample) / 4 : sample;
}

/* A small read or probe was answered; `ahead` commands were outstanding when it was sent. */
static inline void health_sample(struct path_health *health, uint64_t latency, unsigned ahead,
                                 bool timely, uint64_t now)
{
    health->latency = health_smoothed(health->latency, latency);
    health->quiet_latency = health_smoothed(health->quiet_latency, latency / (1 + ahead / 4));
    health->sampled_at = now;
    health->timely_answers = timely ? health->timely_answers + 1 : 0;
}

void health_late(struct path_health *health);
/* Another path answered the same request far sooner, so the backend was not the cause. */
void health_blame(struct path_health *health, uint64_t now);
/*
 * Moves between the states. `best_other` is the lowest latency among the other good paths, or 0;
 * differences under `floor` do not matter.
 */
void health_review(struct path_health *health, bool has_overdue, uint64_t best_other,
                   uint64_t floor, uint64_t now);
uint64_t health_probe_interval(const struct path_health *health);
