#include <ctype.h>
#include <errno.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/ctl/import/internal.h"

#define STEM_MAX 56 /* leaves room for a number */

static bool name_is_taken(const struct import *import, const struct volume_config *volume)
{
    for (size_t i = 0; &import->volumes[i].config != volume; i++)
        if (strcmp(import->volumes[i].config.name, volume->name) == 0)
            return true;
    return false;
}

/* After the NQN's last part. */
static void choose_name(const struct import *import, struct volume_config *volume)
{
    const char *colon = strrchr(volume->storage.nqn, ':');
    char stem[STEM_MAX + 1] = "";
    size_t length = 0;

    for (const char *at = colon ? colon : volume->storage.nqn; *at && length < STEM_MAX; at++) {
        if (isascii(*at) && isalnum((unsigned char)*at))
            stem[length++] = *at;
        else if (length > 0)
            stem[length++] = (char)(strchr("._", *at) ? *at : '-');
    }
    if (length == 0)
        text_copy(stem, sizeof(stem), "data");
    text_copy(volume->name, VOLUME_NAME_SIZE, stem);
    for (unsigned number = 2; name_is_taken(import, volume); number++) {
        text_copy(volume->name, VOLUME_NAME_SIZE, stem);
        text_append(volume->name, VOLUME_NAME_SIZE, "-%u", number);
    }
}

static bool has_given(const struct given_keys *given, const char *name)
{
    return given->text[key_find(name) - config_keys][0];
}

static void print_given(const struct given_keys *given, const void *settings, const char *lead,
                        FILE *out)
{
    for (const struct config_key *key = config_keys; key->name; key++) {
        if (given->text[key - config_keys][0]) {
            fputs(lead, out);
            key_print(key, settings, out);
        }
    }
}

static void print_volume(const struct imported_volume *volume, FILE *out)
{
    const struct volume_config *config = &volume->config;
    const char *lead = config->storage.nqn[0] ? "" : "#";

    fprintf(out, "\n%s[volume %s]\n", lead, config->name);
    if (config->storage.nqn[0])
        key_print(key_find("nqn"), config, out);
    else
        fputs("#nqn =\n", out);
    fprintf(out, "%snsid = 1    # each further namespace needs a volume of its own\n", lead);
    key_print(key_find("path"), config, out);
    for (size_t i = 0; i < config->storage.discover_count; i++) {
        fprintf(out, "%sdiscover = ", lead);
        path_print(&config->storage.discover[i], out);
        fputc('\n', out);
    }
    print_given(&volume->given, config, lead, out);
    if (has_given(&volume->given, "keep-alive-tmo"))
        fprintf(out,
                "# After a failover, a write may wait for over 3 x keep-alive-tmo (default %s).\n",
                key_find("keep-alive-tmo")->fallback);
    if (volume->has_secret[SETTING_SECRET])
        fprintf(out, "#dhchap-secret-file = " SYSCONFDIR "/nvpath/%s.key\n", config->name);
    if (volume->has_secret[SETTING_CTRL_SECRET])
        fprintf(out, "#dhchap-ctrl-secret-file = " SYSCONFDIR "/nvpath/%s-target.key\n",
                config->name);
    /* Not commented out: until the file exists, the volume must not start in plain text. */
    if (volume->has_tls)
        fprintf(
            out,
            "# Put the key in this file, for root alone: as nvme gen-tls-key printed it, not as\n"
            "# a keyring exports it.\n"
            "%stls-key-file = " SYSCONFDIR "/nvpath/%s.psk\n",
            lead, config->name);
}

static void keep_tcp(struct path_config *paths, size_t *count)
{
    size_t kept = 0;

    for (size_t i = 0; i < *count; i++)
        if (paths[i].endpoint.transport == TRANSPORT_TCP)
            paths[kept++] = paths[i];
    *count = kept;
}

static void settle_tls(struct import *import, struct imported_volume *volume)
{
    if (!volume->has_tls || !volume->plain_place[0])
        return;
    import_note(import, volume->plain_place,
                "plain text is not carried over: another connection of this volume has TLS, so all "
                "over TCP get it, and any over RDMA are left out");
    keep_tcp(volume->paths, &volume->config.storage.path_count);
    keep_tcp(volume->discover, &volume->config.storage.discover_count);
}

int import_print(struct import *import, const char *name, char **ret_text, struct cause *cause)
{
    for (size_t i = 0; i < import->volume_count; i++)
        settle_tls(import, &import->volumes[i]);
    if (import->default_host_place[0] && has_given(&import->agent_given, "hostnqn"))
        import_note(import, import->default_host_place,
                    "the default host NQN is not carried over: nvpathd has one hostnqn, and "
                    "another connection made it %s",
                    import->agent.host.nqn);
    if (import->volume_count == 0)
        return cause_set(cause, -ENOENT,
                         "found no connection to carry over. Give nvme-cli's discovery.conf or "
                         "config.json, or a script with nvme connect lines");
    if (name && import->volume_count > 1)
        return cause_set(cause, -EINVAL,
                         "--name is for one volume, and there are %zu; leave it out, and rename "
                         "them in the output",
                         import->volume_count);

    size_t size = 0;
    FILE *out = open_memstream(ret_text, &size);

    if (!out)
        return cause_set(cause, -ENOMEM, "out of memory");
    fputs("# From nvme-cli's settings. Check it with: nvpathd --check-config\n", out);
    for (size_t i = 0; i < import->note_count; i++)
        fprintf(out, "# %s\n", import->notes[i]);
    if (has_given(&import->agent_given, "hostnqn") || has_given(&import->agent_given, "hostid"))
        fputs("\n[agent]\n", out);
    print_given(&import->agent_given, &import->agent, "", out);
    for (size_t i = 0; i < import->volume_count; i++) {
        struct imported_volume *volume = &import->volumes[i];

        if (!name || !text_copy(volume->config.name, VOLUME_NAME_SIZE, name))
            choose_name(import, &volume->config);
        print_volume(volume, out);
    }
    return fclose(out) == 0 ? 0 : cause_set(cause, -ENOMEM, "out of memory");
}
