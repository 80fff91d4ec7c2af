#include "agent/daemon/commands.h"

#include <stdlib.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/daemon/attach.h"
#include "agent/daemon/label_command.h"
#include "agent/daemon/owner_status.h"
#include "agent/daemon/path_admin.h"
#include "agent/daemon/rebind.h"
#include "agent/daemon/reload.h"
#include "agent/daemon/status.h"

#define SETTLE_WAIT (3 * SEC)
#define SETTLE_RETRY (20 * MSEC)

/* A command for one volume. One handler is set. */
struct volume_command {
    const char *name;
    void (*paths)(struct path_set *set, struct call *call);
    void (*manager)(struct mirror_manager *manager, struct call *call);
    void (*latmon)(struct latency_monitor *latmon, struct call *call);
    void (*running)(struct service *service, struct call *call);
    void (*daemon)(struct daemon *daemon, struct call *call); /* in any state */
    /* Also for a volume that has failed. `in_use` is NULL unless its device is. */
    void (*service)(struct service *service, struct call *call, const struct cause *in_use);
    bool asks_device_use;
};

static void detach(struct service *service, struct call *call, const struct cause *in_use);

static const struct volume_command volume_commands[] = {
    {"path-drain", .paths = path_admin_call_drain},
    {"path-restore", .paths = path_admin_call_restore},
    {"path-priority", .paths = path_admin_call_priority},
    {"mirror-init", .manager = manager_call_init, .asks_device_use = true},
    {"mirror-verify", .manager = manager_call_verify, .asks_device_use = true},
    {"mirror-retire", .manager = manager_call_retire},
    {"mirror-accept", .manager = manager_call_accept, .asks_device_use = true},
    {"grow", .manager = manager_call_grow},
    {"move", .manager = manager_call_move, .asks_device_use = true},
    {"rollback", .latmon = latmon_call_rollback},
    {"rollforward", .latmon = latmon_call_rollforward},
    {"maintenance", .latmon = latmon_call_maintenance},
    {"baseline-show", .latmon = latmon_call_baseline_show},
    {"baseline-learn", .latmon = latmon_call_baseline_learn},
    {"report", .latmon = latmon_call_report},
    {"label", .running = label_call},
    {"attach", .daemon = attach_call},
    {"takeover", .daemon = takeover_call},
    {"detach", .service = detach, .asks_device_use = true},
    {"rebind", .service = rebind_call, .asks_device_use = true},
};

/* A call that waits for its volume to finish starting. */
struct early_call {
    struct timer retry;
    struct daemon *daemon;
    struct call *call;
    uint64_t deadline;
};

static const struct volume_command *find_command(const struct call *call)
{
    for (size_t i = 0; i < ARRAY_SIZE(volume_commands); i++) {
        if (strcmp(volume_commands[i].name, call_string(call, "command")) == 0)
            return &volume_commands[i];
    }
    return NULL;
}

/* Answers the call if it returns NULL. */
static struct service *named_service(const struct daemon *daemon, struct call *call)
{
    const char *name = call_string(call, "volume");
    struct service *service = name ? daemon_find_service(daemon, name) : NULL;

    if (!name)
        call_fail(call, "Name a volume; 'nvpathctl status' lists them.");
    else if (!service)
        call_fail(call,
                  "There is no volume '%s'; 'nvpathctl status' lists them. If you have just "
                  "configured it, run 'nvpathctl reload'.",
                  name);
    return service;
}

static int by_name(const void *a, const void *b)
{
    return strverscmp(get_text(*(json_object *const *)a, "name"),
                      get_text(*(json_object *const *)b, "name"));
}

