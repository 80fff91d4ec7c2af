/*
 * Feeds a volume's counters to the rollback policy every second, and rolls back when that says so.
 * It touches no file and logs nothing, so the simulator runs it as shipped. Control loop only.
 */
#pragma once

#include "agent/mirror/mirror.h"
#include "fabric/multipath/remote.h"
#include "policy/rollback.h"

struct sampler;

/* One look at the volume. */
struct sample {
    uint64_t elapsed;
    const struct volume_stats *stats; /* since the last look, as are the counts below */
    uint64_t requests;
    uint64_t failovers;
    struct traffic traffic;
    struct rollback_facts facts;
    struct rollback_outcome outcome;
    struct cause obstacle; /* why not `facts.local_usable` */
};

/* Each is optional. */
struct sampler_events {
    bool (*paths_impaired)(void *context);
    /* Before the sampler acts on the outcome. */
    void (*sampled)(void *context, const struct sample *sample);
    /* The end of a rollback that the sampler began; `cause` is NULL on success. */
    void (*rollback_done)(void *context, const struct cause *cause);
};

struct sampler_params {
    struct loop *control;
    struct volume *volume;
    struct remote *remote;
    struct rollback_settings settings;
    bool behind; /* mirror-mode */
    const struct sampler_events *events;
    void *context;
};

int sampler_create(const struct sampler_params *params, struct sampler **ret_sampler);
void sampler_start(struct sampler *sampler);
void sampler_configure(struct sampler *sampler, const struct rollback_settings *settings,
                       bool behind);
/* Before volume_stop(). */
void sampler_stop(struct sampler *sampler);
/* After the volume's `stopped`. Takes NULL. */
void sampler_free(struct sampler *sampler);

struct rollback_policy *sampler_policy(const struct sampler *sampler);
/* No automatic rollback before `until`, on the loop's clock; 0 ends the maintenance. */
void sampler_maintain(struct sampler *sampler, uint64_t until);
/* The maintenance time that is left. */
uint64_t sampler_held_for(const struct sampler *sampler);
