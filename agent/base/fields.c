#include "agent/base/fields.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "agent/base/text.h"

void field_add_number(json_object *object, const char *name, uint64_t value)
{
    json_object_object_add(object, name, json_object_new_uint64(value));
}

void field_add_optional(json_object *object, const char *name, bool known, uint64_t value)
{
    json_object_object_add(object, name, known ? json_object_new_uint64(value) : NULL);
}

void field_add_real(json_object *object, const char *name, double value)
{
    json_object_object_add(object, name, json_object_new_double(value));
}

void field_add_flag(json_object *object, const char *name, bool value)
{
    json_object_object_add(object, name, json_object_new_boolean(value));
}

void field_add_text(json_object *object, const char *name, const char *text)
{
    json_object_object_add(object, name, text && *text ? json_object_new_string(text) : NULL);
}

json_object *field_of_type(json_object *object, const char *name, json_type type)
{
    json_object *value;

    if (!json_object_object_get_ex(object, name, &value) || !json_object_is_type(value, type))
        return NULL;
    return value;
}

json_object *json_parse_strict(const char *text, size_t size, int depth)
{
    json_tokener *tokener = size <= INT_MAX ? json_tokener_new_ex(depth) : NULL;
    json_object *value;

    if (!tokener)
        return NULL;
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    value = json_tokener_parse_ex(tokener, text, (int)size);
    if (json_tokener_get_parse_end(tokener) != size) {
        json_object_put(value);
        value = NULL;
    }
    json_tokener_free(tokener);
    return value;
}

json_object *json_pack(json_object *value)
{
    const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN |
                                                                 JSON_C_TO_STRING_NOSLASHESCAPE);
    char *copy = text ? strdup(text) : NULL;
    json_object *packed = copy ? json_object_new_boolean(true) : NULL;

    if (!packed) {
        free(copy);
        return json_object_get(value);
    }
    json_object_set_serializer(packed, json_object_userdata_to_json_string, copy,
                               json_object_free_userdata);
    return packed;
}

bool json_to_number(json_object *value, uint64_t *ret_value)
{
    if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) < 0)
        return false;
    *ret_value = json_object_get_uint64(value);
    return true;
}

bool field_number(json_object *object, const char *name, uint64_t *ret_value)
{
    return json_to_number(field_of_type(object, name, json_type_int), ret_value);
}

bool field_flag(json_object *object, const char *name, bool *ret_value)
{
    json_object *value = field_of_type(object, name, json_type_boolean);

    if (value)
        *ret_value = json_object_get_boolean(value);
    return value != NULL;
}

bool field_text(json_object *object, const char *name, char *ret_text, size_t size)
{
    json_object *value;

    if (!json_object_object_get_ex(object, name, &value))
        return false;
    if (value && !json_object_is_type(value, json_type_string))
        return false;
    return text_copy(ret_text, size, value ? json_object_get_string(value) : "");
}

json_object *get_member(json_object *object, const char *name)
{
    return json_object_object_get(object, name);
}

const char *get_optional_text(json_object *object, const char *name)
{
    return json_object_get_string(field_of_type(object, name, json_type_string));
}

const char *get_text(json_object *object, const char *name)
{
    const char *text = get_optional_text(object, name);

    return text ? text : "";
}

uint64_t get_number(json_object *object, const char *name)
{
    return json_object_get_uint64(get_member(object, name));
}

double get_real(json_object *object, const char *name)
{
    return json_object_get_double(get_member(object, name));
}

bool get_flag(json_object *object, const char *name)
{
    return json_object_get_boolean(field_of_type(object, name, json_type_boolean));
}

bool member_is(json_object *object, const char *name, const char *text)
{
    return strcmp(get_text(object, name), text) == 0;
}

size_t get_count(json_object *object, const char *name)
{
    json_object *member = field_of_type(object, name, json_type_array);

    return member ? json_object_array_length(member) : 0;
}

json_object *get_item(json_object *object, const char *name, size_t index)
{
    if (index >= get_count(object, name))
        return NULL;
    return json_object_array_get_idx(get_member(object, name), index);
}
