#include "agent/config/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uuid.h>

#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/config/value.h"
#include "policy/spin.h"

#define AGENT(key, kind, member)                                                                   \
    .name = (key), .section = SECTION_AGENT, .type = (kind),                                       \
    .offset = offsetof(struct agent_config, member),                                               \
    .size = sizeof(((struct agent_config *)NULL)->member)
#define VOLUME(key, kind, member)                                                                  \
    .name = (key), .section = SECTION_VOLUME, .type = (kind),                                      \
    .offset = offsetof(struct volume_config, member)
#define CONNECTION(key, kind, member) VOLUME(key, kind, storage.member), .of_connection = true
#define RANGE(low, high) .least = (low), .most = (high)
#define OR_WORD(word, value) .words = {(word)}, .word_values = {(value)}

const struct config_key config_keys[] = {
    {AGENT("metrics-listen", KEY_LISTEN, metrics), .fallback = "127.0.0.1:14420"},
    {AGENT("hostnqn", KEY_NQN, host.nqn)},
    {AGENT("hostid", KEY_UUID, host.id)},
    {AGENT("workers", KEY_NUMBER, workers), RANGE(1, WORKERS_MAX)},
    {AGENT("cpus", KEY_CPUS, cpus)},
    {AGENT("busy-poll", KEY_DURATION, busy_poll), .fallback = "auto", RANGE(0, SEC),
     .words = {"auto", "off"}, .word_values = {BUSY_POLL_AUTO, 0}},
    {AGENT("relaxed-ordering", KEY_EITHER, strict_ordering), .fallback = "auto",
     .words = {"auto", "no"}},

    {CONNECTION("nqn", KEY_NQN, nqn)},
    {CONNECTION("nsid", KEY_NUMBER, nsid), .fallback = "1", RANGE(1, UINT32_MAX - 1)},
    {CONNECTION("path", KEY_PATH, paths)},
    {CONNECTION("discover", KEY_DISCOVER, discover)},
    {VOLUME("device", KEY_FILE, storage.device)},
    {CONNECTION("keep-alive-tmo", KEY_DURATION, remote.keep_alive), .fallback = "2s",
     RANGE(100 * MSEC, 10 * MINUTE)},
    {CONNECTION("quiesce-time", KEY_DURATION, remote.quiesce_time), .fallback = "2s",
     RANGE(0, HOUR)},
    {CONNECTION("no-path-timeout", KEY_DURATION, remote.no_path_timeout), .fallback = "10min",
     RANGE(0, 30 * DAY), OR_WORD("forever", NEVER)},
    {CONNECTION("io-timeout", KEY_DURATION, remote.io_timeout), .fallback = "30s",
     RANGE(100 * MSEC, HOUR)},
    {CONNECTION("connect-timeout", KEY_DURATION, remote.connect_timeout), .fallback = "3s",
     RANGE(100 * MSEC, 10 * MINUTE)},
    {CONNECTION("retry-floor", KEY_DURATION, remote.retry_floor), .fallback = "2ms",
     RANGE(10 * USEC, MINUTE), OR_WORD("off", NEVER)},
    {VOLUME("queue-depth", KEY_NUMBER, queue_depth), .fallback = "64", RANGE(1, 1024)},
    {VOLUME("max-io-size", KEY_SIZE, max_io_size), .fallback = "128KiB",
     RANGE(16 * KIB, IO_SIZE_MAX)},
    {VOLUME("write-cache", KEY_EITHER, write_back), .fallback = "through",
     .words = {"through", "back"}},
    {CONNECTION("dhchap-secret-file", KEY_FILE, secret_file)},
    {CONNECTION("dhchap-ctrl-secret-file", KEY_FILE, ctrl_secret_file)},
    {CONNECTION("tls-key-file", KEY_FILE, tls_key_file)},

    {VOLUME("label", KEY_EITHER, no_label), .fallback = "auto", .words = {"auto", "no"}},
    {VOLUME("start", KEY_EITHER, manual_start), .fallback = "auto", .words = {"auto", "manual"}},
    {CONNECTION("reservation", KEY_EITHER, no_reservation), .fallback = "auto",
     .words = {"auto", "no"}},

    {VOLUME("mirror", KEY_MIRROR, mirror)},
    {VOLUME("metadata", KEY_FILE, metadata)},
    {VOLUME("mirror-mode", KEY_EITHER, volume.behind), .fallback = "sync",
     .words = {"sync", "behind"}},
    {VOLUME("mirror-reads", KEY_EITHER, volume.faster_reads), .fallback = "remote",
     .words = {"remote", "faster"}},
    {VOLUME("mirror-timeout", KEY_DURATION, volume.mirror_timeout), .fallback = "250ms",
     RANGE(MSEC, HOUR)},
    {VOLUME("resync-rate", KEY_RATE, volume.resync_rate), .fallback = "200MiB",
     RANGE(64 * KIB, 1024 * GIB), OR_WORD("unlimited", 0)},

    {VOLUME("rollback", KEY_ROLLBACK, rollback.mode), .fallback = "auto",
     .words = {[ROLLBACK_AUTO] = "auto", [ROLLBACK_OBSERVE] = "observe", [ROLLBACK_OFF] = "off"}},
    {VOLUME("rollback-threshold", KEY_PERCENT, rollback.threshold), .fallback = "30%",
     RANGE(1, 100000)},
    {VOLUME("rollback-after", KEY_DURATION, rollback.after), .fallback = "3min",
     RANGE(100 * MSEC, DAY)},
    {VOLUME("rollback-window", KEY_DURATION, rollback.window), .fallback = "10s",
     RANGE(100 * MSEC, HOUR)},
    {VOLUME("baseline-learn", KEY_DURATION, rollback.baseline_learn), .fallback = "10min",
     RANGE(100 * MSEC, 30 * DAY)},
    {VOLUME("baseline-read", KEY_DURATION, rollback.baseline_read), RANGE(USEC, MINUTE)},
    {VOLUME("baseline-write", KEY_DURATION, rollback.baseline_write), RANGE(USEC, MINUTE)},
    {0},
};

