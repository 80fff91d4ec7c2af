/* Gathers the PDUs of one turn of the loop into as few system calls as possible. */
#include <poll.h>

#include "fabric/nvme/capsule.h"
#include "fabric/tcp/connection.h"

#define ADMIN_IN_CAPSULE_MAX 8192U
#define PIECES_PER_PDU 3
#define PIECES_MAX 192

struct batch {
    struct iovec pieces[PIECES_MAX];
    size_t count;
    size_t size;
    size_t skip; /* bytes at the front that are out already */
};

static void enqueue(struct tcp_connection *connection, struct tcp_request *request)
{
    list_append(&connection->sending, &request->link);
    if (!(connection->watched & POLLOUT))
        loop_defer(connection->queue->params.owner, &connection->flush);
}

void tcp_send(struct queue *queue, struct command *command)
{
    struct tcp_connection *connection = queue->connection;
    struct tcp_request *request = &connection->requests[queue_slot_of(le16toh(command->sqe.cid))];
    bool is_io = queue->params.qid != 0 && command->sqe.opcode != OPCODE_FABRICS;
    uint32_t room = is_io ? queue->params.in_capsule_max : ADMIN_IN_CAPSULE_MAX;
    uint32_t length = command->direction == DATA_NONE ? 0 : command->length;
    uint32_t carried = command->direction == DATA_TO_TARGET && length <= room ? length : 0;

    command->sqe.sgl = sgl_plain(carried ? SGL_IN_CAPSULE : SGL_TRANSPORT, length);
    request->command = command;
    request->moved = carried;
    request->granted = carried;
    request->corrupt = false;
    request->answered = false;
    pdu_build_command(&connection->reader.format, &command->sqe, command->data, carried,
                      &request->pdu);
    enqueue(connection, request);
}

void tcp_send_data(struct tcp_connection *connection, struct tcp_request *request)
{
    const struct pdu_format *format = &connection->reader.format;
    uint32_t left = request->granted - request->moved;
    uint32_t size = (uint32_t)min_u64(left, format->max_data);
    struct pdu_header header = {.common.flags = size == left ? PDU_LAST : 0, .cqe = {0}};

    header.transfer.cid = request->command->sqe.cid;
    header.transfer.ttag = request->ttag;
    header.transfer.offset = htole32(request->moved);
    header.transfer.length = htole32(size);
    pdu_build_data(format, &header, request->command->data, &request->pdu);
    request->moved += size;
    enqueue(connection, request);
}

/* A courtesy for the target's log, so it is tried once, and only between PDUs. */
void tcp_send_termination(struct tcp_connection *connection, enum pdu_fault fault)
{
    struct pdu_out pdu;

    if (connection->first_sent)
        return;
    pdu_build_termination(fault, &connection->reader.header, &pdu);
    (void)send(connection->watch.fd, pdu.head, pdu.head_size, MSG_NOSIGNAL);
}

static void add_piece(struct batch *batch, void *bytes, size_t size)
{
    size_t skipped = min_u64(batch->skip, size);

    batch->skip -= skipped;
    if (skipped == size)
        return;
    batch->pieces[batch->count++] = (struct iovec){(char *)bytes + skipped, size - skipped};
    batch->size += size - skipped;
}

static void gather(struct tcp_connection *connection, struct batch *batch)
{
    batch->count = 0;
    batch->size = 0;
    batch->skip = connection->first_sent;
    list_each (struct tcp_request, request, &connection->sending) {
        struct pdu_out *pdu = &request->pdu;

        if (batch->count + PIECES_PER_PDU > PIECES_MAX)
            return;
        add_piece(batch, pdu->head, pdu->head_size);
        add_piece(batch, pdu->data, pdu->data_size);
        add_piece(batch, pdu->tail, pdu->tail_size);
    }
}

static void retire(struct tcp_connection *connection, size_t sent)
{
    connection->first_sent += sent;
    while (!list_empty(&connection->sending)) {
        struct tcp_request *request =
            container_of(connection->sending.next, struct tcp_request, link);
        const struct pdu_out *pdu = &request->pdu;
        size_t size = (size_t)pdu->head_size + pdu->data_size + pdu->tail_size;

        if (connection->first_sent < size)
            return;
        connection->first_sent -= size;
        list_remove(&request->link);
        if (request->moved < request->granted)
            tcp_send_data(connection, request);
        else if (request->answered)
            queue_complete(connection->queue, request->command, &request->answer, COMMAND_ANSWERED);
    }
}

void tcp_flush(struct task *task)
{
    struct tcp_connection *connection = container_of(task, struct tcp_connection, flush);
    struct queue *queue = connection->queue;
    struct batch batch;
    bool full = false;

    while (!full && !list_empty(&connection->sending) && !queue_has_failed(queue)) {
        struct msghdr message = {.msg_iov = batch.pieces};
        ssize_t sent;

        gather(connection, &batch);
        message.msg_iovlen = batch.count;
        sent = sendmsg(connection->watch.fd, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN && errno != EINTR) {
            tcp_fail(connection, -errno);
            return;
        }
        full = sent < (ssize_t)batch.size;
        if (sent > 0) {
            silence_note_sent(&connection->silence, (size_t)sent);
            retire(connection, (size_t)sent);
        }
    }
    if (!queue_has_failed(queue))
        tcp_watch(connection, full ? POLLIN | POLLOUT : POLLIN);
}
