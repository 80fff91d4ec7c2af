/* How long a target takes over commands that need no disk, and what that says of slow I/O. */
#pragma once

#include "policy/units.h"

#include <stdbool.h>

#define ROUND_TRIPS_KEPT 20

/* All zeroes while unknown. */
struct round_trip {
    uint64_t median;
    uint64_t high;  /* the second longest, so that one hiccup says nothing */
    uint64_t usual; /* the lowest that `high` has been; 0 until there are enough samples */
};

/* All zeroes is an empty one. */
struct round_trips {
    uint64_t samples[ROUND_TRIPS_KEPT];
    uint64_t count;
    struct round_trip recent;
};

void round_trips_record(struct round_trips *trips, uint64_t time);
/* Whether it accounts for half of `latency`, or of its rise over `baseline`, which may be 0. */
bool round_trip_explains(struct round_trip trip, uint64_t latency, uint64_t baseline);
