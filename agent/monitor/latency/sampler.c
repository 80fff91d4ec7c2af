#include "agent/monitor/latency/sampler.h"

#define INTERVAL SEC
#define INTERVAL_MIN (50 * MSEC)
#define ROUTINE_BACKLOG (64 * MIB)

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

    volume_stats(sampler->volume, change);
    for (unsigned source = 0; source < LATENCY_SOURCES; source++) {
        for (unsigned kind = 0; kind < IO_CLASSES; kind++) {
            struct histogram *part = &change->latency[source][kind];

            if (!part->count)
                continue;
            histogram_subtract(part, &totals->latency[source][kind]);
            histogram_add(&totals->latency[source][kind], part);
            if (source == LATENCY_APPLICATION)
                sample->traffic.requests += part->count;
        }
    }
    sample->latency = change->latency;
    sample->traffic.remote = change->latency[LATENCY_REMOTE];
    sample->traffic.local = change->latency[LATENCY_LOCAL];
    sample->traffic.bytes = advance(&totals->bytes_read, change->bytes_read) +
                            advance(&totals->bytes_written, change->bytes_written);
}

static void read_remote(struct sampler *sampler, struct sample *sample, uint64_t now)
{
    struct remote_status remote = {.usable_paths = 1};

    if (sampler->remote)
        remote_status(sampler->remote, &remote);
    sample->failovers = advance(&sampler->failovers, remote.failovers);
    if (remote.overdue_since && remote.overdue_since < now)
        sample->facts.remote.overdue_for = now - remote.overdue_since;
    sample->facts.paths_impaired =
        !remote.usable_paths || remote.wholly_fenced ||
        (sampler->paths_impaired && sampler->paths_impaired(sampler->context));
}

static void read_mirror(struct sampler *sampler, struct sample *sample)
{
    struct rollback_facts *facts = &sample->facts;
    struct mirror_status mirror;
    bool comparing;
    bool loaded;

    facts->mirrored = mirror_status(sampler->volume, &mirror);
    if (!facts->mirrored)
        return;
    facts->mirror_is_remote = mirror.paired;
    facts->rolled_back = mirror.rolled_back || mirror.rollback_pending || sampler->rolling_back;
    facts->local_usable = mirror_check_rollback(sampler->volume, &sample->obstacle) == 0;
    facts->remote.faulted =
        advance(&sampler->remote_faults, mirror.remote_faults) || mirror.remote_faulted;

    comparing = mirror.verify.running || (mirror.comparing && mirror.doubt_bytes > ROUTINE_BACKLOG);
    /* A local copy that is meant to lag is always catching up a little: that is its normal load. */
    facts->lags_by_design = sampler->behind && !comparing && !mirror.initialising &&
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
    if (cause && sampler->rollback_failed)
        sampler->rollback_failed(sampler->context, cause);
}

static void roll_back(struct sampler *sampler)
{
    struct cause cause;

    sampler->rolling_back = true;
    if (mirror_rollback(sampler->volume, rollback_done, sampler, &cause) < 0)
        rollback_done(sampler, &cause);
}

static void look(struct timer *timer)
{
    struct sampler *sampler = container_of(timer, struct sampler, timer);
    uint64_t now = loop_now(sampler->control);
    /* Time that this process spent stopped is no evidence against the remote. */
    struct sample sample = {.traffic.elapsed =
                                min_u64(now - sampler->last_look, 2 * interval(sampler))};

    sampler->last_look = now;
    loop_timer_set(sampler->control, timer, now + interval(sampler));
    read_stats(sampler, &sample);
    read_remote(sampler, &sample, now);
    read_mirror(sampler, &sample);
    sample.facts.maintenance = now < sampler->held_until;
    if (sampler->was_rolled_back && !sample.facts.rolled_back)
        rollback_start_afresh(&sampler->policy);
    sampler->was_rolled_back = sample.facts.rolled_back;

    sample.outcome = rollback_step(&sampler->policy, &sample.traffic, &sample.facts, now);
    mirror_yield(sampler->volume, sampler->policy.yielding);
    mirror_note_learning(sampler->volume, sampler->policy.learner.wanted);
    sampler->sampled(sampler->context, &sample);
    if (sample.outcome.decision == DECISION_ROLL_BACK)
        roll_back(sampler);
}

void sampler_start(struct sampler *sampler)
{
    timer_init(&sampler->timer, look);
    sampler->last_look = loop_now(sampler->control);
    loop_timer_set(sampler->control, &sampler->timer, sampler->last_look + interval(sampler));
}

void sampler_stop(struct sampler *sampler)
{
    timer_stop(&sampler->timer);
}

void sampler_maintain(struct sampler *sampler, uint64_t until)
{
    if (until || sampler_held_for(sampler))
        rollback_start_afresh(&sampler->policy);
    sampler->held_until = until;
}

uint64_t sampler_held_for(const struct sampler *sampler)
{
    uint64_t now = loop_now(sampler->control);

    return sampler->held_until > now ? sampler->held_until - now : 0;
}
