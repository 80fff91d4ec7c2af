/* A service's state machine, from loading to ready. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/path_admin.h"
#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

/* How long paths that have neither connected nor failed may hold the volume back. */
#define PATH_GRACE SEC
#define SAVE_RETRY (5 * SEC)

const char *service_state_name(enum service_state state)
{
    static const char *const names[SERVICE_STATES] = {
        [SERVICE_LOADING] = "loading",   [SERVICE_CONNECTING] = "connecting",
        [SERVICE_BINDING] = "binding",   [SERVICE_WAITING] = "waiting",
        [SERVICE_CLAIMING] = "waiting",  [SERVICE_EXPORTING] = "exporting",
        [SERVICE_READY] = "ready",       [SERVICE_FAILED] = "failed",
        [SERVICE_STOPPING] = "stopping",
    };

    return names[state];
}

void service_poke(struct service *service)
{
    loop_defer(service_loop(service), &service->advance);
}

void service_set_state(struct service *service, enum service_state state)
{
    static const bool legal[SERVICE_STATES][SERVICE_STATES] = {
        [SERVICE_LOADING] = {[SERVICE_CONNECTING] = true},
        [SERVICE_CONNECTING] = {[SERVICE_BINDING] = true},
        [SERVICE_BINDING] = {[SERVICE_CONNECTING] = true, [SERVICE_CLAIMING] = true},
        [SERVICE_CLAIMING] = {[SERVICE_WAITING] = true},
        [SERVICE_WAITING] = {[SERVICE_EXPORTING] = true},
        [SERVICE_EXPORTING] = {[SERVICE_READY] = true},
    };

    assert(legal[service->state][state] || (state >= SERVICE_FAILED && state > service->state));
    service->state = state;
    service_poke(service);
    service->site->changed(service->site);
}

void service_fail(struct service *service, const struct cause *cause)
{
    if (service->state >= SERVICE_FAILED)
        return;
    service->problem = *cause;
    if (cause->error == -ENOTUNIQ)
        cause_set(&service->problem, cause->error,
                  "%.480s If the target shows the right disk, run 'nvpathctl rebind %s --force'.",
                  cause->text, service->config.name);
    service_set_state(service, SERVICE_FAILED);
    log_event(LOG_EVENT_VOLUME_FAILED, service->config.name, NULL,
              "The volume cannot start ('nvpathctl reload' tries again): %s",
              service->problem.text);
}

static void run_work(struct job *job)
{
    struct service *service = container_of(job, struct service, work.job);

    service->work.cause.error = service->work.run(service, &service->work.cause);
}

static void on_work_done(struct task *task)
{
    struct service *service = container_of(task, struct service, work.job.done);

    service_step_done(service);
    service->work.then(service, service->work.cause.error < 0 ? &service->work.cause : NULL);
}

void service_offload(struct service *service, service_work_fn *work, service_then_fn *then)
{
    service->pending++;
    service->work.run = work;
    service->work.then = then;
    service->work.binding = service->binding;
    memcpy(service->work.name, service->config.name, sizeof(service->work.name));
    loop_offload(service_loop(service), &service->work.job, run_work, on_work_done);
}

void service_step_done(struct service *service)
{
    service->pending--;
    service_poke(service);
}

static int claim(struct service *service, const struct namespace_id *id, struct cause *cause)
{
    if (namespace_id_is_empty(id))
        return cause_set(cause, -ENXIO,
                         "The namespace has no UUID, NGUID or EUI-64, so it could not be told from "
                         "another disk. Give it one on the target.");
    list_each (const struct service, other, &service->site->services) {
        if (other != service && other->claimed && namespace_id_matches(&other->binding.disk.id, id))
            return cause_set(cause, -EEXIST,
                             "It is the same namespace as volume %s, and two devices on one disk "
                             "would corrupt it. Remove one of them from the configuration.",
                             other->config.name);
    }
    service->claimed = true;
    service->binding.disk.id = *id;
    return 0;
}

