/* The guard's files. None protects data, so one that cannot be read is set aside and begun anew. */
#include <errno.h>
#include <stdlib.h>

#include "agent/monitor/latency/history_file.h"
#include "agent/monitor/latency/internal.h"

#define DECISIONS_VERSION 1
#define SET_ASIDE ".unreadable"
#define MAINTENANCE_SECONDS_MAX (NEVER / SEC / 2)

static const char *const file_names[GUARD_FILES] = {
    [FILE_BASELINE] = "baseline.json",
    [FILE_DECISIONS] = "decisions.json",
    [FILE_HISTORY] = "history.bin",
};

static int read_baseline(struct guard *guard, const char *path, struct cause *cause)
{
    json_object *object;
    int r = file_read_json(path, BASELINE_VERSION, &object, cause);

    if (r < 0)
        return r;
    if (!baseline_from_json(object, &guard->loading.learned, &guard->loading.learner))
        r = cause_set(cause, -EBADMSG, "%s is damaged: a member is missing or invalid", path);
    json_object_put(object);
    return r;
}

static json_object *pack_each(json_object *array)
{
    for (size_t i = 0; i < json_object_array_length(array); i++)
        json_object_array_put_idx(array, i, json_pack(json_object_array_get_idx(array, i)));
    return json_object_get(array);
}

static int read_decisions(struct guard *guard, const char *path, struct cause *cause)
{
    json_object *decisions;
    json_object *object;
    int r = file_read_json(path, DECISIONS_VERSION, &object, cause);

    if (r < 0)
        return r;
    decisions = field_of_type(object, "decisions", json_type_array);
    if (decisions && field_number(object, "maintenance_end", &guard->loading.maintenance_end)) {
        size_t count = json_object_array_length(decisions);

        if (count)
            guard->loading.last_decision =
                json_object_get(get_item(object, "decisions", count - 1));
        guard->loading.decisions = pack_each(decisions);
    } else {
        r = cause_set(cause, -EBADMSG, "%s is damaged: a member is missing or invalid", path);
    }
    json_object_put(object);
    return r;
}

/* Nothing else touches the history before the guard is watching. */
static int read_history(struct guard *guard, const char *path, struct cause *cause)
{
    struct cause why;
    size_t size;
    char *data;
    int r = file_read(path, HISTORY_FILE_MAX, &data, &size, cause);

    if (r < 0)
        return r;
    r = history_decode(data, size, &guard->history, &why);
    free(data);
    return r < 0 ? cause_set(cause, r, "cannot use %s: %s", path, why.text) : 0;
}

static void load_work(struct job *job)
{
    static int (*const readers[GUARD_FILES])(struct guard *, const char *, struct cause *) = {
        [FILE_BASELINE] = read_baseline,
        [FILE_DECISIONS] = read_decisions,
        [FILE_HISTORY] = read_history,
    };
    struct guard *guard = container_of(job, struct guard, loading.job);

    for (unsigned file = 0; file < GUARD_FILES; file++) {
        const char *path = guard->loading.paths[file];
        struct cause *problem = &guard->loading.problems[file];
        char aside[PATH_MAX + sizeof(SET_ASIDE)];
        int r = readers[file](guard, path, problem);

        problem->error = r == -ENOENT ? 0 : r;
        if (!problem->error)
            continue;
        snprintf(aside, sizeof(aside), "%s" SET_ASIDE, path);
        if (rename(path, aside) < 0)
            guard->loading.paths[file][0] = '\0';
    }
}

static void open_saver(struct guard *guard, enum guard_file file)
{
    const struct cause *problem = &guard->loading.problems[file];
    const char *path = guard->loading.paths[file];

    if (*path)
        guard->savers[file] = saver_create(guard->control, path);
    if (problem->error)
        log_event(LOG_EVENT_PROBLEM, guard->name, NULL, "%s. Starting without it; %s",
                  problem->text,
                  *path ? "it is kept with the suffix " SET_ASIDE
                        : "it cannot be moved, so it is left alone and not saved");
}

static void load_done(struct task *task)
{
    struct guard *guard = container_of(task, struct guard, loading.job.done);
    uint64_t end = guard->loading.maintenance_end;
    uint64_t now = wall_seconds();

    for (unsigned file = 0; file < GUARD_FILES; file++)
        open_saver(guard, file);
    rollback_restore(guard->policy, &guard->loading.learned, &guard->loading.learner);
    guard->learning_saved = guard->policy->learner.elapsed;
    if (guard->loading.decisions) {
        json_object_put(guard->decisions);
        guard->decisions = guard->loading.decisions;
    }
    guard_note_decision(guard, guard->loading.last_decision);
    json_object_put(guard->loading.last_decision);
    if (end > now)
        sampler_hold(guard->sampler,
                     loop_now(guard->control) + min_u64(end - now, MAINTENANCE_SECONDS_MAX) * SEC);
    guard_loaded(guard);
}

void guard_load_files(struct guard *guard, const char *directory)
{
    for (unsigned file = 0; file < GUARD_FILES; file++)
        snprintf(guard->loading.paths[file], PATH_MAX, "%s/%s", directory, file_names[file]);
    loop_offload(guard->control, &guard->loading.job, load_work, load_done);
}

void guard_save_baseline(struct guard *guard)
{
    const struct rollback_policy *policy = guard->policy;

    guard->learning_saved = policy->learner.elapsed;
    if (guard->savers[FILE_BASELINE])
        saver_save_json(guard->savers[FILE_BASELINE],
                        baseline_to_json(&policy->learned, &policy->learner), BASELINE_VERSION,
                        NULL, NULL);
}

void guard_save_decisions(struct guard *guard, saved_fn *done)
{
    static const struct cause no_file = {-EIO, "decisions.json cannot be written"};
    uint64_t held = sampler_held_for(guard->sampler);
    json_object *object;

    if (!guard->savers[FILE_DECISIONS]) {
        if (done)
            done(guard, &no_file);
        return;
    }
    object = json_object_new_object();
    field_add_number(object, "maintenance_end", held ? wall_seconds() + held / SEC + 1 : 0);
    json_object_object_add(object, "decisions", json_object_get(guard->decisions));
    saver_save_json(guard->savers[FILE_DECISIONS], object, DECISIONS_VERSION, done, guard);
}

void guard_save_history(struct guard *guard)
{
    size_t size;
    char *data;

    guard->unsaved_time = 0;
    if (!guard->savers[FILE_HISTORY] || history_encode(&guard->history, &data, &size) < 0)
        return;
    saver_save(guard->savers[FILE_HISTORY], data, size, NULL, NULL);
    free(data);
}
