/* Whether a volume's status may call it healthy. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "agent/base/phrase.h"
#include "policy/units.h"

#define HEALTHY "healthy"
#define ERRORS_RECENT (5 * MINUTE)
#define STALLS_RECENT (10 * SEC) /* so that a series of them shows as one */

/*
 * `volume` is its object in `status`. Gives HEALTHY, or the gravest thing that is wrong with it.
 * Text that names a copy is made in `room`.
 */
const char *health_text(json_object *volume, struct phrase *room);
/* The text lasts to the end of the caller's block. */
#define health_of(volume) health_text((volume), &(struct phrase){""})
/* Whether the last `mirror verify` found differences that nothing has repaired. */
bool differences_remain(json_object *mirror);
/* `incident` is `last_error` or `last_stall`, and may be NULL. */
bool incident_is_within(json_object *incident, uint64_t time);
