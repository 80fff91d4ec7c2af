#include "agent/ctl/doctor/doctor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/state/binding.h"

static void turn_to(struct examination *exam, const char *group, const char *volume,
                    const char *subject)
{
    exam->group = group;
    exam->volume = volume;
    exam->subject = subject;
}

/* As requested, or as the daemon was told, which is relative to where that runs. */
static struct phrase place(const struct examination *exam, const char *requested, const char *field,
                           const char *otherwise)
{
    const char *told = get_text(exam->request->status, field);

    if (requested || !told[0])
        return phrase("%s", requested ? requested : otherwise);
    if (told[0] == '/')
        return phrase("%s", told);
    return phrase("%s/%d/cwd/%s", exam->source->procfs, exam->daemon, told);
}

static void examine_daemon(const struct examination *exam)
{
    const struct doctor_request *request = exam->request;
    const struct cause *trouble = &request->status_trouble;

    if (request->status)
        find(exam, "daemon", RESULT_PASS, NULL, "nvpathd %s runs as process %d",
             get_text(request->status, "version"), exam->daemon);
    else if (trouble->error == -ECONNREFUSED)
        find(exam, "daemon", RESULT_WARN,
             "start it, or name its directory with --runtime-dir. Only the label and reservation "
             "checks need it",
             "nvpathd is not running");
    else
        find_cause(exam, "daemon", trouble->error == -ETIMEDOUT ? RESULT_FAIL : RESULT_UNKNOWN,
                   trouble, "see its log");
}

static void examine_configuration(struct examination *exam)
{
    struct phrase file = place(exam, exam->request->config_file, "config_file", "");
    struct cause cause = {0};

    if (config_load(file.text[0] ? file.text : NULL, &exam->config, &cause) < 0) {
        find_cause(exam, "configuration", cause.error == -EACCES ? RESULT_UNKNOWN : RESULT_FAIL,
                   &cause,
                   cause.error == -EACCES ? AS_ROOT : "correct it; no path is checked until then");
        return;
    }

    size_t count = exam->config->volume_count;

    find(exam, "configuration", count ? RESULT_PASS : RESULT_WARN,
         "add a [volume] section, or name another file with --config", "%s has %zu volume%s",
         file.text[0] ? file.text : CONFIG_DEFAULT_FILE, count, count == 1 ? "" : "s");
}

static struct adapter_facts *adapter_for(struct examination *exam, const char *link)
{
    struct adapter_facts *adapters = exam->adapters;

    for (size_t i = 0; i < exam->adapter_count; i++) {
        if (strcmp(adapters[i].link, link) == 0)
            return &adapters[i];
    }
    adapters = reallocarray(adapters, exam->adapter_count + 1, sizeof(*adapters));
    if (!adapters)
        return NULL;
    exam->adapters = adapters;

    struct adapter_facts *adapter = memset(&adapters[exam->adapter_count++], 0, sizeof(*adapter));

    text_copy(adapter->link, sizeof(adapter->link), link);
    return adapter;
}

static int note_adapters(struct examination *exam, const struct path_facts *path)
{
    const struct nic_location *location = &path->location;
    const struct endpoint *endpoint = &path->config.endpoint;

    for (unsigned i = 0; i < location->link_count; i++) {
        struct adapter_facts *adapter = adapter_for(exam, location->links[i]);

        if (!adapter)
            return -ENOMEM;
        adapter->carries_tcp |= endpoint->transport == TRANSPORT_TCP;
        if (location->device[0]) {
            memcpy(adapter->device, location->device, sizeof(adapter->device));
            adapter->port = location->port;
        }
        if (!path->is_roce)
            continue;
        adapter->carries_roce = true;
        adapter->untagged_roce |= strcmp(location->netdev, adapter->link) == 0;
        if (endpoint->tos < 0)
            adapter->uses_default_dscp = true;
        else
            adapter->dscps |= UINT64_C(1) << (endpoint->tos >> 2);
    }
    return 0;
}

static struct probe_target target_of(const struct examination *exam,
                                     const struct endpoint *endpoint)
{
    return (struct probe_target){*endpoint, &exam->identity, &exam->storage->remote,
                                 exam->storage->nqn, exam->storage->nsid};
}

static void add_path(struct examination *exam, const struct path_config *config, bool discovered)
{
    for (size_t i = 0; i < exam->path_count; i++) {
        if (endpoint_same_path(&exam->paths[i].config.endpoint, &config->endpoint))
            return;
    }
    if (exam->path_count < ARRAY_SIZE(exam->paths))
        exam->paths[exam->path_count++] =
            (struct path_facts){.config = *config, .discovered = discovered};
}

