/* The mirror manager's life, and taking turns between its activities. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/block/store_file.h"
#include "agent/daemon/manager/internal.h"
#include "agent/runtime/log.h"

#define LOOK_INTERVAL (3 * SEC)
#define ADMISSION_TIMEOUT (15 * SEC)

void manager_announce(struct mirror_manager *manager)
{
    if (manager->stopping)
        return;
    ownership_tell_label(manager);
    loop_defer(manager->control, manager->changed);
}

void manager_set_state(struct mirror_manager *manager, enum manager_state state)
{
    manager->state = state;
    manager->served = false;
    if (state != MANAGER_REFUSED)
        manager->refusal = (struct cause){0};
    if (state != MANAGER_MIRRORED)
        manager->disk_problem = (struct cause){0};
    manager_announce(manager);
}

void manager_refuse(struct mirror_manager *manager, const struct cause *why)
{
    struct cause refusal = *why;

    if (why->error != -EXDEV) /* a second namespace, whose advice is its own */
        cause_set(&refusal, why->error,
                  "%.340s. Either copy may be stale, so neither is served or changed. Restore the "
                  "file, or name the good copy with `nvpathctl mirror accept %s %s|remote`",
                  why->text, manager->name, manager_side_name(manager, SIDE_LOCAL));
    if (strcmp(refusal.text, manager->refusal.text) != 0)
        log_event(LOG_EVENT_VOLUME_FAILED, manager->name, NULL, "%s", refusal.text);
    manager->refusal = refusal;
    manager_set_state(manager, MANAGER_REFUSED);
}

enum device_use manager_device_use(const struct mirror_manager *manager)
{
    return manager->stopping ? DEVICE_IN_USE : manager->device_use(manager->context);
}

void manager_label(const struct mirror_manager *manager, struct label_status *ret_status)
{
    if (manager->on_disk)
        *ret_status = (struct label_status){.state = LABEL_ABSENT};
    else
        label_status(manager->label, ret_status);
}

void manager_require_size(struct mirror_manager *manager)
{
    struct label_status label;

    /* A namespace that still has its label is large enough. */
    manager_label(manager, &label);
    if (manager->record.size <= manager->remote_disk.size || manager->stopping ||
        manager->on_disk || label.record.kind)
        return;
    manager->remote_disk.size = manager->record.size;
    remote_bind(manager->remote, &manager->remote_disk);
}

static void plan_look(struct mirror_manager *manager)
{
    if (!manager->stopping && (manager->record_unsaved || manager_has_cause_to_look(manager)))
        loop_timer_by(manager->control, &manager->look_timer,
                      loop_now(manager->control) + LOOK_INTERVAL);
}

static void saved(void *context, const struct cause *cause)
{
    struct mirror_manager *manager = context;

    manager->record_unsaved = cause != NULL;
    plan_look(manager);
}

void manager_save(struct mirror_manager *manager)
{
    saver_save_json(manager->saver, record_to_json(&manager->record), RECORD_VERSION, saved,
                    manager);
}

void manager_mark_retired(struct mirror_manager *manager)
{
    manager->record.state = RECORD_RETIRED;
    manager->record.exported = true;
    manager->record.generation =
        max_u64(manager->record.generation, volume_generation(manager->volume));
    manager->record.moving = false;
    manager->pairing.has_copy = false;
    /* The label's note of a pair was the engine's, and is this mirror manager's again. */
    manager->owner.judged &= !pair_is_named_by(manager->record.disk_id);
    mirror_set_pair(manager->volume, NULL);
    move_fail(manager, "its mirror was retired");
    boot_file_unmap(&manager->tracking);
    (void)unlink(manager->tracking.path);
    manager_set_state(manager, MANAGER_UNMIRRORED);
}

static void look_timer_fired(struct timer *timer)
{
    struct mirror_manager *manager = container_of(timer, struct mirror_manager, look_timer);

    if (manager->activity != ACTIVITY_NONE)
        return;
    if (manager->record_unsaved && manager->state != MANAGER_REFUSED)
        manager_save(manager);
    if (manager_has_cause_to_look(manager))
        manager_look(manager);
}

