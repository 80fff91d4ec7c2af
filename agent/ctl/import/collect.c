/* Sorts each connection's settings into a path, its volume and the agent, or into a note. */
#include <errno.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/config/value.h"
#include "agent/ctl/import/internal.h"

/* These would mean something else on a path line. */
#define PATH_SYNTAX " \t\n,=#;\"'\\"

int parse_subsystem(const char *text, char ret_nqn[NQN_SIZE], struct cause *cause)
{
    if (strcmp(text, DISCOVERY_SUBSYSTEM) == 0)
        return cause_set(cause, -EINVAL,
                         "that NQN is the discovery service, which has no disks; give a "
                         "subsystem's (nvpathctl discover lists them)");
    return parse_nqn(text, ret_nqn, cause);
}

/* NULL if it is not set, for which nvme-cli has a word. */
static const char *value_of(const struct connection *connection, size_t id)
{
    const char *value = connection->values[id];

    if (!value || !*value || connection->unexpanded[id] || strcmp(value, "none") == 0)
        return NULL;
    return value;
}

static bool is_set(const struct connection *connection, size_t id)
{
    return value_of(connection, id) || connection->unexpanded[id];
}

static bool uses_tls(const struct connection *connection)
{
    for (size_t id = 0; nvme_settings[id].name; id++)
        if (nvme_settings[id].fate == FATE_TLS && is_set(connection, id))
            return true;
    return false;
}

static int check_usable(const struct connection *connection, struct cause *cause)
{
    for (size_t id = 0; nvme_settings[id].name; id++) {
        const struct setting *setting = &nvme_settings[id];
        bool vital = setting->fate == FATE_ADDRESS || setting->fate == FATE_SUBSYSTEM;

        if (setting->fate == FATE_CONCAT && is_set(connection, id))
            return cause_set(cause, -EINVAL,
                             "it uses TLS with a key from authentication (%s), and nvpath needs a "
                             "pre-shared key; see tls-key-file",
                             setting->name);
        if (vital && connection->unexpanded[id])
            return cause_set(cause, -EINVAL,
                             "its %s depends on %s, which cannot be expanded; write the value in "
                             "its place",
                             setting->name, connection->unexpanded[id]);
    }
    return 0;
}

static int add_word(char *words, const char *name, const char *value, struct cause *cause)
{
    if (text_has_secret(value))
        return cause_set(cause, -EINVAL, "%s cannot be a secret", name);
    if (strpbrk(value, PATH_SYNTAX) || strlen(value) >= TRADDR_SIZE)
        return cause_set(cause, -EINVAL, "\"%s\" is not a valid %s", EXCERPT(value), name);
    text_append(words, CONFIG_LINE_MAX, " %s=%s", name, value);
    return 0;
}

static void drop(struct import *import, const struct connection *connection, size_t id,
                 const char *why)
{
    import_note(import, connection->place, "%s is not carried over: %s", nvme_settings[id].name,
                why);
}

static int build_path(struct import *import, const struct connection *connection, bool discovery,
                      struct path_config *ret_path, struct cause *cause)
{
    struct path_syntax syntax = {.discovery = discovery};
    char words[CONFIG_LINE_MAX] = "";

    for (size_t id = 0; nvme_settings[id].name; id++)
        if (nvme_settings[id].fate == FATE_ADDRESS && value_of(connection, id) &&
            add_word(words, nvme_settings[id].name, value_of(connection, id), cause) < 0)
            return cause->error;
    if (path_parse(words, &syntax, ret_path, cause) < 0)
        return cause->error;

    /* One at a time, so that a refused option does not cost the path. */
    for (size_t id = 0; nvme_settings[id].name; id++) {
        size_t length = strlen(words);

        if (nvme_settings[id].fate != FATE_PATH_OPTION || !value_of(connection, id))
            continue;
        if (add_word(words, nvme_settings[id].name, value_of(connection, id), cause) < 0 ||
            path_parse(words, &syntax, ret_path, cause) < 0) {
            drop(import, connection, id, cause->text);
            words[length] = '\0';
        }
    }
    return 0;
}

