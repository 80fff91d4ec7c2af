#include <nvme/types.h>
#include <stdlib.h>

#include "fabric/nvme/capsule.h"
#include "tests/bench/engine/bare_loop.h"
#include "tests/bench/engine/bench.h"
#include "tests/bench/engine/null_devices.h"

#define QUEUE_ENTRIES 128

struct connection {
    _Alignas(64) struct task answer;
    struct queue *queue;
    unsigned submitted;
    unsigned answered;
    uint16_t sent[QUEUE_ENTRIES]; /* a ring */

    uint16_t cntlid;
    uint32_t keep_alive_ms;
    uint32_t configuration;
};

__attribute__((cold, noinline)) static uint64_t run_fabrics(struct connection *connection,
                                                            const struct sqe *sqe)
{
    switch (le32toh(sqe->nsid) & 0xff) {
    case nvme_fabrics_type_connect:
        connection->keep_alive_ms = le32toh(sqe->cdw12);
        return connection->cntlid;
    case nvme_fabrics_type_property_set:
        connection->configuration = le32toh(sqe->cdw12);
        return 0;
    default:
        if (le32toh(sqe->cdw11) == NVME_REG_CAP)
            return UINT64_C(1) << 37 | 15U << 24 | (QUEUE_ENTRIES - 1);
        return NVME_CC_EN(connection->configuration);
    }
}

static void identify(const struct connection *connection, uint8_t selector, void *data)
{
    memset(data, 0, NVME_IDENTIFY_DATA_SIZE);
    if (selector == NVME_IDENTIFY_CNS_CTRL)
        *(struct nvme_id_ctrl *)data = (struct nvme_id_ctrl){
            .subnqn = BENCH_NQN,
            /* Any other target with a cache gets a Flush after each write. */
            .mn = "Linux                                   ",
            .cntlid = htole16(connection->cntlid),
            .cmic = 0x3,
            .kas = htole16(1),
            .oncs = htole16(NVME_CTRL_ONCS_WRITE_ZEROES),
            .vwc = 1,
            .ioccsz = htole32((sizeof(struct sqe) + BENCH_BLOCK) / 16),
            .sgls = htole32(1U << 0 | 1U << 2 | 1U << 20),
        };
    else if (selector == NVME_IDENTIFY_CNS_NS)
        *(struct nvme_id_ns *)data = (struct nvme_id_ns){
            .nsze = htole64(BENCH_BLOCKS + BENCH_LABEL_SIZE / BENCH_BLOCK),
            .nmic = 1,
            .nguid = {1},
            .lbaf = {{.ds = (uint8_t)__builtin_ctz(BENCH_BLOCK)}},
        };
}

static uint64_t run_admin(const struct connection *connection, const struct command *command)
{
    uint8_t selector = (uint8_t)le32toh(command->sqe.cdw10);

    if (command->sqe.opcode == nvme_admin_identify)
        identify(connection, selector, command->data);
    else if (selector == NVME_FEAT_FID_KATO)
        return connection->keep_alive_ms;
    else if (selector == NVME_FEAT_FID_NUM_QUEUES)
        return (BENCH_WORKERS_MAX - 1) << 16 | (BENCH_WORKERS_MAX - 1);
    return selector == NVME_FEAT_FID_VOLATILE_WC;
}

/* Only worker 0 comes here. */
__attribute__((cold, noinline)) static void access_label(const struct command *command)
{
    static char label[BENCH_LABEL_SIZE];
    size_t offset = (size_t)(le32toh(command->sqe.cdw10) - BENCH_BLOCKS) * BENCH_BLOCK;

    REQUIRE(offset + command->length <= sizeof(label));
    if (command->sqe.opcode == nvme_cmd_read) {
        memcpy(command->data, label + offset, command->length);
    } else {
        REQUIRE(command->sqe.opcode == nvme_cmd_write);
        memcpy(label + offset, command->data, command->length);
    }
}

/* Each answer is matched to its command by identifier, as a real transport's must be. */
static ALWAYS_INLINE void answer(struct task *task, bool admin)
{
    struct connection *connection = container_of(task, struct connection, answer);
    struct queue *queue = connection->queue;
    unsigned next = connection->answered;
    unsigned end = connection->submitted; /* what these answers lead to waits for the next turn */

    connection->answered = end;
    for (; next != end; next++) {
        struct cqe cqe = {.cid = connection->sent[next % QUEUE_ENTRIES]};
        struct command *command = capsule_match(queue, &cqe);

        REQUIRE(command);
        if (command->sqe.opcode == OPCODE_FABRICS)
            cqe.result = htole64(run_fabrics(connection, &command->sqe));
        else if (admin)
            cqe.result = htole64(run_admin(connection, command));
        else if (le32toh(command->sqe.cdw10) >= BENCH_BLOCKS)
            access_label(command);
        queue_complete(queue, command, &cqe, COMMAND_ANSWERED);
    }
}

static void answer_admin(struct task *task)
{
    answer(task, true);
}

static void answer_io(struct task *task)
{
    answer(task, false);
}

static void null_send(struct queue *queue, struct command *command)
{
    struct connection *connection = queue->connection;

    if (queue->params.qid == 0 && command->sqe.opcode == nvme_admin_async_event)
        return;
    connection->sent[connection->submitted++ % QUEUE_ENTRIES] = command->sqe.cid;
    if (queue->params.qid == 0)
        loop_defer(queue->params.owner, &connection->answer);
    else
        bare_loop_arrive(queue->params.owner, &connection->answer);
}

static int null_open(struct queue *queue, struct cause *cause)
{
    static uint16_t controllers;
    struct connection *connection = aligned_alloc(_Alignof(struct connection), sizeof(*connection));

    if (!connection)
        return cause_set(cause, -ENOMEM, "out of memory");
    *connection = (struct connection){
        .queue = queue,
        .cntlid = queue->params.qid == 0 ? ++controllers : queue->params.cntlid,
    };
    task_init(&connection->answer, queue->params.qid == 0 ? answer_admin : answer_io);
    queue->connection = connection;
    queue_connected(queue);
    return 0;
}

static void null_start(struct queue *queue)
{
    (void)queue;
}

static void null_stop(struct queue *queue)
{
    bench_fail("the host gave up healthy queue %u", queue->params.qid);
}

static void null_close(struct queue *queue, struct task *closed)
{
    (void)closed;
    null_stop(queue);
}

struct transport *null_transport(void)
{
    static const struct transport_ops ops = {
        .open = null_open,
        .start = null_start,
        .send = null_send,
        .stop = null_stop,
        .close = null_close,
    };
    static struct transport transport = {&ops};

    return &transport;
}
