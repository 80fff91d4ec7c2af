/*
 * Keeps all of nvpathd's threads on the NUMA nodes of its NICs, or of `cpus` if that is set. Memory
 * comes from the node of the thread that first touches it, so buffers and queues follow.
 */
#pragma once

#include "agent/daemon/service.h"

struct placement {
    bool follows_nics;
    unsigned workers;
    cpu_set_t allowed; /* as the process was started */
    cpu_set_t near;    /* as last acted on */
    cpu_set_t chosen;
};

/* Before the workers start and any buffer is allocated. */
void placement_start(struct placement *placement, const struct config *config, unsigned workers);
/* For NICs that were not known at the start, or have changed. Memory in use does not move. */
void placement_review(struct placement *placement, const struct site *site);
