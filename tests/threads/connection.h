/* Inside the target: one socket, and the PDUs that go out on it. */
#pragma once

#include "fabric/nvme/transport.h"
#include "fabric/tcp/pdu.h"
#include "tests/threads/session.h"

#define PDU_MAX (PDU_HEAD_MAX + TRANSFER_MAX + PDU_DIGEST_SIZE)

struct connection {
    struct session session;
    uint64_t dice;
    uint32_t header_digest; /* its size, or 0 */
    uint32_t data_digest;
    unsigned commands;
    bool trickling; /* one byte a second */
    struct sqe awaiting_data[QUEUE_DEPTH_MAX];
    _Alignas(8) uint8_t data[TRANSFER_MAX];
    uint8_t in[PDU_MAX];
    uint8_t out[PDU_MAX];
};

/* These return false once the host has gone. */
bool connection_transmit(const struct connection *connection, const void *bytes, size_t size);
/* A C2HData PDU takes as much of `data` as its header says. */
bool connection_send(struct connection *connection, struct pdu_header header);
bool connection_respond(struct connection *connection, struct cqe cqe);

uint32_t length_of(const struct sqe *sqe);
/* For all of the command's data. */
struct pdu_header transfer_header(uint8_t type, uint8_t flags, const struct sqe *sqe);
