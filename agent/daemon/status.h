/* The JSON that `nvpathctl status` shows. Control loop. */
#pragma once

#include "agent/base/phrase.h"
#include "agent/daemon/service.h"

#define STATUS_SCHEMA 1

json_object *service_status(const struct service *service);
/* Names the path whose trouble says most. */
struct phrase status_explain_no_path(const struct storage *storage);
/* An array. */
json_object *paths_status(const struct path_set *set);
/* The latest log entries. With a `volume`, those about other volumes are left out. */
json_object *events_status(const char *volume);
