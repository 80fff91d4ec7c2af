/* Every key of the configuration, with its syntax, default and limits. */
#pragma once

#include "agent/config/config.h"

enum section {
    SECTION_NONE,
    SECTION_AGENT,  /* its keys fill a struct agent_config */
    SECTION_VOLUME, /* its keys fill a struct volume_config */
    SECTION_COPY,   /* takes those of a volume's keys that fill a struct storage_config */
};

enum key_type {
    KEY_NUMBER,
    KEY_DURATION,
    KEY_RATE,
    KEY_SIZE, /* a power of two */
    KEY_PERCENT,
    KEY_EITHER, /* a bool: false for the first of `words`, true for the second */
    KEY_ROLLBACK,
    KEY_NQN,
    KEY_UUID,
    KEY_CPUS,
    KEY_LISTEN,
    KEY_FILE,
    KEY_MIRROR, /* a file, or copy:NAME */
    KEY_PATH,   /* this and the next may be repeated, and the loader collects them */
    KEY_DISCOVER,
};

struct config_key {
    const char *name;
    enum section section;
    bool of_connection; /* a [copy] takes it too */
    enum key_type type;
    size_t offset;
    size_t size;          /* only in [agent] */
    const char *fallback; /* the default, as it would be written; NULL if it has none */
    uint64_t least;
    uint64_t most;
    /* The choices; or, for a quantity, the words that stand for `word_values`. */
    const char *words[4];
    uint64_t word_values[2];
};

#define CONFIG_KEYS_MAX 48

/* Ends with a NULL name. */
extern const struct config_key config_keys[];

const struct config_key *key_find(const char *name);
/* Words the refusal of a name that key_find() does not know. */
int key_refuse_unknown(const char *name, struct cause *cause);

bool key_belongs(const struct config_key *key, enum section section);
/* Whether a volume with `device =` may have it. */
bool key_suits_device(const struct config_key *key);

/* `settings` is the structure that the key's section fills. */
int key_parse(const struct config_key *key, const char *value, void *settings, struct cause *cause);
int keys_set_defaults(enum section section, void *settings, struct cause *cause);
/* Prints the key's lines: none if it is unset. */
void key_print(const struct config_key *key, const void *settings, FILE *out);
