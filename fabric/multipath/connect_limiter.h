/*
 * The same path of different volumes connects in turns. If dozens begin at once, each waits
 * behind the others until all time out, and the target is kept busy with attempts already given up.
 * A path that is silent holds up no other. Control loop only.
 */
#pragma once

#include "fabric/base/list.h"
#include "fabric/nvme/endpoint.h"

/* More than one, so that a subsystem that hangs holds up no other. */
#define CONNECTS_AT_ONCE 2

struct connect_slot {
    struct link link; /* in the line, from connect_slot_take() to connect_slot_end() */
    const struct endpoint *endpoint;
    unsigned failures; /* the fewest go first */
    bool granted;
};

/* Returns whether it may connect now. If not, it waits in `line`. May be called again. */
bool connect_slot_take(struct link *line, struct connect_slot *turn);
/* Ends a turn or a wait, if there is one. Returns who may now connect in its place, or NULL. */
struct connect_slot *connect_slot_end(struct link *line, struct connect_slot *turn);
