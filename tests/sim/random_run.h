/* One run of the simulator: a seed chooses the installation, the load and the faults. */
#pragma once

#include "tests/sim/setup.h"

/* Returns the run's digest; see sim_digest(). */
uint64_t random_run(uint64_t seed);
/* The same for several hosts that contend for a volume without a mirror. */
uint64_t ownership_run(uint64_t seed);
/* And for a mirror on a second storage node. */
uint64_t pair_run(uint64_t seed);

void random_target(struct target_setup *variant);
/* For the volume to grow to; its own once it has no room left. */
uint64_t random_larger_size(void);
