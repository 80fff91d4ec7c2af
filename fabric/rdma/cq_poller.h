/*
 * Decides when a completion queue is read. An event costs an interrupt and a system call, so
 * while its loop spins a queue is left unarmed and read at every turn. Everything is on the owner
 * loop.
 */
#pragma once

#include "fabric/rdma/pair.h"

struct lookout {
    struct queue *queue;
    struct pair *pair;
    /* Reads the completion queue until it is empty. Returns 0 or a negative errno. */
    int (*drain)(struct lookout *lookout);

    struct watch watch;
    struct timer next_look; /* set whenever the queue is not armed */
};

void lookout_init(struct lookout *lookout, struct queue *queue, struct pair *pair,
                  int (*drain)(struct lookout *lookout));
void lookout_start(struct lookout *lookout);
void lookout_stop(struct lookout *lookout);
