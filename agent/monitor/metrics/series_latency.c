#include <inttypes.h>

#include "agent/base/phrase.h"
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

/* 15 ms is here because the shipped alert on write latency turns on it. */
static const uint64_t bounds[] = {
    25 * USEC, 50 * USEC, 100 * USEC, 150 * USEC, 250 * USEC, 500 * USEC, MSEC, 2500 * USEC,
    5 * MSEC,  10 * MSEC, 15 * MSEC,  25 * MSEC,  100 * MSEC, 250 * MSEC, SEC,  10 * SEC,
};

static const double quantiles[] = {0.5, 0.95, 0.99, 0.999};

static void add_bucket(struct page *page, const struct family *family, const char *labels,
                       const char *bound, uint64_t count)
{
    page_sample(page, family, "_bucket", labels_and(labels, "le", bound).text,
                phrase("%" PRIu64, count).text);
}

void series_of_latency(struct page *page, enum latency_scope scope, const char *labels,
                       const struct histogram *total, struct window *window)
{
    const struct family *family = &histograms[scope];
    struct histogram recent;
    int64_t drift;

    for (size_t i = 0; i < ARRAY_SIZE(bounds); i++)
        add_bucket(page, family, labels, phrase("%g", (double)bounds[i] / SEC).text,
                   histogram_count_under(total, bounds[i]));
    add_bucket(page, family, labels, "+Inf", total->count);
    page_sample(page, family, "_sum", labels, phrase("%.15g", (double)total->sum / SEC).text);
    page_sample(page, family, "_count", labels, phrase("%" PRIu64, total->count).text);

    window_recent(window, total, &recent);
    for (size_t i = 0; i < ARRAY_SIZE(quantiles) && recent.count; i++)
        page_real(page, &recents[scope],
                  labels_and(labels, "percentile", phrase("%g", quantiles[i] * 100).text).text,
                  (double)histogram_quantile(&recent, quantiles[i]) / SEC);
    if (window_drift(window, &drift))
        page_real(page, &drifts[scope], labels, (double)drift / SEC);
}
