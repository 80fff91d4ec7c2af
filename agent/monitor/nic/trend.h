/* The recent past of one port's counters, and what it amounts to. It reads nothing itself. */
#pragma once

#include "agent/monitor/nic/nic.h"
#include "policy/units.h"

#define TREND_SPAN (10 * SEC)
#define TREND_STEPS 10
#define STORM_TIME (3 * SEC)
#define STORM_REPEAT (10 * MINUTE)

/* Starts zeroed. */
struct nic_trend {
    struct nic_counters latest;             /* its time is 0 before the first reading */
    struct nic_counters steps[TREND_STEPS]; /* the growth from each reading to the next */
    uint64_t step_count;
    uint64_t storm_time; /* how long the present storm has lasted */
    uint64_t quiet_until;
};

/* Returns true, with a sentence in `ret_storm`, when a pause storm is due to be announced. */
bool nic_trend_add(struct nic_trend *trend, const char *name, const struct nic_counters *counters,
                   struct cause *ret_storm);
/* A clause such as "mlx5_0/1 in 10 s: 52 ECN marks (...)". False if nothing is known. */
bool nic_trend_describe(const struct nic_trend *trend, const char *name, char *text, size_t size);
