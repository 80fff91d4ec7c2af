#include "agent/daemon/status.h"

#include <stdio.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/health.h"
#include "agent/base/text.h"
#include "agent/daemon/daemon.h"
#include "agent/daemon/owner_status.h"
#include "agent/daemon/rebind.h"
#include "agent/mirror/mirror.h"
#include "agent/runtime/log.h"
#include "agent/runtime/thread.h"

#define REASON_SIZE (4 * CAUSE_TEXT_MAX)

static const char *const use_names[] = {
    [PATH_IN_USE] = "in-use",
    [PATH_FALLBACK] = "fallback",
    [PATH_LAST_RESORT] = "last-resort",
    [PATH_STANDBY_ANA] = "standby-ana",
    [PATH_STANDBY_PRIORITY] = "standby-priority",
    [PATH_STANDBY_TCP] = "standby-tcp",
    [PATH_SUSPECT] = "suspect",
    [PATH_SLOW] = "slow",
    [PATH_HELD_DOWN] = "held-down",
    [PATH_DRAINED] = "drained",
    [PATH_NO_ACCESS] = "no-access",
    [PATH_DOWN] = "down",
};

static const char *const failure_names[] = {
    [FAILURE_NONE] = NULL,           [FAILURE_NETWORK] = "network",
    [FAILURE_REFUSED] = "refused",   [FAILURE_AUTH] = "authentication",
    [FAILURE_IDENTITY] = "identity", [FAILURE_PROTOCOL] = "protocol",
};

static void put_time_left(json_object *object, const char *name, uint64_t until)
{
    uint64_t now = wall_clock();

    field_add_optional(object, name, until != NEVER && until > now, (until - now + SEC - 1) / SEC);
}

static json_object *describe_member(const struct path_set *set, const struct member *member)
{
    const struct endpoint *endpoint = &member->config.endpoint;
    const struct override *override = overrides_find(&set->overrides, endpoint);
    json_object *object = json_object_new_object();
    struct path_status status = member_status(member);
    bool spare = path_set_can_spare(set, member);

    field_add_text(object, "name", member->config.name);
    field_add_text(object, "traddr", endpoint->traddr);
    field_add_text(object, "trsvcid", endpoint->trsvcid);
    field_add_text(object, "host_traddr", endpoint->host_traddr);
    field_add_text(object, "transport", transport_kind_name(endpoint->transport));
    field_add_flag(object, "tls", member->has_tls);
    field_add_flag(object, "old_tls_key", member->old_key);
    field_add_flag(object, "discovered", member->discovered);
    field_add_text(object, "state", path_state_name(status.state));
    field_add_text(object, "ana", ana_state_name(status.ana));
    field_add_text(object, "use", spare ? "other-network" : use_names[status.use]);
    field_add_flag(object, "in_use", path_use_serves(status.use));
    field_add_text(object, "reason",
                   spare ? "this address does not reach the port, and another does"
                         : status.reason);
    field_add_text(object, "last_failure", failure_names[status.last_failure]);
    field_add_number(object, "priority", status.priority);
    field_add_flag(object, "drained", status.drained);
    field_add_flag(object, "tried", status.tried);
    put_time_left(object, "drained_seconds_left", status.drained ? override->drained_until : NEVER);
    put_time_left(object, "priority_seconds_left", override->priority_until);
    field_add_number(object, "state_seconds",
                     (loop_now(set->fabric->loops->control) - status.since) / SEC);
    field_add_optional(object, "latency_us", status.latency > 0, status.latency / USEC);
    field_add_optional(object, "round_trip_ns", status.round_trip.median, status.round_trip.median);
    field_add_number(object, "commands", status.commands);
    field_add_number(object, "probes", status.probes);
    field_add_number(object, "early_retries", status.early_retries);
    field_add_number(object, "failovers", status.failovers);
    field_add_number(object, "reconnects", status.reconnects);
    field_add_number(object, "digest_errors", status.digest_errors);
    return object;
}

json_object *paths_status(const struct path_set *set)
{
    json_object *array = json_object_new_array();

    list_each (struct member, member, &set->members)
        json_object_array_add(array, describe_member(set, member));
    return array;
}

static json_object *discovery_status(const struct path_set *set)
{
    json_object *array = json_object_new_array();

    list_each (const struct source, source, &set->sources) {
        json_object *object = json_object_new_object();

        field_add_text(object, "name", source->config.name);
        field_add_text(object, "problem", source->problem.text);
        json_object_array_add(array, object);
    }
    return array;
}

