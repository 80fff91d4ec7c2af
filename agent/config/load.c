#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "agent/config/check.h"
#include "agent/config/path_words.h"
#include "agent/config/value.h"

#define DEFAULT_WORKERS_MAX 2

struct loader {
    struct config *config;
    struct lines lines;
    enum section section;
    glob_t drop_ins; /* which origins point into */
    struct origin agent_keys[CONFIG_KEYS_MAX];
    struct config_sources sources;
    unsigned path_lines[REMOTE_PATHS_MAX]; /* these two are the current section's */
    unsigned discover_lines[CONFIG_DISCOVER_MAX];
};

static int out_of_memory(struct cause *cause)
{
    return cause_set(cause, -ENOMEM, "out of memory while reading the configuration");
}

static struct volume_config *current_volume(const struct loader *loader)
{
    return &loader->config->volumes[loader->config->volume_count - 1];
}

/* In a volume, this is also the address of its struct volume_config. */
static struct storage_config *current_storage(const struct loader *loader)
{
    if (loader->section == SECTION_COPY)
        return &loader->config->copies[loader->config->copy_count - 1];
    return &current_volume(loader)->storage;
}

static struct origin *current_origins(struct loader *loader)
{
    if (loader->section == SECTION_AGENT)
        return loader->agent_keys;
    if (loader->section == SECTION_COPY)
        return loader->sources.copies[loader->config->copy_count - 1].keys;
    return loader->sources.volumes[loader->config->volume_count - 1].keys;
}

/* Strips quotes that enclose all of the text. */
static char *unquote(char *text)
{
    if ((*text != '"' && *text != '\'') || strchr(text + 1, *text) != text + strlen(text) - 1)
        return text;
    text[strlen(text) - 1] = '\0';
    return text + 1;
}

static int end_section(struct loader *loader, struct cause *cause)
{
    enum section section = loader->section;

    loader->section = SECTION_NONE;
    if (section == SECTION_COPY)
        return copy_finish(loader->config, &loader->sources, cause);
    return section == SECTION_VOLUME ? volume_finish(loader->config, &loader->sources, cause) : 0;
}

static int begin_volume(struct loader *loader, const char *name, struct cause *cause)
{
    struct config *config = loader->config;
    struct origin here = loader->lines.origin;

    if (!*name)
        return refuse_at(here, cause, "the volume has no name; write [volume NAME]");
    if (!is_volume_name(name))
        return refuse_at(here, cause,
                         "\"%s\" cannot name a device; use up to %d ASCII letters, digits, dots, "
                         "dashes and underscores, starting with a letter or digit",
                         EXCERPT(name), VOLUME_NAME_MAX);

    const struct volume_config *same = config_find_volume(config, name);

    if (same) {
        struct origin first = loader->sources.volumes[same - config->volumes].section;

        return refuse_at(here, cause,
                         "volume %s is already defined at %s:%u; merge the two, or rename one",
                         name, first.file, first.line);
    }
    if (config->volume_count == CONFIG_VOLUMES_MAX)
        return refuse_at(here, cause, "more than the limit of %d volumes", CONFIG_VOLUMES_MAX);
    loader->sources.volumes[config->volume_count++].section = here;
    loader->section = SECTION_VOLUME;
    current_volume(loader)->whole = config;
    current_volume(loader)->storage.whole = config;
    text_copy(current_volume(loader)->name, VOLUME_NAME_SIZE, name);
    return keys_set_defaults(SECTION_VOLUME, current_volume(loader), cause);
}

