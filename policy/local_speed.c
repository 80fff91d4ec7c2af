#include "policy/local_speed.h"

#include <string.h>

#include "policy/breach.h"

#define MEDIAN 0.5
#define MEDIAN_SAMPLES_MIN 3

/* One hiccup is not a slow disk: it takes two slow batches in a row. */
static void judge(struct local_speed *speed, struct speed_track *track)
{
    double quantile = track->local.count >= WINDOW_SAMPLES_MIN ? TAIL_QUANTILE : MEDIAN;
    uint64_t local = histogram_quantile(&track->local, quantile);
    uint64_t remote = histogram_quantile(&track->remote, quantile);
    bool slow = local > max_u64(LOCAL_SLOW_FLOOR, LOCAL_SLOW_FACTOR * remote);

    if (slow && track->was_slow) {
        speed->slow_latency = local;
        speed->age = 0;
    }
    memset(track, 0, sizeof(*track));
    track->was_slow = slow;
}

void local_speed_feed(struct local_speed *speed, const struct traffic *traffic)
{
    speed->age += traffic->elapsed;
    for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
        struct speed_track *track = &speed->classes[kind];

        if (!traffic->local[kind].count)
            continue;
        histogram_add(&track->local, &traffic->local[kind]);
        histogram_add(&track->remote, &traffic->remote[kind]);
        if (track->local.count >= MEDIAN_SAMPLES_MIN)
            judge(speed, track);
    }
    /* A disk that takes seconds also takes that long to give the next batch. */
    if (speed->age > LOCAL_SLOW_HOLD + MEDIAN_SAMPLES_MIN * speed->slow_latency)
        speed->slow_latency = 0;
}
