#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/config/secret_file.h"
#include "agent/config/value.h"
#include "agent/ctl/actions.h"
#include "agent/ctl/client.h"
#include "agent/runtime/answer.h"
#include "agent/runtime/runtime.h"
#include "agent/runtime/transports.h"
#include "fabric/nvme/discovery.h"

#define CONNECT_TIMEOUT (3 * SEC)

struct search {
    struct path_config target;
    struct host_identity host;
    char secret_file[PATH_MAX];
    char ctrl_secret_file[PATH_MAX];
    struct runtime *runtime;
    json_object *entries;
    json_object *problems;
    bool target_failed;
};

static int take_file(char file[PATH_MAX], const char *value, struct cause *cause)
{
    if (!text_copy(file, PATH_MAX, value))
        return cause_set(cause, -ENAMETOOLONG, "the secret file's name is too long");
    return 1;
}

static int take_flag(void *context, const struct path_key *key, const char *value,
                     struct cause *cause)
{
    struct search *search = context;

    if (text_has_secret(value))
        return cause_set(cause, -EINVAL,
                         "other users can see a command line; put the secret in a file, and name "
                         "that with dhchap-secret-file= or dhchap-ctrl-secret-file=");
    if (strcmp(key->name, "hostnqn") == 0)
        return parse_nqn(value, search->host.nqn, cause) < 0 ? cause->error : 1;
    if (strcmp(key->name, "hostid") == 0)
        return parse_host_id(value, search->host.id, cause) < 0 ? cause->error : 1;
    if (strcmp(key->name, "dhchap-secret-file") == 0)
        return take_file(search->secret_file, value, cause);
    if (strcmp(key->name, "dhchap-ctrl-secret-file") == 0)
        return take_file(search->ctrl_secret_file, value, cause);
    if (strcmp(key->name, "nqn") == 0 && strcmp(value, DISCOVERY_SUBSYSTEM) == 0)
        return 1;
    return cause_set(cause, -EINVAL, "discover has no use for %s; leave it out", key->name);
}

static int parse_words(const struct invocation *invocation, struct search *search,
                       struct cause *cause)
{
    struct path_syntax syntax = {.discovery = true, .other = take_flag, .context = search};

    if (path_parse(get_text(invocation->request, "words"), &syntax, &search->target, cause) < 0)
        return cause->error;
    if (search->ctrl_secret_file[0] && !search->secret_file[0])
        return cause_set(cause, -EINVAL, "dhchap-ctrl-secret-file needs dhchap-secret-file");
    return 0;
}

int check_discover(const struct invocation *invocation, struct cause *cause)
{
    struct search search = {0};

    return parse_words(invocation, &search, cause);
}

/* A target lists only what the asking host may use, so ask under the daemon's name. */
static int adopt_daemon_name(const char *runtime_dir, struct host_identity *host,
                             struct cause *cause)
{
    json_object *status = client_status(runtime_dir, NULL, SEC, cause);
    struct config *config = NULL;

    text_copy(host->nqn, sizeof(host->nqn), get_text(status, "hostnqn"));
    json_object_put(status);
    if (config_load(NULL, &config, cause) < 0)
        return host->nqn[0] ? 0 : cause->error;
    if (!host->nqn[0])
        text_copy(host->nqn, sizeof(host->nqn), config->agent.host.nqn);
    if (uuid_is_null(host->id))
        uuid_copy(host->id, config->agent.host.id);
    config_free(config);
    return 0;
}

static int find_identity(const char *runtime_dir, struct host_identity host,
                         struct host_identity *ret_host, struct cause *cause)
{
    if (!host.nqn[0] && adopt_daemon_name(runtime_dir, &host, cause) < 0)
        print_problem("warning: asking without the configured hostnqn, if there is one: %s",
                      cause->text);
    if (!host.nqn[0])
        (void)mkdir(DEFAULT_STATE_DIR, 0700); /* so that a generated name is the daemon's too */

