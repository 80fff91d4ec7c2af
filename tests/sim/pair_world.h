/* The world of world.h with two storage nodes, and the daemon of pair_host.h. */
#pragma once

#include "tests/sim/pair_host.h"
#include "tests/sim/world.h"

/* Starts the daemon, and waits until the mirror is made and in sync. */
void pair_world_start(void);

/* It loses its cache, and stays down until `down` is cleared. */
void pair_world_crash_node(struct target *node);
void pair_world_silence_node(const struct target *node, unsigned silence);
/* The host loses power for good. The next start is on the other machine, or on a new one. */
void pair_world_lose_host(bool fresh);
/* Both labels, or after a move the second, are owned with empty journals, and nothing is fenced. */
bool pair_world_is_calm(void);
/* Every block is read and checked. */
void pair_world_read_all(void);

/* As world_finish(). The operator takes over and rolls forward where that is needed. */
void pair_world_finish(void);
