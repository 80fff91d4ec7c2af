/* The latency monitor's life, and what it does with each sample. */
#include <errno.h>
#include <stdlib.h>

#include "agent/monitor/latency/internal.h"

#define SAVE_INTERVAL (5 * MINUTE)

_Static_assert(HISTORY_SOURCES == LATENCY_SOURCES, "the history keeps every source");

void latmon_count(struct latency_monitor *latmon, enum tally tally, uint64_t amount)
{
    history_current(&latmon->history, wall_seconds())->tallies[tally] += amount;
}

/* Returns whether there were more. A total starts again with a new mirror. */
static bool count_up_to(struct latency_monitor *latmon, enum tally tally, uint64_t total)
{
    uint64_t more = total >= latmon->counted[tally] ? total - latmon->counted[tally] : total;

    latmon->counted[tally] = total;
    latmon_count(latmon, tally, more);
    return more > 0;
}

void latmon_count_incidents(struct latency_monitor *latmon)
{
    struct volume_incidents incidents;
    struct mirror_status mirror = {0};
    bool demoted;

    volume_incidents(latmon->params.volume, &incidents);
    count_up_to(latmon, TALLY_ERRORS, incidents.errors.count);
    count_up_to(latmon, TALLY_STALLS, incidents.stalls.count);
    mirror_status(latmon->params.volume, &mirror);
    count_up_to(latmon, TALLY_REMOTE_FAULTS, mirror.remote_faults);
    demoted = count_up_to(latmon, TALLY_REMOTE_DEMOTIONS, mirror.demotions[SIDE_REMOTE]);
    demoted |= count_up_to(latmon, TALLY_LOCAL_DEMOTIONS, mirror.demotions[SIDE_LOCAL]);
    if (demoted)
        latmon_save_history(latmon); /* the log keeps them across a crash, so the report must */
}

static void note_load(struct latency_monitor *latmon, const struct sample *sample)
{
    const struct traffic *traffic = &sample->traffic;
    struct histogram all = {0};

    for (unsigned kind = 0; traffic->requests && kind < IO_CLASSES; kind++)
        histogram_add(&all, &sample->latency[LATENCY_APPLICATION][kind]);
    latmon->load = (struct latmon_load){
        .iops = per_second(traffic->requests, traffic->elapsed),
        .bytes_per_second = per_second(traffic->bytes, traffic->elapsed),
        .p99 = histogram_quantile(&all, TAIL_QUANTILE),
    };
}

static void count_window(struct latency_monitor *latmon)
{
    enum window_verdict verdict = breach_verdict(&latmon->policy->breach);

    if (window_is_breached(verdict))
        latmon_count(latmon, TALLY_BREACHED_WINDOWS, 1);
    if (window_is_breached(verdict) || (verdict == WINDOW_HEALTHY && latmon_has_baseline(latmon)))
        latmon_count(latmon, TALLY_WINDOWS, 1);
}

static void save_progress(struct latency_monitor *latmon)
{
    latmon_save_history(latmon);
    if (latmon->policy->learner.elapsed != latmon->learning_saved)
        latmon_save_baseline(latmon);
}

static void sampled(void *context, const struct sample *sample)
{
    struct latency_monitor *latmon = context;

    note_load(latmon, sample);
    history_feed(&latmon->history, sample->latency, sample->traffic.elapsed,
                 sample->traffic.requests, wall_seconds());
    latmon_count(latmon, TALLY_FAILOVERS, sample->failovers);
    latmon_count_incidents(latmon);
    local_speed_feed(&latmon->local_speed, &sample->traffic);

    if (sample->outcome.baseline_learned) {
        log_event(LOG_EVENT_BASELINE, latmon->name, NULL, "Learned the baseline: %s",
                  latmon_describe_baseline(latmon).text);
        latmon_save_baseline(latmon);
    }
    if (sample->outcome.window_ended) {
        /* What the operator has declared unrepresentative does not count against the remote. */
        if (!sample->facts.maintenance && !sample->facts.rolled_back)
            count_window(latmon);
        latmon_announce(latmon, sample);
    }
    if (latmon->policy->learner.elapsed < latmon->learning_saved)
        latmon_save_baseline(latmon); /* or a restart would bring dropped samples back */
    latmon->unsaved_time += sample->traffic.elapsed;
    if (latmon->unsaved_time >= SAVE_INTERVAL)
        save_progress(latmon);
}

static bool paths_impaired(void *context)
{
    const struct latency_monitor *latmon = context;

    return latmon->params.paths_impaired && latmon->params.paths_impaired(latmon->params.context);
}

static void rollback_failed(void *context, const struct cause *cause)
{
    struct latency_monitor *latmon = context;

    if (latmon->stopping)
        return;
    log_event(LOG_EVENT_ROLLBACK_REFUSED, latmon->name, NULL, "The rollback did not finish: %s",
              cause->text);
    latmon_record(latmon, "rollback-failed", cause->text);
}

void latmon_configure(struct latency_monitor *latmon, const struct volume_config *config)
{
    snprintf(latmon->name, sizeof(latmon->name), "%s", config->name);
    latmon->sampler.behind = config->volume.behind;
    rollback_configure(latmon->policy, &config->rollback);
}

static void close_next_saver(struct task *task)
{
    struct latency_monitor *latmon = container_of(task, struct latency_monitor, close_step);

    for (unsigned file = 0; file < LATMON_FILES; file++) {
        struct saver *saver = latmon->savers[file];

        if (saver) {
            latmon->savers[file] = NULL;
            saver_close(saver, task);
            return;
        }
    }
    loop_post(latmon->control, latmon->closed);
    json_object_put(latmon->decisions);
    json_object_put(latmon->last_rollback);
    free(latmon);
}

int latmon_create(const struct latmon_params *params, struct latency_monitor **ret_latmon)
{
    struct latency_monitor *latmon = calloc(1, sizeof(*latmon));

    if (latmon)
        latmon->decisions = json_object_new_array();
    if (!latmon || !latmon->decisions) {
        free(latmon);
        return -ENOMEM;
    }
    latmon->params = *params;
    latmon->params.config = NULL;
    latmon->control = params->loops->control;
    latmon->sampler.control = latmon->control;
    latmon->sampler.volume = params->volume;
    latmon->sampler.remote = params->remote;
    latmon->sampler.sampled = sampled;
    latmon->sampler.paths_impaired = paths_impaired;
    latmon->sampler.rollback_failed = rollback_failed;
    latmon->sampler.context = latmon;
    latmon->policy = &latmon->sampler.policy;
    task_init(&latmon->close_step, close_next_saver);
    latmon_configure(latmon, params->config);
    *ret_latmon = latmon;
    return 0;
}

void latmon_loaded(struct latency_monitor *latmon)
{
    latmon->state = LATMON_WATCHING;
    if (latmon->closed)
        close_next_saver(&latmon->close_step);
    else if (!latmon->stopping)
        sampler_start(&latmon->sampler);
}

void latmon_stop(struct latency_monitor *latmon)
{
    if (latmon->state == LATMON_WATCHING && !latmon->stopping)
        sampler_stop(&latmon->sampler);
    latmon->stopping = true;
}

void latmon_close(struct latency_monitor *latmon, struct task *closed)
{
    latmon_stop(latmon);
    latmon->closed = closed;
    if (latmon->state == LATMON_WATCHING) {
        latmon_count_incidents(latmon);
        save_progress(latmon);
    }
    if (latmon->state != LATMON_LOADING)
        close_next_saver(&latmon->close_step);
}

struct latmon_load latmon_load(const struct latency_monitor *latmon)
{
    return latmon->load;
}
