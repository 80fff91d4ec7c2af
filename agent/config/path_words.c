#include "agent/config/path_words.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/value.h"

#define WORDS_MAX 128
#define SEPARATORS " \t,"

enum own_key {
    KEY_TRANSPORT,
    KEY_TRADDR,
    KEY_TRSVCID,
    KEY_HOST_TRADDR,
    KEY_HOST_IFACE,
    KEY_NAME,
    KEY_PRIORITY,
    KEY_DSCP,
    KEY_TOS,
    KEY_HDR_DIGEST,
    KEY_DATA_DIGEST,
    OWN_KEYS,
};

const struct path_key path_keys[] = {
    [KEY_TRANSPORT] = {"transport", 't', false, NULL},
    [KEY_TRADDR] = {"traddr", 'a', false, NULL},
    [KEY_TRSVCID] = {"trsvcid", 's', false, NULL},
    [KEY_HOST_TRADDR] = {"host-traddr", 'w', false, NULL},
    [KEY_HOST_IFACE] = {"host-iface", 'f', false, NULL},
    [KEY_NAME] = {"name", 0, false, NULL},
    [KEY_PRIORITY] = {"priority", 0, false, NULL},
    [KEY_DSCP] = {"dscp", 0, false, NULL},
    [KEY_TOS] = {"tos", 'T', false, NULL},
    [KEY_HDR_DIGEST] = {"hdr-digest", 'g', true, NULL},
    [KEY_DATA_DIGEST] = {"data-digest", 'G', true, NULL},
    {"nqn", 'n', false, "set nqn in the [volume] section"},
    {"hostnqn", 'q', false, "set hostnqn in the [agent] section"},
    {"hostid", 'I', false, "set hostid in the [agent] section"},
    {"nr-io-queues", 'i', false, "set workers in the [agent] section: each has one queue"},
    {"nr-write-queues", 'W', false, "leave it out: reads and writes share the queues"},
    {"nr-poll-queues", 'P', false, "set busy-poll in the [agent] section"},
    {"queue-size", 'Q', false, "set queue-depth in the [volume] section"},
    {"keep-alive-tmo", 'k', false, "set keep-alive-tmo in the [volume] section"},
    {"reconnect-delay", 'c', false, "leave it out: reconnects pace themselves"},
    {"ctrl-loss-tmo", 'l', false, "set no-path-timeout in the [volume] section"},
    {"fast-io-fail-tmo", 'F', false, "set no-path-timeout in the [volume] section"},
    {"dhchap-secret", 'S', false, "put it in a file, and name that with dhchap-secret-file"},
    {"dhchap-ctrl-secret", 'C', false,
     "put it in a file, and name that with dhchap-ctrl-secret-file"},
    {"dhchap-secret-file", 0, false, "set it in the [volume] section"},
    {"dhchap-ctrl-secret-file", 0, false, "set it in the [volume] section"},
    {"persistent", 'p', true, "leave it out: a discover line always follows changes"},
    {"duplicate-connect", 'D', true, "leave it out: each volume has its own connections"},
    {"disable-sqflow", 'd', true, "leave it out"},
    {"tls", 0, true, "set tls-key-file in the [volume] section"},
    {"tls-key", 0, false, "put it in a file, and name that with tls-key-file"},
    {"tls-key-file", 0, false, "set it in the [volume] section"},
    {NULL, 0, false, NULL},
};

struct word {
    char *text;
    char *value; /* what followed an equals sign, or NULL */
};

struct words {
    struct word word[WORDS_MAX];
    size_t count;
};

/* Copies one word or value to *out, without its quotes. */
static int scan_text(const char **text, const char *ends, char **out, struct cause *cause)
{
    const char *at = *text;
    bool quoted = *at == '"' || *at == '\'';
    size_t length = strcspn(at, ends);

    if (quoted) {
        const char *close = strchr(at + 1, *at);

        if (!close)
            return cause_set(cause, -EINVAL, "a quote is not closed; add the closing %c", *at);
        length = (size_t)(close - ++at);
    }
    memcpy(*out, at, length);
    (*out)[length] = '\0';
    *out += length + 1;
    *text = at + length + quoted;
    return 0;
}

