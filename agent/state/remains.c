#include "agent/state/remains.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "agent/runtime/saved_file.h"
#include "fabric/base/list.h"

#define TRACKING_FILE_MAX (64 * MIB)

struct reader {
    struct store store;
    int fd;
};

static int read_store(struct store *store, void *data, size_t size, uint64_t offset)
{
    ssize_t count = pread(container_of(store, struct reader, store)->fd, data, size, (off_t)offset);

    if (count < 0)
        return -errno;
    return (size_t)count == size ? 0 : -ENODATA;
}

int remains_read_metadata(const char *path, struct metadata *ret_metadata, struct cause *cause)
{
    struct reader reader = {.store.read = read_store};
    int r;

    reader.fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (reader.fd < 0)
        return cause_set(cause, -errno, "cannot open %s: %m", path);
    /* It is written past the page cache. A filesystem that refuses this has only the cache. */
    (void)fcntl(reader.fd, F_SETFL, O_DIRECT);
    r = metadata_read(&reader.store, ret_metadata, cause);
    close(reader.fd);
    return r < 0 ? cause_set(cause, r, "%s: %s", path, cause->text) : 0;
}

struct tracking *remains_read_tracking(const char *path)
{
    struct cause cause;
    char *bytes;
    size_t size;

    /* Doing without is safe: the copies are then compared. */
    if (file_read(path, TRACKING_FILE_MAX, &bytes, &size, &cause) < 0)
        return NULL;
    if (!tracking_parse(bytes, size)) {
        free(bytes);
        return NULL;
    }
    return (struct tracking *)bytes;
}

/* Returns whether there is, or may be, a mirror. */
static bool read_remains(const char *volumes, struct remains *remains)
{
    struct mirror_record record = {0};
    struct cause unreadable = {0};
    char path[PATH_MAX] = "";
    bool recorded;
    int r;

    text_append(path, sizeof(path), "%s/%s/" RECORD_FILE, volumes, remains->name);
    r = record_read(path, &record, &unreadable);
    recorded = r == 0 && record_has_mirror(&record);
    if (r == -ENOTDIR)
        return false;
    path[0] = '\0';
    if (recorded && *record.metadata)
        text_append(path, sizeof(path), "%s", record.metadata);
    else
        text_append(path, sizeof(path), "%s/%s/" DEFAULT_METADATA_FILE, volumes, remains->name);
    if (remains_read_metadata(path, &remains->metadata, &remains->problem) == 0) {
        remains->binding = remains->metadata.binding;
        remains->has_mirror = !remains->metadata.retired;
        if (strcmp(record.disk_id, remains->binding.local_id) == 0)
            memcpy(remains->disk, record.disk, sizeof(remains->disk));
        return remains->has_mirror;
    }
    if (!recorded) {
        if (r < 0 && r != -ENOENT)
            remains->problem = unreadable;
        return r < 0 && remains->problem.error != -ENOENT;
    }
    remains->has_mirror = true;
    remains->binding.size = record.size;
    remains->binding.block_size = record.block_size;
    memcpy(remains->binding.local_id, record.disk_id, sizeof(record.disk_id));
    memcpy(remains->disk, record.disk, sizeof(remains->disk));
    return true;
}

int remains_each(const char *volumes, bool (*visit)(void *context, const struct remains *remains),
                 void *context, struct cause *cause)
{
    struct dirent **entries;
    int count = scandir(volumes, &entries, NULL, alphasort);
    bool more = true;

    if (count < 0)
        return cause_set(cause, -errno, "cannot read %s: %m", volumes);
    for (int i = 0; i < count; i++) {
        struct remains remains = {0};
        const char *name = entries[i]->d_name;

        if (more && name[0] != '.' && text_copy(remains.name, sizeof(remains.name), name) &&
            read_remains(volumes, &remains))
            more = visit(context, &remains);
        free(entries[i]);
    }
    free(entries);
    return 0;
}
