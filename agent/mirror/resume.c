/* Hands the engine the mirror that the disks describe, and a disk that turns up later. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/internal.h"
#include "agent/telemetry/log.h"

/* The kernel holds a killed daemon's disk until its last I/O has ended. */
#define HELD_GRACE (5 * SEC)
#define HELD_RETRY (100 * MSEC)
#define FINGERPRINT_UNKNOWN UINT64_MAX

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

/*
 * Someone else is using the disk, and a crash left no fingerprint to show what they change. One
 * that cannot match makes the engine ask the operator before it copies to or from that disk.
 */
static void presume_changed(struct metadata *metadata)
{
    if (metadata->fingerprinted & SIDE_BIT(SIDE_LOCAL))
        return;
    metadata->fingerprinted |= SIDE_BIT(SIDE_LOCAL);
    metadata->fingerprints[SIDE_LOCAL] = FINGERPRINT_UNKNOWN;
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
        if (!is_awaited(keeper, &survey->metadata))
            presume_changed(&survey->metadata);
    }
    if (mirror_open(keeper->volume, survey->disk ? disk_copy(survey->disk) : NULL, survey->store,
                    &survey->metadata, &cause) < 0) {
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
    if (!survey->disk ||
        mirror_attach_local(keeper->volume, disk_copy(survey->disk), &survey->disk_problem) < 0) {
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
    if (keeper->state == KEEPER_MIRRORED)
        loop_offload(keeper->control, &look->job, find_disk_work, find_disk_done);
    else
        loop_offload(keeper->control, &look->job, survey_work, survey_done);
}