static int begin_copy(struct loader *loader, const char *name, struct cause *cause)
{
    struct config *config = loader->config;
    struct origin here = loader->lines.origin;
    const struct storage_config *same = config_find_copy(config, name);

    if (check_copy_name(name, cause) < 0)
        return refuse_at(here, cause, "%s", cause->text);
    if (same) {
        struct origin first = loader->sources.copies[same - config->copies].section;

        return refuse_at(here, cause,
                         "copy %s is already defined at %s:%u; merge the two, or rename one", name,
                         first.file, first.line);
    }
    if (config->copy_count == CONFIG_COPIES_MAX)
        return refuse_at(here, cause, "more than the limit of %d copies", CONFIG_COPIES_MAX);
    loader->sources.copies[config->copy_count++].section = here;
    loader->section = SECTION_COPY;
    current_storage(loader)->whole = config;
    text_copy(current_storage(loader)->name, VOLUME_NAME_SIZE, name);
    return keys_set_defaults(SECTION_COPY, current_storage(loader), cause);
}

static int begin_section(struct loader *loader, char *line, struct cause *cause)
{
    struct origin here = loader->lines.origin;
    char *close = strchr(line, ']');

    if (!close || close[1])
        return refuse_at(
            here, cause,
            "a section heading is [agent], [volume NAME] or [copy NAME], alone on its line");
    *close = '\0';

    char *kind = text_trim(line + 1);
    char *name = kind + strcspn(kind, " ");

    if (*name)
        *name++ = '\0';
    name = unquote(text_trim(name));

    bool agent = keyword_is(kind, "agent");
    bool copy = keyword_is(kind, "copy");

    if (agent && *name)
        return refuse_at(here, cause, "[agent] takes no name");
    if (!agent && !copy && !keyword_is(kind, "volume"))
        return refuse_at(here, cause,
                         "unknown section \"%s\"; write [agent], [volume NAME] or [copy NAME]",
                         EXCERPT(kind));
    if (end_section(loader, cause) < 0)
        return cause->error;
    if (copy)
        return begin_copy(loader, name, cause);
    if (!agent)
        return begin_volume(loader, name, cause);
    loader->section = SECTION_AGENT;
    return 0;
}

static const char *kind_of(const struct storage_config *storage)
{
    return storage->name[0] ? "copy" : "volume";
}

/* The NQN may come from its own line and from the -n of pasted commands, if they all agree. */
static int set_nqn(struct storage_config *storage, const char *text, struct cause *cause)
{
    if (storage->nqn[0] && strcmp(storage->nqn, text) != 0)
        return cause_set(cause, -EINVAL,
                         "an earlier line gives this %s the NQN %s; make them agree, or start "
                         "another [%s] section",
                         kind_of(storage), storage->nqn, kind_of(storage));
    return parse_nqn(text, storage->nqn, cause);
}

static int take_path_flag(void *context, const struct path_key *key, const char *value,
                          struct cause *cause)
{
    if (strcmp(key->name, "nqn") != 0)
        return 0;
    return set_nqn(context, value, cause) < 0 ? cause->error : 1;
}

static int take_discover_flag(void *context, const struct path_key *key, const char *value,
                              struct cause *cause)
{
    (void)context;
    (void)cause;
    return strcmp(key->name, "persistent") == 0 ||
           (strcmp(key->name, "nqn") == 0 && strcmp(value, DISCOVERY_SUBSYSTEM) == 0);
}

static int add_path(struct loader *loader, bool discovery, const char *text, struct cause *cause)
{
    struct storage_config *storage = current_storage(loader);
    struct path_config **paths = discovery ? &storage->discover : &storage->paths;
    size_t *count = discovery ? &storage->discover_count : &storage->path_count;
    unsigned *lines = discovery ? loader->discover_lines : loader->path_lines;
    size_t most = discovery ? CONFIG_DISCOVER_MAX : REMOTE_PATHS_MAX;
    struct path_syntax syntax = {discovery, discovery ? take_discover_flag : take_path_flag,
                                 storage};
    struct path_config path;

    if (path_parse(text, &syntax, &path, cause) < 0)
        return cause->error;
    for (size_t i = 0; i < *count; i++) {
        if (endpoint_same_path(&(*paths)[i].endpoint, &path.endpoint))
            return cause_set(cause, -EINVAL, "this leads the same way as line %u; remove one",
                             lines[i]);
        if (!discovery && strcmp((*paths)[i].name, path.name) == 0)
            return cause_set(cause, -EINVAL,
                             "the path on line %u is also named %s; give one another name=",
                             lines[i], path.name);
    }
    if (*count == most)
        return cause_set(cause, -EINVAL, "more than the limit of %zu in one %s", most,
                         kind_of(storage));

    struct path_config *grown = reallocarray(*paths, *count + 1, sizeof(path));

    if (!grown)
        return out_of_memory(cause);
    *paths = grown;
    lines[*count] = loader->lines.origin.line;
    grown[(*count)++] = path;
    return 0;
}

