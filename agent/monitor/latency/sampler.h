/*
 * Feeds a volume's counters to the rollback policy every second, and rolls back when that says so.
 * It touches no file and logs nothing, so the simulator runs it as shipped. Control loop only.
 */
#pragma once

#include "agent/mirror/mirror.h"
#include "fabric/multipath/remote.h"
#include "policy/rollback.h"

/* One look at the volume. */
struct sample {
    struct traffic traffic;                        /* since the last look, as are the next two */
    const struct histogram (*latency)[IO_CLASSES]; /* by source */
    uint64_t failovers;
    struct rollback_facts facts;
    struct rollback_outcome outcome;
    struct cause obstacle; /* why not `facts.local_usable` */
};

/* Large. Its owner zeroes it, sets the members up to `behind`, and configures `policy`. */
struct sampler {
    struct loop *control;
    struct volume *volume;
    struct remote *remote;
    /* Before the sampler acts on the outcome. */
    void (*sampled)(void *context, const struct sample *sample);
    bool (*paths_impaired)(void *context); /* optional, as is the next */
    /* A rollback that the sampler began did not finish. */
    void (*rollback_failed)(void *context, const struct cause *cause);
    void *context;
    bool behind; /* mirror-mode */

    struct rollback_policy policy;
    struct timer timer;
    uint64_t last_look;
    uint64_t held_until;
    uint64_t failovers;
    uint64_t remote_faults;
    bool was_rolled_back;
    bool was_loaded;
    bool rolling_back;
    struct volume_stats totals;
    struct volume_stats change;
};

void sampler_start(struct sampler *sampler);
/* After sampler_start(), and before volume_stop(). It stays in use until the volume's `stopped`. */
void sampler_stop(struct sampler *sampler);

/* No automatic rollback before `until`, on the loop's clock; 0 ends the maintenance. */
void sampler_maintain(struct sampler *sampler, uint64_t until);
/* The maintenance time that is left. */
uint64_t sampler_held_for(const struct sampler *sampler);
