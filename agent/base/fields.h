/* The members of a JSON object. A reader's object may be NULL, or not an object at all. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

void field_add_number(json_object *object, const char *name, uint64_t value);
/* Null unless `known`. */
void field_add_optional(json_object *object, const char *name, bool known, uint64_t value);
void field_add_real(json_object *object, const char *name, double value);
void field_add_flag(json_object *object, const char *name, bool value);
/* Null for NULL or empty text. */
void field_add_text(json_object *object, const char *name, const char *text);

/* NULL unless all `size` bytes are valid JSON, nested at most `depth` deep. */
json_object *json_parse_strict(const char *text, size_t size, int depth);

/*
 * For a large value that is kept only to be written out again: a stand-in that prints the same, in
 * the memory of its text, and cannot be looked into. Short of memory, it is `value` itself.
 * Either way the reference is a new one.
 */
json_object *json_pack(json_object *value);

/* Strict, for stored files: false if the member is missing, mistyped, negative or too long. */
bool json_to_number(json_object *value, uint64_t *ret_value);
bool field_number(json_object *object, const char *name, uint64_t *ret_value);
bool field_flag(json_object *object, const char *name, bool *ret_value);
/* Null gives empty text. */
bool field_text(json_object *object, const char *name, char *ret_text, size_t size);
/* NULL unless it is there and of that type. */
json_object *field_of_type(json_object *object, const char *name, json_type type);

/* Lenient, for answers: a missing member gives NULL, "", 0 or false. Text is not yet fit to print.
 */
json_object *get_member(json_object *object, const char *name);
const char *get_optional_text(json_object *object, const char *name);
const char *get_text(json_object *object, const char *name);
uint64_t get_number(json_object *object, const char *name);
double get_real(json_object *object, const char *name);
bool get_flag(json_object *object, const char *name);
bool member_is(json_object *object, const char *name, const char *text);
/* For a member that is an array; the item is NULL past its end. */
size_t get_count(json_object *object, const char *name);
json_object *get_item(json_object *object, const char *name, size_t index);
