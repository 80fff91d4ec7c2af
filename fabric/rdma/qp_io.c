#include "fabric/rdma/qp_io.h"

#include <poll.h>
#include <stdlib.h>

#include "fabric/nvme/capsule.h"
#include "fabric/rdma/staging.h"

#define BATCH 32U
#define UNSIGNALLED_MAX 16U
#define EVENTS_PER_ACK 1024U
/* Or a spinning loop would go on reading every queue that has had so much as a probe. */
#define EMPTY_LOOKS_MAX 4096U
/* Marks a send's wr_id; the rest is its number. A failed completion's opcode means nothing. */
#define SEND_ID (UINT64_C(1) << 63)

struct request {
    struct link link; /* on `unsent`, then on `in_flight` unless it went inline */
    struct command *command;
    uint64_t send_number; /* 0 until posted */
    bool answered;
    struct cqe answer;
};

struct qp_io {
    struct queue *queue;
    struct pair *pair;
    struct watch watch;
    unsigned empty_looks;   /* in a row */
    struct timer next_look; /* set whenever the completion queue is not armed */
    struct task flush;

    struct link unsent;
    struct link in_flight; /* the adapter may still read these; oldest first */
    /* Sends are numbered from 1 and finish in order, so a completion covers all before it. */
    uint64_t last_posted;
    uint64_t last_signalled;
    uint64_t last_finished;

    unsigned spent_count;
    uint16_t spent_receives[QUEUE_DEPTH_MAX];
    struct request requests[]; /* by slot */
};

static const struct ibv_mr *region_of(const struct pair *pair, const struct command *command)
{
    for (unsigned i = QUEUE_MEMORIES; i-- > 0;) {
        const struct memory_region *region = &pair->regions[i];
        size_t offset = (uintptr_t)command->data - (uintptr_t)region->base;

        if (offset < region->size && command->length <= region->size - offset)
            return pair->holding.mrs[i];
    }
    abort(); /* the caller broke the contract of `data` */
}

static bool is_staged(const struct pair *pair, const struct command *command)
{
    return pair->stages && command->direction == DATA_TO_TARGET && command->length > 0;
}

/* Sets `*ret_data` to where the adapter finds the request's data. */
static const struct ibv_mr *locate(const struct qp_io *io, const struct request *request,
                                   void **ret_data)
{
    if (is_staged(io->pair, request->command)) {
        const struct ibv_mr *stage = io->pair->stages[request - io->requests];

        *ret_data = stage->addr;
        return stage;
    }
    *ret_data = request->command->data;
    return region_of(io->pair, request->command);
}

static bool fits_in_capsule(const struct qp_io *io, const struct command *command)
{
    const struct queue_params *params = &io->queue->params;

    return command->direction == DATA_TO_TARGET && command->length <= params->in_capsule_max &&
           params->qid != 0 && command->sqe.opcode != OPCODE_FABRICS && io->pair->can_carry_data;
}

static void describe_send(struct qp_io *io, struct request *request, struct ibv_send_wr *send,
                          struct ibv_sge pieces[PAIR_SEND_PIECES])
{
    const struct pair *pair = io->pair;
    const struct command *command = request->command;
    struct sqe *sqe = &pair->commands[request - io->requests];
    uint32_t size = sizeof(*sqe);
    const struct ibv_mr *mr;
    void *data;

    request->send_number = ++io->last_posted;
    *sqe = command->sqe;
    pieces[0] = (struct ibv_sge){(uintptr_t)sqe, size, pair->capsule_mr->lkey};
    *send = (struct ibv_send_wr){.wr_id = SEND_ID | request->send_number,
                                 .sg_list = pieces,
                                 .num_sge = 1,
                                 .opcode = IBV_WR_SEND};
    if (command->direction == DATA_NONE || command->length == 0) {
        sqe->sgl = sgl_keyed(NULL, 0, 0);
    } else if (fits_in_capsule(io, command)) {
        sqe->sgl = sgl_plain(SGL_IN_CAPSULE, command->length);
        mr = locate(io, request, &data);
        pieces[send->num_sge++] = (struct ibv_sge){(uintptr_t)data, command->length, mr->lkey};
        size += command->length;
    } else {
        mr = locate(io, request, &data);
        sqe->sgl = sgl_keyed(data, command->length, mr->rkey);
    }
    if (size <= pair->inline_max)
        send->send_flags = IBV_SEND_INLINE;
    else
        list_append(&io->in_flight, &request->link);
}

static bool can_send(const struct qp_io *io)
{
    return !list_empty(&io->unsent) &&
           io->last_posted - io->last_finished < io->pair->send_capacity;
}

