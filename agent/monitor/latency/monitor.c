/* The guard's life, and what it does with each sample. */
#include <errno.h>
#include <stdlib.h>

#include "agent/monitor/latency/internal.h"

#define SAVE_INTERVAL (5 * MINUTE)

_Static_assert(HISTORY_SOURCES == LATENCY_SOURCES, "the history keeps every source");

void guard_count(struct guard *guard, enum tally tally, uint64_t amount)
{
    history_current(&guard->history, wall_seconds())->tallies[tally] += amount;
}

/* Returns whether there were more. A total starts again with a new mirror. */
static bool count_up_to(struct guard *guard, enum tally tally, uint64_t total)
{
    uint64_t more = total >= guard->counted[tally] ? total - guard->counted[tally] : total;

    guard->counted[tally] = total;
    guard_count(guard, tally, more);
    return more > 0;
}

void guard_count_incidents(struct guard *guard)
{
    struct volume_incidents incidents;
    struct mirror_status mirror = {0};
    bool demoted;

    volume_incidents(guard->params.volume, &incidents);
    count_up_to(guard, TALLY_ERRORS, incidents.errors.count);
    count_up_to(guard, TALLY_STALLS, incidents.stalls.count);
    mirror_status(guard->params.volume, &mirror);
    count_up_to(guard, TALLY_REMOTE_FAULTS, mirror.remote_faults);
    demoted = count_up_to(guard, TALLY_REMOTE_DEMOTIONS, mirror.demotions[SIDE_REMOTE]);
    demoted |= count_up_to(guard, TALLY_LOCAL_DEMOTIONS, mirror.demotions[SIDE_LOCAL]);
    if (demoted)
        guard_save_history(guard); /* the log keeps them across a crash, so the report must */
}

static void note_load(struct guard *guard, const struct sample *sample)
{
    const struct volume_stats *stats = sample->stats;
    struct histogram all = {0};

    for (unsigned kind = 0; sample->requests && kind < IO_CLASSES; kind++)
        histogram_add(&all, &stats->latency[LATENCY_APPLICATION][kind]);
    guard->load = (struct guard_load){
        .iops = per_second(sample->requests, sample->elapsed),
        .bytes_per_second = per_second(stats->bytes_read + stats->bytes_written, sample->elapsed),
        .p99 = histogram_quantile(&all, TAIL_QUANTILE),
    };
}

static void count_window(struct guard *guard)
{
    enum window_verdict verdict = breach_window(&guard->policy->breach, 0)->verdict;

    if (window_is_breached(verdict))
        guard_count(guard, TALLY_BREACHED_WINDOWS, 1);
    if (window_is_breached(verdict) || (verdict == WINDOW_HEALTHY && guard_has_baseline(guard)))
        guard_count(guard, TALLY_WINDOWS, 1);
}

static void save_progress(struct guard *guard)
{
    guard_save_history(guard);
    if (guard->policy->learner.elapsed != guard->learning_saved)
        guard_save_baseline(guard);
}

static void sampled(void *context, const struct sample *sample)
{
    struct guard *guard = context;
    char text[CAUSE_TEXT_MAX];

    note_load(guard, sample);
    history_feed(&guard->history, sample->stats->latency, sample->elapsed, sample->requests,
                 wall_seconds());
    guard_count(guard, TALLY_FAILOVERS, sample->failovers);
    guard_count_incidents(guard);
    local_speed_feed(&guard->local_speed, &sample->traffic);

    if (sample->outcome.baseline_learned) {
        guard_describe_baseline(guard, text);
        log_event(LOG_EVENT_BASELINE, guard->name, NULL, "Learned the baseline: %s", text);
        guard_save_baseline(guard);
    }
    if (sample->outcome.window_ended) {
        /* What the operator has declared unrepresentative does not count against the remote. */
        if (!sample->facts.maintenance && !sample->facts.rolled_back)
            count_window(guard);
        guard_announce(guard, sample);
    }
    if (guard->policy->learner.elapsed < guard->learning_saved)
        guard_save_baseline(guard); /* or a restart would bring dropped samples back */
    guard->unsaved_time += sample->elapsed;
    if (guard->unsaved_time >= SAVE_INTERVAL)
        save_progress(guard);
}

static bool paths_impaired(void *context)
{
    const struct guard *guard = context;

    return guard->params.paths_impaired && guard->params.paths_impaired(guard->params.context);
}

static void rollback_done(void *context, const struct cause *cause)
{
    struct guard *guard = context;

    if (!cause || guard->stopping)
        return;
    log_event(LOG_EVENT_ROLLBACK_REFUSED, guard->name, NULL, "The rollback did not finish: %s",
              cause->text);
    guard_record(guard, "rollback-failed", cause->text);
}

void guard_configure(struct guard *guard, const struct volume_config *config)
{
    snprintf(guard->name, sizeof(guard->name), "%s", config->name);
    guard->behind = config->volume.behind;
    sampler_configure(guard->sampler, &config->rollback, guard->behind);
}

static void free_guard(struct guard *guard)
{
    sampler_free(guard->sampler);
    json_object_put(guard->decisions);
    free(guard);
}

static void close_next_saver(struct task *task)
{
    struct guard *guard = container_of(task, struct guard, close_step);

    for (unsigned file = 0; file < GUARD_FILES; file++) {
        struct saver *saver = guard->savers[file];

        if (saver) {
            guard->savers[file] = NULL;
            saver_close(saver, task);
            return;
        }
    }
    loop_post(guard->control, guard->closed);
    free_guard(guard);
}

int guard_create(const struct guard_params *params, struct guard **ret_guard)
{
    static const struct sampler_events events = {paths_impaired, sampled, rollback_done};
    struct guard *guard = calloc(1, sizeof(*guard));
    struct sampler_params sampler = {
        .control = params->loops->control,
        .volume = params->volume,
        .remote = params->remote,
        .settings = params->config->rollback,
        .events = &events,
        .context = guard,
    };

    if (!guard)
        return -ENOMEM;
    guard->decisions = json_object_new_array();
    if (!guard->decisions || sampler_create(&sampler, &guard->sampler) < 0) {
        free_guard(guard);
        return -ENOMEM;
    }
    guard->params = *params;
    guard->params.config = NULL;
    guard->control = params->loops->control;
    guard->policy = sampler_policy(guard->sampler);
    task_init(&guard->close_step, close_next_saver);
    guard_configure(guard, params->config);
    *ret_guard = guard;
    return 0;
}

void guard_open(struct guard *guard, const char *directory)
{
    guard->state = GUARD_LOADING;
    guard_load_files(guard, directory);
}

void guard_loaded(struct guard *guard)
{
    guard->state = GUARD_WATCHING;
    if (guard->closed)
        close_next_saver(&guard->close_step);
    else if (!guard->stopping)
        sampler_start(guard->sampler);
}

void guard_stop(struct guard *guard)
{
    guard->stopping = true;
    sampler_stop(guard->sampler);
}

void guard_close(struct guard *guard, struct task *closed)
{
    guard_stop(guard);
    guard->closed = closed;
    if (guard->state == GUARD_WATCHING) {
        guard_count_incidents(guard);
        save_progress(guard);
    }
    if (guard->state != GUARD_LOADING)
        close_next_saver(&guard->close_step);
}

void guard_load(const struct guard *guard, struct guard_load *ret_load)
{
    *ret_load = guard->load;
}