static void examine_discovery(struct examination *exam, const struct volume_config *volume,
                              const struct path_config *controller)
{
    struct probe_target target = target_of(exam, &controller->endpoint);
    struct discovery_facts found;
    size_t ports = 0;
    size_t plain = 0;

    turn_to(exam, "path", volume->name, controller->name);
    if (!exam->has_identity) {
        find(exam, "discovery", RESULT_UNKNOWN, "see the host-nqn check",
             "not tried without this host's identity");
        return;
    }
    exam->source->discover(&target, &found);
    for (size_t i = 0; i < found.count; i++) {
        struct path_config path = {.endpoint = found.entries[i].endpoint};

        if (strcmp(found.entries[i].subsystem, exam->storage->nqn) != 0)
            continue;
        if (!discovery_entry_suits(&found.entries[i], &exam->storage->remote.credentials)) {
            plain++;
            continue;
        }
        endpoint_name(&path.endpoint, path.name);
        add_path(exam, &path, true);
        ports++;
    }
    if (found.problem_count > 0)
        cause_set(&found.trouble, -EIO, "%s: %s", found.problems[0].controller.traddr,
                  found.problems[0].cause.text);
    if (found.trouble.error < 0)
        find_cause(exam, "discovery", ports ? RESULT_WARN : RESULT_FAIL, &found.trouble,
                   "check the discover line, and the target's log");
    else if (plain > 0)
        find(exam, "discovery", ports ? RESULT_PASS : RESULT_FAIL,
             "turn TLS on for a TCP port of the target",
             "it lists %zu port%s with TLS for the subsystem, and %zu without, which stay unused",
             ports, ports == 1 ? "" : "s", plain);
    else
        find(exam, "discovery", ports ? RESULT_PASS : RESULT_FAIL,
             "compare `nqn` with `nvpathctl discover`, and check the subsystem's allowed hosts",
             "it lists %zu port%s for the subsystem", ports, ports == 1 ? "" : "s");
    free(found.entries);
    free(found.problems);
}

/* A daemon that runs also knows whether it has ever connected. */
static bool is_on_other_network(const struct examination *exam, const struct path_facts *path)
{
    bool reached = false;

    if (!path->discovered || path->probe.connected || path->probe.failure.kind != FAILURE_NETWORK)
        return false;
    for (size_t i = 0; i < get_count(exam->storage_status, "paths"); i++) {
        json_object *known = get_item(exam->storage_status, "paths", i);

        if (member_is(known, "name", path->config.name))
            return member_is(known, "use", "other-network");
    }
    for (size_t i = 0; i < exam->path_count; i++)
        reached |= exam->paths[i].probe.connected &&
                   endpoint_same_port(&exam->paths[i].config.endpoint, &path->config.endpoint);
    return reached;
}

static void probe_paths(struct examination *exam, const struct volume_config *volume)
{
    for (size_t i = 0; i < exam->path_count && exam->has_identity; i++) {
        struct probe_target target = target_of(exam, &exam->paths[i].config.endpoint);

        exam->source->probe(&target, &exam->paths[i].probe);
    }
    for (size_t i = exam->path_count; i-- > 0;) {
        struct path_facts *path = &exam->paths[i];

        if (!is_on_other_network(exam, path))
            continue;
        turn_to(exam, "path", volume->name, path->config.name);
        find(exam, "pairing", RESULT_PASS, NULL,
             "not needed: this address does not reach the port, and another does");
        memmove(path, path + 1, (--exam->path_count - i) * sizeof(*path));
    }
}

static void examine_path(struct examination *exam, const struct volume_config *volume,
                         struct path_facts *path)
{
    if (namespace_id_is_empty(&exam->expected.id))
        exam->expected = (struct expected_disk){path->probe.info.id, path->config.name};
    turn_to(exam, "path", volume->name, path->config.name);
    check_link(exam, path);
    check_target(exam, path);
}

static bool is_at(json_object *status, const struct storage_config *storage)
{
    return member_is(status, "nqn", storage->nqn) && get_number(status, "nsid") == storage->nsid;
}

/* Not by name: the configuration in hand need not be the daemon's. */
static void take_in_hand(struct examination *exam, const struct storage_config *storage)
{
    exam->storage = storage;
    exam->volume_status = exam->storage_status = NULL;
    for (size_t i = 0; i < get_count(exam->request->status, "volumes") && !exam->storage_status;
         i++) {
        json_object *volume = get_item(exam->request->status, "volumes", i);

        if (is_at(volume, storage))
            exam->storage_status = volume;
        for (size_t k = 0; k < get_count(volume, "copies"); k++)
            if (is_at(get_item(volume, "copies", k), storage))
                exam->storage_status = get_item(volume, "copies", k);
        if (exam->storage_status)
            exam->volume_status = volume;
    }
}

