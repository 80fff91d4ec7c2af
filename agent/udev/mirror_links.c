#include "agent/udev/mirror_links.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/config/config.h"
#include "agent/disk/identify.h"
#include "agent/mirror/record.h"

#define DEV_PREFIX "/dev/"

/* Steps to the next word. Returns its length, which is 0 at the end. */
static size_t next_word(const char **at)
{
    *at += strspn(*at, " ");
    return strcspn(*at, " ");
}

static bool has_word(const char *words, const char *word)
{
    for (size_t length; (length = next_word(&words)) > 0; words += length)
        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return true;
    return false;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool has_identity(const char *path, const char *identity)
{
    struct disk_info info = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool same = fd >= 0 && disk_identify(fd, &info) == 0 && strcmp(info.identity, identity) == 0;

    if (fd >= 0)
        close(fd);
    return same;
}

static bool is_recorded(const char *path, const char *volumes, DIR *directory)
{
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct mirror_record record;
        struct cause ignored; /* nvpathd reports a damaged record */
        char file[PATH_MAX];

        if (entry->d_name[0] != '.' &&
            snprintf(file, sizeof(file), "%s/%s/" RECORD_FILE, volumes, entry->d_name) < PATH_MAX &&
            record_read(file, &record, &ignored) == 0 && record_has_mirror(&record) &&
            has_identity(path, record.disk_id))
            return true;
    }
    return false;
}

static bool same_node(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_configured(const char *path, const char *links, const char *config_file)
{
    struct config *config;
    struct cause ignored;
    bool found = false;

    if (config_load(config_file, &config, &ignored) < 0)
        return false;
    for (size_t i = 0; i < config->volume_count && !found; i++) {
        const char *mirror = config->volumes[i].mirror;

        found = mirror && (has_word(links, mirror) ||
                           (starts_with(mirror, DEV_PREFIX) && same_node(path, mirror)));
    }
    config_free(config);
    return found;
}

bool disk_is_mirror(const char *path, const char *links, const char *state_dir,
                    const char *config_file)
{
    char volumes[PATH_MAX];
    DIR *directory;
    bool found;

    snprintf(volumes, sizeof(volumes), "%s/" STATE_VOLUMES, state_dir);
    directory = opendir(volumes);
    if (!directory)
        return is_configured(path, links, config_file);
    found = is_recorded(path, volumes, directory);
    closedir(directory);
    return found;
}

static bool comes_from_data(const char *link, enum mirror_role role)
{
    return starts_with(link, "disk/by-uuid/") || starts_with(link, "disk/by-label/") ||
           starts_with(link, "disk/by-id/lvm-pv-uuid-") ||
           (role == INSIDE_MIRROR &&
            (starts_with(link, "disk/by-partuuid/") || starts_with(link, "disk/by-partlabel/")));
}

void print_safe_links(FILE *output, const char *links, enum mirror_role role)
{
    const char *gap = "";

    for (size_t length; (length = next_word(&links)) > 0; links += length) {
        size_t skipped = starts_with(links, DEV_PREFIX) ? strlen(DEV_PREFIX) : 0;

        if (comes_from_data(links + skipped, role))
            continue;
        fprintf(output, "%s%.*s", gap, (int)(length - skipped), links + skipped);
        gap = " ";
    }
    fputc('\n', output);
}
