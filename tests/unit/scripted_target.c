#include "tests/unit/scripted_target.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define WORKERS 2
#define ROUND_TRIP (100 * USEC)
#define CNTLID 5

struct connection {
    struct link link;
    struct queue *queue;
    struct command *unanswered[8];
    unsigned count;
    struct command *event_request;
    struct timer reply;
    uint8_t auth_message[16]; /* the start of the last one received */
};

struct scripted_target target;
struct loops scripted_loops;

static struct loop loops[1 + WORKERS];
static struct link connections;
static struct link jobs;
static uint64_t clock_now;

static void authenticate(struct connection *connection, uint8_t *message)
{
    bool negotiating = connection->auth_message[0] == 0;

    message[0] = 1;
    message[1] = negotiating ? 1 : 3;
    memcpy(message + 4, connection->auth_message + 4, 2);
    message[6] = 32;
    message[8] = negotiating;
}

static uint64_t execute_fabrics(struct connection *connection, struct command *command,
                                uint16_t *status)
{
    switch (le32toh(command->sqe.nsid)) {
    case nvme_fabrics_type_connect:
        *status = target.refuses_keep_alive && command->sqe.cdw12 ? 0x182 : target.connect_status;
        return target.connect_result | (target.wants_authentication ? 1U << 17 : 0);
    case nvme_fabrics_type_property_get:
        if (le32toh(command->sqe.cdw11) == NVME_REG_CAP)
            return 31;
        return target.shut_down ? 9 : 1;
    case nvme_fabrics_type_property_set:
        target.shut_down = NVME_CC_SHN(le32toh(command->sqe.cdw12));
        return 0;
    case nvme_fabrics_type_auth_send:
        memcpy(connection->auth_message, command->data, 8);
        return 0;
    default:
        authenticate(connection, command->data);
        return 0;
    }
}

static void read_log(struct connection *connection, struct command *command, uint8_t log)
{
    uint8_t *data = command->data;

    if (log == NVME_LOG_LID_DISCOVER)
        target.read_discovery_log(&connection->queue->endpoint, le32toh(command->sqe.cdw12), data,
                                  command->length);
    for (uint8_t i = 0; log == NVME_LOG_LID_ANA && i < 2; i++) {
        data[8]++;
        data[16 + 32 * i] = (uint8_t)(i + 1);
        data[32 + 32 * i] = target.ana_states[i];
    }
}

static uint64_t execute(struct connection *connection, struct command *command, uint16_t *status)
{
    uint8_t selector = (uint8_t)le32toh(command->sqe.cdw10);

    if (connection->queue->params.qid != 0 && command->sqe.opcode == nvme_cmd_read) {
        memset(command->data, 0, command->length - target.read_shortfall);
        return 0;
    }
    switch (command->sqe.opcode) {
    case OPCODE_FABRICS:
        return execute_fabrics(connection, command, status);
    case nvme_admin_identify:
        if (selector == NVME_IDENTIFY_CNS_CTRL)
            memcpy(command->data, &target.controller, command->length);
        else if (selector == NVME_IDENTIFY_CNS_NS)
            memcpy(command->data, &target.namespace, command->length);
        else
            *status = NVME_SC_INVALID_FIELD;
        return 0;
    case nvme_admin_get_log_page:
        read_log(connection, command, selector);
        return 0;
    case nvme_admin_get_features:
        return target.keep_alive_ms;
    case nvme_admin_set_features:
        return (target.queues - 1U) * 0x10001U;
    default:
        return 0;
    }
}

static void complete(struct connection *connection, struct command *command, uint64_t result,
                     uint16_t status)
{
    struct cqe cqe = {.result = htole64(result), .status = htole16((uint16_t)(status << 1))};

    queue_complete(connection->queue, command, &cqe, COMMAND_ANSWERED);
}

static void schedule_reply(struct connection *connection)
{
    loop_timer_by(connection->queue->params.owner, &connection->reply, clock_now + ROUND_TRIP);
}

static void reply(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, reply);
    struct command *command = connection->unanswered[0];
    uint16_t status = target.statuses[command->sqe.opcode];
    uint64_t result = status ? 0 : execute(connection, command, &status);

    connection->count--;
    for (unsigned i = 0; i < connection->count; i++)
        connection->unanswered[i] = connection->unanswered[i + 1];
    if (connection->count > 0)
        schedule_reply(connection);
    complete(connection, command, result, status);
}

static int open_connection(struct queue *queue, struct cause *cause)
{
    struct connection *connection = calloc(1, sizeof(*connection));

    if (!connection)
        return cause_set(cause, -ENOMEM, "out of memory");
    connection->queue = queue;
    queue->connection = connection;
    timer_init(&connection->reply, reply);
    list_append(&connections, &connection->link);
    target.connections++;
    if (!target.unreachable)
        queue_connected(queue);
    return 0;
}

