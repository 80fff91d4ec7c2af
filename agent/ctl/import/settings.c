#include "agent/ctl/import/settings.h"

#include <string.h>

#include "agent/base/text.h"
#include "policy/units.h"

#define VALUE(flag, short_flag, kind) .name = (flag), .letter = (short_flag), .fate = (kind)
#define SWITCH(flag, short_flag, kind) VALUE(flag, short_flag, kind), .is_switch = true

const struct setting nvme_settings[] = {
    [SETTING_TRANSPORT] = {VALUE("transport", 't', FATE_ADDRESS)},
    [SETTING_TRADDR] = {VALUE("traddr", 'a', FATE_ADDRESS)},
    [SETTING_NQN] = {VALUE("nqn", 'n', FATE_SUBSYSTEM)},
    [SETTING_HOSTNQN] = {VALUE("hostnqn", 'q', FATE_KEY), .outcome = "hostnqn"},
    [SETTING_CTRL_LOSS] = {VALUE("ctrl-loss-tmo", 'l', FATE_SECONDS), .outcome = "no-path-timeout"},
    [SETTING_FAST_FAIL] = {VALUE("fast-io-fail-tmo", 'F', FATE_SECONDS),
                           .outcome = "no-path-timeout"},
    [SETTING_SECRET] = {VALUE("dhchap-secret", 'S', FATE_SECRET), .outcome = "dhchap-secret-file",
                        .member = "dhchap-key", .newer_name = "kxchap-secret"},
    [SETTING_CTRL_SECRET] = {VALUE("dhchap-ctrl-secret", 'C', FATE_SECRET),
                             .outcome = "dhchap-ctrl-secret-file", .member = "dhchap-ctrl-key",
                             .newer_name = "kxchap-ctrl-secret"},
    {VALUE("trsvcid", 's', FATE_ADDRESS)},
    {VALUE("host-traddr", 'w', FATE_ADDRESS)},
    {VALUE("host-iface", 'f', FATE_ADDRESS)},
    {VALUE("tos", 'T', FATE_PATH_OPTION)},
    {SWITCH("hdr-digest", 'g', FATE_PATH_OPTION)},
    {SWITCH("data-digest", 'G', FATE_PATH_OPTION)},
    {VALUE("hostid", 'I', FATE_KEY), .outcome = "hostid"},
    {VALUE("queue-size", 'Q', FATE_KEY), .outcome = "queue-depth"},
    {VALUE("keep-alive-tmo", 'k', FATE_SECONDS), .outcome = "keep-alive-tmo"},
    {SWITCH("tls", 0, FATE_TLS)},
    {SWITCH("concat", 0, FATE_CONCAT)},
    {VALUE("tls-key", 0, FATE_TLS)},
    {VALUE("tls-key-identity", 0, FATE_TLS)},
    {VALUE("keyring", 0, FATE_DROPPED), .outcome = "nvpath reads its key from tls-key-file"},
    {VALUE("nr-io-queues", 'i', FATE_DROPPED),
     .outcome = "each worker has one queue on every path; see workers in [agent]"},
    {VALUE("nr-write-queues", 'W', FATE_DROPPED), .outcome = "reads and writes share the queues"},
    {VALUE("nr-poll-queues", 'P', FATE_DROPPED), .outcome = "see busy-poll in [agent]"},
    {VALUE("reconnect-delay", 'c', FATE_DROPPED), .outcome = "reconnects pace themselves"},
    {SWITCH("duplicate-connect", 'D', FATE_DROPPED), .outcome = "a volume uses each path once"},
    {SWITCH("disable-sqflow", 'd', FATE_DROPPED), .outcome = "nvpath has no such setting"},
    {VALUE("config", 'J', FATE_DROPPED), .outcome = "import that file too"},
    {VALUE("device", 0, FATE_DROPPED), .outcome = "nvpath uses none of the kernel's controllers"},
    {VALUE("context", 0, FATE_DROPPED), .outcome = "nvpath has no such setting",
     .member = "application"},
    {SWITCH("nbft", 0, FATE_DROPPED), .outcome = "nvpath reads no boot firmware tables"},
    {VALUE("nbft-path", 0, FATE_DROPPED), .outcome = "nvpath reads no boot firmware tables"},
    {SWITCH("no-nbft", 0, FATE_NEEDLESS)},
    {SWITCH("persistent", 'p', FATE_NEEDLESS), .member = "persistent-discovery-ctrl"},
    {SWITCH("force", 0, FATE_NEEDLESS)},
    {SWITCH("quiet", 0, FATE_NEEDLESS)},
    {SWITCH("verbose", 'v', FATE_NEEDLESS)},
    {SWITCH("dump-config", 'O', FATE_NEEDLESS)},
    {VALUE("output-format", 'o', FATE_NEEDLESS)},
    {VALUE("raw", 'r', FATE_NEEDLESS)},
    {0},
};

_Static_assert(ARRAY_SIZE(nvme_settings) <= SETTINGS, "raise SETTINGS");

const struct setting *setting_by_member(const char *name)
{
    for (const struct setting *setting = nvme_settings; setting->name; setting++)
        if (keyword_is(name, setting->name) ||
            (setting->member && keyword_is(name, setting->member)) ||
            (setting->newer_name && keyword_is(name, setting->newer_name)))
            return setting;
    return NULL;
}

const struct setting *setting_by_flag(const char *name)
{
    const struct setting *found = setting_by_member(name);

    if (found)
        return found;
    for (const struct setting *setting = nvme_settings; setting->name; setting++) {
        if (strncmp(setting->name, name, strlen(name)) != 0)
            continue;
        if (found)
            return NULL;
        found = setting;
    }
    return found;
}

const struct setting *setting_by_letter(char letter)
{
    for (const struct setting *setting = nvme_settings; setting->name; setting++)
        if (letter && setting->letter == letter)
            return setting;
    return NULL;
}