/* `storage` needs twice the text's size. */
static int split_words(const char *at, char *storage, struct words *words, struct cause *cause)
{
    for (at += strspn(at, SEPARATORS); *at; at += strspn(at, SEPARATORS)) {
        if (words->count == WORDS_MAX)
            return cause_set(cause, -EINVAL, "more than %d words; give one path a line", WORDS_MAX);

        struct word *word = &words->word[words->count++];

        word->text = storage;
        if (scan_text(&at, SEPARATORS "=", &storage, cause) < 0)
            return cause->error;
        at += strspn(at, " \t");
        if (*at != '=')
            continue;

        /* In "name= priority=2" the name is empty; in "name = a" it is not. */
        const char *next = at + 1 + strspn(at + 1, " \t");

        at = next[strcspn(next, SEPARATORS "=")] == '=' ? at + 1 : next;
        word->value = storage;
        if (scan_text(&at, SEPARATORS, &storage, cause) < 0)
            return cause->error;
    }
    return 0;
}

/* What surrounds the address in a pasted command or listing. src_addr reports; it does not bind. */
static bool is_decoration(const struct word *word)
{
    static const char *const decorations[] = {
        "+-",        "sudo",          "connect",      "connect-all",     "discover",
        "live",      "connecting",    "resetting",    "deleting",        "change",
        "optimized", "non-optimized", "inaccessible", "persistent-loss", NULL,
    };
    const char *text = word->text;

    if (word->value)
        return keyword_is(text, "src-addr");
    if (strncasecmp(text, "nvme", 4) == 0 && !text[4 + strspn(text + 4, "0123456789")])
        return true;
    return keyword_among(text, decorations);
}

static int refuse_word(const struct word *word, struct cause *cause)
{
    struct suggestion suggestion = {.word = word->text + strspn(word->text, "-")};

    if (text_has_secret(word->text))
        return cause_set(
            cause, -EINVAL,
            "a secret belongs in a file; name that with dhchap-secret-file or tls-key-file");
    for (size_t i = 0; i < OWN_KEYS; i++)
        suggestion_offer(&suggestion, path_keys[i].name);
    if (suggestion.best)
        return cause_set(cause, -EINVAL, "unknown word \"%s\"; did you mean %s?",
                         EXCERPT(word->text), suggestion.best);
    cause_set(cause, -EINVAL,
              "unknown word \"%s\"; write it like transport=tcp traddr=192.0.2.10, with any of",
              EXCERPT(word->text));
    for (size_t i = KEY_TRSVCID; i < OWN_KEYS; i++)
        text_append(cause->text, sizeof(cause->text), " %s=", path_keys[i].name);
    return -EINVAL;
}

static bool is_short_flag(const char *text)
{
    return text[0] == '-' && text[1] && text[1] != '-';
}

/* Also finds a value that is joined to a short flag, or stands for itself. */
static const struct path_key *find_key(struct word *word)
{
    const char *name = word->text + strspn(word->text, "-");

    if (!word->value && keyword_among(word->text, (const char *[]){"rdma", "tcp", NULL})) {
        word->value = word->text;
        return &path_keys[KEY_TRANSPORT];
    }
    for (const struct path_key *key = path_keys; key->name; key++)
        if (keyword_is(name, key->name))
            return key;
    if (!is_short_flag(word->text) || (word->value && word->text[2]))
        return NULL;
    for (const struct path_key *key = path_keys; key->name; key++) {
        if (key->letter != word->text[1])
            continue;
        if (word->text[2])
            word->value = word->text + 2;
        return key;
    }
    return NULL;
}

static int take_other(const struct path_syntax *syntax, const struct path_key *key,
                      const char *value, struct cause *cause)
{
    int taken = syntax->other ? syntax->other(syntax->context, key, value, cause) : 0;

    if (taken == 0)
        return cause_set(cause, -EINVAL, "%s is not a setting of one path; %s", key->name,
                         key->advice);
    return taken;
}

