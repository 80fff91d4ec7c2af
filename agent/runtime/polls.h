/* A worker's watches, as operations on its ring. */
#pragma once

#include "fabric/base/loop.h"

struct polls {
    struct loop *worker;
    struct link settled; /* those that the kernel agrees with */
    struct link changed; /* those to arm, cancel or free before sleeping */
};

void polls_init(struct polls *polls, struct loop *worker);
/* Once the worker's thread has ended. */
void polls_done(struct polls *polls);

/* As loop_watch(). */
int polls_watch(struct polls *polls, struct watch *watch, unsigned events);
/*
 * Queues the changes. They must be submitted before any callback runs, or one could close a
 * descriptor and leave its number to another socket.
 */
void polls_update(struct polls *polls);
