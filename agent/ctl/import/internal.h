/* The readers hand connections to the collector, which groups them into volumes. */
#pragma once

#include "agent/config/keys.h"
#include "agent/ctl/import/import.h"
#include "agent/ctl/import/settings.h"
#include "agent/ctl/import/shell.h"

#define NOTES_MAX 1000
#define PLACE_SIZE 256
#define NOTE_SIZE (PLACE_SIZE + CAUSE_TEXT_MAX)

/* One `nvme connect`, line of discovery.conf or port of config.json. It borrows its texts. */
struct connection {
    char place[PLACE_SIZE];
    bool discovery;
    const char *values[SETTINGS];
    const char *unexpanded[SETTINGS]; /* what stood in the way of knowing the value */
};

/* The values given to the keys of one section, by index in config_keys; empty for none. */
struct given_keys {
    char text[CONFIG_KEYS_MAX][NQN_SIZE];
};

struct imported_volume {
    struct volume_config config; /* its lists are the next two */
    struct path_config paths[REMOTE_PATHS_MAX];
    struct path_config discover[CONFIG_DISCOVER_MAX];
    struct given_keys given;
    bool has_secret[SETTINGS];
    bool has_tls;
    char plain_place[PLACE_SIZE]; /* its first connection without TLS */
};

struct import {
    char nqn[NQN_SIZE];
    struct agent_config agent;
    struct given_keys agent_given;
    char default_host_place[PLACE_SIZE]; /* the first connection that names no host NQN */
    /* The one without an NQN has the discovery controllers that lead to no known subsystem. */
    struct imported_volume volumes[CONFIG_VOLUMES_MAX];
    size_t volume_count;
    char notes[NOTES_MAX][NOTE_SIZE];
    size_t note_count;
};

void import_note(struct import *import, const char *place, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* By the name that a file has for the setting. An empty value hides one that it would inherit. */
void connection_set(struct import *import, struct connection *connection, const char *name,
                    const char *value);
bool means_yes(const char *value);
void import_connection(struct import *import, const struct connection *connection);
void import_flags(struct import *import, const char *place, bool discovery,
                  const struct shell_word *words, size_t count);

int read_script(struct import *import, const char *file, const char *text, struct cause *cause);
bool looks_like_fabrics_conf(const char *text);
int read_fabrics_conf(struct import *import, const char *file, const char *text,
                      struct cause *cause);
bool looks_like_json(const char *text);
int read_json(struct import *import, const char *file, const char *text, struct cause *cause);

/* With the notes as comments. Fails if no connection was carried over. Free the text either way. */
int import_print(struct import *import, const char *name, char **ret_text, struct cause *cause);

/* An NQN that a volume may have. */
int parse_subsystem(const char *text, char ret_nqn[NQN_SIZE], struct cause *cause);
