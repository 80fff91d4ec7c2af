/* The memory that is registered with one RDMA device, once however many connections use it. */
#pragma once

#include <infiniband/verbs.h>

#include "fabric/base/buffer.h"
#include "fabric/base/cause.h"

struct registry {
    pthread_mutex_t lock; /* held across slow calls, so never by the control loop */
    struct link registrations;
};

void registry_init(struct registry *registry);
/* Once every region is released. */
void registry_done(struct registry *registry);

/* These two may be slow, and are for helper threads. The target may read and write the region. */
int registry_hold(struct registry *registry, struct ibv_pd *pd, struct memory_region region,
                  struct ibv_mr **ret_mr, struct cause *cause);
void registry_release(struct registry *registry, struct ibv_mr *mr);

/* Explains from errno why the device did not provide `what`. Queues are locked memory too. */
int explain_allocation(const char *what, struct cause *cause);