static struct imported_volume *volume_for(struct import *import, const char *nqn)
{
    for (size_t i = 0; i < import->volume_count; i++)
        if (strcmp(import->volumes[i].config.storage.nqn, nqn) == 0)
            return &import->volumes[i];
    if (import->volume_count == CONFIG_VOLUMES_MAX)
        return NULL;

    struct imported_volume *volume = &import->volumes[import->volume_count++];

    volume->config =
        (struct volume_config){.storage = {.paths = volume->paths, .discover = volume->discover}};
    text_copy(volume->config.storage.nqn, NQN_SIZE, nqn);
    return volume;
}

static int add_path(struct volume_config *volume, bool discovery, const struct path_config *path,
                    struct cause *cause)
{
    struct path_config *paths = discovery ? volume->storage.discover : volume->storage.paths;
    size_t *count = discovery ? &volume->storage.discover_count : &volume->storage.path_count;
    size_t most = discovery ? CONFIG_DISCOVER_MAX : REMOTE_PATHS_MAX;

    for (size_t i = 0; i < *count; i++) {
        if (same_connection(&paths[i].endpoint, &path->endpoint))
            return 0;
        if (endpoint_same_path(&paths[i].endpoint, &path->endpoint) ||
            strcmp(paths[i].name, path->name) == 0)
            return cause_set(cause, -EINVAL, "it repeats %s with other options", paths[i].name);
    }
    if (*count == most)
        return cause_set(cause, -EINVAL, "a volume has at most %zu", most);
    paths[(*count)++] = *path;
    return 0;
}

/* The first value stays. */
static int set_key(struct import *import, struct imported_volume *volume, const char *name,
                   const char *value, struct cause *cause)
{
    const struct config_key *key = key_find(name);
    bool agent = key->section == SECTION_AGENT;
    char *given = (agent ? &import->agent_given : &volume->given)->text[key - config_keys];

    if (text_has_secret(value))
        return cause_set(cause, -EINVAL, "it cannot be a secret");
    if (*given && strcmp(given, value) != 0)
        return cause_set(cause, -EINVAL, "%s has one %s, and an earlier connection made it %s",
                         agent ? "nvpathd" : "a volume", name, given);
    if (*given)
        return 0;
    if (key_parse(key, value, agent ? (void *)&import->agent : &volume->config, cause) < 0)
        return cause->error;
    text_append(given, NQN_SIZE, "%s", value);
    return 0;
}

static bool fails_fast(const struct connection *connection)
{
    const char *value = value_of(connection, SETTING_FAST_FAIL);

    return value && *value != '-';
}

static int set_seconds(struct import *import, struct imported_volume *volume,
                       const struct connection *connection, size_t id, struct cause *cause)
{
    const char *value = value_of(connection, id);
    const char *key = nvme_settings[id].outcome;
    uint64_t seconds = 0;

    if (id == SETTING_FAST_FAIL && !fails_fast(connection))
        return 0;
    if (id == SETTING_CTRL_LOSS && fails_fast(connection))
        return cause_set(cause, -EINVAL,
                         "reconnects never stop, and fast-io-fail-tmo says when I/O fails");
    if (id == SETTING_CTRL_LOSS && *value == '-')
        return set_key(import, volume, key, "forever", cause);
    if (parse_number(value, 0, UINT32_MAX, &seconds, cause) < 0)
        return cause->error;
    return set_key(import, volume, key, duration_text(seconds * SEC).text, cause);
}

