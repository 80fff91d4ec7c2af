/* Hands the engine the mirror that the disks describe, and a disk that turns up later. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-id128.h>

#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

/* The kernel holds a killed daemon's disk until its last I/O has ended. */
#define HELD_GRACE (5 * SEC)
#define HELD_RETRY (100 * MSEC)

struct look {
    struct job job;
    struct mirror_manager *manager;
    bool for_disk; /* the engine has the mirror, and lacks only that */
    struct mirror_site site;
    struct survey survey;
    uint64_t rebuilt_size; /* see pairing_make_store() */
};

static void end(void *context)
{
    struct look *look = context;
    struct mirror_manager *manager = look->manager;

    free(look->survey.past.tracking);
    free(look);
    manager_end(manager);
}

static void note_disk_problem(struct mirror_manager *manager, const struct cause *problem)
{
    if (strcmp(problem->text, manager->disk_problem.text) == 0)
        return;
    manager->disk_problem = *problem;
    log_event(LOG_EVENT_ROLLBACK_UNAVAILABLE, manager->name, NULL,
              "The local copy cannot be used, and is looked for every few seconds: %s",
              problem->text);
    manager_announce(manager);
}

static void note_ignored_settings(const struct mirror_manager *manager)
{
    const struct mirror_record *record = &manager->record;

    if (*record->disk && strcmp(manager->site.disk, record->disk) != 0)
        log_event(LOG_EVENT_NOTE, manager->name, NULL,
                  "The mirror stays on %s, whatever `mirror =` says, until `mirror retire` ends it "
                  "or `mirror init` replaces it",
                  record->disk);
    if (strcmp(manager->site.metadata, record->metadata) != 0)
        log_event(LOG_EVENT_NOTE, manager->name, NULL,
                  "The metadata stays in %s; `metadata =` applies from the next `mirror init`",
                  site_metadata_path(&manager->site, record->metadata));
}

static bool awaits_release(struct mirror_manager *manager)
{
    uint64_t now = loop_now(manager->control);

    if (!manager->held_until)
        manager->held_until = now + HELD_GRACE;
    if (now >= manager->held_until)
        return false;
    loop_timer_by(manager->control, &manager->look_timer, now + HELD_RETRY);
    return true;
}

/* Whoever has had the disk is taken to have written to it, unless the count says otherwise. */
static enum outside_writes outside_writes(const struct look *look)
{
    enum outside_writes counted = look->survey.past.local_writes;

    return counted == OUTSIDE_WRITES_UNKNOWN && look->manager->disk_was_taken ? OUTSIDE_WRITES_SOME
                                                                              : counted;
}

/*
 * A paused device needs this disk and no other. What holds the disk is then the last daemon's
 * stalled I/O, and a question for the operator would leave the device hanging.
 */
static bool is_awaited(struct mirror_manager *manager, const struct metadata *metadata)
{
    return metadata->complete == SIDE_BIT(SIDE_LOCAL) &&
           manager_device_use(manager) != DEVICE_ABSENT;
}

static void open_mirror(struct look *look)
{
    struct mirror_manager *manager = look->manager;
    struct survey *survey = &look->survey;
    struct cause cause;

    if (!survey->disk && survey->disk_problem.error == -EBUSY) {
        if (awaits_release(manager))
            return;
        manager->disk_was_taken = !is_awaited(manager, &survey->metadata);
    }
    memcpy(manager->disk_held_in, survey->metadata.boot, sizeof(manager->disk_held_in));
    survey->past.device_waits = manager_device_use(manager) != DEVICE_ABSENT;
    if (mirror_open(manager->volume, survey->disk ? disk_copy(survey->disk) : NULL, survey->store,
                    &survey->metadata, &survey->past, &cause) < 0) {
        manager_refuse(manager, &cause);
        return;
    }
    manager->disk = survey->disk;
    manager->store = survey->store;
    survey->disk = NULL;
    survey->store = NULL;
    manager_set_state(manager, MANAGER_MIRRORED);
    ownership_judge(manager);
    note_ignored_settings(manager);
    if (!manager->disk)
        note_disk_problem(manager, &survey->disk_problem);
}

static bool is_of_pair(const struct mirror_manager *manager, const struct survey *survey)
{
    const struct mirror_record *record = &survey->record;

    if (manager->state == MANAGER_PAIRING)
        return true;
    if (survey->refusal.error == -EPROTONOSUPPORT)
        return false;
    if (record_has_mirror(record) && pair_is_named_by(record->disk_id))
        return true;
    /* A disk's mirror that is on record is judged against the label as any other. */
    return !survey->store && pairing_is_due(manager);
}

static void follow_survey(struct look *look)
{
    struct mirror_manager *manager = look->manager;
    struct survey *survey = &look->survey;

    manager->record = survey->record;
    if (is_of_pair(manager, survey)) {
        pairing_follow_survey(manager, survey, look->rebuilt_size);
        return;
    }
    if (survey->refusal.error || ownership_check_survey(manager, survey, &survey->refusal) < 0) {
        manager_refuse(manager, &survey->refusal);
        return;
    }
    /* Nothing waits for this: the next start would draw the same conclusions. */
    if (survey->record_changed)
        manager_save(manager);
    manager_require_size(manager);
    if (survey->store) {
        open_mirror(look);
        return;
    }
    manager_set_state(manager, MANAGER_UNMIRRORED);
    ownership_judge(manager);
}

