/*
 * The same path of different volumes connects in turns. If dozens begin at once, each waits
 * behind the others until all time out, and the target is kept busy with attempts already given up.
 * A path that is silent holds up no other. Control loop only.
 */
#pragma once

#include "fabric/base/list.h"
#include "fabric/nvme/endpoint.h"

/* More than one, so that a subsystem that hangs holds up no other. */
#define TURNS_AT_ONCE 2

struct turn {
    struct link link; /* in the line, from turn_take() to turn_end() */
    const struct endpoint *endpoint;
    unsigned failures; /* the fewest go first */
    bool granted;
};

/* Returns whether it may connect now. If not, it waits in `line`. May be called again. */
bool turn_take(struct link *line, struct turn *turn);
/* Ends a turn or a wait, if there is one. Returns who may now connect in its place, or NULL. */
struct turn *turn_end(struct link *line, struct turn *turn);