static int take_setting(struct import *import, struct imported_volume *volume,
                        const struct connection *connection, size_t id, struct cause *cause)
{
    const struct setting *setting = &nvme_settings[id];

    if (setting->fate == FATE_NEEDLESS || setting->fate == FATE_TLS)
        return 0;
    if (setting->fate == FATE_DROPPED)
        return cause_set(cause, -EINVAL, "%s", setting->outcome);
    if (setting->fate == FATE_SECRET) {
        volume->has_secret[id] = true;
        return cause_set(cause, -EINVAL,
                         "secrets are never printed; put it in a file that only root can read, "
                         "and name that with %s",
                         setting->outcome);
    }
    if (connection->unexpanded[id])
        return cause_set(cause, -EINVAL, "it depends on %s, which cannot be expanded",
                         connection->unexpanded[id]);
    if (setting->fate == FATE_KEY)
        return set_key(import, volume, setting->outcome, value_of(connection, id), cause);
    if (setting->fate == FATE_SECONDS)
        return set_seconds(import, volume, connection, id, cause);
    return 0;
}

static int take_connection(struct import *import, const struct connection *connection,
                           struct cause *cause)
{
    const char *subsystem = value_of(connection, SETTING_NQN);
    bool discovery =
        connection->discovery || (subsystem && strcmp(subsystem, DISCOVERY_SUBSYSTEM) == 0);
    char nqn[NQN_SIZE] = "";
    struct path_config path = {0};

    if (check_usable(connection, cause) < 0)
        return cause->error;
    if (!discovery && !subsystem)
        return cause_set(cause, -EINVAL, "it names no subsystem; add -n NQN");
    if ((!discovery && parse_subsystem(subsystem, nqn, cause) < 0) ||
        build_path(import, connection, discovery, &path, cause) < 0)
        return cause->error;
    if (uses_tls(connection) && path.endpoint.transport != TRANSPORT_TCP)
        return cause_set(cause, -EINVAL, "it asks for TLS, which exists only on TCP");

    struct imported_volume *volume = volume_for(import, discovery ? import->nqn : nqn);

    if (!volume)
        return cause_set(cause, -EINVAL, "there are at most %d volumes", CONFIG_VOLUMES_MAX);
    if (add_path(&volume->config, discovery, &path, cause) < 0)
        return cause->error;
    if (uses_tls(connection))
        volume->has_tls = true;
    else if (!volume->plain_place[0])
        text_copy(volume->plain_place, PLACE_SIZE, connection->place);
    if (discovery && subsystem && strcmp(subsystem, DISCOVERY_SUBSYSTEM) != 0 &&
        strcmp(subsystem, import->nqn) != 0)
        drop(
            import, connection, SETTING_NQN,
            "a discovery controller is asked under the well-known NQN; give a volume's with --nqn");
    if (discovery && !import->nqn[0])
        import_note(import, connection->place,
                    "this discovery controller is commented out, since a volume needs an NQN; "
                    "list them with nvpathctl discover, and import again with --nqn");
    if (!is_set(connection, SETTING_HOSTNQN) && !import->default_host_place[0])
        text_copy(import->default_host_place, PLACE_SIZE, connection->place);
    for (size_t id = 0; nvme_settings[id].name; id++)
        if (is_set(connection, id) && take_setting(import, volume, connection, id, cause) < 0)
            drop(import, connection, id, cause->text);
    return 0;
}

bool means_yes(const char *value)
{
    static const char *const no[] = {"", "0", "false", "no", "off", "none", NULL};

    return !keyword_among(value, no);
}

void connection_set(struct import *import, struct connection *connection, const char *name,
                    const char *value)
{
    const struct setting *setting = setting_by_member(name);

    if (!setting)
        import_note(import, connection->place, "%s is not carried over: nvpath has no such setting",
                    EXCERPT(name));
    else if (setting->is_switch)
        connection->values[setting - nvme_settings] = means_yes(value) ? "yes" : "";
    else
        connection->values[setting - nvme_settings] = value;
}

void import_connection(struct import *import, const struct connection *connection)
{
    struct cause cause = {0};

    if (take_connection(import, connection, &cause) < 0)
        import_note(import, connection->place, "this connection is left out: %s", cause.text);
}
