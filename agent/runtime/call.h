/*
 * One request on the control socket. The client sends one line of JSON, {"command": NAME, ...},
 * and gets one back: {"ok": true, "message": TEXT, ...} or {"ok": false, "error": TEXT}.
 * A handler answers exactly once, at once or later, on the control loop; that frees the call.
 * The call stays valid if its client leaves.
 */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

struct call;

/* Arguments. A missing or mistyped one gives NULL, false or `otherwise`. */
const char *call_string(const struct call *call, const char *name);
bool call_flag(const struct call *call, const char *name);
uint64_t call_number(const struct call *call, const char *name, uint64_t otherwise);

/* Takes `fields`, an object or NULL, whose members go into the answer. */
void call_succeed(struct call *call, json_object *fields, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void call_fail(struct call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
