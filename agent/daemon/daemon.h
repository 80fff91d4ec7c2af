/* nvpathd's control thread: its volumes, signals and control socket. */
#pragma once

#include <string.h>

#include "agent/daemon/hotplug.h"
#include "agent/daemon/kernel_guard.h"
#include "agent/daemon/placement.h"
#include "agent/daemon/service.h"
#include "agent/monitor/metrics/metrics.h"
#include "agent/runtime/control_server.h"
#include "agent/runtime/runtime.h"

struct daemon_options {
    const char *config_file; /* NULL for the default */
    const char *state_dir;
    const char *runtime_dir;
};

struct daemon {
    const struct daemon_options *options;
    struct config *config;
    struct agent_config started_with;
    struct placement placement;
    struct runtime *runtime;
    struct site site;
    struct hotplug hotplug;
    struct kernel_guard kernel_guard;
    struct control_server *control;
    struct metrics *metrics;
    struct event *signals[3];
    struct link reloads; /* the first is under way */
    unsigned calls_put_off;
    struct task announce;
    struct timer watchdog;
    uint64_t watchdog_interval;
    bool stopping;
    struct timer stop_deadline;
};

/* Takes `config`, and runs until a signal stops it. The directories exist and are locked. */
int daemon_run(const struct daemon_options *options, struct config *config,
               const struct host_identity *host, struct cause *cause);

struct service *daemon_find_service(const struct daemon *daemon, const char *name);
/* Starts every configured volume that is not running, unless one that is stands in its way. */
void daemon_start_missing(struct daemon *daemon);
/* The "kernel_devices" of its status. */
json_object *daemon_kernel_devices(const struct storage *storage);