static bool is_list(const struct config_key *key)
{
    return key->type == KEY_PATH || key->type == KEY_DISCOVER;
}

/* Notes where the key is given, and refuses a second time unless it is a list. */
static int claim_key(struct loader *loader, const struct config_key *key, struct cause *cause)
{
    struct origin *first = &current_origins(loader)[key - config_keys];

    if (first->line && !is_list(key))
        return cause_set(cause, -EINVAL, "already set at %s:%u; keep one of the two", first->file,
                         first->line);
    if (!first->line)
        *first = loader->lines.origin;
    return 0;
}

static int set_key(struct loader *loader, const struct config_key *key, const char *value,
                   struct cause *cause)
{
    bool names_file = key->type == KEY_FILE || key->type == KEY_MIRROR;

    if (loader->section == SECTION_COPY && key->section == SECTION_VOLUME && !key->of_connection)
        return cause_set(cause, -EINVAL,
                         "a [copy] only says how to reach a namespace; move this line under its "
                         "[volume NAME] heading");
    if (!key_belongs(key, loader->section))
        return cause_set(cause, -EINVAL, "this key belongs under %s",
                         key->section == SECTION_AGENT ? "[agent]" : "a [volume NAME] heading");
    if (!*value)
        return cause_set(cause, -EINVAL, "no value; give one, or remove the line");
    if (claim_key(loader, key, cause) < 0)
        return cause->error;
    if (is_list(key))
        return add_path(loader, key->type == KEY_DISCOVER, value, cause);
    if (*value == '"' || *value == '\'')
        return cause_set(cause, -EINVAL, "the quotes must enclose the whole value");
    if (strchr(value, '=') && strchr(value, ' ') && (!names_file || strstr(value, " = ")))
        return cause_set(cause, -EINVAL, "\"%s\" looks like two settings; give each its own line",
                         EXCERPT(value));
    if (key->section == SECTION_AGENT)
        return key_parse(key, value, &loader->config->agent, cause);
    if (key->type == KEY_NQN)
        return set_nqn(current_storage(loader), value, cause);
    return key_parse(key, value, current_storage(loader), cause);
}

/* Whether the line starts with a key that is followed by something other than an equals sign. */
static const struct config_key *key_without_equals(const char *line)
{
    size_t length = strcspn(line, " =:");
    char name[64] = "";

    text_append(name, sizeof(name), "%.*s", (int)length, line);
    return line[length + strspn(line + length, " ")] == '=' ? NULL : key_find(name);
}

static int read_setting(struct loader *loader, char *line, struct cause *cause)
{
    const struct config_key *meant = key_without_equals(line);
    char *equals = strchr(line, '=');

    if (meant)
        return cause_set(cause, -EINVAL, "no equals sign follows %s; write %s = VALUE", meant->name,
                         meant->name);
    if (!equals || equals == line)
        return cause_set(cause, -EINVAL,
                         "\"%s\" is neither KEY = VALUE nor a [section]; start a comment with #",
                         EXCERPT(line));
    *equals = '\0';

    const char *name = text_trim(line);
    const struct config_key *key = key_find(name);

    if (!key)
        return key_refuse_unknown(name, cause);
    if (set_key(loader, key, unquote(text_trim(equals + 1)), cause) < 0)
        return cause_set(cause, cause->error, "%s: %s", key->name, cause->text);
    return 0;
}