/* Names the path whose trouble says most: another disk, then a refusal, then any. */
static void explain_no_path(const struct storage *storage, char reason[REASON_SIZE])
{
    const struct path_set *set = &storage->paths;
    struct path_status worst = {.name = NULL};
    struct cause advice = {0};

    list_each (const struct member, member, &set->members) {
        struct path_status status = member_status(member);

        status.name = member->config.name;
        if (!worst.name ||
            (status.last_failure > worst.last_failure && worst.last_failure != FAILURE_IDENTITY))
            worst = status;
    }
    if (worst.last_failure == FAILURE_IDENTITY && storage->bound)
        rebind_advise(storage, &advice);
    if (storage_is_disk(storage))
        (void)snprintf(reason, REASON_SIZE, "%s",
                       storage->disk.problem.error ? storage->disk.problem.text
                                                   : "opening the disk");
    else if (worst.name)
        (void)snprintf(reason, REASON_SIZE, "no usable path; %s: %s%s%s", worst.name, worst.reason,
                       advice.error ? " " : "", advice.text);
    else if (list_empty(&set->sources))
        (void)snprintf(reason, REASON_SIZE, "no path");
    else
        (void)snprintf(reason, REASON_SIZE, "discovery has found no path yet. %s",
                       container_of(set->sources.next, struct source, link)->problem.text);
}

struct phrase status_explain_no_path(const struct storage *storage)
{
    struct phrase text = {""};
    char reason[REASON_SIZE];

    explain_no_path(storage, reason);
    text_append(text.text, sizeof(text.text), "%s", reason);
    return text;
}

static bool is_pathless(const struct service *service)
{
    return service->state != SERVICE_EXPORTING && service_is_running(service) &&
           !storage_is_usable(service_lead(service));
}

static void explain_not_ready(const struct service *service, char reason[REASON_SIZE])
{
    struct offer offer = {.state = OFFER_READY};
    struct label_status label = {.state = LABEL_ABSENT};
    bool detached = service->detachment != NOT_DETACHED;
    const struct storage *lead = service_lead(service);
    bool paired = service->storage->binding.label.paired;
    struct phrase owner;
    const char *text = "starting";

    if (service->state == SERVICE_CLAIMING || service->state == SERVICE_WAITING)
        storage_label_state(lead, &label);
    if (service->state == SERVICE_WAITING)
        manager_offer(service->manager, &offer);
    if (service->state == SERVICE_STOPPING) {
        text = "stopping";
    } else if (service->problem.error < 0) {
        text = service->problem.text;
    } else if (service->storage->problem.error < 0) {
        text = service->storage->problem.text;
    } else if (!detached && !label_state_serves(label.state) &&
               (label.state >= LABEL_FOREIGN || label.state == LABEL_CLAIMING ||
                (offer.state == OFFER_READY && !is_pathless(service)))) {
        owner = owner_explain(lead, &label);
        text = owner.text;
    } else if (offer.state != OFFER_READY && !(detached && paired)) {
        text = offer.reason;
    } else if (detached) {
        text = "detached; 'nvpathctl attach' exports it";
    } else if (is_pathless(service)) {
        explain_no_path(lead, reason);
        if (service->config.mirror && service->storage->binding.label.released && !paired)
            text_append(reason, REASON_SIZE,
                        " The volume was released, so another host may have newer data than the "
                        "mirror. If none has, 'nvpathctl takeover %s --force' serves from that.",
                        service->config.name);
        return;
    }
    (void)snprintf(reason, REASON_SIZE, "%s", text);
}

