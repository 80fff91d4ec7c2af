/* Small blocking operations on files, sysfs attributes included. */
#pragma once

#include <glob.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Carries on after a short write or a signal. */
int write_all_at(int fd, const void *data, size_t size, uint64_t offset);
/* Makes the directory entry of `path` durable. */
int sync_parent_directory(const char *path);
/* The first line of a small file such as a sysfs attribute, trimmed. -ENODATA if it is blank. */
int read_line(char *line, size_t size, const char *path_format, ...)
    __attribute__((format(printf, 3, 4)));
#define ABSENT (-1)
/* Likewise, as a number from 0 to INT_MAX. ABSENT for anything else. */
long read_number(const char *path_format, ...) __attribute__((format(printf, 1, 2)));
/* What follows `label` on the line that starts with it, as in /proc/PID/status. */
bool read_field(char *value, size_t size, const char *label, const char *path);
/* What a shell pattern matches, for globfree(). If nothing does: false, and an empty list. */
bool list_paths(glob_t *ret_paths, const char *pattern_format, ...)
    __attribute__((format(printf, 2, 3)));
/* From "MAJOR:MINOR"; 0 for anything else. */
dev_t parse_device_number(const char *text);
/* Whether `text` is `prefix` and then a number, as in "ublkb3". */
bool parse_numbered(const char *text, const char *prefix, unsigned *ret_number);