static int adopt_saved(struct service *service, struct cause *cause)
{
    const struct service_job *work = &service->work;
    int error = work->found ? claim(service, &work->binding.disk.id, cause) : 0;

    if (error < 0 || !work->found)
        return error;
    service->binding = work->binding;
    service->bound = true;
    service->device = work->device;
    service->has_device = work->has_device;
    return 0;
}

static int publish_fences(struct service *service, struct cause *cause)
{
    return fence_file_publish(&service->fences, cause);
}

static void on_published(struct service *service, const struct cause *cause)
{
    if (cause)
        service_fail(service, cause);
    else if (service->state == SERVICE_LOADING)
        service_set_state(service, SERVICE_CONNECTING);
}

static void on_locked(struct task *task)
{
    struct service *service = container_of(task, struct service, lock_job.done);

    service->arena_locked = true;
    service_step_done(service);
}

/* This takes about as long as connecting, and a recovered device waits for both. */
static void lock_arena(struct service *service)
{
    service->pending++;
    loop_offload(service_loop(service), &service->lock_job, service_lock_work, on_locked);
}

static void on_loaded(struct service *service, const struct cause *failure)
{
    struct cause cause;

    if (adopt_saved(service, &cause) < 0) {
        service_fail(service, &cause);
    } else if (failure) {
        service_fail(service, failure);
    } else if (service->state == SERVICE_LOADING) {
        service_recall_owner(service);
        lock_arena(service);
        if (service_build_engine(service, &cause) < 0 ||
            (service->bound &&
             path_admin_open(&service->paths, service->binding.directory, &cause) < 0))
            service_fail(service, &cause);
        else
            service_offload(service, publish_fences, on_published);
    }
}

static void open_bound(struct service *service)
{
    const struct binding *binding = &service->binding;
    struct cause cause;

    if (path_admin_open(&service->paths, binding->directory, &cause) < 0) {
        service_fail(service, &cause);
        return;
    }
    service->problem = (struct cause){0};
    volume_set_limits(service->volume, binding->disk.max_transfer, binding->disk.max_zero > 0);
    latmon_open(service->latmon, binding->directory);
    service_open_label(service);
    service_set_state(service, SERVICE_CLAIMING);
}

/*
 * A device that waits is served at once, and its I/O waits for the label instead. Without a path,
 * the mirror may serve a volume that this host has not let go of.
 */
static bool may_go_ahead(const struct service *service, const struct label_status *status)
{
    const struct bound_label *known = &service->binding.label;
    bool standby = service->config.manual_start && service->detachment != NOT_DETACHED;

    if (service->has_device || service_owns_namespace(service))
        return true;
    if (known->fresh || known->released || standby || service->claim_due)
        return false;
    if (status->state == LABEL_ABSENT)
        return !status->busy && !service->goal.claim;
    return status->state == LABEL_UNKNOWN && service_label_is_away(service) &&
           (service->goal.claim || !known->offset);
}

static void await_claim(struct service *service)
{
    struct remote_disk disk = service->binding.disk;
    struct label_status status;

    service_label_state(service, &status);
    if (!may_go_ahead(service, &status))
        return;
    disk.size = service_data_size(service);
    manager_open(service->manager, service->binding.directory, &disk);
    service_set_state(service, SERVICE_WAITING);
}

static void retry_binding(struct service *service, const struct cause *cause)
{
    if (service->problem.error != cause->error)
        log_event(LOG_EVENT_STATE_UNWRITABLE, service->config.name, NULL,
                  "The volume waits until its binding can be saved: %s", cause->text);
    service->problem = *cause;
    service->retry_at = loop_now(service_loop(service)) + SAVE_RETRY;
    service_set_state(service, SERVICE_CONNECTING);
}

