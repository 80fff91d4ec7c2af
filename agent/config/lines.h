/* The lines of a text file, however an editor saved it, without comments or blank lines. */
#pragma once

#include "agent/config/config.h"

/* Where something was written. Line 0 means nowhere. */
struct origin {
    const char *file;
    unsigned line;
};

/* Like cause_set(), with "FILE:LINE: " in front and the text made printable. Returns -EINVAL. */
int refuse_at(struct origin origin, struct cause *cause, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

struct lines {
    struct origin origin; /* of the line last returned */
    char *data;
    const char *next;
    unsigned lines_read;
    char line[CONFIG_LINE_MAX + 1];
};

/* Keeps `file`. Gives -ENOENT if that is missing. */
int lines_open(struct lines *lines, const char *file, struct cause *cause);
/* The same for bytes already read, with a zero after them. Takes `data`, also on failure. */
int lines_adopt(struct lines *lines, const char *file, char *data, size_t size,
                struct cause *cause);
/*
 * For another syntax, instead of lines_next(): all the text, comments included, with LF for every
 * line end and ASCII for its lookalikes.
 */
const char *lines_whole(struct lines *lines);
/*
 * Sets *ret_line to the next line, trimmed and joined across backslashes, or to NULL at the end.
 * The caller may change it.
 */
int lines_next(struct lines *lines, char **ret_line, struct cause *cause);
void lines_close(struct lines *lines);
