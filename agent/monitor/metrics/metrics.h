/* /metrics, at the address that metrics-listen names. Control loop. */
#pragma once

#include "agent/config/config.h"
#include "agent/monitor/metrics/collector.h"

struct metrics;

/* It does not listen yet. */
int metrics_create(struct event_base *base, const struct metrics_source *source,
                   struct metrics **ret_metrics);
/* Takes NULL. */
void metrics_free(struct metrics *metrics);
/*
 * Moves to this address, or stops listening; the present address changes nothing. One that cannot
 * be had raises an alert, and is tried again every few seconds.
 */
int metrics_listen(struct metrics *metrics, const struct listen_config *address,
                   struct cause *cause);
