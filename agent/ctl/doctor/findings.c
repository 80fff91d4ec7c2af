/* What the doctor has found so far, kept in the form that --json prints. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "agent/base/fields.h"
#include "agent/ctl/doctor/checks.h"
#include "agent/runtime/answer.h"

#define FINDINGS_SCHEMA 1

static const char *const result_names[RESULTS] = {"pass", "warn", "fail", "unknown"};

void find(const struct examination *exam, const char *check, enum result result, const char *remedy,
          const char *value_format, ...)
{
    json_object *object = json_object_new_object();
    struct phrase value;
    va_list arguments;

    if (!object)
        return;
    va_start(arguments, value_format);
    (void)vsnprintf(value.text, sizeof(value.text), value_format, arguments);
    va_end(arguments);
    field_add_text(object, "group", exam->group);
    field_add_text(object, "volume", exam->volume);
    field_add_text(object, "copy", exam->copy);
    field_add_text(object, "subject", exam->subject);
    field_add_text(object, "check", check);
    field_add_text(object, "result", result_names[result]);
    field_add_text(object, "value", value.text);
    field_add_text(object, "remedy", result == RESULT_PASS ? NULL : remedy);
    json_object_array_add(exam->checks, object);
}

void find_cause(const struct examination *exam, const char *check, enum result result,
                const struct cause *cause, const char *fallback)
{
    const char *end = strstr(cause->text, ". ");

    if (!end)
        end = strstr(cause->text, "; ");
    if (end)
        find(exam, check, result, end + 2, "%.*s", (int)(end - cause->text), cause->text);
    else
        find(exam, check, result, fallback, "%s", cause->text);
}

json_object *findings_answer(json_object *checks)
{
    json_object *answer = answer_new("");
    json_object *summary = json_object_new_object();
    size_t counts[RESULTS] = {0};

    for (enum result result = 0; result < RESULTS; result++) {
        for (size_t i = 0; i < json_object_array_length(checks); i++)
            counts[result] +=
                member_is(json_object_array_get_idx(checks, i), "result", result_names[result]);
        field_add_number(summary, result_names[result], counts[result]);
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