static void call_status(const struct daemon *daemon, struct call *call)
{
    const struct service *only = NULL;
    json_object *answer;
    json_object *volumes;

    if (call_string(call, "volume") && !(only = named_service(daemon, call)))
        return;
    volumes = json_object_new_array();
    list_each (struct service, service, &daemon->site.services)
        if (!only || service == only)
            json_object_array_add(volumes, service_status(service));
    if (volumes)
        json_object_array_sort(volumes, by_name);
    answer = json_object_new_object();
    field_add_number(answer, "schema", STATUS_SCHEMA);
    field_add_text(answer, "version", PACKAGE_VERSION);
    field_add_number(answer, "pid", (uint64_t)getpid());
    field_add_flag(answer, "stopping", daemon->stopping);
    field_add_text(answer, "hostnqn", daemon->site.fabric.host.nqn);
    field_add_text(answer, "config_file", daemon->options->config_file);
    field_add_text(answer, "state_dir", daemon->options->state_dir);
    json_object_object_add(answer, "volumes", volumes);
    json_object_object_add(answer, "events", events_status(only ? only->config.name : NULL));
    call_succeed(call, answer, "%s", "");
}

static void fail_not_running(const struct service *service, struct call *call)
{
    if (service->state == SERVICE_FAILED)
        call_fail(call, "%s could not start: %s", service->config.name, service->problem.text);
    else
        call_fail(call, "%s is %s. Try again in a moment.", service->config.name,
                  service_state_name(service));
}

/* The mirror manager waits for the first claim by itself, but not for one after a detach. */
static bool awaits_claim(const struct service *service)
{
    const struct storage *storage = service->storage;
    struct label_status status;

    storage_label_state(storage, &status);
    return service->state == SERVICE_WAITING && !storage_label_is_away(storage) &&
           (storage->claim_due || (status.busy && service->needs_namespace));
}

static void run_in_manager(struct service *service, const struct volume_command *command,
                           struct call *call)
{
    const char *to = call_string(call, "to");
    struct label_status status;
    bool refused = storage_label_state(service->storage, &status) >= LABEL_FOREIGN;

    if (refused && service->state < SERVICE_WAITING)
        call_fail(call, "%s: %s", service->config.name,
                  owner_explain(service->storage, &status).text);
    else if (awaits_claim(service))
        call_fail(call, "%s is not this host's yet; see 'nvpathctl status', and try again.",
                  service->config.name);
    else if (to && *to && strcmp(to, service->storage->config.name) == 0)
        call_succeed(call, NULL, "%s has moved to %s already.", service->config.name, to);
    else
        command->manager(service->manager, call);
}

static struct path_set *paths_for(struct service *service, const struct call *call)
{
    const char *path = call_string(call, "path");
    bool of_second = service->second && path_admin_knows(&service->second->paths, path) &&
                     !path_admin_knows(&service->storage->paths, path);

    return of_second ? &service->second->paths : &service->storage->paths;
}

static void run(struct service *service, const struct volume_command *command, struct call *call)
{
    if (!service_is_running(service) || service->state == SERVICE_FAILED)
        fail_not_running(service, call);
    else if (command->paths)
        command->paths(paths_for(service, call), call);
    else if (command->manager)
        run_in_manager(service, command, call);
    else if (command->running)
        command->running(service, call);
    else
        command->latmon(service->latmon, call);
}

static void on_detached(const struct service *service, void *call, const struct cause *cause)
{
    const char *name = service->config.name;
    json_object *answer;

    if (cause) {
        call_fail(call, "%s", cause->text);
        return;
    }
    answer = json_object_new_object();
    field_add_flag(answer, "released", !service->kept.error);
    call_succeed(
        call, answer, "Detached %s%s. %s exports it again.", name,
        service->kept.error
            ? phrase(", but it is NOT released to other hosts: %s", service->kept.text).text
            : "",
        service->config.manual_start ? "'nvpathctl attach'"
                                     : "'nvpathctl attach', a reload or a restart");
}

static void detach(struct service *service, struct call *call, const struct cause *in_use)
{
    bool force = call_flag(call, "force");

    if (in_use && !force)
        call_fail(call, "%s is in use, and --force would fail its I/O: %s", service->config.name,
                  in_use->text);
    else
        service_detach(service, force ? DEVICE_FORCE_OUT : DEVICE_REMOVE, on_detached, call);
}

