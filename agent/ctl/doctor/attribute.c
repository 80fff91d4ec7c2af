#include "agent/ctl/doctor/attribute.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"
#include "agent/runtime/files.h"

long attribute_number(const char *path_format, ...)
{
    char path[PATH_MAX];
    char text[64];
    va_list arguments;
    long number;

    va_start(arguments, path_format);
    (void)vsnprintf(path, sizeof(path), path_format, arguments);
    va_end(arguments);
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
