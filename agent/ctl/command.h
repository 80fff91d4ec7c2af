/* nvpathctl's commands and options, as tables, and the command line parsed against them. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "agent/ctl/screen.h"
#include "fabric/base/cause.h"

#define EXIT_USAGE 2

enum argument_type {
    ARGUMENT_FLAG,
    ARGUMENT_TEXT,
    ARGUMENT_VOLUME,
    ARGUMENT_CHOICE, /* one of the placeholder's words, which are separated by | */
    ARGUMENT_COPY,   /* the name of a [copy] */
    ARGUMENT_SIDE,   /* that, local or remote */
    ARGUMENT_FILES,  /* an operand that may be repeated, and gives an array */
    ARGUMENT_PRIORITY,
    ARGUMENT_COUNT,
    ARGUMENT_TIME,
    ARGUMENT_TIMEOUT, /* a time, or forever */
};

/* An operand, or an option if it has a name. */
struct argument {
    const char *option; /* "--for" */
    const char *field;  /* in the request */
    enum argument_type type;
    const char *placeholder; /* NULL for a flag */
    bool required;
    const char *help;
};

#define ARGUMENTS_MAX 4

struct invocation;

struct verb {
    const char *name; /* one word or two; the request's has a dash for the space */
    struct argument arguments[ARGUMENTS_MAX + 1]; /* operands first; ends with a NULL field */
    const char *free_words; /* if set, their synopsis: they are taken instead of arguments */
    const char *summary;
    const char *details;
    uint64_t timeout; /* how long the daemon may take to answer, or NEVER; 0 for the usual */
    /* Optional. Refuses arguments that do not go together. */
    int (*check)(const struct invocation *invocation, struct cause *cause);
    /* Returns an answer in the daemon's form, or NULL and a cause. By default, asks the daemon. */
    json_object *(*run)(const struct invocation *invocation, struct cause *cause);
    /* Shows a successful answer. By default, its message. */
    void (*show)(struct screen *screen, json_object *answer);
    bool shows_failure; /* `show` also gets an answer that is not successful */
    /* Optional. Replaces `run` and `show` unless JSON is wanted. Returns the exit status. */
    int (*take_over)(const struct invocation *invocation, struct screen *screen);
};

/* Each ends with a NULL name or field. */
extern const struct verb commands[];
extern const struct argument global_options[];

struct invocation {
    const struct verb *command; /* may be NULL with help or version, or after an error */
    const char *group;          /* the first word of two, if only that was given */
    const char *runtime_dir;
    bool json;
    bool help;
    bool version;
    json_object *request; /* "command" and the arguments; free words are in "words" */
};

/* `words` excludes the program's name. Call invocation_done() whatever the result. */
int invocation_parse(struct invocation *invocation, const char *const *words, size_t count,
                     struct cause *cause);
void invocation_done(struct invocation *invocation);

/* Whether the command's first word of two is `group`. */
bool command_in_group(const struct verb *command, const char *group);
