#include "agent/monitor/metrics/series.h"

static const struct family histograms[] = {
    [SCOPE_VOLUME] = {"nvpath_volume_latency_seconds", "Latency of the application's requests."},
    [SCOPE_COPY] = {"nvpath_copy_latency_seconds", "Latency of one copy, retries included."},
    [SCOPE_PATH] = {"nvpath_path_latency_seconds", "Latency of the commands a path answered."},
};

static const struct family recents[] = {
    [SCOPE_VOLUME] = {"nvpath_volume_recent_latency_seconds",
                      "Percentiles of the application's latency in the last 30 to 60 seconds."},
    [SCOPE_COPY] = {"nvpath_copy_recent_latency_seconds",
                    "Percentiles of a copy's latency in the last 30 to 60 seconds."},
    [SCOPE_PATH] = {"nvpath_path_recent_latency_seconds",
                    "Percentiles of a path's latency in the last 30 to 60 seconds."},
};

static const struct family drifts[] = {
    [SCOPE_VOLUME] = {"nvpath_volume_p99_drift_seconds",
                      "The application's p99 in the last minute less that of the minute before."},
    [SCOPE_COPY] = {"nvpath_copy_p99_drift_seconds",
                    "A copy's p99 in the last minute less that of the minute before."},
    [SCOPE_PATH] = {"nvpath_path_p99_drift_seconds",
                    "A path's p99 in the last minute less that of the minute before."},
};

#define LABEL(name, value) "," name "=\"" value "\""

/* 15 ms is here because the shipped alert on write latency turns on it. */
static const struct {
    uint64_t latency;
    const char *label;
} bounds[] = {
    {25 * USEC, LABEL("le", "2.5e-05")},
    {50 * USEC, LABEL("le", "5e-05")},
    {100 * USEC, LABEL("le", "0.0001")},
    {150 * USEC, LABEL("le", "0.00015")},
    {250 * USEC, LABEL("le", "0.00025")},
    {500 * USEC, LABEL("le", "0.0005")},
    {MSEC, LABEL("le", "0.001")},
    {2500 * USEC, LABEL("le", "0.0025")},
    {5 * MSEC, LABEL("le", "0.005")},
    {10 * MSEC, LABEL("le", "0.01")},
    {15 * MSEC, LABEL("le", "0.015")},
    {25 * MSEC, LABEL("le", "0.025")},
    {100 * MSEC, LABEL("le", "0.1")},
    {250 * MSEC, LABEL("le", "0.25")},
    {SEC, LABEL("le", "1")},
    {10 * SEC, LABEL("le", "10")},
};

static const struct {
    double quantile;
    const char *label;
} percentiles[] = {
    {0.5, LABEL("percentile", "50")},
    {0.95, LABEL("percentile", "95")},
    {0.99, LABEL("percentile", "99")},
    {0.999, LABEL("percentile", "99.9")},
};

void series_of_latency(struct page *page, enum latency_scope scope, const char *labels,
                       const struct histogram *total, struct window *window)
{
    const struct family *family = &histograms[scope];
    struct histogram recent;
    uint64_t under = 0;
    int64_t drift;

    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++) {
        under += histogram_count_between(total, i ? bounds[i - 1].latency : 0, bounds[i].latency);
        page_count_part(page, family, "_bucket", labels, bounds[i].label, under);
    }
    page_count_part(page, family, "_bucket", labels, LABEL("le", "+Inf"), total->count);
    page_real_part(page, family, "_sum", labels, "", (double)total->sum / SEC);
    page_count_part(page, family, "_count", labels, "", total->count);

    window_recent(window, total, &recent);
    for (size_t i = 0; i < ARRAY_SIZE(percentiles) && recent.count; i++)
        page_real_part(page, &recents[scope], "", labels, percentiles[i].label,
                       (double)histogram_quantile(&recent, percentiles[i].quantile) / SEC);
    if (window_drift(window, &drift))
        page_real(page, &drifts[scope], labels, (double)drift / SEC);
}