static int post_sends(struct qp_io *io)
{
    uint64_t run_max = min_u64(UNSIGNALLED_MAX, io->pair->send_capacity / 2);
    struct ibv_sge pieces[BATCH][PAIR_SEND_PIECES];
    struct ibv_send_wr sends[BATCH];
    struct ibv_send_wr *refused;
    bool all_inline = true;
    unsigned count = 0;

    do {
        struct request *request = list_pop_item(struct request, &io->unsent);

        describe_send(io, request, &sends[count], pieces[count]);
        all_inline &= sends[count].send_flags == IBV_SEND_INLINE;
        if (count > 0)
            sends[count - 1].next = &sends[count];
    } while (++count < BATCH && can_send(io));
    if (!all_inline || io->last_posted - io->last_signalled >= run_max) {
        sends[count - 1].send_flags |= IBV_SEND_SIGNALED;
        io->last_signalled = io->last_posted;
    }
    return ibv_post_send(io->pair->qp, sends, &refused);
}

static int post_receives(struct qp_io *io)
{
    unsigned count = (unsigned)min_u64(io->spent_count, BATCH);
    struct ibv_recv_wr receives[BATCH];
    struct ibv_recv_wr *refused;
    struct ibv_sge pieces[BATCH];

    for (unsigned i = 0; i < count; i++) {
        unsigned index = io->spent_receives[--io->spent_count];

        pieces[i] = (struct ibv_sge){(uintptr_t)&io->pair->responses[index], sizeof(struct cqe),
                                     io->pair->capsule_mr->lkey};
        receives[i] = (struct ibv_recv_wr){.wr_id = index, .sg_list = &pieces[i], .num_sge = 1};
        if (i > 0)
            receives[i - 1].next = &receives[i];
    }
    return ibv_post_recv(io->pair->qp, receives, &refused);
}

/* Receives go first, so that no answer can find the receive queue empty. */
static void flush(struct task *task)
{
    struct qp_io *io = container_of(task, struct qp_io, flush);
    int error = 0;

    if (queue_has_failed(io->queue))
        return;
    while (!error && io->spent_count > 0)
        error = post_receives(io);
    while (!error && can_send(io))
        error = post_sends(io);
    if (error)
        queue_fail(io->queue, -EIO, "the RDMA device refused a request: %s; see the kernel's log",
                   strerror(abs(error)));
}

static bool stage(struct qp_io *io, const struct request *request)
{
    const struct command *command = request->command;
    struct cause cause;

    if (stage_fill(&io->pair->stages[request - io->requests], io->pair->holding.pd, command->data,
                   command->length, &cause) == 0)
        return true;
    queue_fail(io->queue, cause.error, "%s", cause.text);
    return false;
}

void qp_io_send(struct qp_io *io, struct command *command)
{
    struct request *request = &io->requests[queue_slot_of(le16toh(command->sqe.cid))];

    request->command = command;
    request->send_number = 0;
    request->answered = false;
    if (is_staged(io->pair, command) && !stage(io, request))
        return;
    list_append(&io->unsent, &request->link);
    loop_defer(io->queue->params.owner, &io->flush);
}

static void handle_sent(struct qp_io *io, uint64_t number)
{
    io->last_finished = number;
    while (!list_empty(&io->in_flight)) {
        struct request *request = container_of(io->in_flight.next, struct request, link);

        if (request->send_number > number)
            break;
        list_remove(&request->link);
        if (request->answered)
            queue_complete(io->queue, request->command, &request->answer, COMMAND_ANSWERED);
    }
    if (!list_empty(&io->unsent))
        loop_defer(io->queue->params.owner, &io->flush);
}

static void handle_response(struct qp_io *io, const struct ibv_wc *completion)
{
    struct queue *queue = io->queue;
    struct cqe cqe = io->pair->responses[completion->wr_id];
    struct request *request;

    /* Reposted with the next send: until then, the others cover every outstanding command. */
    io->spent_receives[io->spent_count++] = (uint16_t)completion->wr_id;
    if (completion->opcode != IBV_WC_RECV || completion->byte_len != sizeof(cqe)) {
        queue_fail(queue, -EPROTO,
                   "the target sent %u bytes that are not a completion" BREACH_REMEDY,
                   completion->byte_len);
        return;
    }
    if (!capsule_match(queue, &cqe))
        return;
    request = &io->requests[queue_slot_of(le16toh(cqe.cid))];
    if (request->answered || request->send_number == 0) {
        queue_fail(queue, -EPROTO, "the target answered command %#x %s" BREACH_REMEDY,
                   le16toh(cqe.cid), request->answered ? "twice" : "before it was sent");
    } else if (list_linked(&request->link)) {
        /* If the acknowledgement was lost, the adapter will read the data again to resend it. */
        request->answered = true;
        request->answer = cqe;
    } else {
        queue_complete(queue, request->command, &cqe, COMMAND_ANSWERED);
    }
}

