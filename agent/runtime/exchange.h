/* Between the socket and its calls: a request's text goes in, and an answer's text comes out. */
#pragma once

#include <stddef.h>

#include "agent/runtime/call.h"
#include "fabric/base/cause.h"

/* Takes `line`: valid JSON in valid UTF-8, ending in a newline. NULL if memory ran out. */
typedef void call_answer_fn(void *context, char *line);

/* On success the call has a "command". */
int call_parse(const char *text, size_t size, call_answer_fn *answer, void *context,
               struct call **ret_call, struct cause *cause);
/* The client has gone: the answer will be thrown away. */
void call_abandon(struct call *call);
/* The line that refuses a request that never became a call. Free it. */
char *call_refusal(const char *why);
