/* Splits a shell script into commands and words, expanding what is certain and running nothing. */
#pragma once

#include "agent/ctl/import/variables.h"

#define SHELL_WORDS_MAX 512
#define SHELL_TEXT_MAX 65536
#define UNEXPANDED_SIZE (VARIABLE_NAME_SIZE + 8)

struct shell_word {
    const char *text;                 /* without quotes, and without what could not be expanded */
    char unexpanded[UNEXPANDED_SIZE]; /* the first such part, as "$NAME" or "$(...)"; or empty */
    bool is_array;                    /* NAME=(...) */
};

struct shell_command {
    struct shell_word words[SHELL_WORDS_MAX];
    size_t count;
    struct shell_word spare; /* takes the words that there is no room for */
    unsigned line;
    bool conditional;      /* it follows && or || */
    bool ends_branch;      /* ;; follows it */
    bool hides_connection; /* in a substitution or a here-document */
    bool too_long;
    char defaulted[VARIABLE_NAME_SIZE]; /* a variable whose ${NAME:-default} was taken */
    char text[SHELL_TEXT_MAX];
    size_t used;
};

/* A copy marks a place to come back to. */
struct shell {
    const char *at;
    unsigned line;
    struct variables *variables;
    struct shell_command *command; /* the one last read */
    struct shell_word *word;       /* NULL between words */
    bool in_function;
    bool conditional;
    char here_end[VARIABLE_NAME_SIZE]; /* of a here-document that starts on the next line */
    unsigned unclosed_line;            /* of a quote or bracket that the text ends in */
};

/* The command may have no words. Returns false at the end. */
bool shell_next(struct shell *shell);
