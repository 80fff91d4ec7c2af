#include "agent/daemon/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "agent/config/preflight.h"
#include "agent/daemon/commands.h"
#include "agent/daemon/monitoring.h"
#include "agent/daemon/reload.h"
#include "agent/runtime/directories.h"
#include "agent/runtime/log.h"
#include "agent/runtime/transports.h"
#include "fabric/rdma/rdma.h"

/* Each step of stopping has its own deadline; this is for a hung disk or kernel. */
#define STOP_TIMEOUT (30 * SEC)
/* For jobs that no volume waits for, such as telling udev of a mirror or reading a NIC. */
#define LAST_JOBS_TIMEOUT SEC

static struct loop *control_loop(const struct daemon *daemon)
{
    return daemon->site.fabric.loops->control;
}

struct service *daemon_find_service(const struct daemon *daemon, const char *name)
{
    list_each (struct service, service, &daemon->site.services)
        if (strcmp(service->config.name, name) == 0)
            return service;
    return NULL;
}

json_object *daemon_kernel_devices(const struct storage *storage)
{
    const struct daemon *daemon = container_of(storage->service->site, struct daemon, site);

    return kernel_guard_status(&daemon->kernel_guard, storage);
}

static bool stands_in_the_way(const struct service *service, const struct volume_config *config)
{
    list_each (const struct storage, storage, &service->storages)
        if (same_address(&storage->config, &config->storage))
            return true;
    return strcmp(service->config.name, config->name) == 0;
}

static void start_if_free(struct daemon *daemon, const struct volume_config *config, bool detached)
{
    list_each (struct service, service, &daemon->site.services)
        if (stands_in_the_way(service, config))
            return;
    if (service_start(&daemon->site, config, detached) < 0)
        log_event(LOG_EVENT_VOLUME_FAILED, config->name, NULL,
                  "The volume cannot start: out of memory. 'nvpathctl reload' tries again.");
}

void daemon_start_missing(struct daemon *daemon)
{
    for (size_t i = 0; i < daemon->config->volume_count && !daemon->stopping; i++)
        start_if_free(daemon, &daemon->config->volumes[i], false);
}

static void on_announce(struct task *task)
{
    struct daemon *daemon = container_of(task, struct daemon, announce);
    unsigned counts[SERVICE_STATES] = {0};
    unsigned total = 0;

    list_each (struct service, service, &daemon->site.services) {
        counts[service->state]++;
        total++;
    }
    (void)sd_notifyf(0, "STATUS=%u of %u volumes ready, %u failed", counts[SERVICE_READY], total,
                     counts[SERVICE_FAILED]);
    if (daemon->stopping && total == 0 && list_empty(&daemon->reloads) && !daemon->calls_put_off)
        runtime_quit(daemon->runtime);
}

static void on_site_changed(struct site *site)
{
    struct daemon *daemon = container_of(site, struct daemon, site);

    loop_defer(control_loop(daemon), &daemon->announce);
    kernel_guard_update(&daemon->kernel_guard);
}

static void on_service_stopped(struct site *site, const struct service *service)
{
    struct daemon *daemon = container_of(site, struct daemon, site);
    const struct volume_config *config = config_find_volume(daemon->config, service->config.name);

    if (config && !daemon->stopping)
        start_if_free(daemon, config, service->detachment != NOT_DETACHED);
    /* A reload starts the new volumes itself, once all the old ones have let go of their disks. */
    if (list_empty(&daemon->reloads))
        daemon_start_missing(daemon);
    on_site_changed(site);
}

static void on_stop_deadline(struct timer *timer)
{
    struct daemon *daemon = container_of(timer, struct daemon, stop_deadline);

    list_each (struct service, service, &daemon->site.services)
        log_event(LOG_EVENT_PROBLEM, service->config.name, NULL,
                  "The volume did not stop in time. The next start recovers it as after a crash.");
    control_close(daemon->control);
    log_close();
    _exit(EXIT_FAILURE);
}

static void begin_stopping(struct daemon *daemon)
{
    struct loop *loop = control_loop(daemon);

    if (daemon->stopping)
        return;
    daemon->stopping = true;
    (void)sd_notify(0, "STOPPING=1");
    log_event(LOG_EVENT_NOTE, NULL, NULL, "Stopping.");
    loop_timer_set(loop, &daemon->stop_deadline, loop_now(loop) + STOP_TIMEOUT);
    list_each (struct service, service, &daemon->site.services)
        if (service->state != SERVICE_STOPPING)
            service_stop(service, DEVICE_REMOVE_IF_UNUSED, NULL, NULL);
    on_site_changed(&daemon->site);
}

static void on_signal(evutil_socket_t number, short events, void *context)
{
    struct daemon *daemon = context;

    (void)events;
    if (number != SIGHUP)
        begin_stopping(daemon);
    else if (!daemon->stopping)
        reload_request(daemon, NULL);
}