static int collect_values(struct words *words, const struct path_syntax *syntax,
                          const char *values[OWN_KEYS], struct cause *cause)
{
    for (size_t i = 0; i < words->count; i++) {
        struct word *word = &words->word[i];
        const struct word *next = i + 1 < words->count ? word + 1 : NULL;

        if (is_decoration(word))
            continue;

        const struct path_key *key = find_key(word);
        const char *value = word->value;

        if (!key)
            return refuse_word(word, cause);
        if (!value && key->is_switch) {
            value = "yes";
        } else if (!value && word->text[0] == '-' && next && !next->value &&
                   (next->text[0] != '-' || strcmp(next->text, "-1") == 0)) {
            value = next->text;
            i++;
        }
        if (!value || !*value)
            return cause_set(cause, -EINVAL, "%s has no value; write %s=VALUE", key->name,
                             key->name);
        if (key->advice) {
            if (take_other(syntax, key, value, cause) < 0)
                return cause->error;
            continue;
        }
        if (text_has_secret(value))
            return cause_set(cause, -EINVAL, "%s cannot be a secret", key->name);
        if (values[key - path_keys])
            return cause_set(cause, -EINVAL, "%s is given twice; give it once, and one path a line",
                             key->name);
        values[key - path_keys] = value;
    }
    return 0;
}

static int set_text(char *out, size_t size, const char *value, struct cause *cause)
{
    if (!text_is_printable(value) || strpbrk(value, " \"'"))
        return cause_set(cause, -EINVAL, "\"%s\" has a space, a quote or an unprintable character",
                         EXCERPT(value));
    if (!text_copy(out, size, value))
        return cause_set(cause, -EINVAL, "\"%s\" is longer than the limit of %zu bytes",
                         EXCERPT(value), size - 1);
    return 0;
}

static int set_transport(struct endpoint *endpoint, const char *value, struct cause *cause)
{
    for (enum transport_kind kind = 0; kind < TRANSPORT_KINDS; kind++) {
        if (keyword_is(value, transport_kind_name(kind))) {
            endpoint->transport = kind;
            return 0;
        }
    }
    return cause_set(cause, -EINVAL,
                     "\"%s\" is not supported; use rdma (for RoCE, InfiniBand and iWARP) or tcp",
                     EXCERPT(value));
}

static int set_value(struct path_config *path, enum own_key key, const char *value,
                     struct cause *cause)
{
    struct endpoint *endpoint = &path->endpoint;
    bool unset = keyword_is(value, "none"); /* nvme-cli's word */
    uint64_t number = 0;
    int error = 0;

    switch (key) {
    case KEY_TRANSPORT:
        return set_transport(endpoint, value, cause);
    case KEY_TRADDR:
        return set_text(endpoint->traddr, sizeof(endpoint->traddr), value, cause);
    case KEY_TRSVCID:
        error = unset ? 0 : parse_number(value, 1, UINT16_MAX, &number, cause);
        if (number > 0)
            text_append(endpoint->trsvcid, sizeof(endpoint->trsvcid), "%u", (unsigned)number);
        return error;
    case KEY_HOST_TRADDR:
        return set_text(endpoint->host_traddr, sizeof(endpoint->host_traddr), unset ? "" : value,
                        cause);
    case KEY_HOST_IFACE:
        return set_text(endpoint->host_iface, sizeof(endpoint->host_iface), unset ? "" : value,
                        cause);
    case KEY_NAME:
        if (*value == '-')
            return cause_set(cause, -EINVAL, "it cannot start with a dash");
        return set_text(path->name, PATH_NAME_MAX + 1, value, cause);
    case KEY_PRIORITY:
        error = parse_number(value, 0, PATH_PRIORITY_MAX, &number, cause);
        path->priority = (unsigned)number;
        return error;
    case KEY_DSCP:
        error = parse_number(value, 0, 63, &number, cause);
        endpoint->tos = (int)(number << 2);
        return error;
    case KEY_TOS:
        if (strcmp(value, "-1") == 0)
            return 0;
        error = parse_number(value, 0, UINT8_MAX, &number, cause);
        endpoint->tos = (int)number;
        return error;
    case KEY_HDR_DIGEST:
        return parse_switch(value, &endpoint->header_digest, cause);
    default:
        return parse_switch(value, &endpoint->data_digest, cause);
    }
}

