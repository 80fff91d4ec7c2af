/* A service's state machine, from loading to ready. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/daemon/service_private.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"

const char *service_state_name(const struct service *service)
{
    static const char *const names[SERVICE_STATES] = {
        [SERVICE_LOADING] = "loading",     [SERVICE_CONNECTING] = "connecting",
        [SERVICE_WAITING] = "waiting",     [SERVICE_CLAIMING] = "waiting",
        [SERVICE_EXPORTING] = "exporting", [SERVICE_READY] = "ready",
        [SERVICE_FAILED] = "failed",       [SERVICE_STOPPING] = "stopping",
    };
    bool binding =
        service->state == SERVICE_CONNECTING && service->storage->state >= STORAGE_BINDING;

    return binding ? "binding" : names[service->state];
}

bool service_reached(struct service *service, uint64_t moment)
{
    if (loop_now(service_loop(service)) >= moment)
        return true;
    loop_timer_by(service_loop(service), &service->timer, moment);
    return false;
}

void service_poke(struct service *service)
{
    loop_defer(service_loop(service), &service->advance);
}

void service_set_state(struct service *service, enum service_state state)
{
    static const bool legal[SERVICE_STATES][SERVICE_STATES] = {
        [SERVICE_LOADING] = {[SERVICE_CONNECTING] = true},
        [SERVICE_CONNECTING] = {[SERVICE_CLAIMING] = true},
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
    service->work.binding = service->storage->binding;
    service->work.bound = service->storage->bound;
    memcpy(service->work.name, service->config.name, sizeof(service->work.name));
    loop_offload(service_loop(service), &service->work.job, run_work, on_work_done);
}

void service_step_done(struct service *service)
{
    service->pending--;
    service_poke(service);
}

static void await_storage(struct service *service)
{
    const struct binding *binding = &service->storage->binding;

    if (service->storage->state != STORAGE_OPEN)
        return;
    volume_set_limits(service->volume, binding->disk.max_transfer, binding->disk.max_zero > 0);
    latmon_open(service->latmon, binding->directory);
    service_set_state(service, SERVICE_CLAIMING);
}

/*
 * A device that waits is served at once, and its I/O waits for the label instead. Without a path,
 * the mirror may serve a volume that this host has not let go of. Of a pair, the mirror manager
 * judges both labels.
 */
static bool may_go_ahead(const struct service *service)
{
    const struct storage *storage = service->storage;
    const struct bound_label *known = &storage->binding.label;
    bool standby = service->config.manual_start && service->detachment != NOT_DETACHED;
    struct label_status status;

    storage_label_state(storage, &status);
    if (service->has_device || storage_is_owned(storage) || known->paired)
        return true;
    if (known->fresh || known->released || standby || storage->claim_due)
        return false;
    if (status.state == LABEL_ABSENT)
        return !status.busy && !storage->goal.claim;
    return status.state == LABEL_UNKNOWN && storage_label_is_away(storage) &&
           (storage->goal.claim || !known->offset);
}

void service_open_manager(struct service *service)
{
    struct remote_disk disk = service->storage->binding.disk;

    disk.size = storage_data_size(service->storage);
    manager_open(service->manager, service->storage->binding.directory, &disk);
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
    const struct storage *storage = service->storage;
    struct label_status status;

    if (service->has_device)
        return true;
    if (!storage_label_is_away(storage) && storage_is_owned(storage))
        return true;
    if (manager_has_pair(service->manager))
        return local_copy_serves(service->volume) && service->second &&
               storage_is_usable(service->second);
    return storage_label_is_away(storage) && local_copy_serves(service->volume) &&
           storage->goal.claim && !storage->binding.label.released &&
           storage_label_state(storage, &status) < LABEL_UNCLAIMED &&
           status.reservation != RESERVATION_THEIRS;
}

static void await_offer(struct service *service)
{
    uint32_t block_size = service->storage->binding.disk.block_size;
    struct offer offer;
    struct cause cause;

    manager_offer(service->manager, &offer);
    if (offer.block_size < block_size) {
        cause_set(&cause, -EINVAL,
                  "The namespace now has %u-byte blocks, and cannot take the volume's of %u. "
                  "Format it as it was, or give it a new identity; then run 'nvpathctl rebind %s'.",
                  block_size, offer.block_size, service->config.name);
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

static void step_storages(struct service *service)
{
    list_each_safe (struct storage, storage, &service->storages) {
        if (service->state != SERVICE_STOPPING || storage->state == STORAGE_STOPPING)
            storage_step(storage);
        if (storage->state == STORAGE_STOPPED && storage != service->storage &&
            storage != service->second)
            storage_free(storage, true);
    }
}

static void on_advance(struct task *task)
{
    struct service *service = container_of(task, struct service, advance);

    step_storages(service);
    if (service->state == SERVICE_LOADING)
        service_continue_loading(service);
    if (service->state == SERVICE_CONNECTING)
        await_storage(service);
    if (service->state >= SERVICE_CLAIMING && service->state <= SERVICE_READY &&
        !service_tend_owner(service))
        return;
    if (service->state == SERVICE_CLAIMING && may_go_ahead(service)) {
        service_open_manager(service);
        service_set_state(service, SERVICE_WAITING);
    }
    if (service->state >= SERVICE_CONNECTING && service->state <= SERVICE_READY) {
        service_tend_storages(service);
        service_continue_move(service);
    }
    service_continue_growth(service);
    if (service->state == SERVICE_WAITING)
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
    service->work.queue_depth = config->queue_depth;
    service->work.max_io_size = (uint32_t)config->max_io_size;
    task_init(&service->advance, on_advance);
    timer_init_for(&service->timer, &service->advance);
    list_init(&service->storages);
    service->storage = storage_create(service, &config->storage);
    if (!service->storage) {
        volume_config_done(&service->config);
        free(service);
        return -ENOMEM;
    }
    list_append(&site->services, &service->link);
    return 0;
}

void service_configure(struct service *service, const struct volume_config *config)
{
    const struct storage_config *own = service_find_storage(service, config);
    unsigned queue_depth = service->config.queue_depth;
    uint64_t max_io_size = service->config.max_io_size;
    bool write_back = service->config.write_back;

    volume_config_done(&service->config);
    volume_config_copy(config, &service->config);
    service->config.queue_depth = queue_depth;
    service->config.max_io_size = max_io_size;
    service->config.write_back = write_back;
    service_configure_storages(service, own);
    service_follow_move(service);
    if (!service_is_running(service))
        return;
    volume_configure(service->volume, &config->volume);
    manager_configure(service->manager, &service->config);
    latmon_configure(service->latmon, &service->config);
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
    list_each (struct storage, storage, &service->storages)
        if (storage == service->storage || storage->needed)
            storage_claim_again(storage);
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
