/*
 * Decides when a completion queue is read. An event costs an interrupt and a system call, so a
 * queue is left unarmed and read by the clock while its loop spins or while it is deep in work.
 * Everything is on the owner loop.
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
    uint64_t latest_sent;   /* of the commands answered since the last look; 0 if none were */
};

void lookout_init(struct lookout *lookout, struct queue *queue, struct pair *pair,
                  int (*drain)(struct lookout *lookout));
void lookout_start(struct lookout *lookout);
void lookout_stop(struct lookout *lookout);
/* For a loop that is awake anyway: takes what waits in an unarmed queue. */
void lookout_glance(struct lookout *lookout);

static inline void lookout_note_answer(struct lookout *lookout, uint64_t sent)
{
    lookout->latest_sent = max_u64(lookout->latest_sent, sent);
}