    int error = config_host_identity(&host, NVME_CLI_DIR, DEFAULT_STATE_DIR, ret_host, cause);

    if (error != -EACCES && error != -ENOENT && error != -EROFS)
        return error;
    /* Without the state directory, an identifier for this one question has to do. */
    uuid_generate_random(host.id);
    return config_host_identity(&host, NVME_CLI_DIR, DEFAULT_STATE_DIR, ret_host, cause);
}

static int read_credentials(const struct search *search, struct credentials *credentials,
                            struct cause *cause)
{
    if (search->secret_file[0] &&
        secret_file_read(search->secret_file, &credentials->host, cause) < 0)
        return cause->error;
    if (search->ctrl_secret_file[0])
        return secret_file_read(search->ctrl_secret_file, &credentials->controller, cause);
    return 0;
}

static json_object *add_endpoint(json_object *list, const struct endpoint *endpoint)
{
    json_object *object = json_object_new_object();

    field_add_text(object, "transport", transport_kind_name(endpoint->transport));
    field_add_text(object, "traddr", endpoint->traddr);
    field_add_text(object, "trsvcid", endpoint->trsvcid);
    json_object_array_add(list, object);
    return object;
}

static void listed(void *context, const struct discovery_entry *entries, size_t count,
                   bool complete)
{
    struct search *search = context;

    (void)complete;
    for (size_t i = 0; i < count; i++) {
        json_object *entry = add_endpoint(search->entries, &entries[i].endpoint);

        field_add_text(entry, "nqn", entries[i].subsystem);
        field_add_number(entry, "port_id", entries[i].port_id);
    }
}

static void failed(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                   const struct cause *cause)
{
    struct search *search = context;

    (void)kind;
    field_add_text(add_endpoint(search->problems, endpoint), "error", cause->text);
    search->target_failed |= endpoint_same_path(endpoint, &search->target.endpoint);
}

static void stopped(void *context)
{
    struct search *search = context;

    runtime_quit(search->runtime);
}

static int explore(struct search *search, struct discovery_params *params, struct cause *cause)
{
    struct runtime_params threads = {.workers = 0};
    struct discovery *discovery = NULL;

    if (runtime_create(&threads, &search->runtime, cause) < 0)
        return cause->error;
    params->loops = runtime_loops(search->runtime);

    int error = transports_create(params->loops->control, params->transports, cause);

    if (error == 0) {
        error = discovery_start(params, &discovery);
        if (error == 0)
            runtime_run(search->runtime);
        else
            cause_set(cause, error, "cannot start the discovery: %s", strerror(-error));
    }
    transports_free(params->transports);
    runtime_free(search->runtime);
    return error;
}

json_object *run_discover(const struct invocation *invocation, struct cause *cause)
{
    static const struct discovery_events events = {listed, failed, stopped};
    struct search search = {0};
    struct discovery_params params = {
        .connect_timeout = CONNECT_TIMEOUT,
        .events = &events,
        .context = &search,
    };

    if (parse_words(invocation, &search, cause) < 0 ||
        read_credentials(&search, &params.credentials, cause) < 0 ||
        find_identity(invocation->runtime_dir, search.host, &params.host, cause) < 0)
        return NULL;
    params.endpoint = search.target.endpoint;

    json_object *answer = answer_new("");

    search.entries = json_object_new_array();
    search.problems = json_object_new_array();
    field_add_number(answer, "schema", 1);
    field_add_text(answer, "hostnqn", params.host.nqn);
    json_object_object_add(answer, "entries", search.entries);
    json_object_object_add(answer, "problems", search.problems);
    if (explore(&search, &params, cause) < 0)
        answer_fail(answer, cause->text);
    else if (search.target_failed)
        answer_fail(answer, phrase("cannot discover at %s: %s", search.target.name,
                                   get_text(get_item(answer, "problems", 0), "error"))
                                .text);
    explicit_bzero(&params.credentials, sizeof(params.credentials));
    return answer;
}
