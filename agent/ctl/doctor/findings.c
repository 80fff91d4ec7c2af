#include "agent/ctl/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/base/phrase.h"
#include "agent/runtime/answer.h"

#define FINDINGS_SCHEMA 1

const char *result_name(enum result result)
{
    static const char *const names[RESULTS] = {"pass", "warn", "fail", "unknown"};

    return names[result];
}

void find(const struct findings *findings, const char *check, enum result result,
          const char *remedy, const char *value_format, ...)
{
    json_object *object = json_object_new_object();
    struct phrase value;
    va_list arguments;

    if (!object)
        return;
    va_start(arguments, value_format);
    (void)vsnprintf(value.text, sizeof(value.text), value_format, arguments);
    va_end(arguments);
    field_add_text(object, "group", findings->group);
    field_add_text(object, "volume", findings->volume);
    field_add_text(object, "subject", findings->subject);
    field_add_text(object, "check", check);
    field_add_text(object, "result", result_name(result));
    field_add_text(object, "value", value.text);
    field_add_text(object, "remedy", result == RESULT_PASS ? NULL : remedy);
    json_object_array_add(findings->checks, object);
}

void find_cause(const struct findings *findings, const char *check, enum result result,
                const struct cause *cause, const char *fallback)
{
    const char *end = strstr(cause->text, ". ");

    if (!end)
        end = strstr(cause->text, "; ");
    if (end)
        find(findings, check, result, end + 2, "%.*s", (int)(end - cause->text), cause->text);
    else
        find(findings, check, result, fallback, "%s", cause->text);
}

json_object *findings_answer(json_object *checks)
{
    json_object *answer = answer_new("");
    json_object *summary = json_object_new_object();
    size_t counts[RESULTS] = {0};

    for (enum result result = 0; result < RESULTS; result++) {
        for (size_t i = 0; i < json_object_array_length(checks); i++)
            counts[result] +=
                member_is(json_object_array_get_idx(checks, i), "result", result_name(result));
        field_add_number(summary, result_name(result), counts[result]);
    }
    field_add_number(answer, "schema", FINDINGS_SCHEMA);
    json_object_object_add(answer, "summary", summary);
    json_object_object_add(answer, "checks", checks);
    if (counts[RESULT_FAIL] > 0)
        answer_fail(answer, phrase("%zu %s failed", counts[RESULT_FAIL],
                                   counts[RESULT_FAIL] == 1 ? "check" : "checks")
                                .text);
    return answer;
}