static int catch_signals(struct daemon *daemon, struct cause *cause)
{
    static const int numbers[ARRAY_SIZE(daemon->signals)] = {SIGTERM, SIGINT, SIGHUP};
    sigset_t caught;

    sigemptyset(&caught);
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
        daemon->signals[i] =
            evsignal_new(runtime_event_base(daemon->runtime), numbers[i], on_signal, daemon);
        if (!daemon->signals[i] || evsignal_add(daemon->signals[i], NULL) < 0)
            return cause_set(cause, -ENOMEM, "Cannot handle signals: out of memory.");
        sigaddset(&caught, numbers[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
    return 0;
}

static void on_watchdog(struct timer *timer)
{
    struct daemon *daemon = container_of(timer, struct daemon, watchdog);
    struct loop *loop = control_loop(daemon);
    int stuck = runtime_stuck_worker(daemon->runtime);

    if (stuck < 0)
        (void)sd_notify(0, "WATCHDOG=1");
    else
        log_event(LOG_EVENT_PROBLEM, NULL, NULL,
                  "Worker %d is stuck. If it stays so, systemd restarts nvpathd.", stuck);
    loop_timer_set(loop, timer, loop_now(loop) + daemon->watchdog_interval);
}

static void start_watchdog(struct daemon *daemon)
{
    struct loop *loop = control_loop(daemon);
    uint64_t microseconds;

    if (sd_watchdog_enabled(0, &microseconds) <= 0)
        return;
    daemon->watchdog_interval = microseconds * USEC / 4;
    loop_timer_set(loop, &daemon->watchdog, loop_now(loop) + daemon->watchdog_interval);
}

static int open_daemon(struct daemon *daemon, struct cause *cause)
{
    struct fabric_access *fabric = &daemon->site.fabric;
    const struct runtime_params params = {
        .workers = preflight_workers(daemon->config, daemon->options->state_dir),
        .cpus = &daemon->started_with.cpus,
        .busy_poll = daemon->started_with.busy_poll,
    };
    char path[PATH_MAX];
    int error;

    placement_start(&daemon->placement, daemon->config, params.workers);
    error = runtime_create(&params, &daemon->runtime, cause);
    if (error < 0)
        return error;
    fabric->loops = runtime_loops(daemon->runtime);
    if (transports_create(control_loop(daemon), fabric->transports, cause) < 0 ||
        catch_signals(daemon, cause) < 0 || monitoring_open(daemon, cause) < 0 ||
        join_path(path, daemon->options->runtime_dir, CONTROL_SOCKET, cause) < 0)
        return cause->error;
    if (daemon->started_with.strict_ordering)
        rdma_transport_keep_order(fabric->transports[TRANSPORT_RDMA]);
    return control_listen(control_loop(daemon), path, commands_dispatch, daemon, &daemon->control,
                          cause);
}

static void close_daemon(struct daemon *daemon)
{
    control_close(daemon->control);
    for (size_t i = 0; i < ARRAY_SIZE(daemon->signals); i++) {
        if (daemon->signals[i])
            event_free(daemon->signals[i]);
    }
    monitoring_close(daemon);
    timer_stop(&daemon->watchdog);
    transports_free(daemon->site.fabric.transports);
    runtime_free(daemon->runtime);
    config_free(daemon->config);
}

int daemon_run(const struct daemon_options *options, struct config *config,
               const struct host_identity *host, struct cause *cause)
{
    struct daemon daemon = {
        .options = options,
        .config = config,
        .started_with = config->agent,
        .site =
            {
                .fabric.host = *host,
                .config = config,
                .state_dir = options->state_dir,
                .runtime_dir = options->runtime_dir,
                .changed = on_site_changed,
                .stopped = on_service_stopped,
            },
    };
    int error;

    owner_identify_host(host, &daemon.site.host);
    list_init(&daemon.site.services);
    list_init(&daemon.site.connect_queue);
    list_init(&daemon.reloads);
    task_init(&daemon.announce, on_announce);
    timer_init(&daemon.watchdog, on_watchdog);
    timer_init(&daemon.stop_deadline, on_stop_deadline);
    error = open_daemon(&daemon, cause);
    if (error == 0) {
        log_event(LOG_EVENT_NOTE, NULL, NULL, "nvpathd %s is running as host %s.%s",
                  PACKAGE_VERSION, host->nqn,
                  config->volume_count ? ""
                                       : " No volume is configured: add one to nvpath.conf, then "
                                         "run 'nvpathctl reload'.");
        hotplug_start(&daemon.hotplug, &daemon.site);
        kernel_guard_start(&daemon.kernel_guard, &daemon.site, "/sys", "/dev");
        binding_list_read(&daemon.site.bindings, options->state_dir);
        daemon_start_missing(&daemon);
        binding_list_done(&daemon.site.bindings);
        start_watchdog(&daemon);
        /* Not held back by any volume: whoever needs one waits for its device. */
        (void)sd_notify(0, "READY=1");
        on_site_changed(&daemon.site);
        runtime_run(daemon.runtime);
        timer_stop(&daemon.stop_deadline);
        kernel_guard_stop(&daemon.kernel_guard);
        runtime_finish_jobs(daemon.runtime, LAST_JOBS_TIMEOUT);
        hotplug_stop(&daemon.hotplug);
    }
    close_daemon(&daemon);
    return error;
}
