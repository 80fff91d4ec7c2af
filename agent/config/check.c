#include "agent/config/check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/config/path_words.h"
#include "agent/config/secret_file.h"
#include "agent/config/value.h"

#define DEVICE_DIRECTORY "/dev/nvpath/"

static const char *const disk_keys[DISK_ROLES] = {"device", "mirror", "metadata"};

/* The key's line, or else the section's. */
static struct origin origin_of(const struct section_source *source, const char *key)
{
    struct origin given = source->keys[key_find(key) - config_keys];

    return given.line ? given : source->section;
}

static int check_encrypted(const struct path_config *paths, size_t count,
                           const struct section_source *source, struct cause *cause)
{
    for (size_t i = 0; i < count; i++)
        if (paths[i].endpoint.transport != TRANSPORT_TCP)
            return refuse_at(origin_of(source, "tls-key-file"), cause,
                             "TLS exists only on TCP, so %s would carry plain text; remove that "
                             "line, or tls-key-file",
                             paths[i].name);
    return 0;
}

/* `kind` is "volume" or "copy". */
static int check_target(const char *kind, const char *name, const struct storage_config *storage,
                        const struct section_source *source, struct cause *cause)
{
    if (!storage->nqn[0])
        return refuse_at(source->section, cause,
                         "%s %s has no nqn; add one (nvpathctl discover lists a target's)", kind,
                         name);
    if (strcmp(storage->nqn, DISCOVERY_SUBSYSTEM) == 0)
        return refuse_at(origin_of(source, "nqn"), cause,
                         "that NQN is the discovery service, which has no disks; give a "
                         "subsystem's (nvpathctl discover lists them)");
    if (storage->path_count == 0 && storage->discover_count == 0)
        return refuse_at(source->section, cause,
                         "%s %s has no path; add a line like \"path = transport=rdma "
                         "traddr=192.0.2.6\", or a discover line",
                         kind, name);
    if (storage->tls_key_file &&
        (check_encrypted(storage->paths, storage->path_count, source, cause) < 0 ||
         check_encrypted(storage->discover, storage->discover_count, source, cause) < 0))
        return cause->error;
    return 0;
}

/* Refuses what only a namespace can have, and clears the defaults of it. */
static int finish_device(struct volume_config *volume, const struct section_source *source,
                         struct cause *cause)
{
    unsigned line = origin_of(source, "device").line;

    for (const struct config_key *key = config_keys; key->name; key++) {
        struct origin given = source->keys[key - config_keys];

        if (given.line && !key_suits_device(key))
            return refuse_at(
                given, cause,
                "%s is for a namespace that nvpath connects to, but the kernel attaches "
                "this volume's device (line %u); remove one of the two lines",
                key->name, line);
    }
    if (!volume->no_label && origin_of(source, "label").line != source->section.line)
        return refuse_at(origin_of(source, "label"), cause,
                         "a volume on a device (line %u) gets no label; remove this line", line);
    if (mirror_copy_name(volume->mirror))
        return refuse_at(origin_of(source, "mirror"), cause,
                         "a mirror on a copy needs a label on both sides, and a volume on a device "
                         "(line %u) has none; name a disk or file as the mirror",
                         line);
    volume->storage.nsid = 0;
    volume->no_label = true;
    return 0;
}

static int check_rollback(const struct rollback_settings *rollback,
                          const struct section_source *source, struct cause *cause)
{
    if (!rollback->baseline_read != !rollback->baseline_write) {
        const char *given = rollback->baseline_read ? "baseline-read" : "baseline-write";
        const char *missing = rollback->baseline_read ? "baseline-write" : "baseline-read";

        return refuse_at(origin_of(source, given), cause,
                         "%s needs %s too; give both, or neither to have them learned", given,
                         missing);
    }
    if (rollback->window > rollback->after) {
        bool given = origin_of(source, "rollback-window").line != source->section.line;

        return refuse_at(origin_of(source, given ? "rollback-window" : "rollback-after"), cause,
                         "rollback-window (%s) is longer than rollback-after (%s); set a shorter "
                         "rollback-window, so that several fit",
                         duration_text(rollback->window).text, duration_text(rollback->after).text);
    }
    return 0;
}