_Static_assert(ARRAY_SIZE(config_keys) <= CONFIG_KEYS_MAX, "raise CONFIG_KEYS_MAX");
_Static_assert(offsetof(struct volume_config, storage) == 0, "a [copy] shares the keys' offsets");

bool key_belongs(const struct config_key *key, enum section section)
{
    return section == SECTION_COPY ? key->of_connection : key->section == section;
}

bool key_suits_device(const struct config_key *key)
{
    return !key->of_connection ||
           key->offset == offsetof(struct storage_config, remote.no_path_timeout);
}

const struct config_key *key_find(const char *name)
{
    for (const struct config_key *key = config_keys; key->name; key++)
        if (keyword_is(name, key->name))
            return key;
    return NULL;
}

int key_refuse_unknown(const char *name, struct cause *cause)
{
    struct suggestion suggestion = {.word = name};

    for (const struct path_key *key = path_keys; key->name; key++) {
        if (!keyword_is(name, key->name))
            continue;
        if (key->advice)
            return cause_set(cause, -EINVAL, "%s is nvme-cli's setting; %s", key->name,
                             key->advice);
        return cause_set(cause, -EINVAL,
                         "%s belongs on a path line, as in: path = transport=tcp "
                         "traddr=192.0.2.10 priority=2",
                         key->name);
    }
    for (const struct config_key *key = config_keys; key->name; key++)
        suggestion_offer(&suggestion, key->name);
    if (suggestion.best)
        return cause_set(cause, -EINVAL, "unknown key \"%s\"; did you mean %s?", EXCERPT(name),
                         suggestion.best);
    return cause_set(cause, -EINVAL,
                     "unknown key \"%s\"; the manual's configuration page lists the keys",
                     EXCERPT(name));
}

static struct phrase quantity_text(const struct config_key *key, uint64_t value)
{
    return key->type == KEY_DURATION ? duration_text(value) : rate_text(value);
}

static int parse_quantity(const struct config_key *key, const char *text, uint64_t *ret_value,
                          struct cause *cause)
{
    uint64_t value = 0;

