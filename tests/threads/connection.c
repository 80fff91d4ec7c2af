#include "tests/threads/connection.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define TRICKLE_GAP_MS 1000

bool connection_transmit(const struct connection *connection, const void *bytes, size_t size)
{
    struct pollfd host = {.fd = connection->session.fd, .events = POLLRDHUP};

    if (!connection->trickling)
        return send(host.fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
    for (size_t i = 0; i < size; i++)
        if (send(host.fd, (const char *)bytes + i, 1, MSG_NOSIGNAL) != 1 ||
            poll(&host, 1, TRICKLE_GAP_MS) != 0)
            return false;
    return true;
}

static void append_digest(uint8_t *bytes, uint32_t size)
{
    uint32_t digest = htole32(pdu_digest(bytes, size));

    memcpy(bytes + size, &digest, sizeof(digest));
}

bool connection_send(struct connection *connection, struct pdu_header header)
{
    uint32_t data_size = header.common.type == PDU_C2H_DATA ? le32toh(header.transfer.length) : 0;
    uint32_t head = (uint32_t)sizeof(header) + connection->header_digest;
    uint32_t tail = data_size ? connection->data_digest : 0;

    REQUIRE(data_size <= TRANSFER_MAX);
    if (connection->header_digest)
        header.common.flags |= PDU_HEADER_DIGEST;
    if (tail)
        header.common.flags |= PDU_DATA_DIGEST;
    header.common.hlen = sizeof(header);
    header.common.pdo = (uint8_t)(data_size ? head : 0);
    header.common.plen = htole32(head + data_size + tail);
    memcpy(connection->out, &header, sizeof(header));
    append_digest(connection->out, sizeof(header));
    memcpy(connection->out + head, connection->data, data_size);
    append_digest(connection->out + head, data_size);
    return connection_transmit(connection, connection->out, head + data_size + tail);
}

bool connection_respond(struct connection *connection, struct cqe cqe)
{
    return connection_send(connection,
                           (struct pdu_header){.common.type = PDU_RESPONSE, .cqe = cqe});
}

uint32_t length_of(const struct sqe *sqe)
{
    uint32_t length;

    memcpy(&length, sqe->sgl.length_and_key, sizeof(length));
    REQUIRE(le32toh(length) <= TRANSFER_MAX);
    return le32toh(length);
}

struct pdu_header transfer_header(uint8_t type, uint8_t flags, const struct sqe *sqe)
{
    return (struct pdu_header){
        .common = {.type = type, .flags = flags},
        .transfer = {.cid = sqe->cid, .length = htole32(length_of(sqe))},
    };
}
