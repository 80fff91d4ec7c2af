/* Commands and completions on an established queue pair. Everything is on the owner loop. */
#pragma once

#include "fabric/rdma/pair.h"

struct traffic;

/* On any thread. Good for a pair of at most the queue's present depth. Release it with free(). */
struct traffic *qp_io_create(struct queue *queue, struct pair *pair);
void qp_io_start(struct traffic *traffic);
void qp_io_send(struct traffic *traffic, struct command *command);
/* The pair is not touched again. */
void qp_io_stop(struct traffic *traffic);
