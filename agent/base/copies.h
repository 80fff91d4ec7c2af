/*
 * A volume's copies, as its status has them. A "storage" is the volume's own object or an item of
 * its `copies`, which have the same members for paths, label and fence. Any object may be NULL.
 */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

/* What commands and status call the mirror: the object's `copy`, or else "local". */
const char *mirror_side(json_object *object);
/* The item of the volume's `copies` with that name, or NULL. */
json_object *find_copy(json_object *volume, const char *name);
/* The first of its paths that is down, or NULL. */
json_object *down_path(json_object *storage);
