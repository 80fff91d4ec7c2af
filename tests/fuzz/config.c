/* nvpath.conf, and the same text as a secret file and as nvme-cli's hostnqn and hostid. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/keys.h"
#include "agent/config/path_words.h"
#include "agent/config/value.h"
#include "tests/fuzz/harness.h"
#include "tests/fuzz/load_config.h"

int __real_secret_file_read(enum secret_kind kind, const char *path, struct secret *ret_secret,
                            struct cause *cause);

static struct capture print(const struct config *config)
{
    struct capture printed;

    capture_begin(&printed);
    config_print(config, printed.out);
    capture_end(&printed);
    require_lines(printed.text, printed.size);
    require_no_secret(printed.text);
    return printed;
}

static void require_reachable(const struct storage_config *storage)
{
    REQUIRE(storage->nqn[0] && storage->nsid > 0 && !storage->device);
    REQUIRE(storage->path_count + storage->discover_count > 0);
    REQUIRE(storage->path_count <= REMOTE_PATHS_MAX &&
            storage->discover_count <= CONFIG_DISCOVER_MAX);
    REQUIRE(storage->remote.keep_alive > 0);
    REQUIRE(!storage->tls_key_file == !storage->remote.credentials.tls.length);
    for (size_t i = 0; storage->tls_key_file && i < storage->path_count; i++)
        REQUIRE(storage->paths[i].endpoint.transport == TRANSPORT_TCP);
    for (size_t i = 0; storage->tls_key_file && i < storage->discover_count; i++)
        REQUIRE(storage->discover[i].endpoint.transport == TRANSPORT_TCP);
}

static void require_usable(const struct volume_config *volume)
{
    const struct storage_config *storage = &volume->storage;

    REQUIRE(is_volume_name(volume->name) && volume->queue_depth > 0 && volume->rollback.window > 0);
    REQUIRE(!mirror_copy_name(volume->mirror) || (volume_mirror_copy(volume) && !storage->device));
    if (storage->device)
        REQUIRE(!storage->nqn[0] && storage->path_count + storage->discover_count == 0);
    else
        require_reachable(storage);
}

/* What --check-config prints must load, and mean the same. */
static void require_round_trip(const struct config *config)
{
    struct capture first = print(config);
    struct cause cause = {0};
    struct config *again = load_config(first.text, first.size, &cause);
    struct capture second;

    if (!again)
        fputs(first.text, stderr);
    REQUIRE_OF(again, cause.text);
    second = print(again);
    REQUIRE_OF(strcmp(first.text, second.text) == 0, first.text);
    config_free(again);
    free(first.text);
    free(second.text);
}

static void read_as_secret_file(enum secret_kind kind, const char *text, size_t size)
{
    struct secret secret;
    struct cause cause = {0};

    if (refused(__real_secret_file_read(kind, scratch_write("key", text, size), &secret, &cause),
                &cause))
        require_no_secret(cause.text);
}

static void read_as_identity(const char *text, size_t size, const char *file,
                             const struct host_identity *known)
{
    struct host_identity host;
    struct cause cause = {0};
    char directory[PATH_MAX];

    text_copy(directory, sizeof(directory), scratch_path(""));
    scratch_write(file, text, size);
    if (refused(config_host_identity(known, directory, directory, &host, &cause), &cause))
        require_no_secret(cause.text);
    else
        REQUIRE_OF(host.nqn[0] && text_is_printable(host.nqn) && !text_has_secret(host.nqn),
                   host.nqn);
}

void fuzz(struct input *input)
{
    struct cause cause = {0};
    struct config *config;
    size_t size;
    char *text = take_with_secrets(input, &size);

    if (!text)
        return;
    config = load_config(text, size, &cause);
    if (config) {
        for (size_t i = 0; i < config->volume_count; i++)
            require_usable(&config->volumes[i]);
        for (size_t i = 0; i < config->copy_count; i++)
            require_reachable(&config->copies[i]);
        require_round_trip(config);
    } else if (!memchr(text, '[', size)) {
        read_as_secret_file(SECRET_DHCHAP, text, size);
        read_as_secret_file(SECRET_TLS, text, size);
        read_as_identity(text, size, "hostnqn", &(struct host_identity){.id = {1}});
        read_as_identity(text, size, "hostid", &(struct host_identity){.nqn = "nqn.host"});
    }
    config_free(config);
    free(text);
}

#define VOLUME "[volume v]\nnqn = nqn.a\npath = transport=tcp traddr=192.0.2.6"

/* One for each key, so that a new key is fuzzed too. */
void write_seeds(void)
{
    for (const struct config_key *key = config_keys; key->name; key++) {
        seed_text(key->section == SECTION_AGENT ? "[agent]\n" : VOLUME "\n");
        seed_text(key->name);
        seed_text(" = ");
        seed_text(key->fallback ? key->fallback : "1");
        seed_end();
    }
    for (const struct path_key *key = path_keys; key->name; key++) {
        seed_text(VOLUME " --");
        seed_text(key->name);
        seed_text(key->is_switch ? "" : " 1");
        seed_end();
    }
    seed_text(VOLUME "\ntls-key-file = /v.psk\ndiscover = tcp traddr=192.0.2.6\n");
    seed_end();
    seed_text(TLS_MARK "\n");
    seed_end();
    seed_text(SECRET_MARK "\n");
    seed_end();
    seed_text("6c1f5a0e-8f0b-4f6e-9d53-2b7a1c9e4d10\n");
    seed_end();
}