static int read_secret(const struct section_source *source, enum secret_kind kind, const char *key,
                       const char *file, struct secret *ret_secret, struct cause *cause)
{
    if (file && secret_file_read(kind, file, ret_secret, cause) < 0)
        return refuse_at(origin_of(source, key), cause, "%s: %s", key, cause->text);
    return 0;
}

static int read_secrets(struct storage_config *storage, const struct section_source *source,
                        struct cause *cause)
{
    struct credentials *credentials = &storage->remote.credentials;

    if (storage->ctrl_secret_file && !storage->secret_file)
        return refuse_at(origin_of(source, "dhchap-ctrl-secret-file"), cause,
                         "a target proves itself only to a host that does; add dhchap-secret-file");
    if (read_secret(source, SECRET_DHCHAP, "dhchap-secret-file", storage->secret_file,
                    &credentials->host, cause) < 0 ||
        read_secret(source, SECRET_TLS, "tls-key-file", storage->tls_key_file, &credentials->tls,
                    cause) < 0)
        return cause->error;
    return read_secret(source, SECRET_DHCHAP, "dhchap-ctrl-secret-file", storage->ctrl_secret_file,
                       &credentials->controller, cause);
}

/* A disk may be absent when the daemon starts, so a name that does not resolve is kept, tidied. */
static char *resolve(const char *path)
{
    char *resolved = realpath(path, NULL);

    if (resolved)
        return resolved;
    resolved = calloc(1, strlen(path) + 1);
    for (char *out = resolved; out && *path; path++) {
        if (strncmp(path, "/./", 3) == 0)
            path++;
        else if (strncmp(path, "//", 2) != 0)
            *out++ = *path;
    }
    return resolved;
}

static int check_disk(const struct volume_config *volumes, struct section_source *sources,
                      size_t last, enum disk_role role, struct cause *cause)
{
    const char *const paths[DISK_ROLES] = {volumes[last].storage.device, volumes[last].mirror,
                                           volumes[last].metadata};
    const char *path = paths[role];
    const char *key = disk_keys[role];
    struct origin origin = origin_of(&sources[last], key);

    if (!path || mirror_copy_name(path))
        return 0;
    if (strncmp(path, DEVICE_DIRECTORY, strlen(DEVICE_DIRECTORY)) == 0)
        return refuse_at(origin, cause, "%s cannot be an nvpath device; name %s", key,
                         role == DISK_DEVICE ? "a disk that the kernel attaches"
                                             : "a local disk or file");

    char *resolved = resolve(path);

    if (!resolved)
        return cause_set(cause, -ENOMEM, "out of memory");
    for (size_t i = 0; i <= last; i++) {
        for (size_t other = 0; other < DISK_ROLES; other++) {
            if (!sources[i].disks[other] || strcmp(sources[i].disks[other], resolved) != 0)
                continue;
            free(resolved);
            return refuse_at(origin, cause,
                             "%s is already the %s of volume %s (%s:%u), and each would overwrite "
                             "the other; name another disk or file",
                             path, disk_keys[other], volumes[i].name, sources[i].section.file,
                             origin_of(&sources[i], disk_keys[other]).line);
        }
    }
    sources[last].disks[role] = resolved;
    return 0;
}

static bool same_namespace(const struct storage_config *a, const struct storage_config *b)
{
    return a->nsid == b->nsid && strcmp(a->nqn, b->nqn) == 0;
}

static int check_namespace(const struct volume_config *volumes,
                           const struct section_source *sources, size_t last, struct cause *cause)
{
    if (check_target("volume", volumes[last].name, &volumes[last].storage, &sources[last], cause) <
        0)
        return cause->error;
    for (size_t i = 0; i < last; i++)
        if (same_namespace(&volumes[i].storage, &volumes[last].storage))
            return refuse_at(origin_of(&sources[last], "nqn"), cause,
                             "volume %s has the nqn and nsid of volume %s (%s:%u), so both would "
                             "write one disk; change nsid, or put all the paths in one volume",
                             volumes[last].name, volumes[i].name, sources[i].section.file,
                             sources[i].section.line);
    return 0;
}

