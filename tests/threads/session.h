/* Inside the target: one connection, as the wire and the commands both see it. */
#pragma once

#include <stdatomic.h>

#include "fabric/nvme/wire.h"
#include "tests/threads/target.h"

/* Beyond RIG_PORTS they serve discovery alone: a ring of referrals longer than a host follows. */
#define LISTENERS 48U
#define TRANSFER_MAX (128U * 1024)

struct session {
    int fd;
    unsigned port;
    const struct traits *traits;
    uint16_t qid;
    uint16_t cntlid;
    uint32_t keep_alive_ms;
    uint32_t configuration;
    bool event_requested;
    uint16_t event_cid;
    uint8_t ana_told;
    uint64_t size_told;
};

enum verdict {
    VERDICT_ANSWER,
    VERDICT_KEEP,
    VERDICT_HANG_UP,
};

/* `data` holds what the host sent, or is zeroed room for what it wants. */
enum verdict session_execute(struct session *session, const struct sqe *sqe, uint8_t *data,
                             uint32_t length, struct cqe *cqe);
/* What the port's Identify data allows an I/O command to carry. */
uint64_t session_in_capsule_max(const struct session *session);
/* Whether there is a notice to send. */
bool session_take_notice(struct session *session, struct cqe *cqe);
