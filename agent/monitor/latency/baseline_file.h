/* baseline.json: what has been learned, and the samples of learning that is still under way. */
#pragma once

#include <json-c/json.h>

#include "policy/baseline.h"

#define BASELINE_VERSION 1

json_object *baseline_to_json(const struct baseline *learned, const struct learner *learner);
/* Both start as zeroes, and are left so if it returns false. */
bool baseline_from_json(json_object *object, struct baseline *learned, struct learner *learner);
