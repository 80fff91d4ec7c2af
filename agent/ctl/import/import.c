#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/base/text.h"
#include "agent/config/lines.h"
#include "agent/ctl/import/internal.h"
#include "agent/runtime/answer.h"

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

static int read_file(struct import *import, const char *file, struct cause *cause)
{
    bool piped = strcmp(file, "-") == 0;
    const char *name = piped ? "stdin" : file;
    struct lines lines = {0};

    if (text_has_secret(file))
        return cause_set(cause, -EINVAL, "give a file's name, or - to read standard input");

    FILE *stream = piped ? stdin : fopen(file, "re");

    if (!stream)
        return cause_set(cause, -errno, "cannot open %s: %m; name a file, or - for standard input",
                         EXCERPT(file));

    int error = read_stream(stream, name, &lines, cause);

    if (!piped)
        fclose(stream);
    if (error < 0)
        return error;

    const char *text = lines_whole(&lines);

    if (looks_like_json(text))
        error = read_json(import, name, text, cause);
    else if (looks_like_fabrics_conf(text))
        error = read_fabrics_conf(import, name, text, cause);
    else
        error = read_script(import, name, text, cause);
    lines_close(&lines);
    return error;
}

static int read_request(struct import *import, json_object *request, struct cause *cause)
{
    static const char *const usual[] = {NVME_CLI_DIR "/nvme-fabrics.conf",
                                        NVME_CLI_DIR "/config.json",
                                        NVME_CLI_DIR "/discovery.conf"};
    const char *nqn = get_optional_text(request, "nqn");
    size_t count = get_count(request, "files");

    if (nqn && parse_subsystem(nqn, import->nqn, cause) < 0)
        return cause->error;
    for (size_t i = 0; i < count; i++)
        if (read_file(import, json_object_get_string(get_item(request, "files", i)), cause) < 0)
            return cause->error;
    for (size_t i = 0; count == 0 && i < ARRAY_SIZE(usual); i++)
        if (read_file(import, usual[i], cause) < 0 && cause->error != -ENOENT)
            return cause->error;
    return 0;
}

json_object *import_convert(json_object *request)
{
    struct import *import = calloc(1, sizeof(*import));
    json_object *answer = answer_new("");
    json_object *notes = json_object_new_array();
    struct cause cause = {-ENOMEM, "out of memory"};
    char *text = NULL;

    if (import && read_request(import, request, &cause) == 0 &&
        import_print(import, get_optional_text(request, "name"), &text, &cause) == 0)
        field_add_text(answer, "configuration", text);
    else
        answer_fail(answer, cause.text);
    for (size_t i = 0; import && i < import->note_count; i++)
        json_object_array_add(notes, json_object_new_string(import->notes[i]));
    json_object_object_add(answer, "notes", notes);
    free(text);
    free(import);
    return answer;
}
