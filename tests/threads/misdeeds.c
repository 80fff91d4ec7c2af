/* Any data sent from here is rubbish, so the journal notices a host that believes it. */
#include "tests/threads/misdeeds.h"

#include <nvme/types.h>
#include <string.h>

#define GOOD_COMMANDS_FIRST 16
#define RUBBISH 0xee

static struct cqe success(const struct connection *connection, const struct sqe *sqe)
{
    return (struct cqe){.sqid = htole16(connection->session.qid), .cid = sqe->cid};
}

static void send_noise(struct connection *connection)
{
    for (size_t i = 0; i < sizeof(connection->data); i++)
        connection->data[i] = (uint8_t)(0x80 | roll(&connection->dice, 0x80));
    while (connection_transmit(connection, connection->data, sizeof(connection->data)))
        continue;
}

static void send_endless_pdu(struct connection *connection, struct pdu_header header)
{
    header.common.hlen = header.common.pdo = sizeof(header);
    header.common.plen = htole32(UINT32_MAX);
    header.transfer.length = htole32(UINT32_MAX - sizeof(header));
    connection_transmit(connection, &header, sizeof(header));
    send_noise(connection);
}

static bool spoil_read(struct connection *connection, const struct sqe *sqe, enum misdeed misdeed)
{
    struct pdu_header data = transfer_header(PDU_C2H_DATA, PDU_LAST, sqe);
    uint32_t length = length_of(sqe);

    memset(connection->data, RUBBISH, sizeof(connection->data));
    switch (misdeed) {
    case MISDEED_DATA_FOR_NO_COMMAND:
        data.transfer.cid ^= htole16(QUEUE_DEPTH_MAX);
        break;
    case MISDEED_DATA_TOO_LONG:
        data.transfer.length = htole32(length + 4);
        break;
    case MISDEED_DATA_OFFSET_WRAPS:
        data.transfer.offset = htole32(0U - length);
        break;
    case MISDEED_DATA_TWICE:
        connection_send(connection, data);
        break;
    case MISDEED_FETCH_FOR_A_READ:
        data = transfer_header(PDU_R2T, 0, sqe);
        break;
    case MISDEED_SHORT_READ_FLAGGED_SUCCESS:
        data.common.flags |= PDU_SUCCESS;
        /* fall through */
    case MISDEED_SHORT_READ:
        data.transfer.length = htole32(length - 4);
        break;
    case MISDEED_READ_WITHOUT_DATA:
        connection_respond(connection, success(connection, sqe));
        return true;
    case MISDEED_ENDLESS_PDU:
        send_endless_pdu(connection, data);
        return true;
    case MISDEED_NOISE:
        send_noise(connection);
        return true;
    default:
        return false;
    }
    connection_send(connection, data);
    connection_respond(connection, success(connection, sqe));
    return true;
}

static bool spoil_write(struct connection *connection, const struct sqe *sqe, enum misdeed misdeed)
{
    struct pdu_header fetch = transfer_header(PDU_R2T, 0, sqe);
    struct cqe cqe = success(connection, sqe);

    switch (misdeed) {
    case MISDEED_STALE_IDENTIFIER:
        cqe.cid = htole16((uint16_t)(le16toh(cqe.cid) - QUEUE_DEPTH_MAX));
        break;
    case MISDEED_IDENTIFIER_BEYOND_QUEUE:
        cqe.cid |= htole16(QUEUE_DEPTH_MAX - 1);
        break;
    case MISDEED_ANSWER_FOR_ANOTHER_QUEUE:
        cqe.sqid = htole16(connection->session.qid + 1);
        break;
    case MISDEED_ANSWER_TWICE: /* "try again", and then a success that is a lie */
        connection_respond(
            connection, (struct cqe){.cid = cqe.cid, .status = htole16(NVME_SC_NS_NOT_READY << 1)});
        break;
    case MISDEED_DATA_FOR_A_WRITE:
        memset(connection->data, RUBBISH, sizeof(connection->data));
        connection_send(connection, transfer_header(PDU_C2H_DATA, PDU_LAST, sqe));
        break;
    case MISDEED_FETCH_TOO_MUCH:
        fetch.transfer.length = htole32(UINT32_MAX);
        connection_send(connection, fetch);
        break;
    case MISDEED_WRITE_NEVER_FETCHED:
        if (sqe->sgl.type == SGL_IN_CAPSULE)
            return false;
        break;
    default:
        return false;
    }
    connection_respond(connection, cqe);
    return true;
}

bool misdeed_commit(struct connection *connection, const struct sqe *sqe)
{
    enum misdeed misdeed = connection->session.traits->misdeed;

    if (connection->session.qid == 0)
        return misdeed == MISDEED_SHORT_IDENTIFY && sqe->opcode == nvme_admin_identify &&
               spoil_read(connection, sqe, MISDEED_SHORT_READ);
    if (misdeed == MISDEED_NONE || ++connection->commands <= GOOD_COMMANDS_FIRST)
        return false;
    connection->trickling = misdeed == MISDEED_TRICKLE;
    if (sqe->opcode == nvme_cmd_read)
        return spoil_read(connection, sqe, misdeed);
    return sqe->opcode == nvme_cmd_write && spoil_write(connection, sqe, misdeed);
}