void manager_look_again(struct mirror_manager *manager)
{
    if (!manager->stopping && manager_has_cause_to_look(manager))
        loop_timer_by(manager->control, &manager->look_timer, loop_now(manager->control));
}

bool manager_is_busy(const struct mirror_manager *manager)
{
    struct mirror_status status;

    return manager->activity != ACTIVITY_NONE || manager->waiting.call || manager->move.call ||
           (mirror_status(manager->volume, &status) &&
            (status.copying || status.comparing || status.verify.running));
}

bool manager_has_command(const struct mirror_manager *manager)
{
    return manager->activity > ACTIVITY_LOOKING;
}

static struct call *take_waiting(struct mirror_manager *manager)
{
    struct call *call = manager->waiting.call;

    manager->waiting.call = NULL;
    timer_stop(&manager->waiting.deadline);
    return call;
}

static void waited_too_long(struct timer *timer)
{
    struct mirror_manager *manager = container_of(timer, struct mirror_manager, waiting.deadline);

    if (manager->state == MANAGER_UNBOUND)
        call_fail(take_waiting(manager),
                  "no path has reached the namespace yet; `nvpathctl status %s` says why",
                  manager->name);
    else
        call_fail(take_waiting(manager),
                  "the mirror's disk or metadata does not answer; see the kernel's log");
}

bool manager_admit(struct mirror_manager *manager, struct call *call, manager_handler_fn *handler)
{
    if (manager->stopping) {
        call_fail(call, "the volume is stopping");
    } else if (manager->activity > ACTIVITY_LOOKING || manager->waiting.call) {
        call_fail(call, "another mirror command is under way; try again when it has ended");
    } else if (manager->activity == ACTIVITY_LOOKING || manager->state <= MANAGER_SURVEYING) {
        manager->waiting.call = call;
        manager->waiting.handler = handler;
        loop_timer_set(manager->control, &manager->waiting.deadline,
                       loop_now(manager->control) + ADMISSION_TIMEOUT);
    } else {
        return true;
    }
    return false;
}

void manager_begin(struct mirror_manager *manager, enum manager_activity activity)
{
    manager->activity = activity;
    if (activity == ACTIVITY_ADOPTING)
        manager_announce(manager);
}

static void release_work(struct job *job)
{
    struct mirror_manager *manager = container_of(job, struct mirror_manager, release.job);

    disk_close(manager->release.disk);
    store_file_close(manager->release.store);
    if (manager->move.finished) {
        (void)unlink(manager->site.record);
        (void)unlink(manager->site.default_metadata);
        (void)unlink(manager->site.tracking);
    }
}

static void release_done(struct task *task)
{
    struct mirror_manager *manager = container_of(task, struct mirror_manager, release.job.done);

    manager->release.done(manager->release.context);
}

void manager_release(struct mirror_manager *manager, struct disk *disk, struct store *store,
                     manager_step_fn *done, void *context)
{
    manager->release.disk = disk;
    manager->release.store = store;
    manager->release.done = done;
    manager->release.context = context;
    loop_offload(manager->control, &manager->release.job, release_work, release_done);
}

static void free_manager(struct task *task)
{
    struct mirror_manager *manager = container_of(task, struct mirror_manager, saver_closed);

    loop_post(manager->control, manager->closed);
    free(manager);
}

static void close_saver(void *context)
{
    struct mirror_manager *manager = context;

    if (manager->saver)
        saver_close(manager->saver, &manager->saver_closed);
    else
        free_manager(&manager->saver_closed);
}

static void close_disks(struct mirror_manager *manager)
{
    bool idle = manager->move.finished || volume_is_idle(manager->volume);

    if (idle)
        boot_file_unmap(&manager->tracking);
    if ((manager->disk || manager->store || manager->move.finished) && idle)
        manager_release(manager, manager->disk, manager->store, close_saver, manager);
    else
        close_saver(manager);
}

