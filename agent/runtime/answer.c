#include "agent/runtime/answer.h"

#include "agent/base/fields.h"

json_object *answer_new(const char *message)
{
    json_object *answer = json_object_new_object();

    if (!answer)
        return NULL;
    field_add_flag(answer, "ok", true);
    json_object_object_add(answer, "message", json_object_new_string(message));
    return answer;
}

void answer_fail(json_object *answer, const char *error)
{
    json_object_object_add(answer, "error", json_object_new_string(error));
    field_add_flag(answer, "ok", false);
    json_object_object_del(answer, "message");
}
