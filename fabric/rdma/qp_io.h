/* Commands and completions on an established queue pair. Everything is on the owner loop. */
#pragma once

#include "fabric/rdma/pair.h"

struct traffic;

/* On any thread. Good for a pair of at most the queue's present depth. Release it with free(). */
struct traffic *traffic_create(struct queue *queue, struct pair *pair);
void traffic_start(struct traffic *traffic);
void traffic_send(struct traffic *traffic, struct command *command);
/* The pair is not touched again. */
void traffic_stop(struct traffic *traffic);
