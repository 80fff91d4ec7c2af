/*
 * One worker's I/O queue, as the control loop manages it. The two threads share nothing but tasks,
 * which run in the order posted: start, announce and stop on the worker, and then the worker's
 * result before its release on the control loop.
 */
#pragma once

#include "fabric/nvme/admin.h"

struct io_queue;

/* Control loop. Failures go to admin_fail(). */
struct io_queue_events {
    void (*ready)(struct io_queue *io);
    void (*closed)(struct io_queue *io);
};

struct io_queue_params {
    struct admin *admin;
    unsigned worker;
    struct loop *loop; /* the worker's */
    uint16_t depth;
    struct memory_region memory;
    const struct io_queue_events *events;
    const struct controller_events *user; /* for queue_up and queue_down */
    void *user_context;
};

enum io_queue_state {
    IO_QUEUE_CONNECTING,
    IO_QUEUE_STARTED, /* the worker has it */
    IO_QUEUE_STOPPING,
};

struct io_queue {
    struct io_queue_params params;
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

/* On success, `closed` follows io_queue_stop(). */
int io_queue_open(struct io_queue *io, const struct io_queue_params *params, struct cause *cause);
/* After `ready`: hands the queue to its user. */
void io_queue_announce(struct io_queue *io);
void io_queue_stop(struct io_queue *io);
