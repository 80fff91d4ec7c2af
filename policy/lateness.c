#include "policy/lateness.h"

#define SAMPLES_REMEMBERED 1024

static uint64_t top_of(unsigned bucket)
{
    return (((uint64_t)(5 + bucket % 4) << (bucket / 4)) - 4) << LATENESS_UNIT_SHIFT;
}

static void forget_half(struct lateness *lateness)
{
    unsigned total = 0;

    for (unsigned i = 0; i < LATENESS_BUCKETS; i++) {
        lateness->buckets[i] /= 2;
        total += lateness->buckets[i];
    }
    lateness->total = total;
    while (lateness->highest > 0 && lateness->buckets[lateness->highest] == 0)
        lateness->highest--;
}

void lateness_update(struct lateness *lateness)
{
    unsigned above = 0;
    unsigned bucket = lateness->highest;

    lateness->total += lateness->fresh;
    lateness->fresh = 0;
    while (bucket > 0 && (above += lateness->buckets[bucket]) * 100 <= lateness->total)
        bucket--;
    lateness->p99 = top_of(bucket);
    if (lateness->total >= SAMPLES_REMEMBERED)
        forget_half(lateness);
}
