/* Small files of state that are replaced whole, so that a crash leaves the old or the new one. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "fabric/base/cause.h"
#include "policy/units.h"

#define SET_ASIDE_SUFFIX ".unreadable"

/* False if a member is missing or invalid. */
typedef bool json_decode_fn(json_object *object, void *into);

/* These block. A missing file gives -ENOENT. Free the data, which has a NUL after its end. */
int file_read(const char *path, size_t most, char **ret_data, size_t *ret_size,
              struct cause *cause);
/* Durable on return, directory entry included; mode 0600. */
int file_replace(const char *path, const void *data, size_t size, struct cause *cause);
/* An object whose "version" is 1 to `newest`. A damaged or newer file is refused with a remedy. */
int file_read_json(const char *path, int newest, json_object **ret_object, struct cause *cause);
/* The same, for what `decode` makes of the object. */
int file_decode_json(const char *path, int newest, json_decode_fn *decode, void *into,
                     struct cause *cause);
/* Moves an unreadable file out of the way, by adding SET_ASIDE_SUFFIX. */
int file_set_aside(const char *path, struct cause *cause);
