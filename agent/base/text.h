/* Words as people type them, and outside text made fit for a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

/* Equal but for letter case, and `_` for `-`. */
bool keyword_is(const char *text, const char *keyword);
/* Whether `text` is one of `keywords`, which ends with NULL. */
bool keyword_among(const char *text, const char *const *keywords);

/* Finds the keyword that a mistyped word most resembles. Start with only `word` set. */
struct suggestion {
    const char *word;
    const char *best; /* NULL while nothing is close */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *keyword);

/* Cuts white space from both ends, in place. */
char *text_trim(char *text);
/* False, leaving `out` alone, if the text does not fit. */
bool text_copy(char *out, size_t size, const char *text);
void text_append(char *out, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Text for which this holds must not be quoted in a message. */
bool text_has_secret(const char *text);

/*
 * Copies `text` with control characters, invisible or reordering ones and broken UTF-8 written as
 * \xNN. Ends with "..." if it does not fit. Returns `out`.
 */
const char *text_printable(char *out, size_t size, const char *text);
bool text_is_printable(const char *text);
/* Writes serialised JSON with such characters as \uNNNN, and broken UTF-8 as U+FFFD. */
void text_write_json(const char *json, FILE *out);

/* For quoting input in a message: printable, never a secret, and short enough to leave room for the
 * remedy. */
const char *text_excerpt(char *out, size_t size, const char *text);
#define EXCERPT(text) text_excerpt((char[100]){0}, 100, (text))
