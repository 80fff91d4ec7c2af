/* What a transport implements, and what it reports back to its queue. */
#pragma once

#include "fabric/nvme/queue.h"

struct transport_ops {
    /* Control loop: sets queue->connection and starts connecting. Never blocks. */
    int (*open)(struct queue *queue, struct cause *cause);
    /* Owner loop: starts listening for completions. */
    void (*start)(struct queue *queue);
    /* Owner loop: sends the command before the loop next sleeps. */
    void (*send)(struct queue *queue, struct command *command);
    /* Owner loop: aborts the connection, then calls queue_quiesced(), at once or later. */
    void (*stop)(struct queue *queue);
    /* Control loop: `queue` is freed on return. Posts `closed` as queue_close() describes. */
    void (*close)(struct queue *queue, struct task *closed);
    /* The target places read data by itself, so the transport cannot count the bytes. */
    bool reads_unseen;
    /* It honours `tls` in the queue's parameters. No other is given a queue that has a key. */
    bool has_tls;
};

struct transport {
    const struct transport_ops *ops;
};

/* Control loop. */
void queue_connected(struct queue *queue);
/* Control or owner loop. Only the first failure is reported. */
void queue_fail(struct queue *queue, int error, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/*
 * Owner loop: completes a command from queue_find(), or fails the queue over a short read. The
 * command's `done` may submit, but never stops the queue.
 */
void queue_complete(struct queue *queue, struct command *command, const struct cqe *cqe,
                    enum command_outcome outcome);
/* Owner loop: nothing can touch any command's data any more. */
void queue_quiesced(struct queue *queue);

/* Below the queue's depth, and unique among its outstanding commands. */
static inline unsigned queue_slot_of(uint16_t cid)
{
    return cid & (QUEUE_DEPTH_MAX - 1);
}

/* Owner loop: the outstanding command with this identifier, or NULL if the target made it up. */
static inline struct command *queue_find(const struct queue *queue, uint16_t cid)
{
    unsigned index = queue_slot_of(cid);

    if (index >= queue->params.depth || queue->slots[index].cid != cid)
        return NULL;
    return queue->slots[index].command;
}