/* `mirror` is NULL without one. */
static const char *who_serves(const struct service *service, const struct remote_status *remote,
                              const struct mirror_status *mirror, char reason[REASON_SIZE])
{
    bool remote_complete = !mirror || (mirror->complete & SIDE_BIT(SIDE_REMOTE));
    const char *stand_in = service->volume && local_copy_serves(service->volume)
                               ? volume_copy_name(service->volume, SIDE_LOCAL)
                               : "none";
    const struct storage *own = service->storage;
    const struct storage *lead = service_lead(service);
    struct label_status label;

    if (service->state != SERVICE_READY) {
        explain_not_ready(service, reason);
        return "none";
    }
    if (storage_label_state(lead, &label) >= LABEL_FOREIGN) {
        (void)snprintf(reason, REASON_SIZE, "%s", owner_explain(lead, &label).text);
        return label.state != LABEL_LOST && label.state != LABEL_FOREIGN ? stand_in : "none";
    }
    if (!remote_complete && lead != own && !storage_is_usable(lead)) {
        (void)snprintf(reason, REASON_SIZE, "only the %s copy is complete: %s", storage_name(lead),
                       status_explain_no_path(lead).text);
        return "none";
    }
    if ((remote_complete && remote->usable_paths == 0) || rebind_is_called_for(own)) {
        explain_no_path(own, reason);
    } else if (remote_complete && remote->wholly_fenced) {
        (void)snprintf(reason, REASON_SIZE,
                       "waiting out writes that an earlier nvpathd may have left on the target");
    } else {
        (void)snprintf(reason, REASON_SIZE, "%s", mirror ? mirror->reason : HEALTHY);
    }
    return remote_complete && remote->usable_paths > 0 ? "remote" : stand_in;
}

static void put_growth(json_object *object, const struct service *service)
{
    struct offer offer = {0};
    uint64_t capacity = 0;

    if (service_is_running(service)) {
        manager_offer(service->manager, &offer);
        capacity = manager_capacity(service->manager);
    }
    field_add_optional(object, "can_grow_to", capacity != 0, capacity);
    field_add_optional(object, "size_at_next_attach",
                       service->state == SERVICE_READY && offer.state == OFFER_READY &&
                           offer.size > service->device.geometry.size,
                       offer.size);
}

/* What the volume's own storage and a copy have in common. */
static void put_storage(json_object *object, const struct storage *storage,
                        struct remote_status *ret_remote)
{
    bool running = storage_is_running(storage) && service_is_running(storage->service);
    const struct remote_disk *shown = running ? storage_shown(storage) : NULL;
    bool is_disk = storage_is_disk(storage);

    *ret_remote = (struct remote_status){0};
    if (running)
        storage_status(storage, ret_remote);
    field_add_text(object, "nqn", is_disk ? NULL : storage->config.nqn);
    field_add_number(object, "nsid", is_disk ? 0 : storage->config.nsid);
    field_add_text(object, "namespace", storage->bound ? binding_key(&storage->binding) : NULL);
    field_add_optional(object, "namespace_size", shown != NULL, shown ? shown->size : 0);
    field_add_number(object, "fenced_bytes", ret_remote->fenced_bytes);
    field_add_flag(object, "wholly_fenced", ret_remote->wholly_fenced);
    field_add_number(object, "usable_paths", ret_remote->usable_paths);
    field_add_number(object, "commands", ret_remote->commands);
    field_add_number(object, "early_retries", ret_remote->early_retries);
    field_add_number(object, "failovers", ret_remote->failovers);
    owner_add_status(object, storage);
    json_object_object_add(object, "discovery",
                           running ? discovery_status(&storage->paths) : json_object_new_array());
    json_object_object_add(object, "paths",
                           running ? paths_status(&storage->paths) : json_object_new_array());
    json_object_object_add(object, "kernel_devices", daemon_kernel_devices(storage));
}

static json_object *copies_status(const struct service *service)
{
    const struct storage *second = service->second;
    json_object *array = json_object_new_array();
    struct remote_status remote;
    json_object *object;

    if (!second || !array)
        return array;
    object = json_object_new_object();
    field_add_text(object, "name", second->config.name);
    field_add_text(object, "problem", second->problem.error ? second->problem.text : NULL);
    put_storage(object, second, &remote);
    json_object_array_add(array, object);
    return array;
}

static void put_device(json_object *object, const struct service *service)
{
    const struct storage *storage = service->storage;
    const struct remote_disk *disk = &storage->binding.disk;
    const struct export_geometry *geometry = &service->device.geometry;
    char device[32];
    char link[sizeof(EXPORT_LINK_DIRECTORY) + VOLUME_NAME_SIZE];
    bool exists = service->has_device;

    (void)snprintf(device, sizeof(device), "/dev/ublkb%u", service->device.number);
    (void)snprintf(link, sizeof(link), "%s/%s", EXPORT_LINK_DIRECTORY, service->config.name);
    field_add_text(object, "device", exists ? device : NULL);
    field_add_text(object, "link", service->state == SERVICE_READY ? link : NULL);
    field_add_optional(object, "size", storage->bound,
                       exists ? geometry->size : storage_data_size(storage));
    field_add_optional(object, "block_size", storage->bound,
                       exists ? geometry->block_size : disk->block_size);
    field_add_flag(object, "read_only", exists ? geometry->read_only : disk->read_only);
    put_growth(object, service);
}

