/* Reads the socket, and holds each PDU against the command that it claims to belong to. */
#include <nvme/types.h>

#include "fabric/nvme/capsule.h"
#include "fabric/tcp/connection.h"

/* One busy socket must not keep the loop from the others. */
#define READS_PER_TURN 16
/* After large data, read just enough to learn where the next data goes, and so never copy it. */
#define LARGE_DATA (16 * KIB)
#define LOOK_AHEAD 128

static void refuse(struct tcp_connection *connection, enum pdu_fault fault, uint16_t cid,
                   const char *deed)
{
    tcp_send_termination(connection, fault);
    queue_fail(connection->queue, -EPROTO, "the target %s (command %#x)" BREACH_REMEDY, deed,
               le16toh(cid));
}

/* Its length is only the most that fits. The message gives its own, in a buffer that was zeroed. */
static bool may_be_short(const struct command *command)
{
    return command->sqe.opcode == OPCODE_FABRICS &&
           le32toh(command->sqe.nsid) == nvme_fabrics_type_auth_receive;
}

static void complete(struct tcp_connection *connection, struct tcp_request *request,
                     const struct cqe *cqe)
{
    const struct command *command = request->command;
    bool succeeded = STATUS_CODE(le16toh(cqe->status) >> 1) == 0;
    bool sending = list_linked(&request->link);

    if (request->answered) {
        refuse(connection, FAULT_SEQUENCE, cqe->cid, "answered twice");
    } else if (sending && (succeeded || command->direction != DATA_TO_TARGET)) {
        refuse(connection, FAULT_SEQUENCE, cqe->cid, "answered before the command was all sent");
    } else if (succeeded && command->direction != DATA_NONE && request->moved < command->length &&
               !may_be_short(command)) {
        refuse(connection, FAULT_SEQUENCE, cqe->cid, "reported success for a short transfer");
    } else if (sending) {
        request->answered = true;
        request->answer = *cqe;
    } else {
        queue_complete(connection->queue, request->command, cqe,
                       request->corrupt ? COMMAND_CORRUPT : COMMAND_ANSWERED);
    }
}

static struct tcp_request *request_of(struct tcp_connection *connection, uint16_t cid)
{
    return &connection->requests[queue_slot_of(le16toh(cid))];
}

/* Checks a C2HData or R2T header. Returns its request, or fails the queue. */
static struct tcp_request *match_transfer(struct tcp_connection *connection,
                                          enum data_direction direction)
{
    const struct pdu_header *header = &connection->reader.header;
    uint16_t cid = header->transfer.cid;
    const struct command *command = queue_find(connection->queue, le16toh(cid));
    struct tcp_request *request = command ? request_of(connection, cid) : NULL;
    uint32_t length = le32toh(header->transfer.length);

    if (!request)
        refuse(connection, FAULT_HEADER_FIELD, cid, "moved data for a command not outstanding");
    else if (command->direction != direction)
        refuse(connection, FAULT_SEQUENCE, cid, "moved data in the wrong direction");
    else if (list_linked(&request->link))
        refuse(connection, FAULT_SEQUENCE, cid, "moved data out of turn");
    else if (le32toh(header->transfer.offset) != request->moved || length == 0 ||
             length > command->length - request->moved)
        refuse(connection, FAULT_OUT_OF_RANGE, cid, "moved data out of order or out of bounds");
    else
        return request;
    return NULL;
}

static void handle_header(struct tcp_connection *connection)
{
    const struct pdu_header *header = &connection->reader.header;
    struct tcp_request *request;

    if (header->common.type == PDU_RESPONSE) {
        if (capsule_match(connection->queue, &header->cqe))
            complete(connection, request_of(connection, header->cqe.cid), &header->cqe);
    } else if (header->common.type == PDU_R2T) {
        request = match_transfer(connection, DATA_TO_TARGET);
        if (!request)
            return;
        request->ttag = header->transfer.ttag;
        request->granted = request->moved + le32toh(header->transfer.length);
        tcp_send_data(connection, request);
    } else {
        request = match_transfer(connection, DATA_FROM_TARGET);
        if (request)
            connection->reader.destination = (uint8_t *)request->command->data + request->moved;
    }
}

