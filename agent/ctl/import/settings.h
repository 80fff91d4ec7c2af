/* nvme-cli's settings, as flags and as members of config.json, and what becomes of each. */
#pragma once

#include <stdbool.h>

enum setting_id {
    SETTING_TRANSPORT,
    SETTING_TRADDR,
    SETTING_NQN,
    SETTING_HOSTNQN,
    SETTING_CTRL_LOSS,
    SETTING_FAST_FAIL,
    SETTING_SECRET,
    SETTING_CTRL_SECRET,
    SETTINGS = 48, /* room for the rest, which need no name */
};

enum setting_fate {
    FATE_ADDRESS,     /* a word that the path cannot do without */
    FATE_PATH_OPTION, /* a word that it can */
    FATE_SUBSYSTEM,
    FATE_KEY,
    FATE_SECONDS, /* a key that is a time */
    FATE_SECRET,
    FATE_TLS,
    FATE_CONCAT, /* TLS with a key from authentication */
    FATE_DROPPED,
    FATE_NEEDLESS, /* it only shapes nvme-cli's output, or says what nvpath always does */
};

struct setting {
    const char *name;
    char letter;
    bool is_switch;
    enum setting_fate fate;
    const char *outcome;    /* nvpath's key; if it is dropped, why */
    const char *member;     /* its name in config.json, if that is another word */
    const char *newer_name; /* in nvme-cli 3 */
};

/* Ends with a NULL name. */
extern const struct setting nvme_settings[];

/* Each returns NULL if there is none. A flag's name may be cut short while it stays unique. */
const struct setting *setting_by_flag(const char *name);
const struct setting *setting_by_letter(char letter);
const struct setting *setting_by_member(const char *name);
