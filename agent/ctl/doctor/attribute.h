/* Reading sysfs and procfs, where anything may be missing or malformed. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define ABSENT (-1)

/* The number that a file starts with, or ABSENT. Negative numbers count as absent too. */
long attribute_number(const char *path_format, ...) __attribute__((format(printf, 1, 2)));
/* What follows `label` on the line that starts with it, as in /proc/PID/status. */
bool attribute_field(char *value, size_t size, const char *label, const char *path);
