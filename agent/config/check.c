#include "agent/config/check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/config/path_words.h"
#include "agent/config/secret_file.h"
#include "agent/config/value.h"

#define DEVICE_DIRECTORY "/dev/nvpath/"

static const char *const storage_keys[STORAGE_ROLES] = {"mirror", "metadata"};

/* The key's line, or else the section's. */
static struct origin origin_of(const struct volume_source *source, const char *key)
{
    struct origin given = source->keys[key_find(key) - config_keys];

    return given.line ? given : source->section;
}

static int check_target(const struct volume_config *volume, const struct volume_source *source,
                        struct cause *cause)
{
    if (!volume->storage.nqn[0])
        return refuse_at(source->section, cause,
                         "volume %s has no nqn; add one (nvpathctl discover lists a target's)",
                         volume->name);
    if (strcmp(volume->storage.nqn, DISCOVERY_SUBSYSTEM) == 0)
        return refuse_at(origin_of(source, "nqn"), cause,
                         "that NQN is the discovery service, which has no disks; give a "
                         "subsystem's (nvpathctl discover lists them)");
    if (volume->storage.path_count == 0 && volume->storage.discover_count == 0)
        return refuse_at(source->section, cause,
                         "volume %s has no path; add a line like \"path = transport=rdma "
                         "traddr=192.0.2.6\", or a discover line",
                         volume->name);
    return 0;
}

static int check_rollback(const struct rollback_settings *rollback,
                          const struct volume_source *source, struct cause *cause)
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

static int read_secret(const struct volume_source *source, const char *key, const char *file,
                       struct secret *ret_secret, struct cause *cause)
{
    if (file && secret_file_read(file, ret_secret, cause) < 0)
        return refuse_at(origin_of(source, key), cause, "%s: %s", key, cause->text);
    return 0;
}

static int read_secrets(struct volume_config *volume, const struct volume_source *source,
                        struct cause *cause)
{
    struct credentials *credentials = &volume->storage.remote.credentials;

    if (volume->storage.ctrl_secret_file && !volume->storage.secret_file)
        return refuse_at(origin_of(source, "dhchap-ctrl-secret-file"), cause,
                         "a target proves itself only to a host that does; add dhchap-secret-file");
    if (read_secret(source, "dhchap-secret-file", volume->storage.secret_file, &credentials->host,
                    cause) < 0)
        return cause->error;
    return read_secret(source, "dhchap-ctrl-secret-file", volume->storage.ctrl_secret_file,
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

static int check_storage(const struct volume_config *volumes, struct volume_source *sources,
                         size_t last, enum storage_role role, struct cause *cause)
{
    const char *path = role == STORAGE_MIRROR ? volumes[last].mirror : volumes[last].metadata;
    const char *key = storage_keys[role];
    struct origin origin = origin_of(&sources[last], key);

    if (!path)
        return 0;
    if (strncmp(path, DEVICE_DIRECTORY, strlen(DEVICE_DIRECTORY)) == 0)
        return refuse_at(origin, cause, "%s cannot be an nvpath device; name a local disk or file",
                         key);

    char *resolved = resolve(path);

    if (!resolved)
        return cause_set(cause, -ENOMEM, "out of memory");
    for (size_t i = 0; i <= last; i++) {
        for (size_t other = 0; other < STORAGE_ROLES; other++) {
            if (!sources[i].storage[other] || strcmp(sources[i].storage[other], resolved) != 0)
                continue;
            free(resolved);
            return refuse_at(origin, cause,
                             "%s is already the %s of volume %s (%s:%u), and each would overwrite "
                             "the other; name another disk or file",
                             path, storage_keys[other], volumes[i].name, sources[i].section.file,
                             origin_of(&sources[i], storage_keys[other]).line);
        }
    }
    sources[last].storage[role] = resolved;
    return 0;
}

static int check_namespace(const struct volume_config *volumes, const struct volume_source *sources,
                           size_t last, struct cause *cause)
{
    for (size_t i = 0; i < last; i++)
        if (volumes[i].storage.nsid == volumes[last].storage.nsid &&
            strcmp(volumes[i].storage.nqn, volumes[last].storage.nqn) == 0)
            return refuse_at(origin_of(&sources[last], "nqn"), cause,
                             "volume %s has the nqn and nsid of volume %s (%s:%u), so both would "
                             "write one disk; change nsid, or put all the paths in one volume",
                             volumes[last].name, volumes[i].name, sources[i].section.file,
                             sources[i].section.line);
    return 0;
}

int volume_finish(struct volume_config *volumes, struct volume_source *sources, size_t count,
                  struct cause *cause)
{
    size_t last = count - 1;
    struct volume_config *volume = &volumes[last];

    volume->volume.no_path_timeout = volume->storage.remote.no_path_timeout;
    if (check_target(volume, &sources[last], cause) < 0 ||
        check_rollback(&volume->rollback, &sources[last], cause) < 0 ||
        check_namespace(volumes, sources, last, cause) < 0 ||
        check_storage(volumes, sources, last, STORAGE_MIRROR, cause) < 0 ||
        check_storage(volumes, sources, last, STORAGE_METADATA, cause) < 0)
        return cause->error;
    return read_secrets(volume, &sources[last], cause);
}
