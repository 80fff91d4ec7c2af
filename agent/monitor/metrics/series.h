/* The metric families, by where their values come from. */
#pragma once

#include <json-c/json.h>

#include "agent/monitor/metrics/page.h"
#include "agent/monitor/metrics/window.h"
#include "agent/monitor/nic/watch.h"

enum latency_scope {
    SCOPE_VOLUME,
    SCOPE_COPY,
    SCOPE_PATH,
};

void series_of_latency(struct page *page, enum latency_scope scope, const char *labels,
                       const struct histogram *total, struct window *window);
/* From `nvpathctl status --json`, so that the two cannot disagree. What is null is left out. */
void series_of_volume_status(struct page *page, const char *labels, json_object *status);
void series_of_path_status(struct page *page, const char *labels, json_object *status);
void series_of_location(struct page *page, const char *labels, const struct nic_location *location);
void series_of_nics(struct page *page, const struct nic_watch *nics);
