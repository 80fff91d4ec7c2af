/* Whether the mirror's disk is slow: enough to be felt, and well beyond the remote. */
#pragma once

#include "policy/traffic.h"

#define LOCAL_SLOW_FLOOR (20 * MSEC)
#define LOCAL_SLOW_FACTOR 2
#define LOCAL_SLOW_HOLD (10 * SEC)

/* Large. All zeroes is a disk against which nothing is known. */
struct local_speed {
    struct speed_track {
        struct histogram local;
        struct histogram remote;
        bool was_slow;
    } classes[IO_CLASSES];
    uint64_t slow_latency; /* 0 unless it is slow */
    uint64_t age;
};

void local_speed_feed(struct local_speed *speed, const struct traffic *traffic);
