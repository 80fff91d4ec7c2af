#include "agent/ctl/screen.h"

#include <langinfo.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "agent/base/text.h"
#include "policy/units.h"

#define DEFAULT_WIDTH 80
#define WIDTH_MIN 40
#define PARAGRAPH_SIZE 4096

const char *tone_escape(enum tone tone)
{
    static const char *const escapes[] = {
        [TONE_PLAIN] = "\033[0m",    [TONE_STRONG] = "\033[1m", [TONE_GOOD] = "\033[32m",
        [TONE_WARNING] = "\033[33m", [TONE_BAD] = "\033[1;31m",
    };

    return escapes[tone];
}

struct screen screen_for(FILE *out)
{
    struct screen screen = {.out = out, .width = DEFAULT_WIDTH};
    const char *no_colour = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    struct winsize size;

    screen.unicode = strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (!isatty(fileno(out)))
        return screen;
    screen.colour = !(no_colour && *no_colour) && terminal && strcmp(terminal, "dumb") != 0;
    if (ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
        screen.width = max_u64(size.ws_col, WIDTH_MIN);
    return screen;
}

/* Breaks at a space. A word too long for a line is kept whole, so that it can be copied. */
static size_t line_length(const char *text, size_t room)
{
    if (strlen(text) <= room)
        return strlen(text);

    const char *space = memrchr(text, ' ', room + 1);

    return space ? (size_t)(space - text) : strcspn(text, " ");
}

static void write_paragraph(struct screen *screen, size_t used, size_t indent, enum tone tone,
                            const char *format, va_list arguments)
{
    char raw[PARAGRAPH_SIZE];
    char printable[PARAGRAPH_SIZE];
    bool coloured = screen->colour && tone != TONE_PLAIN;

    (void)vsnprintf(raw, sizeof(raw), format, arguments);
    text_printable(printable, sizeof(printable), raw);

    const char *text = text_trim(printable);

    do {
        size_t length = line_length(text, screen->width - indent);

        fprintf(screen->out, "%*s%s%.*s%s\n", used < indent ? (int)(indent - used) : 0, "",
                coloured ? tone_escape(tone) : "", (int)length, text,
                coloured ? tone_escape(TONE_PLAIN) : "");
        text += length + strspn(text + length, " ");
        used = 0;
    } while (*text);
}

void screen_text(struct screen *screen, size_t indent, enum tone tone, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_paragraph(screen, 0, indent, tone, format, arguments);
    va_end(arguments);
}

void screen_line(struct screen *screen, enum tone tone, const char *format, ...)
{
    char raw[PARAGRAPH_SIZE];
    char text[PARAGRAPH_SIZE];
    bool coloured = screen->colour && tone != TONE_PLAIN;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);
    if (strlen(text_printable(text, sizeof(text), raw)) > screen->width) {
        size_t cut = screen->width - strlen("...");

        while (cut > 0 && (text[cut] & 0xc0) == 0x80) /* inside a character */
            cut--;
        text_copy(text + cut, sizeof(text) - cut, "...");
    }
    fprintf(screen->out, "%s%s%s\n", coloured ? tone_escape(tone) : "", text,
            coloured ? tone_escape(TONE_PLAIN) : "");
}

void screen_item(struct screen *screen, size_t column, const char *label, enum tone tone,
                 const char *format, ...)
{
    int used = fprintf(screen->out, "  %s ", EXCERPT(label));
    va_list arguments;

    va_start(arguments, format);
    write_paragraph(screen, used > 0 ? (size_t)used : 0, column, tone, format, arguments);
    va_end(arguments);
}

void print_lines(FILE *out, const char *text)
{
    while (*text) {
        size_t length = strcspn(text, "\n");
        char line[PARAGRAPH_SIZE] = "";
        char printable[PARAGRAPH_SIZE];

        text_append(line, sizeof(line), "%.*s", (int)length, text);
        fprintf(out, "%s\n", text_printable(printable, sizeof(printable), line));
        text += length + (text[length] == '\n');
    }
}

void print_problem(const char *format, ...)
{
    char text[PARAGRAPH_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fputs("nvpathctl: ", stderr);
    print_lines(stderr, text);
}

void print_json(FILE *out, json_object *object)
{
    const char *text = json_object_to_json_string_ext(
        object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);

    text_write_json(text ? text : "null", out);
    fputc('\n', out);
}
