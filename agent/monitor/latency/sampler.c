#include "agent/monitor/latency/sampler.h"

#include <errno.h>
#include <stdlib.h>

#define INTERVAL SEC
#define INTERVAL_MIN (50 * MSEC)
#define ROUTINE_BACKLOG (64 * MIB)

struct sampler {
    struct sampler_params params;
    struct timer timer;
    uint64_t last_look;
    uint64_t held_until;
    uint64_t failovers;
    uint64_t remote_faults;
    bool was_rolled_back;
    bool was_loaded;
    bool rolling_back;
    struct rollback_policy policy;
    struct volume_stats totals;
    struct volume_stats change;
};

static uint64_t interval(const struct sampler *sampler)
{
    return max_u64(min_u64(INTERVAL, sampler->policy.settings.window), INTERVAL_MIN);
}

static uint64_t advance(uint64_t *seen, uint64_t total)
{
    uint64_t change = total > *seen ? total - *seen : 0;

    *seen = total;
    return change;
}

static void read_stats(struct sampler *sampler, struct sample *sample)
{
    struct volume_stats *change = &sampler->change;
    struct volume_stats *totals = &sampler->totals;

    volume_stats(sampler->params.volume, change);
    for (unsigned source = 0; source < LATENCY_SOURCES; source++) {
        for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
            struct histogram *part = &change->latency[source][kind];

            if (!part->count)
                continue;
            histogram_subtract(part, &totals->latency[source][kind]);
            histogram_add(&totals->latency[source][kind], part);
            if (source == LATENCY_APPLICATION)
                sample->requests += part->count;
        }
    }
    change->bytes_read = advance(&totals->bytes_read, change->bytes_read);
    change->bytes_written = advance(&totals->bytes_written, change->bytes_written);
    change->errors = advance(&totals->errors, change->errors);
    sample->stats = change;
}

static void read_remote(struct sampler *sampler, struct sample *sample, uint64_t now)
{
    const struct sampler_events *events = sampler->params.events;
    struct remote_status remote;

    remote_status(sampler->params.remote, &remote);
    sample->failovers = advance(&sampler->failovers, remote.failovers);
    if (remote.overdue_since && remote.overdue_since < now)
        sample->facts.remote.overdue_for = now - remote.overdue_since;
    sample->facts.paths_impaired =
        !remote.usable_paths || remote.wholly_fenced ||
        (events->paths_impaired && events->paths_impaired(sampler->params.context));
}

static void read_mirror(struct sampler *sampler, struct sample *sample)
{
    struct rollback_facts *facts = &sample->facts;
    struct mirror_status mirror;
    bool comparing;
    bool loaded;

    facts->mirrored = mirror_status(sampler->params.volume, &mirror);
    if (!facts->mirrored)
        return;
    facts->rolled_back = mirror.rolled_back || mirror.rollback_pending || sampler->rolling_back;
    facts->local_usable = mirror_check_rollback(sampler->params.volume, &sample->obstacle) == 0;
    facts->remote.faulted =
        advance(&sampler->remote_faults, mirror.remote_faults) || mirror.remote_faulted;

    comparing = mirror.verify.running || (mirror.comparing && mirror.doubt_bytes > ROUTINE_BACKLOG);
    /* A local copy that is meant to lag is always catching up a little: that is its normal load. */
    facts->lags_by_design = sampler->params.behind && !comparing && !mirror.initialising &&
                            mirror.complete & SIDE_BIT(SIDE_REMOTE);
    loaded = comparing ||
             (mirror.copying && (!facts->lags_by_design || mirror.dirty_bytes > ROUTINE_BACKLOG));
    facts->remote.background_load = (loaded || sampler->was_loaded) && !mirror.yielding;
    sampler->was_loaded = loaded;
}

static void rollback_done(void *context, const struct cause *cause)
{
    struct sampler *sampler = context;

    sampler->rolling_back = false;
    if (sampler->params.events->rollback_done)
        sampler->params.events->rollback_done(sampler->params.context, cause);
}

static void roll_back(struct sampler *sampler)
{
    struct cause cause;

    sampler->rolling_back = true;
    if (mirror_rollback(sampler->params.volume, rollback_done, sampler, &cause) < 0)
        rollback_done(sampler, &cause);
}

static void look(struct timer *timer)
{
    struct sampler *sampler = container_of(timer, struct sampler, timer);
    uint64_t now = loop_now(sampler->params.control);
    /* Time that this process spent stopped is no evidence against the remote. */
    struct sample sample = {.elapsed = min_u64(now - sampler->last_look, 2 * interval(sampler))};

    sampler->last_look = now;
    loop_timer_set(sampler->params.control, timer, now + interval(sampler));
    read_stats(sampler, &sample);
    read_remote(sampler, &sample, now);
    read_mirror(sampler, &sample);
    sample.facts.maintenance = now < sampler->held_until;
    if (sampler->was_rolled_back && !sample.facts.rolled_back)
        rollback_start_afresh(&sampler->policy);
    sampler->was_rolled_back = sample.facts.rolled_back;

    sample.traffic = (struct traffic){
        .elapsed = sample.elapsed,
        .remote = sample.stats->latency[LATENCY_REMOTE],
        .local = sample.stats->latency[LATENCY_LOCAL],
        .requests = sample.requests,
        .bytes = sample.stats->bytes_read + sample.stats->bytes_written,
    };
    sample.outcome = rollback_step(&sampler->policy, &sample.traffic, &sample.facts, now);
    mirror_yield(sampler->params.volume, sampler->policy.yielding);
    if (sampler->params.events->sampled)
        sampler->params.events->sampled(sampler->params.context, &sample);
    if (sample.outcome.decision == DECISION_ROLL_BACK)
        roll_back(sampler);
}

int sampler_create(const struct sampler_params *params, struct sampler **ret_sampler)
{
    struct sampler *sampler = calloc(1, sizeof(*sampler));

    if (!sampler)
        return -ENOMEM;
    sampler->params = *params;
    timer_init(&sampler->timer, look);
    rollback_init(&sampler->policy, &params->settings);
    *ret_sampler = sampler;
    return 0;
}

void sampler_start(struct sampler *sampler)
{
    sampler->last_look = loop_now(sampler->params.control);
    loop_timer_set(sampler->params.control, &sampler->timer,
                   sampler->last_look + interval(sampler));
}

void sampler_configure(struct sampler *sampler, const struct rollback_settings *settings,
                       bool behind)
{
    sampler->params.behind = behind;
    rollback_configure(&sampler->policy, settings);
}

void sampler_stop(struct sampler *sampler)
{
    timer_stop(&sampler->timer);
}

void sampler_free(struct sampler *sampler)
{
    if (sampler)
        sampler_stop(sampler);
    free(sampler);
}

struct rollback_policy *sampler_policy(const struct sampler *sampler)
{
    return (struct rollback_policy *)&sampler->policy;
}

void sampler_maintain(struct sampler *sampler, uint64_t until)
{
    if (until || sampler_held_for(sampler))
        rollback_start_afresh(&sampler->policy);
    sampler->held_until = until;
}

uint64_t sampler_held_for(const struct sampler *sampler)
{
    uint64_t now = loop_now(sampler->params.control);

    return sampler->held_until > now ? sampler->held_until - now : 0;
}