static json_object *describe_incident(const struct incident_summary *summary)
{
    json_object *object;

    if (!summary->count)
        return NULL;
    object = json_object_new_object();
    field_add_number(object, "time", (wall_clock() - summary->age) / SEC);
    field_add_number(object, "age_ns", summary->age);
    field_add_number(object, "waited_ns", summary->waited);
    field_add_text(object, "request", summary->request);
    field_add_text(object, "cause", summary->cause);
    return object;
}

static json_object *load_status(const struct service *service)
{
    json_object *object = json_object_new_object();
    struct volume_incidents incidents = {0};
    struct latmon_load load = {0};

    if (service_is_running(service)) {
        load = latmon_load(service->latmon);
        volume_incidents(service->volume, &incidents);
    }
    field_add_number(object, "iops", load.iops);
    field_add_number(object, "bytes_per_second", load.bytes_per_second);
    field_add_number(object, "p99_us", load.p99 / USEC);
    field_add_number(object, "errors", incidents.errors.count);
    json_object_object_add(object, "last_error", describe_incident(&incidents.errors));
    field_add_number(object, "stalls", incidents.stalls.count);
    field_add_number(object, "stalled_requests", incidents.stalled);
    field_add_number(object, "stalled_ns", incidents.stalled ? incidents.stalls.waited : 0);
    json_object_object_add(object, "last_stall", describe_incident(&incidents.stalls));
    return object;
}

/* Each part calls itself healthy by what it knows. Only the whole can tell. */
static void settle_health(json_object *volume)
{
    json_object *mirror = get_member(volume, "mirror");
    const char *health = health_of(volume);

    if (member_is(mirror, "reason", HEALTHY))
        field_add_text(mirror, "reason", health);
    if (member_is(volume, "serving_reason", HEALTHY))
        field_add_text(volume, "serving_reason", health);
}

json_object *service_status(const struct service *service)
{
    bool running = service_is_running(service);
    bool detached = service->detachment != NOT_DETACHED && service->state < SERVICE_FAILED;
    json_object *object = json_object_new_object();
    struct remote_status remote;
    struct mirror_status mirror;
    bool mirrored = running && mirror_status(service->volume, &mirror);
    char reason[REASON_SIZE];

    field_add_text(object, "name", service->config.name);
    put_storage(object, service->storage, &remote);
    field_add_text(object, "storage_device", service->storage->config.device);
    field_add_text(object, "moved_to", service->storage->config.name);
    field_add_text(object, "state", detached ? "detached" : service_state_name(service));
    field_add_text(object, "start", service->config.manual_start ? "manual" : "auto");
    field_add_flag(object, "ready", service->state == SERVICE_READY);
    put_device(object, service);
    field_add_text(object, "serving",
                   who_serves(service, &remote, mirrored ? &mirror : NULL, reason));
    field_add_text(object, "serving_reason", reason);
    field_add_flag(object, "rolled_back", mirrored && mirror.rolled_back);
    json_object_object_add(object, "io", load_status(service));
    json_object_object_add(object, "mirror", running ? manager_status(service->manager) : NULL);
    if (service->state == SERVICE_CLAIMING && get_member(object, "mirror"))
        field_add_text(get_member(object, "mirror"), "reason", reason);

    json_object_object_add(object, "rollback", running ? latmon_status(service->latmon) : NULL);
    json_object_object_add(object, "copies", copies_status(service));
    settle_health(object);
    return object;
}

json_object *events_status(const char *volume)
{
    struct log_entry entries[LOG_RECENT_MAX];
    size_t count = log_recent(entries);
    json_object *array = json_object_new_array();

    for (const struct log_entry *entry = entries; array && entry < entries + count; entry++) {
        json_object *object;

        if (volume && entry->volume[0] && strcmp(volume, entry->volume) != 0)
            continue;
        object = json_object_new_object();
        field_add_number(object, "time", (uint64_t)entry->time.tv_sec);
        field_add_text(object, "event", log_events[entry->event].name);
        field_add_text(object, "volume", entry->volume);
        field_add_text(object, "path", entry->path);
        field_add_text(object, "message", entry->text);
        json_object_array_add(array, object);
    }
    return array;
}
