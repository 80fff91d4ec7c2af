#include "policy/histogram.h"

#define SUB_BUCKETS (1U << HISTOGRAM_SUB_BITS)

static uint64_t middle_of(unsigned bucket)
{
    unsigned shift;

    if (bucket < SUB_BUCKETS)
        return bucket;
    shift = bucket / SUB_BUCKETS - 1;
    return ((uint64_t)(bucket - shift * SUB_BUCKETS) << shift) + ((UINT64_C(1) << shift) >> 1);
}

void live_histogram_collect(const struct live_histogram *live, struct histogram *total)
{
    total->sum += atomic_load_explicit(&live->sum, memory_order_relaxed);
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        uint64_t count = atomic_load_explicit(&live->buckets[i], memory_order_relaxed);

        total->buckets[i] += count;
        total->count += count;
    }
}

void histogram_add(struct histogram *total, const struct histogram *part)
{
    total->count += part->count;
    total->sum += part->sum;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        total->buckets[i] += part->buckets[i];
}

void histogram_subtract(struct histogram *total, const struct histogram *part)
{
    total->count -= part->count;
    total->sum -= part->sum;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        total->buckets[i] -= part->buckets[i];
}

uint64_t histogram_count_between(const struct histogram *histogram, uint64_t least,
                                 uint64_t latency)
{
    unsigned end = histogram_bucket(latency);
    uint64_t count = 0;

    for (unsigned i = histogram_bucket(least); i < end; i++)
        count += histogram->buckets[i];
    return count;
}

uint64_t histogram_quantile(const struct histogram *histogram, double quantile)
{
    double rank = quantile * (double)histogram->count;
    uint64_t needed = (uint64_t)rank;
    uint64_t seen = 0;

    needed += needed == 0 || (double)needed < rank;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->buckets[i];
        if (seen >= needed)
            return middle_of(i);
    }
    return 0;
}
