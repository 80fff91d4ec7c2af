#include "agent/doctor/attribute.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/config/text.h"
#include "agent/config/value.h"
#include "agent/runtime/files.h"

#define FORMAT_PATH(path, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        (void)vsnprintf(path, sizeof(path), format, arguments);                                    \
        va_end(arguments);                                                                         \
    } while (0)

long attribute_number(const char *path_format, ...)
{
    char path[PATH_MAX];
    char text[64];
    long number;

    FORMAT_PATH(path, path_format);
    if (read_line(text, sizeof(text), "%s", path) < 0 || !isdigit((unsigned char)text[0]))
        return ABSENT;
    errno = 0;
    number = strtol(text, NULL, 10);
    return errno || number > INT_MAX ? ABSENT : number;
}

bool attribute_field(char *value, size_t size, const char *label, const char *path)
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

void attribute_cpus(cpu_set_t *ret_cpus, const char *path_format, ...)
{
    char path[PATH_MAX];
    char text[4096];
    struct cause ignored;

    FORMAT_PATH(path, path_format);
    if (read_line(text, sizeof(text), "%s", path) < 0 || parse_cpus(text, ret_cpus, &ignored) < 0)
        CPU_ZERO(ret_cpus);
}
