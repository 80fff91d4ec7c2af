/* A set's discovery controllers, and what they have listed. */
#pragma once

#include "agent/daemon/path_set.h"

void path_sources_configure(struct path_set *set);
/* The set's `closed` is posted once the last has stopped. */
void path_sources_close(struct path_set *set);
