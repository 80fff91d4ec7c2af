#include "agent/daemon/reload.h"

#include <stdlib.h>

#include "agent/base/text.h"
#include "agent/config/keys.h"
#include "agent/runtime/log.h"

#define REPORT_SIZE 4096

struct reload {
    struct link link;
    struct daemon *daemon;
    struct call *call;
    struct job job;
    struct config *config;
    struct cause cause;
    unsigned pending;
    bool incomplete;
    char report[REPORT_SIZE];
};

static void begin(struct reload *reload);

#define report(reload, ...) text_append((reload)->report, sizeof((reload)->report), __VA_ARGS__)

static void finish(struct reload *reload)
{
    struct daemon *daemon = reload->daemon;
    bool failed = reload->cause.error < 0 || reload->incomplete;
    const char *outcome = reload->cause.error < 0 ? "The running configuration stays:"
                          : reload->incomplete    ? "Reloaded only in part."
                                                  : "Reloaded.";

    log_event(failed ? LOG_EVENT_PROBLEM : LOG_EVENT_NOTE, NULL, NULL, "%s%s", outcome,
              reload->report);
    daemon_start_missing(daemon);
    if (reload->call && failed)
        call_fail(reload->call, "%s%s", outcome, reload->report);
    else if (reload->call)
        call_succeed(reload->call, NULL, "%s%s", outcome, reload->report);
    list_remove(&reload->link);
    free(reload);
    if (!list_empty(&daemon->reloads))
        begin(container_of(daemon->reloads.next, struct reload, link));
    daemon->site.changed(&daemon->site);
}

static void step_done(struct reload *reload)
{
    if (--reload->pending == 0)
        finish(reload);
}

static void on_stopped(const struct service *service, void *context, const struct cause *cause)
{
    struct reload *reload = context;

    if (cause) {
        reload->incomplete = true;
        report(reload, " A device could not be removed: %s", cause->text);
    } else if (service->kept.error) {
        report(reload, " %s is not released: %s.", service->config.name, service->kept.text);
    }
    step_done(reload);
}

/* Of a volume that has left the configuration, or that now names another namespace. */
static void on_use_known(struct service *service, void *context, const struct cause *cause)
{
    struct reload *reload = context;

    if (cause) {
        reload->incomplete = true;
        report(reload, " Volume %s stays as it was until it is unused and you reload again: %s",
               service->config.name, cause->text);
    } else if (service->state != SERVICE_STOPPING) {
        report(reload, " Removed %s.", service->config.name);
        service_remove(service, on_stopped, reload);
        return;
    }
    step_done(reload);
}

static void change_volume(struct reload *reload, struct service *service,
                          const struct volume_config *config)
{
    bool depth = config->queue_depth != service->config.queue_depth;
    bool size = config->max_io_size != service->config.max_io_size;
    bool cache = config->write_back != service->config.write_back;
    bool reservation = service_find_storage(service, config)->no_reservation !=
                       service->storage->config.no_reservation;

    if (!config->manual_start)
        service_attach(service);
    if (service->state == SERVICE_FAILED ||
        ((depth || size || cache || reservation) && service->state != SERVICE_LOADING &&
         service->state < SERVICE_EXPORTING)) {
        /* Nothing is served, so it can simply start again. */
        reload->pending++;
        service_stop(service, DEVICE_LEAVE, on_stopped, reload);
        return;
    }
    service_configure(service, config);
    if (cache)
        report(reload, " write-cache of %s needs a restart of nvpathd.", config->name);
    if (reservation)
        report(reload, " reservation of %s needs a restart of nvpathd.", config->name);
    if (depth)
        report(reload, " queue-depth of %s needs a restart of nvpathd while the device is unused.",
               config->name);
    if (size)
        report(reload, " max-io-size of %s needs a restart of nvpathd while the device is unused.",
               config->name);
}

static void report_agent_changes(struct reload *reload, const struct agent_config *old,
                                 const struct agent_config *new)
{
    for (const struct config_key *key = config_keys; key->name; key++)
        if (key->section == SECTION_AGENT && key->type != KEY_LISTEN &&
            memcmp((const char *)old + key->offset, (const char *)new + key->offset, key->size) !=
                0)
            report(reload, " %s needs a restart of nvpathd.", key->name);
}

static void apply(struct reload *reload)
{
    struct daemon *daemon = reload->daemon;
    struct cause cause;

    config_free(daemon->config);
    daemon->site.config = daemon->config = reload->config;
    if (metrics_listen(daemon->metrics, &daemon->config->agent.metrics, &cause) < 0) {
        reload->incomplete = true;
        report(reload, " %s", cause.text);
    }
    report_agent_changes(reload, &daemon->started_with, &daemon->config->agent);
    list_each (struct service, service, &daemon->site.services) {
        const struct volume_config *config =
            config_find_volume(daemon->config, service->config.name);

        if (service->state == SERVICE_STOPPING)
            continue;
        if (config && service_find_storage(service, config)) {
            change_volume(reload, service, config);
        } else if (service_check_removable(service, on_use_known, reload) == 0) {
            reload->pending++;
        } else {
            reload->incomplete = true;
            report(reload, " Volume %s stays as it was: out of memory.", service->config.name);
        }
    }
}

static void load_work(struct job *job)
{
    struct reload *reload = container_of(job, struct reload, job);

    reload->cause.error =
        config_load(reload->daemon->options->config_file, &reload->config, &reload->cause);
}

static void on_loaded(struct task *task)
{
    struct reload *reload = container_of(task, struct reload, job.done);

    if (reload->cause.error < 0)
        report(reload, " %s", reload->cause.text);
    else
        apply(reload);
    step_done(reload);
}

static void begin(struct reload *reload)
{
    reload->pending = 1;
    loop_offload(reload->daemon->site.fabric.loops->control, &reload->job, load_work, on_loaded);
}

void reload_request(struct daemon *daemon, struct call *call)
{
    bool idle = list_empty(&daemon->reloads);
    struct reload *reload;

    /* One that has not begun will read the file anyway. */
    if (!call && daemon->reloads.next != daemon->reloads.prev)
        return;
    reload = calloc(1, sizeof(*reload));
    if (!reload) {
        log_event(LOG_EVENT_PROBLEM, NULL, NULL, "Cannot reload: out of memory.");
        if (call)
            call_fail(call, "Cannot reload: out of memory.");
        return;
    }
    reload->daemon = daemon;
    reload->call = call;
    list_append(&daemon->reloads, &reload->link);
    if (idle)
        begin(reload);
}
