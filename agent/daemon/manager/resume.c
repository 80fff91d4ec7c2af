/* Hands the engine the mirror that the disks describe, and a disk that turns up later. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-id128.h>

#include "agent/daemon/manager/internal.h"
#include "agent/runtime/boot_file.h"
#include "agent/runtime/log.h"

/* The kernel holds a killed daemon's disk until its last I/O has ended. */
#define HELD_GRACE (5 * SEC)
#define HELD_RETRY (100 * MSEC)

struct look {
    struct job job;
    struct keeper *keeper;
    struct mirror_site site;
    struct survey survey;
};

static void end(void *context)
{
    struct look *look = context;
    struct keeper *keeper = look->keeper;

    free(look->survey.past.tracking);
    free(look);
    keeper_end(keeper);
}

static void discard(struct look *look)
{
    keeper_release(look->keeper, look->survey.disk, look->survey.store, end, look);
}

static void note_disk_problem(struct keeper *keeper, const struct cause *problem)
{
    if (strcmp(problem->text, keeper->disk_problem.text) == 0)
        return;
    keeper->disk_problem = *problem;
    log_event(LOG_EVENT_ROLLBACK_UNAVAILABLE, keeper->name, NULL,
              "The local copy cannot be used, and is looked for every few seconds: %s",
              problem->text);
    keeper_announce(keeper);
}

static void note_ignored_settings(const struct keeper *keeper)
{
    const struct mirror_record *record = &keeper->record;

    if (*record->disk && strcmp(keeper->site.disk, record->disk) != 0)
        log_event(LOG_EVENT_NOTE, keeper->name, NULL,
                  "The mirror stays on %s, whatever `mirror =` says, until `mirror retire` ends it "
                  "or `mirror init` replaces it",
                  record->disk);
    if (strcmp(keeper->site.metadata, record->metadata) != 0)
        log_event(LOG_EVENT_NOTE, keeper->name, NULL,
                  "The metadata stays in %s; `metadata =` applies from the next `mirror init`",
                  site_metadata_path(&keeper->site, record->metadata));
}

static bool awaits_release(struct keeper *keeper)
{
    uint64_t now = loop_now(keeper->control);

    if (!keeper->held_until)
        keeper->held_until = now + HELD_GRACE;
    if (now >= keeper->held_until)
        return false;
    loop_timer_by(keeper->control, &keeper->look_timer, now + HELD_RETRY);
    return true;
}

/* Blocks. */
static void count_writes(struct look *look)
{
    struct survey *survey = &look->survey;

    if (survey->disk)
        survey->past.local_writes =
            disk_count_writes(survey->disk, look->site.runtime_dir, survey->metadata.boot);
}

/* Whoever has had the disk is taken to have written to it, unless the count says otherwise. */
static enum outside_writes outside_writes(const struct look *look)
{
    enum outside_writes counted = look->survey.past.local_writes;

    return counted == OUTSIDE_WRITES_UNKNOWN && look->keeper->disk_was_taken ? OUTSIDE_WRITES_SOME
                                                                             : counted;
}

/*
 * A paused device needs this disk and no other. What holds the disk is then the last daemon's
 * stalled I/O, and a question for the operator would leave the device hanging.
 */
static bool is_awaited(struct keeper *keeper, const struct metadata *metadata)
{
    return metadata->complete == SIDE_BIT(SIDE_LOCAL) && keeper_device_use(keeper) != DEVICE_ABSENT;
}

static void open_mirror(struct look *look)
{
    struct keeper *keeper = look->keeper;
    struct survey *survey = &look->survey;
    struct cause cause;

    if (!survey->disk && survey->disk_problem.error == -EBUSY) {
        if (awaits_release(keeper)) {
            discard(look);
            return;
        }
        keeper->disk_was_taken = !is_awaited(keeper, &survey->metadata);
    }
    memcpy(keeper->disk_held_in, survey->metadata.boot, sizeof(keeper->disk_held_in));
    survey->past.device_waits = keeper_device_use(keeper) != DEVICE_ABSENT;
    if (mirror_open(keeper->volume, survey->disk ? disk_copy(survey->disk) : NULL, survey->store,
                    &survey->metadata, &survey->past, &cause) < 0) {
        keeper_refuse(keeper, &cause);
        discard(look);
        return;
    }
    keeper->disk = survey->disk;
    keeper->store = survey->store;
    keeper_set_state(keeper, KEEPER_MIRRORED);
    note_ignored_settings(keeper);
    if (!keeper->disk)
        note_disk_problem(keeper, &survey->disk_problem);
    end(look);
}

static void survey_work(struct job *job)
{
    struct look *look = container_of(job, struct look, job);

    survey_mirror(&look->site, &look->survey);
    count_writes(look);
}

