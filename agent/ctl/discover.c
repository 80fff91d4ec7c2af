#include <errno.h>
#include <limits.h>
#include <stdlib.h>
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
#include "agent/ctl/doctor/visit.h"
#include "agent/runtime/answer.h"

#define CONNECT_TIMEOUT (3 * SEC)

struct search {
    struct path_config target;
    struct host_identity host;
    char secret_file[PATH_MAX];
    char ctrl_secret_file[PATH_MAX];
    char tls_key_file[PATH_MAX];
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
        return cause_set(
            cause, -EINVAL,
            "other users can see a command line; put the secret in a file, and name "
            "that with dhchap-secret-file=, dhchap-ctrl-secret-file= or tls-key-file=");
    if (strcmp(key->name, "hostnqn") == 0)
        return parse_nqn(value, search->host.nqn, cause) < 0 ? cause->error : 1;
    if (strcmp(key->name, "hostid") == 0)
        return parse_host_id(value, search->host.id, cause) < 0 ? cause->error : 1;
    if (strcmp(key->name, "dhchap-secret-file") == 0)
        return take_file(search->secret_file, value, cause);
    if (strcmp(key->name, "dhchap-ctrl-secret-file") == 0)
        return take_file(search->ctrl_secret_file, value, cause);
    if (strcmp(key->name, "tls-key-file") == 0)
        return take_file(search->tls_key_file, value, cause);
    if (strcmp(key->name, "tls") == 0 || strcmp(key->name, "tls-key") == 0)
        return cause_set(cause, -EINVAL,
                         "discover reads its TLS key from a file; in place of %s, give "
                         "tls-key-file=FILE",
                         key->name);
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
    if (search->tls_key_file[0] && search->target.endpoint.transport != TRANSPORT_TCP)
        return cause_set(cause, -EINVAL,
                         "TLS exists only on TCP; ask a TCP port, or leave tls-key-file out");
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
        secret_file_read(SECRET_DHCHAP, search->secret_file, &credentials->host, cause) < 0)
        return cause->error;
    if (search->tls_key_file[0] &&
        secret_file_read(SECRET_TLS, search->tls_key_file, &credentials->tls, cause) < 0)
        return cause->error;
    if (search->ctrl_secret_file[0])
        return secret_file_read(SECRET_DHCHAP, search->ctrl_secret_file, &credentials->controller,
                                cause);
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

static void add_findings(json_object *answer, const struct path_config *target,
                         const struct discovery_facts *found)
{
    json_object *entries = json_object_new_array();
    json_object *problems = json_object_new_array();

    for (size_t i = 0; i < found->count; i++) {
        json_object *entry = add_endpoint(entries, &found->entries[i].endpoint);

        field_add_text(entry, "nqn", found->entries[i].subsystem);
        field_add_number(entry, "port_id", found->entries[i].port_id);
        field_add_text(entry, "tls",
                       found->entries[i].endpoint.requires_tls ? "required"
                       : found->entries[i].offers_tls          ? "optional"
                                                               : "no");
    }
    json_object_object_add(answer, "entries", entries);
    json_object_object_add(answer, "problems", problems);
    for (size_t i = 0; i < found->problem_count; i++) {
        const struct discovery_problem *problem = &found->problems[i];

        field_add_text(add_endpoint(problems, &problem->controller), "error", problem->cause.text);
        if (endpoint_same_path(&problem->controller, &target->endpoint))
            answer_fail(
                answer,
                phrase("cannot discover at %s: %s", target->name, problem->cause.text).text);
    }
    if (found->trouble.error < 0)
        answer_fail(answer, found->trouble.text);
}

json_object *run_discover(const struct invocation *invocation, struct cause *cause)
{
    struct remote_settings settings = {.connect_timeout = CONNECT_TIMEOUT};
    struct search search = {0};
    struct host_identity host;
    struct discovery_facts found;

    if (parse_words(invocation, &search, cause) < 0 ||
        read_credentials(&search, &settings.credentials, cause) < 0 ||
        find_identity(invocation->runtime_dir, search.host, &host, cause) < 0)
        return NULL;
    visit_discovery(&(struct probe_target){.endpoint = search.target.endpoint,
                                           .host = &host,
                                           .settings = &settings},
                    &found);
    explicit_bzero(&settings.credentials, sizeof(settings.credentials));

    json_object *answer = answer_new("");

    field_add_number(answer, "schema", 1);
    field_add_text(answer, "hostnqn", host.nqn);
    add_findings(answer, &search.target, &found);
    free(found.entries);
    free(found.problems);
    return answer;
}