static void attach_disk(struct look *look)
{
    struct mirror_manager *manager = look->manager;
    struct survey *survey = &look->survey;

    if (!survey->disk || mirror_attach_local(manager->volume, disk_copy(survey->disk),
                                             outside_writes(look), &survey->disk_problem) < 0) {
        note_disk_problem(manager, &survey->disk_problem);
        return;
    }
    manager->disk = survey->disk;
    survey->disk = NULL;
    manager->disk_problem = (struct cause){0};
    if (strcmp(manager->record.disk, survey->record.disk) != 0) {
        memcpy(manager->record.disk, survey->record.disk, sizeof(manager->record.disk));
        manager_save(manager);
    }
    log_event(LOG_EVENT_NOTE, manager->name, NULL, "The local disk is back at %s",
              manager->record.disk);
    manager_announce(manager);
}

static void look_work(struct job *job)
{
    struct look *look = container_of(job, struct look, job);
    struct survey *survey = &look->survey;

    if (look->for_disk)
        survey_disk(&look->site, &survey->record, &survey->disk, &survey->disk_problem);
    else
        survey_mirror(&look->site, survey);
    if (look->rebuilt_size)
        pairing_make_store(&look->site, look->rebuilt_size, survey);
    if (survey->disk)
        survey->past.local_writes =
            disk_count_writes(survey->disk, look->site.runtime_dir, survey->metadata.boot);
}

static void look_done(struct task *task)
{
    struct look *look = container_of(task, struct look, job.done);
    const struct survey *survey = &look->survey;

    if (!look->manager->stopping && look->for_disk)
        attach_disk(look);
    else if (!look->manager->stopping || look->manager->pairing.chosen)
        follow_survey(look);
    /* Whatever the engine has not taken. */
    if (survey->disk || survey->store)
        manager_release(look->manager, survey->disk, survey->store, end, look);
    else
        end(look);
}

static int map_tracking(struct mirror_host *host, size_t size, void **ret_memory,
                        struct cause *cause)
{
    struct boot_file *file = &container_of(host, struct mirror_manager, host)->tracking;
    struct boot_file old = *file;

    file->memory = NULL;
    if (boot_file_map_new(file, size, cause) < 0) {
        *file = old;
        return cause->error;
    }
    boot_file_unmap(&old);
    *ret_memory = file->memory;
    return 0;
}

static bool remote_is_usable(struct mirror_host *host)
{
    const struct mirror_manager *manager = container_of(host, struct mirror_manager, host);
    struct remote_status status;

    if (manager->on_disk)
        return !manager->views[SIDE_REMOTE].away;
    remote_status(manager->remote, &status);
    return status.usable_paths > 0;
}

static void local_writes_recorded(struct mirror_host *host)
{
    struct mirror_manager *manager = container_of(host, struct mirror_manager, host);

    if (manager->disk)
        disk_forget_outside_writes(manager->disk);
}

static void tick(struct mirror_host *host)
{
    struct mirror_manager *manager = container_of(host, struct mirror_manager, host);

    if (manager->disk)
        disk_update_count(manager->disk);
    ownership_tell_label(manager); /* not every change of the record has an event */
    if (manager->record.moving)
        manager_announce(manager);
}

void manager_host_mirror(struct mirror_manager *manager, const char *directory)
{
    sd_id128_t boot = SD_ID128_NULL;
    struct cause cause;

    /* The fence file has needed the boot ID and the directory already. */
    (void)sd_id128_get_boot(&boot);
    (void)boot_file_path(manager->site.tracking, manager->site.runtime_dir, basename(directory),
                         TRACKING_SUFFIX, &cause);
    memcpy(manager->tracking.path, manager->site.tracking, sizeof(manager->tracking.path));
    manager->host =
        (struct mirror_host){map_tracking, remote_is_usable, local_writes_recorded, tick, {0}};
    memcpy(manager->host.boot, boot.bytes, sizeof(manager->host.boot));
    mirror_set_host(manager->volume, &manager->host);
}

bool manager_has_cause_to_look(const struct mirror_manager *manager)
{
    return manager->state == MANAGER_SURVEYING || manager->state == MANAGER_REFUSED ||
           (manager->state == MANAGER_MIRRORED && !manager->disk && !manager_has_pair(manager));
}

void manager_look(struct mirror_manager *manager)
{
    struct look *look = calloc(1, sizeof(*look));

    manager_begin(manager, ACTIVITY_LOOKING);
    if (!manager->saver)
        manager->saver = saver_create(manager->control, manager->site.record);
    if (!look || !manager->saver) {
        free(look);
        if (manager->pairing.chosen)
            call_fail(manager->command, "out of memory");
        manager->pairing.chosen = 0;
        manager_end(manager);
        return;
    }
    look->manager = manager;
    look->for_disk = manager->state == MANAGER_MIRRORED;
    look->rebuilt_size = pairing_rebuild_size(manager);
    look->site = manager->site;
    look->survey.record = manager->record;
    memcpy(look->survey.metadata.boot, manager->disk_held_in, sizeof(manager->disk_held_in));
    loop_offload(manager->control, &look->job, look_work, look_done);
}