static void on_bound(struct service *service, const struct cause *cause)
{
    const struct service_job *work = &service->work;
    int error = cause ? cause->error : 0;

    if (!cause && !work->found) {
        service->binding = work->binding;
        service->bound = true;
        service->binding_unsaved = false;
    }
    if (service->state != SERVICE_BINDING)
        return;
    if (error == -ENOSPC || error == -EDQUOT || error == -EROFS) {
        retry_binding(service, cause);
    } else if (cause) {
        service_fail(service, cause);
    } else if (work->found) {
        log_event(LOG_EVENT_NOTE, service->config.name, NULL,
                  "This disk has been used here before, so its saved state applies.");
        service_stop(service, DEVICE_LEAVE, NULL, NULL);
    } else {
        open_bound(service);
    }
}

static bool same_shape(const struct remote_disk *a, const struct remote_disk *b)
{
    return a->size == b->size && a->max_transfer == b->max_transfer && a->max_zero == b->max_zero &&
           a->max_discard == b->max_discard && a->read_only == b->read_only;
}

/* `shown` is NULL to go by the saved binding. */
static void bind_disk(struct service *service, const struct remote_disk *shown)
{
    struct binding *binding = &service->binding;
    struct remote_disk disk = shown ? *shown : binding->disk;
    struct cause cause;
    bool on_record;

    if (!service->claimed && claim(service, &disk.id, &cause) < 0) {
        service_fail(service, &cause);
        return;
    }
    disk.id = binding->disk.id;
    disk.max_transfer = (uint32_t)min_u64(disk.max_transfer, IO_BUFFER_SIZE);
    disk.max_zero = (uint32_t)min_u64(disk.max_zero, VOLUME_ZERO_MAX);
    disk.max_discard = (uint32_t)min_u64(disk.max_discard, VOLUME_ZERO_MAX);
    on_record = service->bound && service->problem.error == 0 && !binding->known_quiet &&
                same_shape(&disk, &binding->disk) &&
                (service->has_device || !service->binding_unsaved);
    binding->disk = disk;
    binding->known_quiet = false;
    binding->label.fresh |= !service->bound;
    remote_bind(service->remote, &disk);
    service_set_state(service, SERVICE_BINDING);
    if (on_record)
        open_bound(service);
    else
        service_offload(service, service_bind, on_bound);
}

static void await_disk(struct service *service)
{
    struct loop *loop = service_loop(service);
    /* A device that waits for this daemon has its limits already. */
    const struct remote_disk *shown = service->has_device ? NULL : remote_disk(service->remote);
    uint64_t now = loop_now(loop);
    uint64_t due = service->retry_at;

    if (!shown && !service->bound)
        return;
    service->grace_end = min_u64(service->grace_end, now + PATH_GRACE);
    if (!service->has_device && !(shown && path_set_all_tried(&service->paths)))
        due = max_u64(due, service->grace_end);
    if (now < due)
        loop_timer_set(loop, &service->timer, due);
    else
        bind_disk(service, shown);
}

static void update_detachment(struct service *service, enum offer_state offer)
{
    if (service->detachment == NOT_DETACHED || service->config.manual_start)
        return;
    if (offer == OFFER_READY)
        service->detachment = DETACHED_UNTIL_RENEWED;
    else if (service->detachment == DETACHED_UNTIL_RENEWED ||
             (offer != OFFER_PENDING && service->needs_namespace))
        service_attach(service);
}

/* A new device that nothing can serve would hang whoever probes or mounts it. */
static bool can_serve(const struct service *service)
{
    struct label_status status;

    if (service->has_device)
        return true;
    if (!service_label_is_away(service))
        return service_owns_namespace(service);
    return local_copy_serves(service->volume) && service->goal.claim &&
           service_label_state(service, &status) < LABEL_UNCLAIMED &&
           status.reservation != RESERVATION_THEIRS;
}

