#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/transport.h"

static void set_state(struct queue *queue, enum queue_state state)
{
    assert(state == queue->state + 1);
    queue->state = state;
}

static void report_connected(struct task *task)
{
    struct queue *queue = container_of(task, struct queue, report_connected);

    if (!queue_has_failed(queue))
        queue->params.events->connected(queue->params.context);
}

static void report_failure(struct task *task)
{
    struct queue *queue = container_of(task, struct queue, report_failure);
    struct cause failure = queue->failure; /* the callback may close the queue */

    queue->params.events->failed(queue->params.context, &failure);
}

static void finish_command(struct queue *queue, unsigned index, enum command_outcome outcome)
{
    struct queue_slot *slot = &queue->slots[index];
    struct command *command = slot->command;

    slot->command = NULL;
    slot->next_free = queue->first_free;
    queue->first_free = (uint16_t)index;
    queue->outstanding--;
    command->outcome = outcome;
    command->done(command);
}

static void finish_stop(struct task *task)
{
    struct queue *queue = container_of(task, struct queue, finish_stop);

    for (unsigned i = 0; queue->outstanding > 0; i++)
        if (queue->slots[i].command)
            finish_command(queue, i, COMMAND_LOST);
    set_state(queue, QUEUE_STOPPED);
    queue->params.events->stopped(queue->params.context);
}

static void queue_free(struct queue *queue)
{
    loop_cancel(queue->params.control, &queue->report_connected);
    loop_cancel(queue->params.control, &queue->report_failure);
    free(queue);
}

int queue_open(const struct queue_params *params, struct queue **ret_queue, struct cause *cause)
{
    struct queue *queue = calloc_lines(1, sizeof(*queue) + params->depth * sizeof(queue->slots[0]));
    int error;

    assert(params->depth >= 2 && params->depth <= QUEUE_DEPTH_MAX);
    if (!queue)
        return cause_set(cause, -ENOMEM, "out of memory for a queue");
    queue->params = *params;
    queue->endpoint = *params->endpoint;
    queue->params.endpoint = &queue->endpoint;
    queue->marks_reads = params->transport->ops->reads_unseen && params->qid != 0;
    if (queue->marks_reads)
        queue->last_end_mark = loop_random(params->control);
    for (uint16_t i = 0; i < params->depth; i++)
        queue->slots[i] = (struct queue_slot){.cid = i, .next_free = (uint16_t)(i + 1)};
    task_init(&queue->report_connected, report_connected);
    task_init(&queue->report_failure, report_failure);
    task_init(&queue->finish_stop, finish_stop);
    if (params->tls.key && !params->transport->ops->has_tls)
        error = cause_set(cause, -EKEYREJECTED,
                          "%s has no TLS, and a volume with `tls-key-file` uses nothing else",
                          transport_kind_name(params->endpoint->transport));
    else
        error = params->transport->ops->open(queue, cause);
    if (error) {
        queue_free(queue);
        return error;
    }
    *ret_queue = queue;
    return 0;
}

void queue_connected(struct queue *queue)
{
    loop_post(queue->params.control, &queue->report_connected);
}

void queue_fail(struct queue *queue, int error, const char *format, ...)
{
    va_list arguments;

    if (atomic_exchange(&queue->has_failed, true))
        return;
    queue->failure.error = error;
    va_start(arguments, format);
    (void)vsnprintf(queue->failure.text, sizeof(queue->failure.text), format, arguments);
    va_end(arguments);
    loop_post(queue->params.control, &queue->report_failure);
}

void queue_start(struct queue *queue)
{
    set_state(queue, QUEUE_RUNNING);
    queue->params.transport->ops->start(queue);
}

/*
 * A short read would hand the application another request's old data. Where bytes cannot be
 * counted, the buffer's end gets a mark that the target does not know and has to overwrite.
 */
static void *end_mark_place(const struct queue *queue, const struct command *command)
{
    if (!queue->marks_reads || command->direction != DATA_FROM_TARGET ||
        command->sqe.opcode == OPCODE_FABRICS)
        return NULL;
    return (char *)command->data + command->length - sizeof(queue->last_end_mark);
}

void queue_submit(struct queue *queue, struct command *command)
{
    struct queue_slot *slot = &queue->slots[queue->first_free];
    void *end = end_mark_place(queue, command);

    assert(queue_has_room(queue));
    if (end) {
        slot->end_mark = ++queue->last_end_mark;
        memcpy(end, &slot->end_mark, sizeof(slot->end_mark));
    }
    queue->first_free = slot->next_free;
    queue->outstanding++;
    slot->command = command;
    /* 0xffff means "no command" in error logs, so the top generation is skipped. */
    slot->cid = (uint16_t)(slot->cid + QUEUE_DEPTH_MAX);
    if (slot->cid == UINT16_MAX)
        slot->cid = (uint16_t)(slot->cid + QUEUE_DEPTH_MAX);
    command->sqe.flags = SQE_USES_SGL;
    command->sqe.cid = htole16(slot->cid);
    if (!queue_has_failed(queue))
        queue->params.transport->ops->send(queue, command);
}

void queue_complete(struct queue *queue, struct command *command, const struct cqe *cqe,
                    enum command_outcome outcome)
{
    unsigned index = queue_slot_of(le16toh(command->sqe.cid));
    const void *end = end_mark_place(queue, command);

    command->status = le16toh(cqe->status) >> 1;
    command->result = le64toh(cqe->result);
    if (end && STATUS_CODE(command->status) == 0 &&
        memcmp(end, &queue->slots[index].end_mark, sizeof(uint64_t)) == 0)
        queue_fail(queue, -EPROTO,
                   "the target reported success for a short transfer (command %#x)" BREACH_REMEDY,
                   le16toh(command->sqe.cid));
    else
        finish_command(queue, index, outcome);
}

void queue_stop(struct queue *queue)
{
    set_state(queue, QUEUE_STOPPING);
    queue->params.transport->ops->stop(queue);
}

void queue_quiesced(struct queue *queue)
{
    loop_defer(queue->params.owner, &queue->finish_stop);
}

void queue_close(struct queue *queue, struct task *closed)
{
    assert(queue->state == QUEUE_CONNECTING || queue->state == QUEUE_STOPPED);
    queue->params.transport->ops->close(queue, closed);
    queue_free(queue);
}
