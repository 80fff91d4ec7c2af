/*
 * One NVMe queue pair, whatever carries it: command identifiers, completion matching and the
 * order of teardown. A queue is opened and closed on the control loop. In between it belongs to
 * its owner loop (the control loop for an admin queue, else a worker), which alone starts it,
 * submits to it and stops it.
 *
 *   queue_open -> connected -> queue_start -> ... -> queue_stop -> stopped -> queue_close
 *
 * A queue that was never started is closed directly, at any time. No callback runs from inside
 * one of these calls.
 */
#pragma once

#include "fabric/base/buffer.h"
#include "fabric/base/cause.h"
#include "fabric/nvme/endpoint.h"
#include "fabric/nvme/secret.h"
#include "fabric/nvme/wire.h"

/* Ends the cause of a failure that only a faulty target, or something in its place, explains. */
#define BREACH_REMEDY                                                                              \
    "; that breaks the protocol, so check the target's log and update its software"

enum data_direction {
    DATA_NONE,
    DATA_TO_TARGET,
    DATA_FROM_TARGET,
};

enum command_outcome {
    COMMAND_ANSWERED, /* see `status` and `result` */
    COMMAND_CORRUPT,  /* answered, but the data read failed its digest */
    COMMAND_LOST,     /* the queue stopped first; the target may yet execute it */
};

struct command {
    struct sqe sqe; /* the queue fills in flags and cid, the transport the SGL */
    enum data_direction direction;
    void *data; /* inside one of the queue's memory regions */
    uint32_t length;
    /* Runs once, on the owner loop, when the transport can no longer touch `data`. */
    void (*done)(struct command *command);

    enum command_outcome outcome;
    uint16_t status; /* without the phase bit */
    uint64_t result;
};

struct queue_events {
    /* Control loop: the transport is up, and the queue can be started. */
    void (*connected)(void *context);
    /* Control loop, at most once and never after queue_close(). */
    void (*failed)(void *context, const struct cause *cause);
    /* Owner loop: every command is done. */
    void (*stopped)(void *context);
};

enum {
    QUEUE_MEMORY_SETUP, /* the queue's own, for admin, Connect and authentication data */
    QUEUE_MEMORY_IO,    /* the volume's buffers; empty on an admin queue */
    QUEUE_MEMORIES,
};

struct queue_params {
    struct transport *transport;
    const struct endpoint *endpoint;
    struct loop *control;
    struct loop *owner;
    const struct queue *admin; /* for an I/O queue: reach the very address that this one did */
    uint16_t qid;
    uint16_t cntlid;
    uint16_t depth;          /* entries; one stays unused */
    uint32_t in_capsule_max; /* data bytes that an I/O command may carry */
    uint64_t silence_limit; /* fail once the network has acknowledged nothing for about this long */
    struct tls_credentials tls; /* what it points at must last until `connected` */
    struct memory_region memory[QUEUE_MEMORIES];
    const struct queue_events *events;
    void *context;
};

enum queue_state {
    QUEUE_CONNECTING,
    QUEUE_RUNNING,
    QUEUE_STOPPING,
    QUEUE_STOPPED,
};

struct queue_slot {
    struct command *command;
    uint64_t end_mark; /* what the end of a read's buffer held, if the transport needs that */
    uint16_t cid;      /* slot number, with a generation above it to catch stale completions */
    uint16_t next_free;
};

#define QUEUE_SLOT_BITS 10
#define QUEUE_DEPTH_MAX (1U << QUEUE_SLOT_BITS)

struct queue {
    struct queue_params params; /* the transport may lower `depth` before queue_connected() */
    struct endpoint endpoint;   /* what params.endpoint points at */
    void *connection;           /* the transport's */
    uint64_t tls_began;         /* when the latest TLS handshake did; 0 if none has */

    enum queue_state state;
    uint64_t last_end_mark;
    uint16_t first_free;
    uint16_t outstanding;
    bool marks_reads;

    atomic_bool has_failed;
    struct cause failure;
    struct task report_connected;
    struct task report_failure;
    struct task finish_stop;
    struct queue_slot slots[];
};

int queue_open(const struct queue_params *params, struct queue **ret_queue, struct cause *cause);
void queue_start(struct queue *queue);
/* Needs queue_has_room(). On a queue that has failed, the command is lost when the queue stops. */
void queue_submit(struct queue *queue, struct command *command);
void queue_stop(struct queue *queue);
/*
 * Frees the queue. `closed` is posted to the control loop once the transport has let go of the
 * memory regions and holds nothing else for it.
 */
void queue_close(struct queue *queue, struct task *closed);

static inline unsigned queue_room(const struct queue *queue)
{
    return queue->state == QUEUE_RUNNING ? queue->params.depth - 1U - queue->outstanding : 0;
}

static inline bool queue_has_room(const struct queue *queue)
{
    return queue_room(queue) > 0;
}

static inline bool queue_has_failed(const struct queue *queue)
{
    return atomic_load_explicit(&queue->has_failed, memory_order_relaxed);
}