static int read_lines(struct loader *loader, struct cause *cause)
{
    for (;;) {
        char *line = NULL;

        if (lines_next(&loader->lines, &line, cause) < 0)
            return cause->error;
        if (!line)
            return end_section(loader, cause);
        if (text_has_secret(line))
            return refuse_at(loader->lines.origin, cause,
                             "a secret does not belong in the configuration; put it in a file that "
                             "only root can read, and name that with dhchap-secret-file, "
                             "dhchap-ctrl-secret-file or tls-key-file");
        if (*line == '[') {
            if (begin_section(loader, line, cause) < 0)
                return cause->error;
        } else if (*line && read_setting(loader, line, cause) < 0) {
            return refuse_at(loader->lines.origin, cause, "%s", cause->text);
        }
    }
}

static int read_file(struct loader *loader, const char *file, struct cause *cause)
{
    int error = lines_open(&loader->lines, file, cause);

    if (error < 0)
        return error;
    error = read_lines(loader, cause);
    lines_close(&loader->lines);
    return error;
}

static int list_drop_ins(struct loader *loader, const char *file, struct cause *cause)
{
    char directory[PATH_MAX] = "";
    char pattern[2 * PATH_MAX + 8] = "";

    /* glob() would not say why a directory cannot be read. */
    text_append(directory, sizeof(directory), "%s.d/", file);
    if (faccessat(AT_FDCWD, directory, R_OK, AT_EACCESS) < 0)
        return errno == ENOENT ? 0 : cause_set(cause, -errno, "cannot list %s.d: %m", file);
    for (const char *at = directory; *at; at++)
        text_append(pattern, sizeof(pattern), strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    text_append(pattern, sizeof(pattern), "*.conf");

    int result = glob(pattern, GLOB_ERR, NULL, &loader->drop_ins);

    if (result != 0 && result != GLOB_NOMATCH)
        return cause_set(cause, -EIO, "cannot list %s.d: %m", file);
    return 0;
}

static unsigned default_workers(const cpu_set_t *configured)
{
    cpu_set_t cpus = *configured;

    if (CPU_COUNT(&cpus) == 0 && sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
        return DEFAULT_WORKERS_MAX; /* there are more CPUs than the set can hold */
    return (unsigned)min_u64((uint64_t)CPU_COUNT(&cpus), DEFAULT_WORKERS_MAX);
}

static int load(struct loader *loader, const char *named, struct cause *cause)
{
    struct agent_config *agent = &loader->config->agent;
    const char *file = named ? named : CONFIG_DEFAULT_FILE;
    int error = keys_set_defaults(SECTION_AGENT, agent, cause);

    if (error == 0)
        error = read_file(loader, file, cause);
    if (error == -ENOENT && named)
        return cause_set(cause, error, "%s does not exist; create it, or correct the name", file);
    if (error == 0 || error == -ENOENT)
        error = list_drop_ins(loader, file, cause);
    for (size_t i = 0; error == 0 && i < loader->drop_ins.gl_pathc; i++)
        error = read_file(loader, loader->drop_ins.gl_pathv[i], cause);
    if (error == 0)
        error = check_copies(loader->config, &loader->sources, cause);
    if (agent->workers == 0)
        agent->workers = default_workers(&agent->cpus);
    return error;
}

static void loader_free(struct loader *loader)
{
    for (size_t i = 0; i < CONFIG_VOLUMES_MAX; i++)
        for (size_t role = 0; role < DISK_ROLES; role++)
            free(loader->sources.volumes[i].disks[role]);
    globfree(&loader->drop_ins);
    config_free(loader->config);
    free(loader);
}

int config_load(const char *file, struct config **ret_config, struct cause *cause)
{
    struct loader *loader = calloc(1, sizeof(*loader));

    if (!loader)
        return out_of_memory(cause);
    loader->config = calloc(1, sizeof(*loader->config));

    int error = loader->config ? load(loader, file, cause) : out_of_memory(cause);

    if (error == 0) {
        *ret_config = loader->config;
        loader->config = NULL;
    }
    loader_free(loader);
    return error;
}
