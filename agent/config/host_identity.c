#include <errno.h>
#include <limits.h>
#include <string.h>
#include <systemd/sd-id128.h>
#include <uuid.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/config/config.h"
#include "agent/config/lines.h"
#include "agent/config/value.h"
#include "agent/runtime/saved_file.h"

#define UUID_NQN_PREFIX "nqn.2014-08.org.nvmexpress:uuid:"
#define HOST_FILE_VERSION 1
#define SET_HOST_ID "set `hostid =` in [agent] to a UUID that the target allows"

/* A missing or empty file leaves `host` alone. */
static int read_nvme_cli_file(const char *directory, const char *name, struct host_identity *host,
                              struct cause *cause)
{
    char file[PATH_MAX] = "";
    struct lines lines;
    char *line = NULL;

    text_append(file, sizeof(file), "%s/%s", directory, name);

    int error = lines_open(&lines, file, cause);

    if (error < 0)
        return error == -ENOENT ? 0 : error;
    error = lines_next(&lines, &line, cause);
    if (error == 0 && line) {
        error = strcmp(name, "hostnqn") == 0 ? parse_nqn(line, host->nqn, cause)
                                             : parse_host_id(line, host->id, cause);
        if (error < 0)
            refuse_at(lines.origin, cause, "%s", cause->text);
    }
    lines_close(&lines);
    return error;
}

/* Derived from /etc/machine-id, which is not to be copied about. Empty if there is none. */
static void machine_mark(char ret_mark[SD_ID128_STRING_MAX])
{
    const sd_id128_t nvpath =
        SD_ID128_MAKE(7d, 3e, 91, c4, 5a, 08, 4b, 6f, a2, 17, e9, 60, 3b, d5, 8c, 42);
    sd_id128_t mark;

    ret_mark[0] = '\0';
    if (sd_id128_get_machine_app_specific(nvpath, &mark) >= 0)
        sd_id128_to_string(mark, ret_mark);
}

static int generate_id(const char *file, const char *machine, uint8_t ret_id[16],
                       struct cause *cause)
{
    char uuid[UUID_STR_LEN];
    char text[192] = "";

    uuid_generate_random(ret_id);
    uuid_unparse_lower(ret_id, uuid);
    text_append(text, sizeof(text), "{\"version\": %d, \"hostid\": \"%s\", \"machine\": \"%s\"}\n",
                HOST_FILE_VERSION, uuid, machine);
    return file_replace(file, text, strlen(text), cause);
}

/* As when the state directory was baked into an image that this machine was cloned from. */
static bool made_elsewhere(json_object *kept, const char *machine)
{
    const char *maker = get_text(kept, "machine");

    return maker[0] && machine[0] && strcmp(maker, machine) != 0;
}

static int kept_id(const char *state_dir, uint8_t ret_id[16], struct cause *cause)
{
    char file[PATH_MAX] = "";
    char machine[SD_ID128_STRING_MAX];
    json_object *kept = NULL;

    machine_mark(machine);
    text_append(file, sizeof(file), "%s/host.json", state_dir);

    int error = file_read_json(file, HOST_FILE_VERSION, &kept, cause);

    if (error == -ENOENT)
        return generate_id(file, machine, ret_id, cause);
    if (error < 0)
        return cause_set(cause, error, "%.480s; or " SET_HOST_ID, cause->text);
    if (made_elsewhere(kept, machine))
        error = generate_id(file, machine, ret_id, cause);
    else if (parse_host_id(get_text(kept, "hostid"), ret_id, cause) < 0)
        error =
            cause_set(cause, -EINVAL, "%s has no valid hostid; restore it, or " SET_HOST_ID, file);
    json_object_put(kept);
    return error;
}

int config_host_identity(const struct host_identity *configured, const char *nvme_dir,
                         const char *state_dir, struct host_identity *ret_host, struct cause *cause)
{
    struct host_identity host = *configured;
    size_t prefix = strlen(UUID_NQN_PREFIX);

    if (!host.nqn[0] && read_nvme_cli_file(nvme_dir, "hostnqn", &host, cause) < 0)
        return cause->error;
    if (uuid_is_null(host.id) && read_nvme_cli_file(nvme_dir, "hostid", &host, cause) < 0)
        return cause->error;
    /* An NQN made from a UUID already says who the host is. */
    if (uuid_is_null(host.id) && strncmp(host.nqn, UUID_NQN_PREFIX, prefix) == 0)
        (void)uuid_parse(host.nqn + prefix, host.id);
    if (uuid_is_null(host.id) && kept_id(state_dir, host.id, cause) < 0)
        return cause->error;
    if (!host.nqn[0]) {
        memcpy(host.nqn, UUID_NQN_PREFIX, prefix);
        uuid_unparse_lower(host.id, host.nqn + prefix);
    }
    *ret_host = host;
    return 0;
}
