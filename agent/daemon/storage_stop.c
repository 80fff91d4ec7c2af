/* Stopping a storage, one step at a time: whether it is released, its label, its paths, its
 * binding. */
#include <errno.h>
#include <stdlib.h>

#include "agent/daemon/storage_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* Within the daemon's own limit for a stop. */
#define FAREWELL_AT_EXIT (15 * SEC)

/* One that the volume has left has no say in where its data is. */
static bool is_in_service(const struct storage *storage)
{
    return storage == storage->service->storage || storage == storage->service->second;
}

/* Returns whether another host may have it; if not, says why. */
static bool may_release(struct storage *storage, const struct label_status *status)
{
    const struct bound_label *known = &storage->binding.label;
    struct cause *why = &storage->kept;

    if (status->state == LABEL_UNCLAIMED && status->record.kind == LABEL_KIND_OWNED)
        cause_set(why, -EBUSY, "it was not stopped cleanly; attach it, and detach it again");
    else if (status->state == LABEL_CLAIMING)
        cause_set(why, -EBUSY, "it was being claimed; attach it, and detach it again");
    else if (status->state == LABEL_UNKNOWN && known->offset && !known->released)
        cause_set(why, -EBUSY, "its label could not be reached");
    else if (status->state >= LABEL_DAMAGED && status->state != LABEL_LOST)
        cause_set(why, -EBUSY, "its label is unreadable");
    else if ((status->state == LABEL_OWNED || status->reservation == RESERVATION_OURS) &&
             is_in_service(storage))
        manager_check_release(storage->service->manager, why);
    return why->error == 0;
}

static void on_release_noted(struct storage *storage, const struct cause *cause)
{
    struct mirror_status mirror;

    /* The next start could otherwise serve the mirror beside another owner. */
    if (cause && mirror_status(storage->service->volume, &mirror)) {
        storage->farewell = LABEL_DRAIN;
        storage->kept = *cause;
    }
}

static void plan_farewell(struct storage *storage)
{
    struct label_status status;

    if (!storage->label || !storage->service->manager || storage->stays_owned)
        return;
    storage_label_state(storage, &status);
    storage->farewell = may_release(storage, &status) ? LABEL_RELEASE : LABEL_DRAIN;
    if (storage->farewell == LABEL_RELEASE && status.state == LABEL_OWNED) {
        storage_follow_label(storage, &status);
        storage->binding.label.released = true;
        storage_offload(storage, storage_save_binding, on_release_noted);
    }
}

static void on_label_stopped(void *context, const struct cause *cause)
{
    struct storage *storage = context;
    bool own = storage == storage->service->storage;
    struct label_status status;

    if (cause && !storage->kept.error)
        storage->kept = *cause;
    if (storage_label_state(storage, &status) == LABEL_LOST)
        storage->kept.error = 0;
    if (storage->kept.error)
        log_event(LOG_EVENT_NOTE, volume_of(storage), NULL, "The %s is not released: %s.",
                  own ? "volume" : phrase("%s copy", storage_name(storage)).text,
                  storage->kept.text);
    else if (storage->farewell == LABEL_RELEASE && status.state == LABEL_OWNED)
        log_event(LOG_EVENT_NOTE, volume_of(storage), NULL, "Released the %s.",
                  own ? "volume" : phrase("%s copy", storage_name(storage)).text);
    /* Unless the release was sent, in which case it may yet land. */
    if (status.state == LABEL_OWNED && status.record.kind == LABEL_KIND_OWNED &&
        storage->binding.label.released) {
        storage->binding.label.released = false;
        storage->binding_unsaved = true;
    }
    storage_step_done(storage);
}

static void stop_label(struct storage *storage)
{
    const struct service *service = storage->service;
    struct remote_status remote;
    uint64_t timeout;

    if (!storage->label)
        return;
    remote_status(storage->remote, &remote);
    /* Long enough for a path that has only just died, and its fences. */
    timeout = label_takeover_time(label_lease_for(storage->config.remote.keep_alive), remote.hold);
    storage->pending++;
    label_stop(storage->label, storage->farewell,
               service->stop_done ? timeout : min_u64(timeout, FAREWELL_AT_EXIT), on_label_stopped,
               storage);
}

static void on_part_closed(struct task *task)
{
    storage_step_done(container_of(task, struct storage, part_closed));
}

/* The task for a part to post once it has closed. One part at a time. */
static struct task *await_part(struct storage *storage)
{
    storage->pending++;
    task_init(&storage->part_closed, on_part_closed);
    return &storage->part_closed;
}

static void stop_paths(struct storage *storage)
{
    if (storage->started)
        path_set_close(&storage->paths, await_part(storage));
    if (storage->remote) {
        storage->pending++;
        remote_stop(storage->remote);
    }
}

static void close_disk(struct storage *storage)
{
    if (storage->disk.removable)
        removable_close(storage->disk.removable, await_part(storage));
    storage->disk.removable = NULL;
}

static void on_quiet_saved(struct storage *storage, const struct cause *cause)
{
    if (cause)
        log_event(LOG_EVENT_STATE_UNWRITABLE, volume_of(storage), NULL,
                  "The clean stop is not on record, so writes may wait a few seconds after a "
                  "reboot: %s",
                  cause->text);
}

static void save_quiet(struct storage *storage)
{
    bool quiet =
        storage->binding.known_quiet || (storage->remote && remote_is_quiet(storage->remote));

    if (!storage->bound || (quiet == storage->binding.known_quiet && !storage->binding_unsaved))
        return;
    storage->binding.known_quiet = quiet;
    storage_offload(storage, storage_save_binding, on_quiet_saved);
}

static int release_binding(struct storage *storage, struct cause *cause)
{
    struct binding *binding = &storage->work.binding;
    const char *state_dir = storage->service->site->state_dir;
    int error = binding_release(state_dir, binding->nqn, binding->nsid, cause);

    /* A disk that has a directory is not new, so no unreadable binding holds it back. */
    if (error == 0 && storage->claimed && !storage->bound)
        error = binding_make_directory(state_dir, binding, cause);
    return error;
}

static void on_released(struct storage *storage, const struct cause *cause)
{
    if (cause)
        storage->stop_problem = *cause;
    else
        log_event(LOG_EVENT_NOTE, volume_of(storage), NULL,
                  "%sThe operator released the volume's binding.", storage_prefix(storage).text);
}

static void save_binding(struct storage *storage)
{
    if (storage->rebinding)
        storage_offload(storage, release_binding, on_released);
    else
        save_quiet(storage);
}

void storage_continue_stopping(struct storage *storage)
{
    static void (*const steps[])(struct storage *) = {plan_farewell, stop_label, stop_paths,
                                                      close_disk, save_binding};

    while (storage->pending == 0) {
        if (storage->stop_steps == ARRAY_SIZE(steps)) {
            storage_set_state(storage, STORAGE_STOPPED);
            return;
        }
        steps[storage->stop_steps++](storage);
    }
}

void storage_stop(struct storage *storage, bool stays_owned)
{
    if (storage->state >= STORAGE_STOPPING)
        return;
    storage->stays_owned = stays_owned;
    if (storage->disk.removable)
        timer_stop(&storage->disk.timer);
    storage_set_state(storage, STORAGE_STOPPING);
}

void storage_free(struct storage *storage, bool idle)
{
    list_remove(&storage->link);
    if (idle) {
        remote_free(storage->remote);
        label_free(storage->label);
        boot_file_unmap(&storage->owner_file);
        fence_file_close(&storage->fences);
    }
    storage_config_done(&storage->config);
    free(storage);
}
