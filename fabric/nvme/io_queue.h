/*
 * One worker's I/O queue, as the control loop manages it. The two threads share nothing but tasks,
 * which run in the order posted: start, announce and stop on the worker, and then the worker's
 * result before its release on the control loop.
 */
#pragma once

#include "fabric/nvme/admin.h"

enum io_queue_state {
    IO_QUEUE_CONNECTING,
    IO_QUEUE_STARTED, /* the worker has it */
    IO_QUEUE_STOPPING,
};

struct io_queue {
    struct admin *admin;
    unsigned worker;
    void (*ready)(struct io_queue *io);
    struct queue *queue;

    /* The control loop's. */
    enum io_queue_state state;
    struct deadline deadline;
    struct task report;
    struct task close;
    struct task closed;

    /* The worker's. */
    struct handshake handshake;
    const struct failure *failure; /* for `report` */
    bool announced;
    struct task start;
    struct task announce;
    struct task stop;
};

/*
 * `ready` and `closed` run on the control loop, and later failures go to admin_fail(). On success,
 * `closed` follows io_queue_stop(), as the queue's task of that name.
 */
int io_queue_open(struct io_queue *io, struct admin *admin, unsigned worker,
                  void (*ready)(struct io_queue *io), void (*closed)(struct task *task),
                  struct cause *cause);
/* After `ready`: hands the queue to its user. */
void io_queue_announce(struct io_queue *io);
void io_queue_stop(struct io_queue *io);