int volume_finish(struct config *config, struct config_sources *sources, struct cause *cause)
{
    size_t last = config->volume_count - 1;
    struct volume_config *volume = &config->volumes[last];
    const struct section_source *source = &sources->volumes[last];
    int error = volume->storage.device
                    ? finish_device(volume, source, cause)
                    : check_namespace(config->volumes, sources->volumes, last, cause);

    volume->volume.no_path_timeout = volume->storage.remote.no_path_timeout;
    if (error < 0 || check_rollback(&volume->rollback, source, cause) < 0)
        return cause->error;
    for (enum disk_role role = 0; role < DISK_ROLES; role++)
        if (check_disk(config->volumes, sources->volumes, last, role, cause) < 0)
            return cause->error;
    return read_secrets(&volume->storage, source, cause);
}

int copy_finish(struct config *config, const struct config_sources *sources, struct cause *cause)
{
    size_t last = config->copy_count - 1;
    struct storage_config *copy = &config->copies[last];
    const struct section_source *source = &sources->copies[last];

    if (check_target("copy", copy->name, copy, source, cause) < 0)
        return cause->error;
    for (size_t i = 0; i < last; i++)
        if (same_namespace(&config->copies[i], copy))
            return refuse_at(origin_of(source, "nqn"), cause,
                             "copy %s has the nqn and nsid of copy %s (%s:%u), so both would write "
                             "one disk; change nsid, or remove one",
                             copy->name, config->copies[i].name, sources->copies[i].section.file,
                             sources->copies[i].section.line);
    return read_secrets(copy, source, cause);
}

static int refuse_unknown_copy(const struct config *config, const char *name, struct origin origin,
                               struct cause *cause)
{
    struct suggestion suggestion = {.word = name};

    for (size_t i = 0; i < config->copy_count; i++)
        suggestion_offer(&suggestion, config->copies[i].name);
    if (suggestion.best)
        return refuse_at(origin, cause, "mirror: there is no [copy %s]; did you mean copy:%s?",
                         name, suggestion.best);
    return refuse_at(origin, cause,
                     "mirror: there is no [copy %s]; add that section, with its nqn and paths",
                     name);
}

static int check_mirror_copy(const struct config *config, const struct section_source *sources,
                             size_t index, struct cause *cause)
{
    const char *name = mirror_copy_name(config->volumes[index].mirror);
    const struct storage_config *copy = volume_mirror_copy(&config->volumes[index]);
    struct origin origin = origin_of(&sources[index], "mirror");

    if (!copy)
        return name ? refuse_unknown_copy(config, name, origin, cause) : 0;
    if (config->volumes[index].volume.behind)
        return refuse_at(origin_of(&sources[index], "mirror-mode"), cause,
                         "copy %s could not take over from a dead node while it is behind; remove "
                         "mirror-mode, which is for a disk",
                         name);
    if (config->volumes[index].storage.tls_key_file && !copy->tls_key_file)
        return refuse_at(origin, cause,
                         "copy %s would get this volume's data in plain text; give it a "
                         "tls-key-file too",
                         name);
    for (size_t i = 0; i < index; i++)
        if (volume_mirror_copy(&config->volumes[i]) == copy)
            return refuse_at(origin, cause,
                             "copy %s is already the mirror of volume %s (%s:%u), and each would "
                             "overwrite the other; add a [copy] with another nsid",
                             name, config->volumes[i].name, sources[i].section.file,
                             origin_of(&sources[i], "mirror").line);
    return 0;
}

int check_copies(const struct config *config, const struct config_sources *sources,
                 struct cause *cause)
{
    for (size_t i = 0; i < config->volume_count; i++) {
        const struct volume_config *volume = &config->volumes[i];
        struct origin section = sources->volumes[i].section;

        if (check_mirror_copy(config, sources->volumes, i, cause) < 0)
            return cause->error;
        for (size_t j = 0; j < config->copy_count; j++)
            if (same_namespace(&config->copies[j], &volume->storage))
                return refuse_at(
                    origin_of(&sources->copies[j], "nqn"), cause,
                    "copy %s has the nqn and nsid of volume %s (%s:%u), so both are one "
                    "disk; give each node's subsystem its own NQN, or remove the copy "
                    "if the volume has moved there",
                    config->copies[j].name, volume->name, section.file, section.line);
    }
    return 0;
}
