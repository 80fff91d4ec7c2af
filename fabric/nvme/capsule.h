/* What both transports do to a command on its way out, and check in the answer. */
#pragma once

#include <errno.h>
#include <string.h>

#include "fabric/nvme/transport.h"

static inline struct sgl sgl_plain(enum sgl_type type, uint32_t length)
{
    struct sgl sgl = {.type = (uint8_t)type};
    uint32_t wire = htole32(length);

    memcpy(sgl.length_and_key, &wire, sizeof(wire));
    return sgl;
}

static inline struct sgl sgl_keyed(const void *data, uint32_t length, uint32_t key)
{
    struct sgl sgl = {.address = htole64((uintptr_t)data), .type = SGL_KEYED};
    uint64_t wire = htole64((uint64_t)key << 24 | length);

    assert(length < 1U << 24);
    memcpy(sgl.length_and_key, &wire, sizeof(sgl.length_and_key));
    return sgl;
}

/* The command that a completion answers. Otherwise fails the queue and returns NULL. */
static inline struct command *capsule_match(struct queue *queue, const struct cqe *cqe)
{
    struct command *command = queue_find(queue, le16toh(cqe->cid));
    uint16_t sqid = le16toh(cqe->sqid);

    /* Fabrics reserves the field, so a target may leave it 0 on any queue. */
    if (sqid != 0 && sqid != queue->params.qid) {
        queue_fail(queue, -EPROTO, "the target answered for queue %u on queue %u" BREACH_REMEDY,
                   sqid, queue->params.qid);
        return NULL;
    }
    if (!command)
        queue_fail(queue, -EPROTO,
                   "the target answered command %#x, which is not outstanding" BREACH_REMEDY,
                   le16toh(cqe->cid));
    return command;
}