static void handle_error(struct queue *queue, const struct ibv_wc *completion)
{
    switch (completion->status) {
    case IBV_WC_RETRY_EXC_ERR:
        queue_fail(queue, -ETIMEDOUT,
                   "the target stopped acknowledging (RDMA retries exceeded); check the link and, "
                   "if only large I/O fails, that both ends and every switch agree on the MTU");
        break;
    case IBV_WC_WR_FLUSH_ERR:
        queue_fail(queue, -ECONNRESET,
                   "the RDMA connection broke; the kernel's log or the target's may say why");
        break;
    case IBV_WC_LOC_LEN_ERR:
        queue_fail(queue, -EPROTO,
                   "the target sent a message too long to be a completion" BREACH_REMEDY);
        break;
    case IBV_WC_REM_INV_REQ_ERR:
        queue_fail(queue, -EPROTO,
                   "the target's adapter refused a command as invalid; check its in-capsule data "
                   "size and that both ends agree on the MTU");
        break;
    default:
        queue_fail(queue, -EIO,
                   "an RDMA %s failed: %s (vendor code %#x); see the kernel's log and the target's",
                   completion->wr_id & SEND_ID ? "send" : "receive",
                   ibv_wc_status_str(completion->status), completion->vendor_err);
    }
}

/* Ends, because nothing is posted from in here. */
static int drain(struct qp_io *io)
{
    struct ibv_wc completions[BATCH];
    int count;

    do {
        count = ibv_poll_cq(io->pair->cq, BATCH, completions);
        if (count > 0)
            io->empty_looks = 0;
        for (int i = 0; i < count && !queue_has_failed(io->queue); i++) {
            const struct ibv_wc *completion = &completions[i];

            if (completion->status != IBV_WC_SUCCESS)
                handle_error(io->queue, completion);
            else if (completion->wr_id & SEND_ID)
                handle_sent(io, completion->wr_id & ~SEND_ID);
            else
                handle_response(io, completion);
        }
    } while (count == BATCH);
    return count < 0 ? -EIO : 0;
}

/*
 * An event costs an interrupt and a system call, so while its loop spins a completion queue in use
 * is left unarmed and read at every turn. Otherwise it is armed before draining, or a completion in
 * between would wake nobody.
 */
static int look(struct qp_io *io)
{
    struct loop *loop = io->queue->params.owner;

    if (loop->spinning && ++io->empty_looks <= EMPTY_LOOKS_MAX)
        loop_timer_set(loop, &io->next_look, loop_now(loop) + 1);
    else if (ibv_req_notify_cq(io->pair->cq, 0))
        return -EIO;
    return drain(io);
}

static void lose_device(struct queue *queue)
{
    queue_fail(queue, -EIO, "the RDMA device stopped delivering completions; see the kernel's log");
}

static void look_is_due(struct timer *timer)
{
    struct qp_io *io = container_of(timer, struct qp_io, next_look);

    if (!queue_has_failed(io->queue) && look(io))
        lose_device(io->queue);
}

static int take_event(struct qp_io *io, unsigned events)
{
    struct pair *pair = io->pair;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(pair->channel, &cq, &context))
        return (errno == EAGAIN || errno == EINTR) && !(events & (POLLERR | POLLHUP)) ? 0 : -EIO;
    io->empty_looks = 0;
    if (++pair->unacknowledged_events == EVENTS_PER_ACK) {
        ibv_ack_cq_events(cq, EVENTS_PER_ACK);
        pair->unacknowledged_events = 0;
    }
    return look(io);
}

static void channel_ready(struct watch *watch, unsigned events)
{
    struct qp_io *io = container_of(watch, struct qp_io, watch);

    if (take_event(io, events))
        lose_device(io->queue);
    if (queue_has_failed(io->queue))
        qp_io_stop(io);
}

struct qp_io *qp_io_create(struct queue *queue, struct pair *pair)
{
    struct qp_io *io = calloc(1, sizeof(*io) + queue->params.depth * sizeof(struct request));

    if (!io)
        return NULL;
    io->queue = queue;
    io->pair = pair;
    timer_init(&io->next_look, look_is_due);
    task_init(&io->flush, flush);
    list_init(&io->unsent);
    list_init(&io->in_flight);
    return io;
}

void qp_io_start(struct qp_io *io)
{
    int error;

    io->watch = (struct watch){.fd = io->pair->channel->fd, .ready = channel_ready};
    error = loop_watch(io->queue->params.owner, &io->watch, POLLIN);
    if (error)
        queue_fail(io->queue, error, "cannot wait for RDMA completions: %s", strerror(-error));
    for (uint16_t i = 0; i < io->pair->depth; i++)
        io->spent_receives[io->spent_count++] = i;
    flush(&io->flush);
}

void qp_io_stop(struct qp_io *io)
{
    loop_cancel(io->queue->params.owner, &io->flush);
    timer_stop(&io->next_look);
    loop_watch(io->queue->params.owner, &io->watch, 0);
}
