/* Log-linear latency histograms: 32 buckets an octave, so a quantile is off by under 2%. */
#pragma once

#include <stdatomic.h>

#include "policy/units.h"

#define HISTOGRAM_SUB_BITS 5
#define HISTOGRAM_OCTAVES 38 /* the last bucket takes everything from 2^38 ns, about 275 s */
#define HISTOGRAM_BUCKETS ((HISTOGRAM_OCTAVES - HISTOGRAM_SUB_BITS + 1) << HISTOGRAM_SUB_BITS)

struct histogram {
    uint64_t count;
    uint64_t sum;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* Only ever grows. One thread records; any thread may collect. */
struct live_histogram {
    _Atomic uint64_t sum;
    _Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
};

/* For a counter with one writer: no locked instruction. */
static inline void counter_add(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static inline unsigned histogram_bucket(uint64_t latency)
{
    uint64_t capped = min_u64(latency, (UINT64_C(1) << HISTOGRAM_OCTAVES) - 1);
    unsigned octave = 63 ^ (unsigned)__builtin_clzll(capped | 1U << HISTOGRAM_SUB_BITS);
    unsigned shift = octave - HISTOGRAM_SUB_BITS;

    return (shift << HISTOGRAM_SUB_BITS) + (unsigned)(capped >> shift);
}

static inline void live_histogram_record(struct live_histogram *live, uint64_t latency)
{
    counter_add(&live->sum, latency);
    counter_add(&live->buckets[histogram_bucket(latency)], 1);
}

/* Adds everything recorded so far to `total`. */
void live_histogram_collect(const struct live_histogram *live, struct histogram *total);

void histogram_add(struct histogram *total, const struct histogram *part);
void histogram_subtract(struct histogram *total, const struct histogram *part);
/* How many are from the bucket of `least` up to that of `latency`, leaving the last out. */
uint64_t histogram_count_between(const struct histogram *histogram, uint64_t least,
                                 uint64_t latency);
/* `quantile` is 0 to 1. An empty histogram gives 0. */
uint64_t histogram_quantile(const struct histogram *histogram, double quantile);
