/* What must hold of two namespaces and their labels, at every moment. */
#pragma once

#include "agent/mirror/metadata.h"

void pair_check_init(void);
/*
 * Fails unless a copy has every acknowledged write if the metadata calls it complete, or if a host
 * without any state would serve it, whichever labels that host can reach.
 */
void pair_check_copies(void);
/* A resync writes to this copy. */
void pair_check_resync(enum side side);
/* The operator takes this copy as it is, and gives up whatever only the other has. */
void pair_check_overrule(enum side side);
