#include "agent/runtime/saved_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/runtime/files.h"

#define JSON_SIZE_MAX (16 * MIB)

/* Reads to the end, since files in /proc and /sys do not know their size. */
static int read_to_end(int fd, size_t most, char **data, size_t *size)
{
    FILE *out = open_memstream(data, size);
    char chunk[4096];
    size_t total = 0;
    ssize_t count;
    int error = 0;

    if (!out)
        return -ENOMEM;
    while (!error && (count = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)))) != 0) {
        if (count < 0 || fwrite(chunk, (size_t)count, 1, out) != 1)
            error = -errno;
        else if ((total += (size_t)count) > most)
            error = -EFBIG;
    }
    return fclose(out) != 0 || !*data ? -ENOMEM : error;
}

int file_read(const char *path, size_t most, char **ret_data, size_t *ret_size, struct cause *cause)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    char *data = NULL;
    size_t size = 0;
    int error;

    if (fd < 0)
        return cause_set(cause, -errno, "cannot open %s: %m", path);
    error = read_to_end(fd, most, &data, &size);
    close(fd);
    if (error) {
        free(data);
        if (error == -EFBIG)
            return cause_set(cause, error,
                             "%s is larger than the limit of %s; check that it is the right file",
                             path, size_phrase(most).text);
        return cause_set(cause, error, "cannot read %s: %s", path, strerror(-error));
    }
    *ret_data = data;
    if (ret_size)
        *ret_size = size;
    return 0;
}

static int write_new_file(const char *path, const void *data, size_t size)
{
    int fd, error;

    unlink(path); /* a crash may have left one */
    fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    error = write_all_at(fd, data, size, 0);
    if (!error && fsync(fd) < 0)
        error = -errno;
    if (close(fd) < 0 && !error)
        error = -errno;
    return error;
}

int file_replace(const char *path, const void *data, size_t size, struct cause *cause)
{
    char draft[PATH_MAX];
    int error;

    if (snprintf(draft, sizeof(draft), "%s.new", path) >= (int)sizeof(draft))
        return cause_set(cause, -ENAMETOOLONG, "the path is too long: %s", path);
    error = write_new_file(draft, data, size);
    if (!error && rename(draft, path) < 0)
        error = -errno;
    if (error)
        unlink(draft);
    else
        error = sync_parent_directory(path);
    if (error)
        return cause_set(cause, error,
                         "cannot save %s: %s. Check that its directory exists, is writable and "
                         "has free space",
                         path, strerror(-error));
    return 0;
}

int file_read_json(const char *path, int newest, json_object **ret_object, struct cause *cause)
{
    json_object *object;
    int64_t version;
    char *text = NULL;
    size_t size = 0;
    int error = file_read(path, JSON_SIZE_MAX, &text, &size, cause);

    if (error || !text)
        return error;
    object = json_parse_strict(text, size, JSON_TOKENER_DEFAULT_DEPTH);
    free(text);
    version = json_object_get_int64(field_of_type(object, "version", json_type_int));
    if (version >= 1 && version <= newest) {
        *ret_object = object;
        return 0;
    }
    json_object_put(object);
    if (version > newest)
        return cause_set(cause, -EPROTONOSUPPORT,
                         "%s has format version %lld, and this nvpath reads up to %d. Install the "
                         "newer nvpath that wrote it",
                         path, (long long)version, newest);
    return cause_set(cause, -EBADMSG,
                     "%s is damaged: it is not a JSON object with a version. Repair it or restore "
                     "it from a backup",
                     path);
}

int file_decode_json(const char *path, int newest, json_decode_fn *decode, void *into,
                     struct cause *cause)
{
    json_object *object = NULL;
    int error = file_read_json(path, newest, &object, cause);

    if (error == 0 && !decode(object, into))
        error = cause_set(cause, -EBADMSG, "%s is damaged: a member is missing or invalid", path);
    json_object_put(object);
    return error;
}

int file_set_aside(const char *path, struct cause *cause)
{
    char aside[PATH_MAX + sizeof(SET_ASIDE_SUFFIX)];

    snprintf(aside, sizeof(aside), "%s" SET_ASIDE_SUFFIX, path);
    if (rename(path, aside) < 0)
        return cause_set(cause, -errno,
                         "Cannot rename the unreadable %s: %m. Check its filesystem.", path);
    return 0;
}