static void handle_data(struct tcp_connection *connection)
{
    const struct pdu_header *header = &connection->reader.header;
    struct tcp_request *request = request_of(connection, header->transfer.cid);

    request->moved += le32toh(header->transfer.length);
    request->corrupt |= !connection->reader.data_intact;
    if (header->common.flags & PDU_SUCCESS)
        complete(connection, request, &(struct cqe){.cid = header->transfer.cid});
}

static void parse(struct tcp_connection *connection, const uint8_t *bytes, size_t size)
{
    struct pdu_reader *reader = &connection->reader;

    while (!queue_has_failed(connection->queue)) {
        switch (pdu_read(reader, &bytes, &size)) {
        case PDU_NEEDS_MORE:
            return;
        case PDU_HAS_HEADER:
            handle_header(connection);
            break;
        case PDU_HAS_DATA:
            handle_data(connection);
            break;
        case PDU_ENDED:
            if (reader->fault)
                tcp_send_termination(connection, reader->fault);
            queue_fail(connection->queue, reader->cause.error, "%s", reader->cause.text);
            return;
        }
    }
}

/* Until the bytes that were fed are used up. Data goes straight to its command's buffer. */
static void decrypt(struct tcp_connection *connection)
{
    while (!queue_has_failed(connection->queue)) {
        uint8_t headers[LOOK_AHEAD];
        struct cause cause;
        void *place;
        size_t wanted = pdu_data_wanted(&connection->reader, &place);
        ssize_t size = wanted ? tls_read(connection->tls, place, wanted, &cause)
                              : tls_read(connection->tls, headers, sizeof(headers), &cause);

        if (size == -EAGAIN)
            return;
        if (size == 0) {
            tcp_fail(connection, 0);
        } else if (size < 0) {
            tcp_report(connection, &cause);
        } else {
            pdu_data_placed(&connection->reader, wanted ? (size_t)size : 0);
            parse(connection, headers, wanted ? 0 : (size_t)size);
        }
    }
}

/* The first `placed` of `size` new bytes are in their command's buffer, and the rest at `bytes`. */
static void take(struct tcp_connection *connection, const uint8_t *bytes, size_t size,
                 size_t placed)
{
    struct pdu_reader *reader = &connection->reader;
    struct tls *tls = connection->tls;
    void *destination;

    if (tls) {
        if (!tls_can_write(tls))
            loop_defer(connection->queue->params.owner, &connection->flush);
        tls_feed(tls, bytes, size);
        decrypt(connection);
    } else {
        pdu_data_placed(reader, placed);
        parse(connection, bytes, size - placed);
        connection->watch.read_ahead =
            pdu_data_wanted(reader, &destination) >= LARGE_DATA ? LOOK_AHEAD : TCP_STAGING_SIZE;
    }
    if (!queue_has_failed(connection->queue))
        silence_note_received(&connection->silence, size,
                              reader->part != PART_HEADER || reader->have > 0 ||
                                  (tls && tls_inside_record(tls)));
}

/* Returns whether the socket may hold more. */
static bool read_once(struct tcp_connection *connection)
{
    struct iovec pieces[2] = {{0}, {connection->staging, connection->watch.read_ahead}};
    struct msghdr message = {.msg_iov = pieces, .msg_iovlen = ARRAY_SIZE(pieces)};
    ssize_t size;

    if (!connection->tls)
        pieces[0].iov_len = pdu_data_wanted(&connection->reader, &pieces[0].iov_base);
    size = recvmsg(connection->watch.fd, &message, 0);
    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR))
            tcp_fail(connection, size ? -errno : 0);
        return false;
    }
    take(connection, connection->staging, (size_t)size, min_u64(pieces[0].iov_len, (size_t)size));
    return (size_t)size == pieces[0].iov_len + pieces[1].iov_len;
}

void tcp_receive(struct tcp_connection *connection)
{
    for (unsigned i = 0; i < READS_PER_TURN; i++)
        if (queue_has_failed(connection->queue) || !read_once(connection))
            return;
}

void tcp_received(struct watch *watch, const uint8_t *bytes, int size)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    size_t asked = watch->read_ahead;

    if (size <= 0) {
        tcp_fail(connection, size);
        return;
    }
    take(connection, bytes, (size_t)size, 0);
    if ((size_t)size == asked)
        tcp_receive(connection);
    if (queue_has_failed(connection->queue))
        tcp_watch(connection, 0);
}
