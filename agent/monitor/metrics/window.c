#include "agent/monitor/metrics/window.h"

#include <string.h>

static bool subtract(const struct histogram *total, const struct window_mark *mark,
                     struct histogram *ret_rest)
{
    ret_rest->count = 0;
    ret_rest->sum = 0;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        ret_rest->buckets[i] = (uint32_t)((uint32_t)total->buckets[i] - mark->buckets[i]);
        ret_rest->count += ret_rest->buckets[i];
    }
    return mark->count + ret_rest->count == total->count;
}

void window_recent(struct window *window, const struct histogram *total,
                   struct histogram *ret_recent)
{
    if (subtract(total, &window->marks[1], ret_recent) &&
        subtract(total, &window->marks[0], ret_recent))
        return;
    /* A bucket has shrunk: the volume or path was replaced by another of the same name. */
    memset(window, 0, sizeof(*window));
    *ret_recent = *total;
}

void window_step(struct window *window, const struct histogram *total)
{
    struct histogram minute;

    window_recent(window, total, &minute);
    window->p99s[2] = window->p99s[1];
    window->p99s[1] = window->p99s[0];
    window->p99s[0] = histogram_quantile(&minute, 0.99);
    window->marks[0] = window->marks[1];
    window->marks[1].count = total->count;
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        window->marks[1].buckets[i] = (uint32_t)total->buckets[i];
}

bool window_drift(const struct window *window, int64_t *ret_drift)
{
    *ret_drift = (int64_t)window->p99s[0] - (int64_t)window->p99s[2];
    return window->p99s[0] && window->p99s[2];
}