static void await_offer(struct service *service)
{
    struct offer offer;
    struct cause cause;

    manager_offer(service->manager, &offer);
    if (offer.block_size < service->binding.disk.block_size) {
        cause_set(&cause, -EINVAL,
                  "The namespace now has %u-byte blocks, and cannot take the volume's of %u. "
                  "Format it as it was, or give it a new identity; then run 'nvpathctl rebind %s'.",
                  service->binding.disk.block_size, offer.block_size, service->config.name);
        service_fail(service, &cause);
        return;
    }
    update_detachment(service, offer.state);
    if (offer.state != OFFER_READY || service->detachment != NOT_DETACHED ||
        !service->arena_locked || !can_serve(service))
        return;
    if (service_export(service, &offer, &cause) < 0)
        service_fail(service, &cause);
    else
        service_set_state(service, SERVICE_EXPORTING);
}

static void on_advance(struct task *task)
{
    struct service *service = container_of(task, struct service, advance);

    if (service->state >= SERVICE_CLAIMING && service->state <= SERVICE_READY &&
        !service_tend_owner(service))
        return;
    if (service->state == SERVICE_CONNECTING)
        await_disk(service);
    else if (service->state == SERVICE_CLAIMING)
        await_claim(service);
    else if (service->state == SERVICE_WAITING)
        await_offer(service);
    else if (service->state == SERVICE_STOPPING)
        service_continue_stopping(service);
}

int service_start(struct site *site, const struct volume_config *config, bool detached)
{
    struct service *service = calloc(1, sizeof(*service));

    if (!service)
        return -ENOMEM;
    volume_config_copy(config, &service->config);
    service->site = site;
    service->detachment = detached ? DETACHED_UNTIL_SETTLED : NOT_DETACHED;
    service->grace_end = NEVER;
    memcpy(service->binding.nqn, config->storage.nqn, sizeof(service->binding.nqn));
    service->binding.nsid = config->storage.nsid;
    service->work.queue_depth = config->queue_depth;
    task_init(&service->advance, on_advance);
    timer_init_for(&service->timer, &service->advance);
    list_append(&site->services, &service->link);
    service_offload(service, service_load, on_loaded);
    return 0;
}

void service_configure(struct service *service, const struct volume_config *config)
{
    unsigned queue_depth = service->config.queue_depth;
    bool write_back = service->config.write_back;
    bool no_reservation = service->config.storage.no_reservation;

    volume_config_done(&service->config);
    volume_config_copy(config, &service->config);
    service->config.queue_depth = queue_depth;
    service->config.write_back = write_back;
    service->config.storage.no_reservation = no_reservation;
    if (!service_is_running(service))
        return;
    remote_configure(service->remote, &config->storage.remote);
    label_configure(service->label, config->storage.remote.keep_alive);
    volume_configure(service->volume, &config->volume);
    manager_configure(service->manager, &service->config);
    latmon_configure(service->latmon, &service->config);
    path_set_configure(&service->paths);
}

void service_detach(struct service *service, enum device_fate fate, service_done_fn *done,
                    void *context)
{
    service_set_detachment(service, DETACHED_UNTIL_SETTLED);
    service_stop(service, fate, done, context);
}

void service_rebind(struct service *service, service_done_fn *done, void *context)
{
    if (!service->config.manual_start)
        service_set_detachment(service, NOT_DETACHED);
    service->rebinding = true;
    service_stop(service, DEVICE_REMOVE, done, context);
}

void service_attach(struct service *service)
{
    struct label_status status = {0};

    if (service_is_running(service))
        service_label_state(service, &status);
    if (!status.busy && status.state >= LABEL_UNCLAIMED)
        service->goal.claim = false;
    service->claim_due = service->state >= SERVICE_CLAIMING && !service->goal.claim;
    service_set_detachment(service, NOT_DETACHED);
}

void service_remove(struct service *service, service_done_fn *done, void *context)
{
    service->removed = true;
    service_set_detachment(service,
                           NOT_DETACHED); /* or a new volume of its name would be detached */
    /* While it loads, a device that turns up has not been checked. */
    service_stop(service, service->state == SERVICE_LOADING ? DEVICE_LEAVE : DEVICE_REMOVE, done,
                 context);
}
