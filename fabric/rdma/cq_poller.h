/*
 * Decides when a completion queue is read. An event costs an interrupt and a system call, so
 * while its loop spins a queue is left unarmed and read at every turn. Everything is on the owner
 * loop.
 */
#pragma once

#include "fabric/rdma/pair.h"

struct cq_poller {
    struct queue *queue;
    struct pair *pair;
    /* Reads the completion queue until it is empty. Returns 0 or a negative errno. */
    int (*drain)(struct cq_poller *cq_poller);

    struct watch watch;
    struct timer next_look; /* set whenever the queue is not armed */
};

void cq_poller_init(struct cq_poller *cq_poller, struct queue *queue, struct pair *pair,
                    int (*drain)(struct cq_poller *cq_poller));
void cq_poller_start(struct cq_poller *cq_poller);
void cq_poller_stop(struct cq_poller *cq_poller);
