/* A worker's io_uring, for code that queues its own operations. Call these on that worker. */
#pragma once

#include <liburing.h>

#include "fabric/base/cause.h"
#include "fabric/base/loop.h"

/* It must stay allocated until `done` has run or the worker has ended. */
struct ring_op {
    void (*done)(struct ring_op *op, int result);
};

/*
 * Copies `sqe`, to be submitted when the turn ends. It cannot fail, and `done` never runs from
 * inside it. With `op` NULL the result is ignored.
 */
void ring_queue(struct loop *worker, const struct io_uring_sqe *sqe, struct ring_op *op);

/* For sqe.personality: the operation then runs without CAP_SYS_ADMIN. 0 if that cannot be had. */
uint16_t ring_unprivileged(struct loop *worker);

/* From any thread: explains why io_uring_queue_init() gave `error`, and returns it. */
int ring_explain(int error, struct cause *cause);
/* From any thread: whether this process can have the kind of ring that ublk needs. */
int ring_check(struct cause *cause);
