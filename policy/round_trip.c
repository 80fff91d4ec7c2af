#include "policy/round_trip.h"

#include <stdlib.h>
#include <string.h>

static int compare_times(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

void round_trips_record(struct round_trips *trips, uint64_t time)
{
    struct round_trip *recent = &trips->recent;
    uint64_t sorted[ROUND_TRIPS_KEPT];
    size_t count;

    trips->samples[trips->count++ % ROUND_TRIPS_KEPT] = max_u64(time, 1);
    count = min_u64(trips->count, ROUND_TRIPS_KEPT);
    memcpy(sorted, trips->samples, sizeof(sorted));
    qsort(sorted, count, sizeof(*sorted), compare_times);
    recent->median = sorted[(count - 1) / 2];
    recent->high = sorted[count > 1 ? count - 2 : 0];
    if (count == ROUND_TRIPS_KEPT && (!recent->usual || recent->high < recent->usual))
        recent->usual = recent->high;
}

bool round_trip_explains(struct round_trip trip, uint64_t latency, uint64_t baseline)
{
    uint64_t rise = latency - min_u64(baseline, latency);
    uint64_t own_rise = trip.usual ? trip.high - trip.usual : 0;

    return 2 * (trip.usual ? trip.median : trip.high) >= latency ||
           (own_rise && 2 * own_rise >= rise);
}