static void on_use_known(struct service *service, void *call, const struct cause *in_use)
{
    const struct volume_command *command = find_command(call);

    if (command->service && service->state != SERVICE_STOPPING)
        command->service(service, call, in_use);
    else
        run(service, command, call);
}

static void route(struct daemon *daemon, struct call *call, uint64_t deadline);

static void on_retry(struct timer *timer)
{
    struct early_call early = *container_of(timer, struct early_call, retry);

    free(container_of(timer, struct early_call, retry));
    early.daemon->calls_put_off--;
    route(early.daemon, early.call, early.deadline);
    if (early.daemon->stopping)
        early.daemon->site.changed(&early.daemon->site);
}

static bool storage_is_settling(const struct storage *storage)
{
    struct label_status status;

    storage_label_state(storage, &status);
    return storage->claim_due || storage->saving_binding ||
           (status.busy && status.state != LABEL_OWNED &&
            (storage->service->state == SERVICE_CLAIMING || storage_is_usable(storage)));
}

static bool is_settling(const struct service *service)
{
    if (service->state < SERVICE_CLAIMING || service->state >= SERVICE_FAILED)
        return service->state != SERVICE_FAILED;
    each_running_storage (storage, service)
        if (storage_is_settling(storage))
            return true;
    return service->move.step != MOVE_NOT || manager_awaits_labels(service->manager);
}

/* Scripts send commands right after a start, a reload or a detach. */
static bool put_off(struct daemon *daemon, const struct service *service, struct call *call,
                    uint64_t deadline)
{
    struct loop *loop = daemon->site.fabric.loops->control;
    struct early_call *early =
        is_settling(service) && loop_now(loop) < deadline ? malloc(sizeof(*early)) : NULL;

    if (!early)
        return false;
    *early = (struct early_call){.daemon = daemon, .call = call, .deadline = deadline};
    daemon->calls_put_off++;
    timer_init(&early->retry, on_retry);
    loop_timer_set(loop, &early->retry, loop_now(loop) + SETTLE_RETRY);
    return true;
}

static void call_for_volume(struct daemon *daemon, const struct volume_command *command,
                            struct call *call, uint64_t deadline)
{
    int (*check)(struct service *, service_checked_fn *, void *) =
        command->service == detach && !call_flag(call, "force") ? service_check_removable
                                                                : service_check_unused;
    struct service *service = named_service(daemon, call);

    if (service && command->daemon) {
        command->daemon(daemon, call);
        return;
    }
    if (service && command->manager && service_is_running(service) &&
        service->detachment != NOT_DETACHED)
        service_need_namespace(service);
    if (!service || put_off(daemon, service, call, deadline))
        return;
    if (!command->asks_device_use)
        run(service, command, call);
    /* While loading, it is not known whether there is a device. */
    else if (service->state == SERVICE_STOPPING || service->state == SERVICE_LOADING)
        fail_not_running(service, call);
    else if (check(service, on_use_known, call) < 0)
        call_fail(call, "nvpathd is out of memory.");
}

static void route(struct daemon *daemon, struct call *call, uint64_t deadline)
{
    const char *name = call_string(call, "command");
    const struct volume_command *command = find_command(call);

    if (strcmp(name, "status") == 0)
        call_status(daemon, call);
    else if (daemon->stopping)
        call_fail(call, "nvpathd is stopping.");
    else if (strcmp(name, "reload") == 0)
        reload_request(daemon, call);
    else if (command)
        call_for_volume(daemon, command, call, deadline);
    else
        call_fail(call, "nvpathd %s has no command '%s'. After an upgrade, restart it.",
                  PACKAGE_VERSION, name);
}

void commands_dispatch(void *context, struct call *call)
{
    struct daemon *daemon = context;

    route(daemon, call, loop_now(daemon->site.fabric.loops->control) + SETTLE_WAIT);
}