    for (int i = 0; key->words[i]; i++) {
        if (keyword_is(text, key->words[i])) {
            *ret_value = key->word_values[i];
            return 0;
        }
    }

    int error = key->type == KEY_RATE ? parse_rate(text, &value, cause)
                                      : parse_duration(text, &value, cause);

    if (error == 0 && (value < key->least || value > key->most))
        error = cause_set(cause, -EINVAL, "%s is out of range; give %s to %s", EXCERPT(text),
                          quantity_text(key, key->least).text, quantity_text(key, key->most).text);
    for (int i = 0; error < 0 && key->words[i]; i++)
        text_append(cause->text, sizeof(cause->text), "%s %s", i ? " or" : ", or write",
                    key->words[i]);
    if (error == 0)
        *ret_value = value;
    return error;
}

static int parse_threshold(const struct config_key *key, const char *text, double *ret_fraction,
                           struct cause *cause)
{
    if (parse_percent(text, ret_fraction, cause) < 0)
        return cause->error;
    if (*ret_fraction < (double)key->least / 100 || *ret_fraction > (double)key->most / 100)
        return cause_set(cause, -EINVAL, "%s is out of range; give %u%% to %u%%", EXCERPT(text),
                         (unsigned)key->least, (unsigned)key->most);
    return 0;
}

/* Returns the choice's index. */
static int parse_choice(const struct config_key *key, const char *text, struct cause *cause)
{
    for (int i = 0; key->words[i]; i++)
        if (keyword_is(text, key->words[i]))
            return i;
    cause_set(cause, -EINVAL, "\"%s\" is not a choice; write %s", EXCERPT(text), key->words[0]);
    for (int i = 1; key->words[i]; i++)
        text_append(cause->text, sizeof(cause->text), "%s%s", key->words[i + 1] ? ", " : " or ",
                    key->words[i]);
    return -EINVAL;
}

static int parse_file(const char *text, char **ret_file, struct cause *cause)
{
    if (text[0] != '/')
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not an absolute path; start it with /, or leave the line out",
                         EXCERPT(text));
    if (!text_is_printable(text) || strchr(text, '"'))
        return cause_set(cause, -EINVAL, "\"%s\" has a double quote or an unprintable character",
                         EXCERPT(text));
    if (text[strlen(text) - 1] == '/')
        return cause_set(cause, -EINVAL, "\"%s\" names a directory; name a file in it",
                         EXCERPT(text));
    *ret_file = strdup(text);
    return *ret_file ? 0 : cause_set(cause, -ENOMEM, "out of memory");
}

static int parse_mirror(const char *text, char **ret_mirror, struct cause *cause)
{
    const char *name = text;

    if (*text == '/')
        return parse_file(text, ret_mirror, cause);
    if (strncasecmp(text, COPY_PREFIX, strlen(COPY_PREFIX)) != 0)
        return cause_set(cause, -EINVAL,
                         "\"%s\" is not an absolute path; start it with /, write copy:NAME for a "
                         "[copy NAME], or leave the line out",
                         EXCERPT(text));
    name += strlen(COPY_PREFIX);
    name += strspn(name, " ");
    if (check_copy_name(name, cause) < 0)
        return cause->error;
    *ret_mirror = strdup(phrase(COPY_PREFIX "%s", name).text);
    return *ret_mirror ? 0 : cause_set(cause, -ENOMEM, "out of memory");
}

