/* What a volume's status says about who has it. Any object may be NULL, as from an older daemon. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>

#include "agent/base/phrase.h"

/* Owned by this host, released, or on a namespace that cannot be written. */
bool label_is_sound(json_object *label);
/* Lost, damaged, newer or missing: only the operator can mend it. */
bool label_has_failed(json_object *label);
/* Not exported, because the label or a reservation names another host. */
bool is_owned_elsewhere(json_object *volume);
/* Detached or owned elsewhere, and not set to start by itself. */
bool is_standby(json_object *volume);

struct phrase owner_phrase(json_object *label);
struct phrase reservation_phrase(json_object *reservation);
/* For an item of `kernel_devices`. */
struct phrase kernel_device_phrase(json_object *device);
