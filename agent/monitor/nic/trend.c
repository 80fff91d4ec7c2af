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

static bool describe_storm(const struct trend_step *step, char *text, size_t size)
{
    const struct nic_counter *frames = leader(&step->growth, NIC_PAUSE_FRAMES);
    const struct nic_counter *paused = leader(&step->growth, NIC_PAUSE_TIME);
    double seconds = (double)step->elapsed / SEC;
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

static bool watch_storm(struct nic_trend *trend, const char *name, const struct trend_step *step,
                        struct cause *ret_storm)
{
    const struct nic_counter *stalls = leader(&step->growth, NIC_PAUSE_STORMS);
    char what[160];

    trend->storm_time =
        describe_storm(step, what, sizeof(what)) ? trend->storm_time + step->elapsed : 0;
    if (stalls && stalls->value)
        snprintf(what, sizeof(what), "stalled while pausing the switch (%s)", stalls->name);
    else if (trend->storm_time < STORM_TIME)
        return false;
    if (trend->read_at < trend->quiet_until)
        return false;
    trend->quiet_until = trend->read_at + STORM_REPEAT;
    cause_set(ret_storm, -EBUSY,
              "Pause storm: %s %s, which delays every path through it. Check that PFC is on for "
              "the RoCE priority only and that the switch marks ECN before it pauses; 'nvpathctl "
              "doctor' checks this host's side.",
              name, what);
    return true;
}

bool nic_trend_add(struct nic_trend *trend, const char *name, const struct nic_counters *counters,
                   uint64_t now, struct cause *ret_storm)
{
    struct trend_step *step = NULL;

    if (trend->read_at && now > trend->read_at) {
        step = &trend->steps[trend->step_count++ % TREND_STEPS];
        step->elapsed = now - trend->read_at;
        nic_growth(&trend->latest, counters, &step->growth);
    }
    trend->latest = *counters;
    trend->read_at = now;
    return step && watch_storm(trend, name, step, ret_storm);
}

/* Returns the time covered. */
static uint64_t sum_steps(const struct nic_trend *trend, struct nic_counters *ret_total)
{
    uint64_t kept = min_u64(trend->step_count, TREND_STEPS);
    uint64_t span = 0;

    ret_total->count = 0;
    for (uint64_t age = 1; age <= kept && span < TREND_SPAN; age++) {
        const struct trend_step *step = &trend->steps[(trend->step_count - age) % TREND_STEPS];

        span += step->elapsed;
        for (unsigned i = 0; i < step->growth.count; i++) {
            const struct nic_counter *part = &step->growth.items[i];
            const struct nic_counter *sum = nic_find(ret_total, part->name);

            if (sum)
                ret_total->items[sum - ret_total->items].value += part->value;
            else if (ret_total->count < NIC_COUNTERS_MAX)
                ret_total->items[ret_total->count++] = *part;
        }
    }
    return span;
}

bool nic_trend_describe(const struct nic_trend *trend, const char *name, char *text, size_t size)
{
    struct nic_counters total;
    uint64_t span = sum_steps(trend, &total);
    char grown[ARRAY_SIZE(mentions) * 96] = "";
    char still[ARRAY_SIZE(mentions) * 24] = "";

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
    snprintf(text, size, "%s in %" PRIu64 " s: %s%s%s", name, max_u64((span + SEC / 2) / SEC, 1),
             grown, *grown && *still ? ", " : "", still);
    return true;
}
