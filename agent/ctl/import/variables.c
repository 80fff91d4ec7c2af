#include "agent/ctl/import/variables.h"

#include <stdlib.h>
#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

size_t variable_name_length(const char *text)
{
    return *text && strchr(LETTERS, *text) ? strspn(text, LETTERS "0123456789") : 0;
}

struct variable *variable_find(struct variables *variables, const char *name, size_t length)
{
    for (size_t i = 0; i < variables->count; i++)
        if (strncmp(variables->all[i].name, name, length) == 0 && !variables->all[i].name[length])
            return &variables->all[i];
    return NULL;
}

struct variable *variable_set(struct variables *variables, const char *name, size_t length,
                              const char *value, unsigned depth)
{
    struct variable *variable = variable_find(variables, name, length);

    if (!variable && (variables->count == VARIABLES_MAX || length >= VARIABLE_NAME_SIZE))
        return NULL;
    if (!variable) {
        variable = &variables->all[variables->count++];
        memcpy(variable->name, name, length);
    }
    free(variable->value);
    variable->value = value ? strdup(value) : NULL;
    variable->depth = depth;
    variable->is_array = false;
    return variable;
}

void variables_forget(struct variables *variables, unsigned depth)
{
    for (size_t i = 0; i < variables->count; i++) {
        if (variables->all[i].depth >= depth) {
            free(variables->all[i].value);
            variables->all[i].value = NULL;
        }
    }
}
