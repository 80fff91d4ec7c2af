/* The form of every answer, whether nvpathd gives it or nvpathctl makes it by itself. */
#pragma once

#include <json-c/json.h>

/* A success. NULL without memory. */
json_object *answer_new(const char *message);
/* Turns it into a failure that keeps its other members. */
void answer_fail(json_object *answer, const char *error);
