#include "agent/runtime/files.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/base/text.h"

int write_all_at(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));

        if (count <= 0)
            return count == 0 ? -ENOSPC : -errno;
        done += (size_t)count;
    }
    return 0;
}

int sync_parent_directory(const char *path)
{
    char copy[PATH_MAX];
    int fd, error;

    if (snprintf(copy, sizeof(copy), "%s", path) >= (int)sizeof(copy))
        return -ENAMETOOLONG;
    fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    error = fsync(fd) < 0 ? -errno : 0;
    close(fd);
    return error;
}

int read_line(char *line, size_t size, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    const char *trimmed;
    ssize_t count;
    int fd, error;

    line[0] = '\0';
    va_start(arguments, path_format);
    vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);
    fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    count = read(fd, line, size - 1);
    error = -errno;
    close(fd);
    if (count < 0)
        return error;
    line[count] = '\0';
    line[strcspn(line, "\n")] = '\0';
    trimmed = text_trim(line);
    memmove(line, trimmed, strlen(trimmed) + 1);
    return line[0] ? 0 : -ENODATA;
}

long read_number(const char *path_format, ...)
{
    char path[PATH_MAX], text[64];
    va_list arguments;
    unsigned number;

    va_start(arguments, path_format);
    vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);
    read_line(text, sizeof(text), "%s", path);
    return parse_numbered(text, "", &number) ? (long)number : ABSENT;
}

bool read_field(char *value, size_t size, const char *label, const char *path)
{
    FILE *file = fopen(path, "re");
    char line[4096];
    bool found = false;

    if (!file)
        return false;
    while (!found && fgets(line, sizeof(line), file)) {
        if (strncmp(line, label, strlen(label)) == 0)
            found = text_copy(value, size, text_trim(line + strlen(label)));
    }
    (void)fclose(file);
    return found;
}

bool list_paths(glob_t *ret_paths, const char *pattern_format, ...)
{
    char pattern[PATH_MAX];
    va_list arguments;

    va_start(arguments, pattern_format);
    vsnprintf(pattern, sizeof(pattern), pattern_format, arguments);
    va_end(arguments);
    *ret_paths = (glob_t){0};
    if (glob(pattern, 0, NULL, ret_paths) == 0)
        return true;
    globfree(ret_paths);
    *ret_paths = (glob_t){0};
    return false;
}

dev_t parse_device_number(const char *text)
{
    char *end;
    unsigned long high = strtoul(text, &end, 10);

    return *end == ':' ? makedev((unsigned)high, (unsigned)strtoul(end + 1, NULL, 10)) : 0;
}

bool parse_numbered(const char *text, const char *prefix, unsigned *ret_number)
{
    size_t length = strlen(prefix);
    unsigned long number;
    char *end;

    if (strncmp(text, prefix, length) != 0 || !isdigit((unsigned char)text[length]))
        return false;
    number = strtoul(text + length, &end, 10);
    if (*end || number > INT_MAX)
        return false;
    *ret_number = (unsigned)number;
    return true;
}
