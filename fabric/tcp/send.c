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
    struct iovec bytes;
    struct cause ignored;

    if (connection->first_sent)
        return;
    pdu_build_termination(fault, &connection->reader.header, &pdu);
    bytes = (struct iovec){pdu.head, pdu.head_size};
    if (connection->tls) {
        if (tls_write(connection->tls, &bytes, 1, &ignored) <= 0)
            return;
        bytes = tls_output(connection->tls);
    }
    (void)send(connection->watch.fd, bytes.iov_base, bytes.iov_len, MSG_NOSIGNAL);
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

/* Returns how many bytes the socket took. */
static size_t transmit(struct tcp_connection *connection, struct iovec *pieces, size_t count)
{
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
    ssize_t sent = sendmsg(connection->watch.fd, &message, MSG_NOSIGNAL);

    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        tcp_fail(connection, -errno);
    if (sent <= 0)
        return 0;
    silence_note_sent(&connection->silence, (size_t)sent);
    return (size_t)sent;
}

/* Returns whether the socket may take more. */
static bool send_plain(struct tcp_connection *connection, struct batch *batch)
{
    size_t sent = transmit(connection, batch->pieces, batch->count);

    retire(connection, sent);
    return sent == batch->size;
}

/* What TLS has encrypted counts as sent: its output is one more buffer before the socket's. */
static bool send_encrypted(struct tcp_connection *connection, const struct batch *batch)
{
    struct cause cause;
    ssize_t taken = tls_write(connection->tls, batch->pieces, batch->count, &cause);
    struct iovec output = tls_output(connection->tls);
    size_t sent;

    if (taken < 0) {
        tcp_report(connection, &cause);
        return false;
    }
    sent = transmit(connection, &output, 1);
    tls_output_sent(connection->tls, sent);
    retire(connection, (size_t)taken);
    return sent == output.iov_len;
}

static bool can_send(struct tcp_connection *connection)
{
    struct tls *tls = connection->tls;

    if (tls && tls_output(tls).iov_len > 0)
        return true;
    return !list_empty(&connection->sending) && (!tls || tls_can_write(tls));
}

void tcp_flush(struct task *task)
{
    struct tcp_connection *connection = container_of(task, struct tcp_connection, flush);
    struct queue *queue = connection->queue;
    struct batch batch;
    bool room = true;

    while (room && can_send(connection) && !queue_has_failed(queue)) {
        gather(connection, &batch);
        room =
            connection->tls ? send_encrypted(connection, &batch) : send_plain(connection, &batch);
    }
    if (!queue_has_failed(queue))
        tcp_watch(connection, room ? POLLIN : POLLIN | POLLOUT);
}