int key_parse(const struct config_key *key, const char *value, void *settings, struct cause *cause)
{
    void *field = (char *)settings + key->offset;
    uint64_t number = 0;
    int result = 0;

    switch (key->type) {
    case KEY_NUMBER:
        result = parse_number(value, key->least, key->most, &number, cause);
        *(uint32_t *)field = (uint32_t)number;
        return result;
    case KEY_DURATION:
    case KEY_RATE:
        return parse_quantity(key, value, field, cause);
    case KEY_SIZE:
        return parse_power_of_two(value, key->least, key->most, field, cause);
    case KEY_PERCENT:
        return parse_threshold(key, value, field, cause);
    case KEY_EITHER:
        result = parse_choice(key, value, cause);
        *(bool *)field = result == 1;
        return result < 0 ? result : 0;
    case KEY_ROLLBACK:
        result = parse_choice(key, value, cause);
        if (result < 0)
            return result;
        *(enum rollback_mode *)field = (enum rollback_mode)result;
        return 0;
    case KEY_NQN:
        return parse_nqn(value, field, cause);
    case KEY_UUID:
        return parse_host_id(value, field, cause);
    case KEY_CPUS:
        return parse_cpus(value, field, cause);
    case KEY_LISTEN:
        return parse_listen(value, field, cause);
    case KEY_FILE:
        return parse_file(value, field, cause);
    case KEY_MIRROR:
        return parse_mirror(value, field, cause);
    default:
        return cause_set(cause, -EINVAL, "%s is a list", key->name);
    }
}

int keys_set_defaults(enum section section, void *settings, struct cause *cause)
{
    for (const struct config_key *key = config_keys; key->name; key++)
        if (key_belongs(key, section) && key->fallback &&
            key_parse(key, key->fallback, settings, cause) < 0)
            return cause->error;
    return 0;
}

static void print_text(const char *name, const char *text, FILE *out)
{
    if (!text || !*text)
        return;

    bool quoted = strpbrk(text, " #;'\\") != NULL;

    /* Outside quotes, a no-break space or the like would be read as what it looks like. */
    for (const char *at = text; *at; at++)
        quoted |= (unsigned char)*at >= 0x80;
    fprintf(out, quoted ? "%s = \"%s\"\n" : "%s = %s\n", name, text);
}

static void print_quantity(const struct config_key *key, uint64_t value, FILE *out)
{
    for (int i = 0; key->words[i]; i++) {
        if (value == key->word_values[i]) {
            print_text(key->name, key->words[i], out);
            return;
        }
    }
    if (value || key->fallback)
        print_text(key->name, quantity_text(key, value).text, out);
}

static void print_paths(const char *name, const struct path_config *paths, size_t count, FILE *out)
{
    for (size_t i = 0; i < count; i++) {
        fprintf(out, "%s = ", name);
        path_print(&paths[i], out);
        fputc('\n', out);
    }
}

void key_print(const struct config_key *key, const void *settings, FILE *out)
{
    const void *field = (const char *)settings + key->offset;
    const struct storage_config *storage = settings;
    char uuid[UUID_STR_LEN];

    switch (key->type) {
    case KEY_NUMBER:
        fprintf(out, "%s = %u\n", key->name, *(const uint32_t *)field);
        break;
    case KEY_DURATION:
    case KEY_RATE:
    case KEY_SIZE:
        print_quantity(key, *(const uint64_t *)field, out);
        break;
    case KEY_PERCENT:
        fprintf(out, "%s = %.10g%%\n", key->name, *(const double *)field * 100);
        break;
    case KEY_EITHER:
        print_text(key->name, key->words[*(const bool *)field], out);
        break;
    case KEY_ROLLBACK:
        print_text(key->name, key->words[*(const enum rollback_mode *)field], out);
        break;
    case KEY_NQN:
        print_text(key->name, field, out);
        break;
    case KEY_UUID:
        uuid_unparse_lower(field, uuid);
        print_text(key->name, uuid_is_null(field) ? NULL : uuid, out);
        break;
    case KEY_CPUS:
        if (CPU_COUNT((const cpu_set_t *)field) == 0)
            break;
        fprintf(out, "%s = ", key->name);
        print_cpus(field, out);
        fputc('\n', out);
        break;
    case KEY_LISTEN:
        print_text(key->name, ((const struct listen_config *)field)->text, out);
        break;
    case KEY_FILE:
    case KEY_MIRROR:
        print_text(key->name, *(char *const *)field, out);
        break;
    case KEY_PATH:
        print_paths(key->name, storage->paths, storage->path_count, out);
        break;
    case KEY_DISCOVER:
        print_paths(key->name, storage->discover, storage->discover_count, out);
        break;
    }
}
