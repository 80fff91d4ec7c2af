/* The recent part of a histogram that only ever grows. It is stepped every half minute. */
#pragma once

#include <stdbool.h>

#include "policy/histogram.h"

/* Starts zeroed. */
struct window {
    /* The totals at the last two steps, older first. Only differences matter, so 32 bits do. */
    struct window_mark {
        uint64_t count;
        uint32_t buckets[HISTOGRAM_BUCKETS];
    } marks[2];
    uint64_t p99s[3]; /* of the minutes that ended at the last three steps, latest first */
};

/* What was recorded in the last half to whole minute. Its `sum` is not filled in. */
void window_recent(struct window *window, const struct histogram *total,
                   struct histogram *ret_recent);
void window_step(struct window *window, const struct histogram *total);
/* The last whole minute's p99 less that of the minute before. False unless both had samples. */
bool window_drift(const struct window *window, int64_t *ret_drift);
