/* Output for people: wrapped to the terminal, in colour where wanted, and never raw. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "agent/base/phrase.h"

struct screen {
    FILE *out;
    size_t width;
    bool colour;
    bool unicode; /* the locale is UTF-8 */
};

enum tone {
    TONE_PLAIN,
    TONE_STRONG,
    TONE_GOOD,
    TONE_WARNING,
    TONE_BAD,
};

const char *tone_escape(enum tone tone);

/* Anything but a terminal gets 80 columns and no colour. */
struct screen screen_for(FILE *out);

/* A paragraph. Newlines in the arguments are escaped like any other control character. */
void screen_text(struct screen *screen, size_t indent, enum tone tone, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* One line, cut to the screen's width. */
void screen_line(struct screen *screen, enum tone tone, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* An indented label, and a paragraph that starts in column `column`. */
void screen_item(struct screen *screen, size_t column, const char *label, enum tone tone,
                 const char *format, ...) __attribute__((format(printf, 5, 6)));

/* A message from the daemon, not wrapped, so that scripts can search it. It may have lines. */
void print_lines(FILE *out, const char *text);
/* The same on standard error, after the program's name. */
void print_problem(const char *format, ...) __attribute__((format(printf, 1, 2)));
void print_json(FILE *out, json_object *object);
