#include "policy/history.h"

#include <string.h>

#define PERCENT 100

struct period *history_extend(struct history *history, uint64_t wall_time)
{
    struct period *period = &history->periods[history->period_count++ % HISTORY_PERIODS];

    memset(period, 0, sizeof(*period));
    period->started = wall_time;
    return period;
}

struct period *history_current(struct history *history, uint64_t wall_time)
{
    struct period *period;

    if (!history->period_count)
        return history_extend(history, wall_time);
    period = &history->periods[(history->period_count - 1) % HISTORY_PERIODS];
    return period->tallies[TALLY_TIME] < HISTORY_PERIOD ? period
                                                        : history_extend(history, wall_time);
}

unsigned history_length(const struct history *history)
{
    return (unsigned)min_u64(history->period_count, HISTORY_PERIODS);
}

const struct period *history_period(const struct history *history, unsigned index)
{
    uint64_t oldest = history->period_count - history_length(history);

    return &history->periods[(oldest + index) % HISTORY_PERIODS];
}

static void widen(struct source_history *source, uint64_t lowest, uint64_t highest, uint64_t drift)
{
    if (lowest && (!source->lowest_minute || lowest < source->lowest_minute))
        source->lowest_minute = lowest;
    source->highest_minute = max_u64(source->highest_minute, highest);
    source->drift = max_u64(source->drift, drift);
}

static void close_minute(struct history *history, struct period *period)
{
    for (unsigned source = 0; source < HISTORY_SOURCES; source++) {
        const struct histogram *minute = &history->minute[source];
        uint64_t last = history->last_minute_p99[source];
        uint64_t p99 =
            minute->count >= MINUTE_SAMPLES_MIN ? histogram_quantile(minute, TAIL_QUANTILE) : 0;

        widen(&period->sources[source], p99, p99,
              last && p99 > last ? (p99 - last) * PERCENT / last : 0);
        history->last_minute_p99[source] = p99;
    }
    memset(history->minute, 0, sizeof(history->minute));
    history->minute_elapsed = 0;
}

void history_feed(struct history *history,
                  const struct histogram latency[HISTORY_SOURCES][IO_CLASSES], uint64_t elapsed,
                  uint64_t requests, uint64_t wall_time)
{
    struct period *period = history_current(history, wall_time);

    period->tallies[TALLY_TIME] += elapsed;
    period->peak_iops = max_u64(period->peak_iops, per_second(requests, elapsed));
    for (unsigned source = 0; source < HISTORY_SOURCES; source++) {
        struct source_history *kept = &period->sources[source];

        for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
            const struct histogram *part = &latency[source][kind];

            if (!part->count)
                continue;
            histogram_add(io_class_is_write(kind) ? &kept->writes : &kept->reads, part);
            histogram_add(&history->minute[source], part);
        }
    }
    history->minute_elapsed += elapsed;
    if (history->minute_elapsed >= MINUTE)
        close_minute(history, period);
}

void history_tallies(const struct history *history, struct period *ret_total)
{
    struct period *total = memset(ret_total, 0, sizeof(*ret_total));

    for (unsigned index = 0; index < history_length(history); index++) {
        const struct period *period = history_period(history, index);

        if (index == 0)
            total->started = period->started;
        total->peak_iops = max_u64(total->peak_iops, period->peak_iops);
        for (unsigned tally = 0; tally < TALLIES; tally++)
            total->tallies[tally] += period->tallies[tally];
    }
}

void history_total(const struct history *history, struct period *ret_total)
{
    history_tallies(history, ret_total);
    for (unsigned index = 0; index < history_length(history); index++) {
        for (unsigned source = 0; source < HISTORY_SOURCES; source++) {
            const struct source_history *part = &history_period(history, index)->sources[source];
            struct source_history *total = &ret_total->sources[source];

            histogram_add(&total->reads, &part->reads);
            histogram_add(&total->writes, &part->writes);
            widen(total, part->lowest_minute, part->highest_minute, part->drift);
        }
    }
}