static void start_connection(struct queue *queue)
{
    (void)queue;
}

static void send_command(struct queue *queue, struct command *command)
{
    struct connection *connection = queue->connection;
    uint8_t opcode = command->sqe.opcode;

    target.received[opcode]++;
    if (opcode == nvme_admin_async_event && !target.statuses[opcode]) {
        connection->event_request = command;
    } else if (!target.ignores[opcode]) {
        connection->unanswered[connection->count++] = command;
        schedule_reply(connection);
    }
}

static void stop_connection(struct queue *queue)
{
    struct connection *connection = queue->connection;

    timer_stop(&connection->reply);
    connection->event_request = NULL;
    queue_quiesced(queue);
}

static void close_connection(struct queue *queue, struct task *closed)
{
    struct connection *connection = queue->connection;

    list_remove(&connection->link);
    free(connection);
    target.connections--;
    loop_post(queue->params.control, closed);
}

static const struct transport_ops transport_ops = {
    .open = open_connection,
    .start = start_connection,
    .send = send_command,
    .stop = stop_connection,
    .close = close_connection,
    .reads_unseen = true,
};
struct transport scripted_transport = {&transport_ops};

void scripted_notice(uint8_t notice)
{
    list_each (struct connection, connection, &connections) {
        struct command *request = connection->event_request;

        connection->event_request = NULL;
        if (request)
            complete(connection, request, (uint32_t)notice << 8 | NVME_AER_NOTICE, 0);
    }
}

void scripted_break(uint16_t qid)
{
    list_each (struct connection, connection, &connections) {
        struct queue *queue = connection->queue;

        if (queue->params.qid == qid)
            queue_fail(queue, -ECONNRESET, "connection reset");
    }
}

static uint64_t read_clock(struct loop *loop)
{
    (void)loop;
    return clock_now;
}

static void wake(struct loop *loop)
{
    (void)loop;
}

static void offload(struct loop *loop, struct job *job)
{
    (void)loop;
    list_append(&jobs, &job->link);
}

static uint64_t next_work(const struct loop *loop)
{
    if (!list_empty(&loop->inbox) || !list_empty(&loop->deferred))
        return 0;
    return list_empty(&loop->timers) ? NEVER
                                     : container_of(loop->timers.next, struct timer, link)->due;
}

void scripted_step(uint64_t limit)
{
    uint64_t next = clock_now + limit;

    for (size_t i = 0; i < ARRAY_SIZE(loops); i++) {
        next = min_u64(next, next_work(&loops[i]));
        if (next <= clock_now) {
            loop_turn(&loops[i]);
            return;
        }
    }
    if (list_empty(&jobs)) {
        clock_now = next;
    } else { /* last, so that a teardown overtakes it */
        struct job *job = container_of(list_pop(&jobs), struct job, link);

        job->work(job);
        loop_post(job->origin, &job->done);
    }
}

void scripted_run(uint64_t duration)
{
    uint64_t end = clock_now + duration;

    while (clock_now < end)
        scripted_step(end - clock_now);
}

void scripted_stall(uint64_t duration)
{
    clock_now += duration;
}

bool scripted_is_quiet(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(loops); i++)
        if (next_work(&loops[i]) != NEVER)
            return false;
    return target.connections == 0 && list_empty(&jobs);
}

void scripted_reset(void)
{
    static const struct loop_ops ops = {
        .now = read_clock, .random = read_clock, .wake = wake, .offload = offload};

    clock_now = SEC;
    list_init(&connections);
    list_init(&jobs);
    for (size_t i = 0; i < ARRAY_SIZE(loops); i++)
        loop_init(&loops[i], &ops);
    scripted_loops = (struct loops){&loops[0], {&loops[1], &loops[2]}, WORKERS};
    target = (struct scripted_target){
        .controller =
            {
                .subnqn = SCRIPTED_NQN,
                .cntlid = htole16(CNTLID),
                .cmic = NVME_CTRL_CMIC_MULTI_ANA_REPORTING,
                .oaes =
                    htole32((uint32_t)(NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA | NVME_CTRL_OAES_DL)),
                .kas = htole16(30),
                .anatt = 10,
                .nanagrpid = htole32(2),
                .ioccsz = htole32(4),
                .sgls = htole32(1),
            },
        .namespace = {.nsze = htole64(2048),
                      .anagrpid = htole32(1),
                      .nguid = {1},
                      .lbaf = {{.ds = 9}}},
        .ana_states = {NVME_ANA_STATE_OPTIMIZED, NVME_ANA_STATE_INACCESSIBLE},
        .keep_alive_ms = 10000,
        .queues = WORKERS,
        .connect_result = CNTLID,
    };
}