static void survey_done(struct task *task)
{
    struct look *look = container_of(task, struct look, job.done);
    struct keeper *keeper = look->keeper;
    struct survey *survey = &look->survey;

    if (keeper->stopping) {
        discard(look);
        return;
    }
    keeper->record = survey->record;
    if (survey->refusal.error) {
        keeper_refuse(keeper, &survey->refusal);
        end(look);
        return;
    }
    /* Nothing waits for this: the next start would draw the same conclusions. */
    if (survey->record_changed)
        keeper_save(keeper);
    keeper_require_size(keeper);
    if (survey->store) {
        open_mirror(look);
        return;
    }
    keeper_set_state(keeper, KEEPER_UNMIRRORED);
    end(look);
}

static void find_disk_work(struct job *job)
{
    struct look *look = container_of(job, struct look, job);
    struct survey *survey = &look->survey;

    survey_disk(&look->site, &survey->record, &survey->disk, &survey->disk_problem);
    count_writes(look);
}

static void find_disk_done(struct task *task)
{
    struct look *look = container_of(task, struct look, job.done);
    struct keeper *keeper = look->keeper;
    struct survey *survey = &look->survey;

    if (keeper->stopping) {
        discard(look);
        return;
    }
    if (!survey->disk || mirror_attach_local(keeper->volume, disk_copy(survey->disk),
                                             outside_writes(look), &survey->disk_problem) < 0) {
        note_disk_problem(keeper, &survey->disk_problem);
        discard(look);
        return;
    }
    keeper->disk = survey->disk;
    keeper->disk_problem = (struct cause){0};
    if (strcmp(keeper->record.disk, survey->record.disk) != 0) {
        memcpy(keeper->record.disk, survey->record.disk, sizeof(keeper->record.disk));
        keeper_save(keeper);
    }
    log_event(LOG_EVENT_NOTE, keeper->name, NULL, "The local disk is back at %s",
              keeper->record.disk);
    keeper_announce(keeper);
    end(look);
}

static int map_tracking(struct mirror_host *host, size_t size, void **ret_memory,
                        struct cause *cause)
{
    struct tracking_file *file = &container_of(host, struct keeper, host)->tracking;
    int error = tracking_file_map(file, size, cause);

    if (!error)
        *ret_memory = file->memory;
    return error;
}

static bool remote_is_usable(struct mirror_host *host)
{
    struct remote_status status;

    remote_status(container_of(host, struct keeper, host)->remote, &status);
    return status.usable_paths > 0;
}

static void local_writes_recorded(struct mirror_host *host)
{
    struct keeper *keeper = container_of(host, struct keeper, host);

    if (keeper->disk)
        disk_forget_outside_writes(keeper->disk);
}

static void tick(struct mirror_host *host)
{
    struct keeper *keeper = container_of(host, struct keeper, host);

    if (keeper->disk)
        disk_update_count(keeper->disk);
}

void keeper_host_mirror(struct keeper *keeper, const char *directory)
{
    sd_id128_t boot = SD_ID128_NULL;
    struct cause cause;

    /* The fence file has needed the boot ID and the directory already. */
    (void)sd_id128_get_boot(&boot);
    (void)boot_file_path(keeper->site.tracking, keeper->site.runtime_dir, basename(directory),
                         ".mirror", &cause);
    memcpy(keeper->tracking.path, keeper->site.tracking, sizeof(keeper->tracking.path));
    keeper->host =
        (struct mirror_host){map_tracking, remote_is_usable, local_writes_recorded, tick, {0}};
    memcpy(keeper->host.boot, boot.bytes, sizeof(keeper->host.boot));
    mirror_set_host(keeper->volume, &keeper->host);
}

bool keeper_has_cause_to_look(const struct keeper *keeper)
{
    return keeper->state == KEEPER_SURVEYING || keeper->state == KEEPER_REFUSED ||
           (keeper->state == KEEPER_MIRRORED && !keeper->disk);
}

void keeper_look(struct keeper *keeper)
{
    struct look *look = calloc(1, sizeof(*look));

    keeper_begin(keeper, ACTIVITY_LOOKING);
    if (!keeper->saver)
        keeper->saver = saver_create(keeper->control, keeper->site.record);
    if (!look || !keeper->saver) {
        free(look);
        keeper_end(keeper);
        return;
    }
    look->keeper = keeper;
    look->site = keeper->site;
    look->survey.record = keeper->record;
    memcpy(look->survey.metadata.boot, keeper->disk_held_in, sizeof(keeper->disk_held_in));
    if (keeper->state == KEEPER_MIRRORED)
        loop_offload(keeper->control, &look->job, find_disk_work, find_disk_done);
    else
        loop_offload(keeper->control, &look->job, survey_work, survey_done);
}
