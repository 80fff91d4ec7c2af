/*
 * The protection domains and registered memory of one RDMA device. A target can use any key of its
 * queue pair's domain, and keys are easily guessed. So only queues that use the same I/O buffers,
 * which are one volume's, share a domain. An admin queue, as for discovery, has one to itself.
 */
#pragma once

#include <infiniband/verbs.h>

#include "fabric/nvme/queue.h"

struct registry {
    pthread_mutex_t lock; /* held across slow calls, so never by the control loop */
    struct link domains;
};

struct domain;

/* What one queue holds of a registry. It starts as all zeroes. */
struct holding {
    struct domain *domain;
    struct ibv_pd *pd;
    struct ibv_mr *mrs[QUEUE_MEMORIES]; /* the set-up memory's is the queue's own */
};

void registry_init(struct registry *registry);
/* Once every domain is released. */
void registry_done(struct registry *registry);

/*
 * These three may be slow, and are for helper threads. The target may read and write the regions.
 * Release both parts even after a failure: the domain last, once nothing else is left in it.
 */
int registry_ref(struct registry *registry, struct ibv_context *verbs,
                 const struct memory_region regions[QUEUE_MEMORIES], bool strict_ordering,
                 struct holding *holding, struct cause *cause);
void registry_release_regions(struct holding *holding);
void registry_release_domain(struct holding *holding);

/* Explains from errno why the device did not provide `what`. Queues are locked memory too. */
int explain_allocation(const char *what, struct cause *cause);
