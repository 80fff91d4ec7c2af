/* Asks the daemon, over its control socket. */
#pragma once

#include <json-c/json.h>

#include "fabric/base/cause.h"
#include "policy/units.h"

#define STATUS_TIMEOUT (10 * SEC)

struct query;
typedef void waiting_fn(const struct query *query);

struct query {
    const char *runtime_dir;
    json_object *request;
    uint64_t timeout;    /* or NEVER */
    waiting_fn *waiting; /* optional; once a second until the answer comes */
};

/*
 * Returns the answer, which may be a refusal. Otherwise the cause's error is -ECONNREFUSED if no
 * daemon runs, -EACCES without permission, or -ETIMEDOUT.
 */
json_object *client_ask(const struct query *query, struct cause *cause);
/* `volume` may be NULL. */
json_object *client_status(const char *runtime_dir, const char *volume, uint64_t timeout,
                           struct cause *cause);
