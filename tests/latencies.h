/* For making up what the workers would have measured. */
#pragma once

#include "policy/histogram.h"

static inline void histogram_record(struct histogram *histogram, uint64_t latency)
{
    histogram->count++;
    histogram->sum += latency;
    histogram->buckets[histogram_bucket(latency)]++;
}
