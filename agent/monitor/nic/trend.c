#include "agent/monitor/nic/trend.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "agent/base/text.h"

/* What is worth a mention, most telling first. */
static const struct {
    enum nic_kind kind;
    const char *words;
} mentions[] = {
    {NIC_PAUSE_FRAMES, "pause frames"}, {NIC_ECN_MARKS, "ECN marks"}, {NIC_CNPS, "CNPs"},
    {NIC_RETRANSMITS, "retransmits"},   {NIC_DROPS, "drops"},         {NIC_ERRORS, "errors"},
};

/* A priority's counter says more than the whole port's, which includes it. */
static bool says_more(const struct nic_counter *counter, const struct nic_counter *other)
{
    bool specific = counter->priority != NIC_NO_PRIORITY;

    if (counter->value && other->value && specific != (other->priority != NIC_NO_PRIORITY))
        return specific ? counter->value >= other->value / 2 : counter->value / 2 > other->value;
    return counter->value > other->value;
}

/* Counters of one kind overlap, so one stands for all. NULL if there is none of that kind. */
static const struct nic_counter *leader(const struct nic_counters *growth, enum nic_kind kind)
{
    const struct nic_counter *best = NULL;

    for (unsigned i = 0; i < growth->count; i++) {
        const struct nic_counter *counter = &growth->items[i];

        if (counter->kind == kind && (!best || says_more(counter, best)))
            best = counter;
    }
    return best;
}

static bool describe_storm(const struct nic_counters *step, char *text, size_t size)
{
    const struct nic_counter *frames = leader(step, NIC_PAUSE_FRAMES);
    const struct nic_counter *paused = leader(step, NIC_PAUSE_TIME);
    double seconds = (double)step->time / SEC;
    double rate = frames ? (double)frames->value / seconds : 0;
    double share = paused ? (double)paused->value * USEC / SEC / seconds : 0;

    if (frames && rate >= NIC_STORM_FRAMES_PER_SECOND)
        snprintf(text, size, "is %s %.0f pause frames a second (%s)",
                 frames->direction == NIC_RX ? "receiving" : "sending", rate, frames->name);
    else if (paused && share >= 0.5) /* on a slower link, fewer frames stop all traffic */
        snprintf(text, size, "%s %.0f%% of the time (%s)",
                 paused->direction == NIC_RX ? "is paused" : "pauses the switch",
                 share < 1 ? share * 100 : 100, paused->name);
    else
        return false;
    return true;
}

static bool watch_storm(struct nic_trend *trend, const char *name, const struct nic_counters *step,
                        struct cause *ret_storm)
{
    const struct nic_counter *stalls = leader(step, NIC_PAUSE_STORMS);
    char what[160];

    trend->storm_time =
        describe_storm(step, what, sizeof(what)) ? trend->storm_time + step->time : 0;
    if (stalls && stalls->value)
        snprintf(what, sizeof(what), "stalled while pausing the switch (%s)", stalls->name);
    else if (trend->storm_time < STORM_TIME)
        return false;
    if (trend->latest.time < trend->quiet_until)
        return false;
    trend->quiet_until = trend->latest.time + STORM_REPEAT;
    cause_set(ret_storm, -EBUSY,
              "Pause storm: %s %s, which delays every path through it. Check that PFC is on for "
              "the RoCE priority only and that the switch marks ECN before it pauses; 'nvpathctl "
              "doctor' checks this host's side.",
              name, what);
    return true;
}

bool nic_trend_add(struct nic_trend *trend, const char *name, const struct nic_counters *counters,
                   struct cause *ret_storm)
{
    struct nic_counters *step = NULL;

    if (trend->latest.time && counters->time > trend->latest.time) {
        step = &trend->steps[trend->step_count++ % TREND_STEPS];
        nic_growth(&trend->latest, counters, step);
    }
    trend->latest = *counters;
    return step && watch_storm(trend, name, step, ret_storm);
}

static void sum_steps(const struct nic_trend *trend, struct nic_counters *total)
{
    uint64_t kept = min_u64(trend->step_count, TREND_STEPS);

    for (uint64_t age = 1; age <= kept && total->time < TREND_SPAN; age++) {
        const struct nic_counters *step = &trend->steps[(trend->step_count - age) % TREND_STEPS];

        total->time += step->time;
        for (unsigned i = 0; i < step->count; i++) {
            const struct nic_counter *part = &step->items[i];
            const struct nic_counter *sum = nic_find(total, part->name);

            if (sum)
                total->items[sum - total->items].value += part->value;
            else if (total->count < NIC_COUNTERS_MAX)
                total->items[total->count++] = *part;
        }
    }
}

bool nic_trend_describe(const struct nic_trend *trend, const char *name, char *text, size_t size)
{
    struct nic_counters total = {0};
    char grown[ARRAY_SIZE(mentions) * 96] = "";
    char still[ARRAY_SIZE(mentions) * 24] = "";

    sum_steps(trend, &total);
    for (size_t i = 0; i < ARRAY_SIZE(mentions); i++) {
        const struct nic_counter *counter = leader(&total, mentions[i].kind);

        if (counter && counter->value)
            text_append(grown, sizeof(grown), "%s%" PRIu64 " %s (%s)", *grown ? ", " : "",
                        counter->value, mentions[i].words, counter->name);
        else if (counter)
            text_append(still, sizeof(still), "%sno %s", *still ? ", " : "", mentions[i].words);
    }
    if (!*grown && !*still)
        return false;
    snprintf(text, size, "%s in %" PRIu64 " s: %s%s%s", name,
             max_u64((total.time + SEC / 2) / SEC, 1), grown, *grown && *still ? ", " : "", still);
    return true;
}