void manager_end(struct mirror_manager *manager)
{
    if (manager->activity == ACTIVITY_ADOPTING)
        manager_announce(manager);
    manager->activity = ACTIVITY_NONE;
    if (manager->closed) {
        close_disks(manager);
        return;
    }
    plan_look(manager);
    if (!manager->stopping)
        loop_defer(manager->control, manager->changed);
    if (manager->waiting.call)
        manager->waiting.handler(manager, take_waiting(manager));
}

void manager_note_exported(struct mirror_manager *manager)
{
    if (manager->state != MANAGER_UNMIRRORED || manager->record.exported || manager->closed)
        return;
    manager->record.exported = true;
    manager_save(manager);
}

void manager_volume_event(struct mirror_manager *manager, enum volume_event event, const char *text)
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
        [VOLUME_WRITES_LOST] = LOG_EVENT_PROBLEM,
    };

    bool routine =
        event >= ARRAY_SIZE(logged) || (event == VOLUME_ROLLED_BACK && manager->move.busy);

    log_event(routine ? LOG_EVENT_NOTE : logged[event], manager->name, NULL, "%s", text);
    if (event == VOLUME_READY && manager->state == MANAGER_MIRRORED)
        manager->served = true;
    manager_announce(manager);
}

void manager_configure(struct mirror_manager *manager, const struct volume_config *config)
{
    struct mirror_site *site = &manager->site;

    snprintf(manager->name, sizeof(manager->name), "%s", config->name);
    snprintf(site->disk, sizeof(site->disk), "%s", config->mirror ? config->mirror : "");
    snprintf(site->metadata, sizeof(site->metadata), "%s",
             config->metadata ? config->metadata : "");
    manager->no_label = config->no_label;
    if (manager->state == MANAGER_UNBOUND)
        return;
    manager_announce(manager);
    manager_look_again(manager);
}

int manager_create(const struct manager_params *params, struct mirror_manager **ret_manager)
{
    struct mirror_manager *manager = calloc(1, sizeof(*manager));

    if (!manager)
        return -ENOMEM;
    manager->control = params->loops->control;
    manager->site.loops = params->loops;
    manager->site.runtime_dir = params->runtime_dir;
    manager->volume = params->volume;
    manager->remote = params->remote;
    manager->label = params->label;
    manager->changed = params->changed;
    manager->on_disk = params->on_disk;
    manager->device_use = params->device_use;
    manager->grow_device = params->grow_device;
    manager->context = params->context;
    timer_init(&manager->look_timer, look_timer_fired);
    timer_init(&manager->waiting.deadline, waited_too_long);
    ownership_init(manager);
    pairing_init(manager);
    task_init(&manager->saver_closed, free_manager);
    manager_configure(manager, params->config);
    *ret_manager = manager;
    return 0;
}

void manager_open(struct mirror_manager *manager, const char *directory,
                  const struct remote_disk *disk)
{
    struct mirror_site *site = &manager->site;

    manager->remote_disk = *disk;
    site->remote_id = disk->id;
    snprintf(site->record, sizeof(site->record), "%s/" RECORD_FILE, directory);
    snprintf(site->default_metadata, sizeof(site->default_metadata), "%s/" DEFAULT_METADATA_FILE,
             directory);
    manager_host_mirror(manager, directory);
    manager_set_state(manager, MANAGER_SURVEYING);
    manager_look(manager);
}

void manager_stop(struct mirror_manager *manager)
{
    manager->stopping = true;
    timer_stop(&manager->look_timer);
    timer_stop(&manager->owner.timer);
    timer_stop(&manager->pairing.timer);
    move_fail(manager, "the volume is stopping, and carries on after its next start");
    if (manager->waiting.call)
        call_fail(take_waiting(manager), "the volume is stopping");
}

void manager_close(struct mirror_manager *manager, struct task *closed)
{
    manager_stop(manager);
    manager->closed = closed;
    if (manager->activity == ACTIVITY_NONE)
        close_disks(manager);
}
