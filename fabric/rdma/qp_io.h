/* Commands and completions on an established queue pair. Everything is on the owner loop. */
#pragma once

#include "fabric/rdma/pair.h"

struct qp_io;

/* On any thread. Good for a pair of at most the queue's present depth. Release it with free(). */
struct qp_io *qp_io_create(struct queue *queue, struct pair *pair);
void qp_io_start(struct qp_io *io);
void qp_io_send(struct qp_io *io, struct command *command);
/* The pair is not touched again. */
void qp_io_stop(struct qp_io *io);
