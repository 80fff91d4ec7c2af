/*
 * Linked into nvpathd-fake-mlx5, for the metrics that a guest cannot give in a few seconds: every
 * net device has the ethtool statistics of an mlx5 port in a pause storm, and a "minute" lasts two
 * seconds.
 */
#include "agent/monitor/metrics/metrics.h"
#include "agent/runtime/thread.h"

int __real_nic_watch_create(const struct nic_watch_params *params, struct nic_watch **ret_watch);
int __wrap_nic_watch_create(const struct nic_watch_params *params, struct nic_watch **ret_watch);
int __real_metrics_create(struct event_base *base, const struct metrics_source *source,
                          struct metrics **ret_metrics);
int __wrap_metrics_create(struct event_base *base, const struct metrics_source *source,
                          struct metrics **ret_metrics);

static int stormy_statistics(const char *netdev, nic_statistic_fn *each, void *context)
{
    uint64_t milliseconds = monotonic_now() / MSEC;

    (void)netdev;
    each(context, "rx_prio0_pause", 0);
    each(context, "rx_prio3_pause", 5 * milliseconds);
    each(context, "rx_pause_ctrl_phy", 5 * milliseconds);
    each(context, "rx_prio3_pause_duration", 200 * milliseconds);
    each(context, "rx_prio3_pause_transition", milliseconds);
    each(context, "rx_prio3_discards", 0);
    each(context, "tx_pause_storm_error_events", 0);
    return 0;
}

int __wrap_nic_watch_create(const struct nic_watch_params *params, struct nic_watch **ret_watch)
{
    static struct nic_source source;
    struct nic_watch_params changed = *params;

    source = *params->source;
    source.statistics = stormy_statistics;
    changed.source = &source;
    return __real_nic_watch_create(&changed, ret_watch);
}

int __wrap_metrics_create(struct event_base *base, const struct metrics_source *source,
                          struct metrics **ret_metrics)
{
    struct metrics_source changed = *source;

    changed.window_step = SEC;
    return __real_metrics_create(base, &changed, ret_metrics);
}
