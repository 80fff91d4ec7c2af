#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/config/lines.h"
#include "agent/config/value.h"
#include "agent/ctl/import/internal.h"

struct import *import_new(const char *nqn, struct cause *cause)
{
    struct import *import = calloc(1, sizeof(*import));

    if (!import) {
        cause_set(cause, -ENOMEM, "out of memory");
        return NULL;
    }
    if (nqn && parse_subsystem(nqn, import->nqn, cause) < 0) {
        free(import);
        return NULL;
    }
    return import;
}

void import_free(struct import *import)
{
    for (size_t i = 0; import && i < import->volume_count; i++)
        volume_config_done(&import->volumes[i].config);
    free(import);
}

void import_note(struct import *import, const char *place, const char *format, ...)
{
    char reason[CAUSE_TEXT_MAX];
    char text[NOTE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    if (import->note_count == NOTES_MAX - 1)
        text_copy(reason, sizeof(reason), "from here on, there is too much to list");
    else if (text_has_secret(reason))
        text_copy(reason, sizeof(reason), "a secret in an odd place is not carried over");
    text_printable(text, sizeof(text), phrase("%s: %s", place, reason).text);

    /* A loop meets the same line again. */
    for (size_t i = 0; i < import->note_count; i++)
        if (strcmp(import->notes[i], text) == 0)
            return;
    if (import->note_count < NOTES_MAX)
        text_copy(import->notes[import->note_count++], NOTE_SIZE, text);
}

const char *import_note_at(const struct import *import, size_t index)
{
    return index < import->note_count ? import->notes[index] : NULL;
}

/* Unlike the daemon's files, these may be pipes that are worth waiting for. */
static int read_stream(FILE *stream, const char *name, struct lines *lines, struct cause *cause)
{
    char *data = calloc(1, CONFIG_FILE_MAX + 2);
    size_t size = data ? fread(data, 1, CONFIG_FILE_MAX + 1, stream) : 0;

    if (!data || ferror(stream))
        cause_set(cause, -EIO, "cannot read %s: %m", name);
    else if (size > CONFIG_FILE_MAX)
        cause_set(cause, -EFBIG,
                  "%s is larger than the limit of %u MiB; check that it is the right file", name,
                  (unsigned)(CONFIG_FILE_MAX / MIB));
    else
        return lines_adopt(lines, name, data, size, cause);
    free(data);
    return cause->error;
}

int import_file(struct import *import, const char *file, struct cause *cause)
{
    bool piped = strcmp(file, "-") == 0;
    const char *name = piped ? "stdin" : file;
    struct lines lines = {0};
    const char *text = "";

    if (text_has_secret(file))
        return cause_set(cause, -EINVAL, "give a file's name, or - to read standard input");

    FILE *stream = piped ? stdin : fopen(file, "re");

    if (!stream)
        return cause_set(cause, -errno, "cannot open %s: %m; name a file, or - for standard input",
                         EXCERPT(file));

    int error = read_stream(stream, name, &lines, cause);

    if (!piped)
        fclose(stream);
    if (error == 0)
        text = lines_whole(&lines);
    if (error == 0)
        error = (looks_like_json(text) ? read_json : read_script)(import, name, text, cause);
    lines_close(&lines);
    return error;
}
