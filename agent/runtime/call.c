#include "agent/runtime/call.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/text.h"
#include "agent/runtime/answer.h"
#include "agent/runtime/exchange.h"

#define REQUEST_DEPTH_MAX 8

struct call {
    json_object *request;
    call_answer_fn *answer; /* NULL once the client has gone */
    void *context;
};

/* json-c passes any byte through, so every answer is repaired here, whoever built it. */
static char *answer_line(json_object *answer)
{
    const char *text = json_object_to_json_string_ext(answer, JSON_C_TO_STRING_PLAIN |
                                                                  JSON_C_TO_STRING_NOSLASHESCAPE);
    char *line = NULL;
    size_t size;
    FILE *out = text ? open_memstream(&line, &size) : NULL;

    if (!out)
        return NULL;
    text_write_json(text, out);
    fputc('\n', out);
    (void)fclose(out);
    return line;
}

static char *build_answer(bool ok, const char *text, json_object *fields)
{
    json_object *answer = answer_new(text);
    char *line;

    if (!answer)
        return NULL;
    if (!ok)
        answer_fail(answer, text);
    if (fields) {
        json_object_object_foreach (fields, name, value)
            json_object_object_add(answer, name, json_object_get(value));
    }
    line = answer_line(answer);
    json_object_put(answer);
    return line;
}

char *call_refusal(const char *why)
{
    return build_answer(false, why, NULL);
}

__attribute__((format(printf, 4, 0))) static void
finish(struct call *call, bool ok, json_object *fields, const char *format, va_list arguments)
{
    char *text;

    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    if (call->answer)
        call->answer(call->context, text ? build_answer(ok, text, fields) : NULL);
    free(text);
    json_object_put(fields);
    json_object_put(call->request);
    free(call);
}

void call_succeed(struct call *call, json_object *fields, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    finish(call, true, fields, format, arguments);
    va_end(arguments);
}

void call_fail(struct call *call, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    finish(call, false, NULL, format, arguments);
    va_end(arguments);
}

const char *call_string(const struct call *call, const char *name)
{
    json_object *value = field_of_type(call->request, name, json_type_string);
    const char *text = value ? json_object_get_string(value) : NULL;

    /* A NUL inside would make it name something else. */
    return text && strlen(text) == (size_t)json_object_get_string_len(value) ? text : NULL;
}

bool call_flag(const struct call *call, const char *name)
{
    return get_flag(call->request, name);
}

uint64_t call_number(const struct call *call, const char *name, uint64_t otherwise)
{
    uint64_t number;

    return field_number(call->request, name, &number) ? number : otherwise;
}

int call_parse(const char *text, size_t size, call_answer_fn *answer, void *context,
               struct call **ret_call, struct cause *cause)
{
    struct call *call = malloc(sizeof(*call));

    if (!call)
        return cause_set(cause, -ENOMEM, "nvpathd is out of memory.");
    *call = (struct call){json_parse_strict(text, size, REQUEST_DEPTH_MAX), answer, context};
    if (!call_string(call, "command")) {
        json_object_put(call->request);
        free(call);
        return cause_set(cause, -EBADMSG,
                         "A request must be one line of JSON, such as {\"command\": \"status\"}.");
    }
    *ret_call = call;
    return 0;
}

void call_abandon(struct call *call)
{
    call->answer = NULL;
}
