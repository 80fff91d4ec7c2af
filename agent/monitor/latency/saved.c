/* The latency monitor's files. None protects data, so one that cannot be read is set aside and
 * begun anew. */
#include <errno.h>
#include <stdlib.h>

#include "agent/monitor/latency/history_file.h"
#include "agent/monitor/latency/internal.h"

#define DECISIONS_VERSION 1
#define MAINTENANCE_SECONDS_MAX (NEVER / SEC / 2)

static bool decode_baseline(json_object *object, void *into)
{
    struct latency_monitor *latmon = into;

    return baseline_from_json(object, &latmon->loading.learned, &latmon->loading.learner);
}

static bool decode_decisions(json_object *object, void *into)
{
    struct latency_monitor *latmon = into;
    size_t count = get_count(object, "decisions");

    if (!field_of_type(object, "decisions", json_type_array) ||
        !field_number(object, "maintenance_end", &latmon->loading.maintenance_end))
        return false;
    /* An empty array has no such item. */
    latmon->loading.last_rollback = summarise_rollback(get_item(object, "decisions", count - 1));
    for (size_t i = 0; i < count; i++)
        json_object_array_add(latmon->decisions, json_pack(get_item(object, "decisions", i)));
    return true;
}

static int read_history(struct latency_monitor *latmon, const char *path, struct cause *cause)
{
    size_t size;
    char *data;
    int r = file_read(path, HISTORY_FILE_MAX, &data, &size, cause);

    if (r < 0)
        return r;
    r = history_decode(data, size, &latmon->history, cause);
    free(data);
    return r < 0 ? cause_set(cause, r, "cannot use %s: %s", path, cause->text) : 0;
}

static const struct {
    const char *name;
    int version;
    json_decode_fn *decode; /* NULL for the history */
} files[LATMON_FILES] = {
    [FILE_BASELINE] = {"baseline.json", BASELINE_VERSION, decode_baseline},
    [FILE_DECISIONS] = {"decisions.json", DECISIONS_VERSION, decode_decisions},
    [FILE_HISTORY] = {"history.bin", HISTORY_VERSION, NULL},
};

/* Nothing else touches the history and the decisions before the latency monitor is watching. */
static void load_work(struct job *job)
{
    struct latency_monitor *latmon = container_of(job, struct latency_monitor, loading.job);

    for (unsigned file = 0; file < LATMON_FILES; file++) {
        const char *path = latmon->loading.paths[file];
        struct cause *problem = &latmon->loading.problems[file];
        struct cause ignored;
        int r = files[file].decode ? file_decode_json(path, files[file].version, files[file].decode,
                                                      latmon, problem)
                                   : read_history(latmon, path, problem);

        problem->error = r == -ENOENT ? 0 : r;
        if (problem->error && file_set_aside(path, &ignored) < 0)
            latmon->loading.paths[file][0] = '\0';
    }
}

static void open_saver(struct latency_monitor *latmon, enum latmon_file file)
{
    const struct cause *problem = &latmon->loading.problems[file];
    const char *path = latmon->loading.paths[file];

    if (*path)
        latmon->savers[file] = saver_create(latmon->control, path);
    if (problem->error)
        log_event(LOG_EVENT_PROBLEM, latmon->name, NULL, "%s. Starting without it; %s",
                  problem->text,
                  *path ? "it is kept with the suffix " SET_ASIDE_SUFFIX
                        : "it cannot be moved, so it is left alone and not saved");
}

static void load_done(struct task *task)
{
    struct latency_monitor *latmon = container_of(task, struct latency_monitor, loading.job.done);
    uint64_t end = latmon->loading.maintenance_end;
    uint64_t now = wall_seconds();

    for (unsigned file = 0; file < LATMON_FILES; file++)
        open_saver(latmon, file);
    rollback_restore(latmon->policy, &latmon->loading.learned, &latmon->loading.learner);
    latmon->learning_saved = latmon->policy->learner.elapsed;
    latmon->last_rollback = latmon->loading.last_rollback;
    if (end > now)
        sampler_maintain(&latmon->sampler, loop_now(latmon->control) +
                                               min_u64(end - now, MAINTENANCE_SECONDS_MAX) * SEC);
    latmon_loaded(latmon);
}

void latmon_open(struct latency_monitor *latmon, const char *directory)
{
    latmon->state = LATMON_LOADING;
    for (unsigned file = 0; file < LATMON_FILES; file++)
        snprintf(latmon->loading.paths[file], PATH_MAX, "%s/%s", directory, files[file].name);
    loop_offload(latmon->control, &latmon->loading.job, load_work, load_done);
}

void latmon_save_baseline(struct latency_monitor *latmon)
{
    const struct rollback_policy *policy = latmon->policy;

    latmon->learning_saved = policy->learner.elapsed;
    if (latmon->savers[FILE_BASELINE])
        saver_save_json(latmon->savers[FILE_BASELINE],
                        baseline_to_json(&policy->learned, &policy->learner), BASELINE_VERSION,
                        NULL, NULL);
}

void latmon_save_decisions(struct latency_monitor *latmon, saved_fn *done)
{
    static const struct cause no_file = {-EIO, "decisions.json cannot be written"};
    uint64_t held = sampler_held_for(&latmon->sampler);
    json_object *object;

    if (!latmon->savers[FILE_DECISIONS]) {
        if (done)
            done(latmon, &no_file);
        return;
    }
    object = json_object_new_object();
    field_add_number(object, "maintenance_end", held ? wall_seconds() + held / SEC + 1 : 0);
    json_object_object_add(object, "decisions", json_object_get(latmon->decisions));
    saver_save_json(latmon->savers[FILE_DECISIONS], object, DECISIONS_VERSION, done, latmon);
}

void latmon_save_history(struct latency_monitor *latmon)
{
    size_t size;
    char *data;

    latmon->unsaved_time = 0;
    if (latmon->savers[FILE_HISTORY] && history_encode(&latmon->history, &data, &size) == 0)
        saver_save(latmon->savers[FILE_HISTORY], data, size, NULL, NULL);
}
