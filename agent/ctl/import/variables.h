/* The shell variables whose values are certain from a script's text. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define VARIABLES_MAX 1024
#define VARIABLE_NAME_SIZE 64

struct variable {
    char name[VARIABLE_NAME_SIZE];
    char *value;    /* NULL if it is not certain; an array's items have spaces between them */
    unsigned depth; /* of the block that set it */
    bool is_array;
    bool read_by_function;
};

struct variables {
    struct variable all[VARIABLES_MAX];
    size_t count;
};

/* The length of the name that `text` starts with, or 0. */
size_t variable_name_length(const char *text);
struct variable *variable_find(struct variables *variables, const char *name, size_t length);
/* Returns NULL if there is no room, which leaves the variable unknown. */
struct variable *variable_set(struct variables *variables, const char *name, size_t length,
                              const char *value, unsigned depth);
/* What a block has set is not certain after it, since it may not have run. Depth 0 frees all. */
void variables_forget(struct variables *variables, unsigned depth);
