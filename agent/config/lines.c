#include "agent/config/lines.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <uniconv.h>

#include "agent/base/text.h"
#include "agent/runtime/saved_file.h"

/* What word processors and web pages put in place of ASCII. */
static const struct lookalike {
    const char *bytes;
    const char *ascii;
} lookalikes[] = {
    {"\t", " "},
    {"\xc2\xa0", " "},      /* no-break space */
    {"\xe2\x80\x89", " "},  /* thin space */
    {"\xe2\x80\xaf", " "},  /* narrow no-break space */
    {"\xe3\x80\x80", " "},  /* ideographic space */
    {"\xe2\x80\x8b", ""},   /* zero-width space */
    {"\xef\xbb\xbf", ""},   /* byte-order mark, which concatenation leaves anywhere */
    {"\xe2\x80\x9c", "\""}, /* curly quotes */
    {"\xe2\x80\x9d", "\""},
    {"\xe2\x80\x98", "'"},
    {"\xe2\x80\x99", "'"},
};

int refuse_at(struct origin origin, struct cause *cause, const char *format, ...)
{
    char reason[CAUSE_TEXT_MAX];
    char text[2 * CAUSE_TEXT_MAX] = "";
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    text_append(text, sizeof(text), "%s:%u: %s", origin.file, origin.line, reason);
    text_printable(cause->text, sizeof(cause->text), text);
    cause->error = -EINVAL;
    return -EINVAL;
}

/* Takes `data`, and gives NULL if it is not valid. */
static char *from_utf16(char *data, size_t *size)
{
    uint8_t *text = u8_conv_from_encoding("UTF-16", iconveh_error, data, *size, NULL, NULL, size);
    char *ended = text ? calloc(1, *size + 1) : NULL;

    if (ended)
        memcpy(ended, text, *size);
    free(text);
    free(data);
    return ended;
}

/* Turns CRLF, CR, and the CR CR LF of a file converted twice into LF. */
static void unify_line_ends(char *text)
{
    char *out = text;

    for (const char *at = text; *at;) {
        size_t returns = strspn(at, "\r");

        if (at[returns] != '\n')
            out = (char *)memset(out, '\n', returns) + returns;
        at += returns;
        if (*at)
            *out++ = *at++;
    }
    *out = '\0';
}

int lines_adopt(struct lines *lines, const char *file, char *data, size_t size, struct cause *cause)
{
    struct origin here = {file, 1};

    /* Nothing is guessed: a file is UTF-8 unless its byte-order mark says otherwise. */
    if (strncmp(data, "\xff\xfe", 2) == 0 || strncmp(data, "\xfe\xff", 2) == 0)
        data = from_utf16(data, &size);
    if (!data)
        return refuse_at(here, cause, "this is not valid UTF-16; save the file as UTF-8");
    if (size > 0 && data[size - 1] == '\x1a') /* the DOS end-of-file mark */
        data[--size] = '\0';

    bool is_text = strlen(data) == size;

    unify_line_ends(data);
    if (!is_text) {
        for (const char *at = data; *at; at++)
            here.line += *at == '\n';
        free(data);
        return refuse_at(here, cause, "a zero byte: this is not text; save the file as UTF-8");
    }
    *lines = (struct lines){.origin.file = file, .data = data, .next = data};
    return 0;
}

int lines_open(struct lines *lines, const char *file, struct cause *cause)
{
    char *data = NULL;
    size_t size = 0;
    int error = file_read(file, CONFIG_FILE_MAX, &data, &size, cause);

    return error < 0 ? error : lines_adopt(lines, file, data, size, cause);
}

void lines_close(struct lines *lines)
{
    free(lines->data);
    lines->data = NULL;
}

/* The length of the colour code at `text`, as a capture of a terminal or of grep has them; or 0. */
static size_t colour_code_length(const char *text)
{
    size_t length;

    if (strncmp(text, "\x1b[", 2) != 0)
        return 0;
    length = 2 + strspn(text + 2, "0123456789;");
    return text[length] == 'm' || text[length] == 'K' ? length + 1 : 0;
}

/* Takes the next character from *at. Returns 0 for one that is to be dropped. */
static char take_character(const char **at, bool verbatim)
{
    size_t colour = verbatim ? 0 : colour_code_length(*at);

    if (colour) {
        *at += colour;
        return 0;
    }
    for (size_t i = 0; i < ARRAY_SIZE(lookalikes) && !verbatim; i++) {
        size_t length = strlen(lookalikes[i].bytes);

        if (**at == lookalikes[i].bytes[0] && strncmp(*at, lookalikes[i].bytes, length) == 0) {
            *at += length;
            return lookalikes[i].ascii[0];
        }
    }
    return *(*at)++;
}

/* Appends the text up to its comment. A # inside a word, as in a file name, is not one. */
static void append_line(char *line, const char *at, const char *end)
{
    char *out = line + strlen(line);
    char previous = ' ';
    char quote = 0;
    bool verbatim = false; /* inside plain quotes */

    while (at < end) {
        const char *start = at;
        char c = take_character(&at, verbatim);

        if (!c)
            continue;
        if (quote) {
            if (c == quote) {
                quote = 0;
                verbatim = false;
            }
        } else if ((c == '"' || c == '\'') && strchr(" =,", previous)) {
            quote = c;
            verbatim = *start == c;
        } else if ((c == ';' && previous == ' ') ||
                   (c == '#' && (strchr(" ]\"'", previous) || *at == ' ' || *at == '\t'))) {
            break;
        }
        *out++ = c;
        previous = c;
    }
    while (out > line && out[-1] == ' ')
        out--;
    *out = '\0';
}

int lines_next(struct lines *lines, char **ret_line, struct cause *cause)
{
    char *line = lines->line;

    line[0] = '\0';
    while (*lines->next) {
        const char *end = strchrnul(lines->next, '\n');
        struct origin here = {lines->origin.file, ++lines->lines_read};

        if (!line[0])
            lines->origin = here;
        if (strlen(line) + (size_t)(end - lines->next) > CONFIG_LINE_MAX)
            return refuse_at(here, cause, "the line is longer than the limit of %d bytes",
                             CONFIG_LINE_MAX);
        append_line(line, lines->next, end);
        lines->next = end + (*end == '\n');

        size_t length = strlen(line);

        if (length > 0 && line[length - 1] == '\\')
            line[length - 1] = ' ';
        else if (length > 0)
            break;
    }
    line = text_trim(line);
    *ret_line = *line || *lines->next ? line : NULL;
    return 0;
}

const char *lines_whole(struct lines *lines)
{
    char *out = lines->data;

    for (const char *at = lines->data; *at;) {
        char c = take_character(&at, false);

        if (c)
            *out++ = c;
    }
    *out = '\0';
    return lines->data;
}