static int build_path(const char *const values[OWN_KEYS], bool discovery,
                      struct path_config *ret_path, struct cause *cause)
{
    struct path_config path = {.endpoint.tos = -1, .priority = 1};
    struct endpoint *endpoint = &path.endpoint;

    if (!values[KEY_TRANSPORT])
        return cause_set(cause, -EINVAL, "no transport; add transport=rdma or transport=tcp");
    if (!values[KEY_TRADDR])
        return cause_set(cause, -EINVAL, "no address; add traddr= with the target's address");
    if (values[KEY_DSCP] && values[KEY_TOS])
        return cause_set(cause, -EINVAL,
                         "dscp and tos set the same byte (tos is 4 times dscp); give only one");
    if (discovery && values[KEY_NAME])
        return cause_set(cause, -EINVAL,
                         "discovered paths are named after their addresses; leave name out");
    for (enum own_key key = 0; key < OWN_KEYS; key++)
        if (values[key] && set_value(&path, key, values[key], cause) < 0)
            return cause_set(cause, -EINVAL, "%s: %s", path_keys[key].name, cause->text);

    bool tcp = endpoint->transport == TRANSPORT_TCP;

    if (!tcp && (endpoint->header_digest || endpoint->data_digest))
        return cause_set(cause, -EINVAL,
                         "digests exist only on TCP, and RDMA has checksums of its own; leave "
                         "hdr-digest and data-digest out");
    if (!endpoint->trsvcid[0])
        text_copy(endpoint->trsvcid, sizeof(endpoint->trsvcid), discovery && tcp ? "8009" : "4420");

    int error = endpoint_normalize(endpoint, cause);

    if (error < 0)
        return error;
    if (!path.name[0])
        endpoint_name(endpoint, path.name);
    *ret_path = path;
    return 0;
}

int path_parse(const char *text, const struct path_syntax *syntax, struct path_config *ret_path,
               struct cause *cause)
{
    const char *values[OWN_KEYS] = {0};
    struct words words = {0};
    char *storage = calloc(2, strlen(text) + 1);

    if (!storage)
        return cause_set(cause, -ENOMEM, "out of memory");

    int error = split_words(text, storage, &words, cause);

    if (error == 0)
        error = collect_values(&words, syntax, values, cause);
    if (error == 0)
        error = build_path(values, syntax->discovery, ret_path, cause);
    free(storage);
    return error;
}

void path_print(const struct path_config *path, FILE *out)
{
    const struct endpoint *endpoint = &path->endpoint;
    char default_name[ENDPOINT_NAME_SIZE];

    fprintf(out, "transport=%s traddr=%s trsvcid=%s", transport_kind_name(endpoint->transport),
            endpoint->traddr, endpoint->trsvcid);
    if (endpoint->host_traddr[0])
        fprintf(out, " host-traddr=%s", endpoint->host_traddr);
    if (endpoint->host_iface[0])
        fprintf(out, " host-iface=%s", endpoint->host_iface);
    endpoint_name(endpoint, default_name);
    if (strcmp(path->name, default_name) != 0)
        fprintf(out, strpbrk(path->name, ",;#=\\") ? " name=\"%s\"" : " name=%s", path->name);
    if (path->priority != 1)
        fprintf(out, " priority=%u", path->priority);
    if (endpoint->tos >= 0 && endpoint->tos % 4 == 0)
        fprintf(out, " dscp=%d", endpoint->tos / 4);
    else if (endpoint->tos >= 0)
        fprintf(out, " tos=%d", endpoint->tos);
    if (endpoint->header_digest)
        fputs(" hdr-digest=yes", out);
    if (endpoint->data_digest)
        fputs(" data-digest=yes", out);
}
