/* The keeper's life, and taking turns between its activities. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/block/store_file.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

#define LOOK_INTERVAL (3 * SEC)
#define ADMISSION_TIMEOUT (15 * SEC)

void keeper_announce(struct keeper *keeper)
{
    if (!keeper->stopping)
        loop_defer(keeper->control, &keeper->announce);
}

static void announce(struct task *task)
{
    struct keeper *keeper = container_of(task, struct keeper, announce);

    keeper->events->changed(keeper->context);
}

void keeper_set_state(struct keeper *keeper, enum keeper_state state)
{
    keeper->state = state;
    keeper->served = false;
    if (state != KEEPER_REFUSED)
        keeper->refusal = (struct cause){0};
    if (state != KEEPER_MIRRORED)
        keeper->disk_problem = (struct cause){0};
    keeper_announce(keeper);
}

void keeper_refuse(struct keeper *keeper, const struct cause *why)
{
    struct cause refusal;

    cause_set(&refusal, why->error,
              "%.340s. Either copy may be stale, so neither is served or changed. Restore the "
              "file, or name the good copy with `nvpathctl mirror accept %s local|remote`",
              why->text, keeper->name);
    if (strcmp(refusal.text, keeper->refusal.text) != 0)
        log_event(LOG_EVENT_VOLUME_FAILED, keeper->name, NULL, "%s", refusal.text);
    keeper->refusal = refusal;
    keeper_set_state(keeper, KEEPER_REFUSED);
}

enum device_use keeper_device_use(const struct keeper *keeper)
{
    return keeper->stopping ? DEVICE_IN_USE : keeper->events->device_use(keeper->context);
}

void keeper_require_size(struct keeper *keeper)
{
    if (keeper->record.size <= keeper->remote_disk.size || keeper->stopping)
        return;
    keeper->remote_disk.size = keeper->record.size;
    remote_bind(keeper->remote, &keeper->remote_disk);
}

static void plan_look(struct keeper *keeper)
{
    if (!keeper->stopping && (keeper->record_unsaved || keeper_has_cause_to_look(keeper)))
        loop_timer_by(keeper->control, &keeper->look_timer,
                      loop_now(keeper->control) + LOOK_INTERVAL);
}

static void saved(void *context, const struct cause *cause)
{
    struct keeper *keeper = context;

    keeper->record_unsaved = cause != NULL;
    plan_look(keeper);
}

void keeper_save(struct keeper *keeper)
{
    saver_save_json(keeper->saver, record_to_json(&keeper->record), RECORD_VERSION, saved, keeper);
}

void keeper_mark_retired(struct keeper *keeper)
{
    keeper->record.state = RECORD_RETIRED;
    keeper->record.exported = true;
    tracking_file_unmap(&keeper->tracking);
    (void)unlink(keeper->tracking.path);
    keeper_set_state(keeper, KEEPER_UNMIRRORED);
}

static void look_timer_fired(struct timer *timer)
{
    struct keeper *keeper = container_of(timer, struct keeper, look_timer);

    if (keeper->activity != ACTIVITY_NONE)
        return;
    if (keeper->record_unsaved && keeper->state != KEEPER_REFUSED)
        keeper_save(keeper);
    if (keeper_has_cause_to_look(keeper))
        keeper_look(keeper);
}

void keeper_look_again(struct keeper *keeper)
{
    if (!keeper->stopping && keeper_has_cause_to_look(keeper))
        loop_timer_by(keeper->control, &keeper->look_timer, loop_now(keeper->control));
}

static struct call *take_waiting(struct keeper *keeper)
{
    struct call *call = keeper->waiting.call;

    keeper->waiting.call = NULL;
    timer_stop(&keeper->waiting.deadline);
    return call;
}

static void waited_too_long(struct timer *timer)
{
    struct keeper *keeper = container_of(timer, struct keeper, waiting.deadline);

    if (keeper->state == KEEPER_UNBOUND)
        call_fail(take_waiting(keeper),
                  "no path has reached the namespace yet; `nvpathctl status %s` says why",
                  keeper->name);
    else
        call_fail(take_waiting(keeper),
                  "the mirror's disk or metadata does not answer; see the kernel's log");
}

bool keeper_admit(struct keeper *keeper, struct call *call, keeper_handler_fn *handler)
{
    if (keeper->stopping) {
        call_fail(call, "the volume is stopping");
    } else if (keeper->activity > ACTIVITY_LOOKING || keeper->waiting.call) {
        call_fail(call, "another mirror command is under way; try again when it has ended");
    } else if (keeper->activity == ACTIVITY_LOOKING || keeper->state <= KEEPER_SURVEYING) {
        keeper->waiting.call = call;
        keeper->waiting.handler = handler;
        loop_timer_set(keeper->control, &keeper->waiting.deadline,
                       loop_now(keeper->control) + ADMISSION_TIMEOUT);
    } else {
        return true;
    }
    return false;
}

void keeper_begin(struct keeper *keeper, enum keeper_activity activity)
{
    keeper->activity = activity;
    if (activity == ACTIVITY_ADOPTING)
        keeper_announce(keeper);
}

static void release_work(struct job *job)
{
    struct keeper *keeper = container_of(job, struct keeper, release.job);

    if (keeper->release.disk)
        disk_close(keeper->release.disk);
    if (keeper->release.store)
        store_file_close(keeper->release.store);
}

static void release_done(struct task *task)
{
    struct keeper *keeper = container_of(task, struct keeper, release.job.done);

    keeper->release.done(keeper->release.context);
}

void keeper_release(struct keeper *keeper, struct disk *disk, struct store *store,
                    keeper_step_fn *done, void *context)
{
    keeper->release.disk = disk;
    keeper->release.store = store;
    keeper->release.done = done;
    keeper->release.context = context;
    loop_offload(keeper->control, &keeper->release.job, release_work, release_done);
}

static void free_keeper(struct task *task)
{
    struct keeper *keeper = container_of(task, struct keeper, saver_closed);

    loop_post(keeper->control, keeper->closed);
    free(keeper);
}

static void close_saver(void *context)
{
    struct keeper *keeper = context;

    if (keeper->saver)
        saver_close(keeper->saver, &keeper->saver_closed);
    else
        free_keeper(&keeper->saver_closed);
}

static void close_disks(struct keeper *keeper)
{
    if (volume_is_idle(keeper->volume))
        tracking_file_unmap(&keeper->tracking);
    if ((keeper->disk || keeper->store) && volume_is_idle(keeper->volume))
        keeper_release(keeper, keeper->disk, keeper->store, close_saver, keeper);
    else
        close_saver(keeper);
}

void keeper_end(struct keeper *keeper)
{
    if (keeper->activity == ACTIVITY_ADOPTING)
        keeper_announce(keeper);
    keeper->activity = ACTIVITY_NONE;
    if (keeper->closed) {
        close_disks(keeper);
        return;
    }
    plan_look(keeper);
    if (keeper->waiting.call)
        keeper->waiting.handler(keeper, take_waiting(keeper));
}

void keeper_note_exported(struct keeper *keeper)
{
    if (keeper->state != KEEPER_UNMIRRORED || keeper->record.exported || keeper->closed)
        return;
    keeper->record.exported = true;
    keeper_save(keeper);
}

void keeper_volume_event(struct keeper *keeper, enum volume_event event, const char *text)
{
    static const enum log_event logged[] = {
        [VOLUME_READY] = LOG_EVENT_NOTE,
        [VOLUME_DEMOTED] = LOG_EVENT_COPY_DEMOTED,
        [VOLUME_RESYNC_STARTED] = LOG_EVENT_RESYNC,
        [VOLUME_IN_SYNC] = LOG_EVENT_IN_SYNC,
        [VOLUME_ROLLED_BACK] = LOG_EVENT_ROLLBACK,
        [VOLUME_ROLLED_FORWARD] = LOG_EVENT_ROLLFORWARD,
        [VOLUME_COPY_CHANGED] = LOG_EVENT_COPY_CHANGED,
        [VOLUME_LOCAL_FAILING] = LOG_EVENT_ROLLBACK_UNAVAILABLE,
        [VOLUME_METADATA_FAILED] = LOG_EVENT_STATE_UNWRITABLE,
        [VOLUME_IO_FAILED] = LOG_EVENT_IO_ERROR,
        [VOLUME_STALLED] = LOG_EVENT_IO_STALLED,
        [VOLUME_STALL_ENDED] = LOG_EVENT_NOTE,
        [VOLUME_METADATA_REPLACED] = LOG_EVENT_PROBLEM,
        [VOLUME_IN_DOUBT] = LOG_EVENT_IN_DOUBT,
        [VOLUME_DOUBT_SETTLED] = LOG_EVENT_NOTE,
        [VOLUME_RESERVED] = LOG_EVENT_RESERVATION_CONFLICT,
        [VOLUME_MISMATCH] = LOG_EVENT_COPIES_DIFFER,
    };

    log_event(event < ARRAY_SIZE(logged) ? logged[event] : LOG_EVENT_NOTE, keeper->name, NULL, "%s",
              text);
    if (event == VOLUME_READY && keeper->state == KEEPER_MIRRORED)
        keeper->served = true;
    keeper_announce(keeper);
}

void keeper_configure(struct keeper *keeper, const struct volume_config *config)
{
    struct mirror_site *site = &keeper->site;

    snprintf(keeper->name, sizeof(keeper->name), "%s", config->name);
    snprintf(site->disk, sizeof(site->disk), "%s", config->mirror ? config->mirror : "");
    snprintf(site->metadata, sizeof(site->metadata), "%s",
             config->metadata ? config->metadata : "");
    if (keeper->state == KEEPER_UNBOUND)
        return;
    keeper_announce(keeper);
    keeper_look_again(keeper);
}

int keeper_create(const struct keeper_params *params, struct keeper **ret_keeper)
{
    struct keeper *keeper = calloc(1, sizeof(*keeper));

    if (!keeper)
        return -ENOMEM;
    keeper->control = params->loops->control;
    keeper->site.loops = params->loops;
    keeper->site.runtime_dir = params->runtime_dir;
    keeper->volume = params->volume;
    keeper->remote = params->remote;
    keeper->events = params->events;
    keeper->context = params->context;
    timer_init(&keeper->look_timer, look_timer_fired);
    timer_init(&keeper->waiting.deadline, waited_too_long);
    task_init(&keeper->announce, announce);
    task_init(&keeper->saver_closed, free_keeper);
    keeper_configure(keeper, params->config);
    *ret_keeper = keeper;
    return 0;
}

void keeper_open(struct keeper *keeper, const char *directory, const struct remote_disk *disk)
{
    struct mirror_site *site = &keeper->site;

    keeper->remote_disk = *disk;
    site->remote_id = disk->id;
    snprintf(site->record, sizeof(site->record), "%s/" RECORD_FILE, directory);
    snprintf(site->default_metadata, sizeof(site->default_metadata), "%s/" DEFAULT_METADATA_FILE,
             directory);
    keeper_host_mirror(keeper, directory);
    keeper_set_state(keeper, KEEPER_SURVEYING);
    keeper_look(keeper);
}

void keeper_stop(struct keeper *keeper)
{
    keeper->stopping = true;
    timer_stop(&keeper->look_timer);
    loop_cancel(keeper->control, &keeper->announce);
    if (keeper->waiting.call)
        call_fail(take_waiting(keeper), "the volume is stopping");
}

void keeper_close(struct keeper *keeper, struct task *closed)
{
    keeper_stop(keeper);
    keeper->closed = closed;
    if (keeper->activity == ACTIVITY_NONE)
        close_disks(keeper);
}
