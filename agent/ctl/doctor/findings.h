/* What the doctor has found so far, kept in the form that --json prints. */
#pragma once

#include <json-c/json.h>

#include "fabric/base/cause.h"

enum result {
    RESULT_PASS,
    RESULT_WARN,
    RESULT_FAIL,
    RESULT_UNKNOWN,
    RESULTS,
};

const char *result_name(enum result result);

/* Where findings go, and what they are about. */
struct findings {
    json_object *checks; /* an array */
    const char *group;   /* "host", "volume", "path", "network" or "placement" */
    const char *volume;  /* these two may be NULL */
    const char *subject; /* a path or a net device */
};

/* `remedy` is NULL only for a pass. */
void find(const struct findings *findings, const char *check, enum result result,
          const char *remedy, const char *value_format, ...) __attribute__((format(printf, 5, 6)));
/* Splits the cause's text into value and remedy; `fallback` is for one that names no remedy. */
void find_cause(const struct findings *findings, const char *check, enum result result,
                const struct cause *cause, const char *fallback);

/* An answer in the daemon's form, which takes `checks`. It is a failure if any check failed. */
json_object *findings_answer(json_object *checks);
