/* The `path` commands: drains and priorities set by hand, with their expiry. Control loop. */
#pragma once

#include "agent/daemon/path_set.h"
#include "agent/runtime/call.h"

/* The volume is bound: commands are accepted from now on, and saved in `directory`. */
int path_admin_open(struct path_set *set, const char *directory, struct cause *cause);
/* Gives every path the priority and drain that it should have now, and sets `expiry`. */
void path_admin_apply(struct path_set *set);

/* Whether a command's PATH could mean one of these. */
bool path_admin_knows(const struct path_set *set, const char *text);
void path_admin_call_drain(struct path_set *set, struct call *call);
void path_admin_call_restore(struct path_set *set, struct call *call);
void path_admin_call_priority(struct path_set *set, struct call *call);