static int examine_namespace(struct examination *exam, const struct volume_config *volume,
                             const struct storage_config *storage)
{
    struct binding binding;
    struct cause unbound;

    take_in_hand(exam, storage);
    exam->copy = storage->name[0] ? storage->name : NULL;
    exam->expected = (struct expected_disk){0};
    if (binding_find_by_address(exam->state_dir.text, storage->nqn, storage->nsid, &binding,
                                &unbound) == 0)
        exam->expected.id = binding.disk.id;
    exam->path_count = 0;
    for (size_t i = 0; i < storage->path_count; i++)
        add_path(exam, &storage->paths[i], false);
    for (size_t i = 0; i < storage->discover_count; i++)
        examine_discovery(exam, volume, &storage->discover[i]);
    probe_paths(exam, volume);
    for (size_t i = 0; i < exam->path_count; i++) {
        examine_path(exam, volume, &exam->paths[i]);
        if (note_adapters(exam, &exam->paths[i]) < 0)
            return -ENOMEM;
    }
    turn_to(exam, "volume", volume->name, NULL);
    check_volume(exam);
    check_owner(exam, volume);
    return 0;
}

static int examine_both(struct examination *exam, const struct volume_config *volume,
                        const struct storage_config *copy)
{
    struct endpoint own[REMOTE_PATHS_MAX];
    size_t count;

    if (examine_namespace(exam, volume, &volume->storage) < 0)
        return -ENOMEM;
    for (count = 0; count < exam->path_count; count++)
        own[count] = exam->paths[count].config.endpoint;
    if (examine_namespace(exam, volume, copy) < 0)
        return -ENOMEM;
    check_nodes(exam, own, count);
    if (copy->tls_key_file && !volume->storage.tls_key_file)
        find(exam, "tls", RESULT_WARN, "set `tls-key-file` in both sections",
             "only the copy has TLS, so the same data also travels in plain text");
    return 0;
}

static json_object *status_with_mirror(const struct examination *exam, const char *disk)
{
    for (size_t i = 0; i < get_count(exam->request->status, "volumes"); i++) {
        json_object *volume = get_item(exam->request->status, "volumes", i);

        if (member_is(get_member(volume, "mirror"), "disk", disk))
            return volume;
    }
    return NULL;
}

static int examine_volume(struct examination *exam, const struct volume_config *volume)
{
    const struct storage_config *copy = volume_mirror_copy(volume);

    exam->copy = NULL;
    turn_to(exam, "volume", volume->name, NULL);
    if (volume->mirror && !copy)
        check_mirror_disk(exam, status_with_mirror(exam, volume->mirror), volume->mirror);
    if (volume->storage.device) {
        check_device(exam, volume->storage.device);
        return 0;
    }
    if (!copy)
        return examine_namespace(exam, volume, &volume->storage);
    take_in_hand(exam, copy);
    if (!get_member(exam->storage_status, "moved_to"))
        return examine_both(exam, volume, copy);
    /* The old node may be gone for good, and that is no fault. */
    find(exam, "moved", RESULT_WARN,
         "give the volume the copy's nqn, nsid and paths, and remove `mirror` and the [copy]",
         "it has moved to %s, but the configuration still names the old namespace", copy->name);
    return examine_namespace(exam, volume, copy);
}

static int examine(struct examination *exam, struct cause *cause)
{
    const char *only = exam->request->volume;

    examine_configuration(exam);
    examine_daemon(exam);
    check_host(exam);
    if (!exam->config)
        return 0;
    if (only && !config_find_volume(exam->config, only))
        return cause_set(cause, -ENOENT,
                         "the configuration has no volume %s. Leave the name out to check them all",
                         EXCERPT(only));
    for (size_t i = 0; i < exam->config->volume_count; i++) {
        const struct volume_config *volume = &exam->config->volumes[i];

        if ((!only || strcmp(only, volume->name) == 0) && examine_volume(exam, volume) < 0)
            return cause_set(cause, -ENOMEM, "out of memory");
    }
    exam->copy = NULL;
    turn_to(exam, "network", NULL, NULL);
    check_adapters(exam);
    turn_to(exam, "placement", NULL, NULL);
    check_placement(exam);
    return 0;
}

json_object *doctor_examine(const struct doctor_source *source,
                            const struct doctor_request *request, struct cause *cause)
{
    struct examination exam = {
        .source = source,
        .request = request,
        .sysfs = source->nic->sysfs,
        .group = "host",
        .checks = json_object_new_array(),
        .daemon = (pid_t)get_number(request->status, "pid"),
    };
    json_object *answer = NULL;

    exam.state_dir = place(&exam, request->state_dir, "state_dir", DEFAULT_STATE_DIR);
    if (!exam.checks)
        cause_set(cause, -ENOMEM, "out of memory");
    else if (examine(&exam, cause) == 0)
        answer = findings_answer(json_object_get(exam.checks));
    json_object_put(exam.checks);
    config_free(exam.config);
    free(exam.adapters);
    return answer;
}
