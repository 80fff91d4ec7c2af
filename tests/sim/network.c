#include "tests/sim/network.h"

#include <errno.h>
#include <inttypes.h>
#include <nvme/types.h>
#include <string.h>

#include "tests/sim/heap.h"
#include "tests/sim/medium.h"
#include "tests/sim/report.h"
#include "tests/sim/tail.h"
#include "tests/sim/target.h"

struct port ports[PORTS_MAX];
static struct link connections;

static uint64_t transit(void)
{
    return random_between(5 * USEC, 15 * USEC);
}

static bool blocked(const struct connection *connection, enum silence direction)
{
    return connection->dead || (ports[connection->port].silence & direction);
}

static bool carries_blocks(const struct exchange *exchange)
{
    return exchange->connection->qid > 0 &&
           (exchange->sqe.opcode == nvme_cmd_read || exchange->sqe.opcode == nvme_cmd_write);
}

void exchange_free(struct exchange *exchange)
{
    event_cancel(&exchange->event);
    list_remove(&exchange->link);
    list_remove(&exchange->at_target);
    sim_free(exchange);
}

static void connection_free(struct connection *connection)
{
    list_each_safe (struct exchange, exchange, &connection->exchanges)
        exchange_free(exchange);
    event_cancel(&connection->handshake);
    event_cancel(&connection->reset);
    event_cancel(&connection->host_closed);
    event_cancel(&connection->silence);
    event_cancel(&connection->quiesce);
    list_remove(&connection->link);
    sim_free(connection);
}

static bool host_listens(const struct connection *connection)
{
    return connection->queue && !connection->stopping;
}

static void announce_close(struct connection *connection)
{
    if (host_listens(connection) && !connection->reset.position)
        event_after(&connection->reset, transit());
}

static void deliver_reset(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, reset);

    if (host_listens(connection) && !(ports[connection->port].silence & SILENT_TO_HOST))
        queue_fail(connection->queue, -ECONNRESET, "the target closed the connection");
}

static void deliver_close(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, host_closed);

    if (!blocked(connection, SILENT_TO_TARGET))
        connection->target_closed = true;
}

static void give_up(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, silence);

    if (host_listens(connection)) {
        tallies[TALLY_SILENCE_LIMIT]++;
        queue_fail(connection->queue, -ETIMEDOUT, "the network acknowledges nothing");
    }
}

static void hold(struct connection *connection)
{
    tallies[TALLY_HELD]++;
    if (setup.notices_silence && ports[connection->port].silence && host_listens(connection) &&
        !connection->silence.position && connection->queue->params.silence_limit)
        event_after(&connection->silence,
                    connection->queue->params.silence_limit / random_between(1, 2));
}

static void fetch(struct exchange *exchange)
{
    uint32_t *stamps = exchange->payload;
    const char *data = exchange->host_data;

    exchange->fetched = true;
    if (exchange->direction != DATA_TO_TARGET)
        return;
    if (!carries_blocks(exchange)) {
        memcpy(exchange->payload, data, exchange->length);
        return;
    }
    for (size_t i = 0; i < exchange->length / setup.block_size; i++) {
        uint64_t block = sqe_first_block(&exchange->sqe) + i;
        const char *from = data + i * setup.block_size;

        stamps[i] = is_in_tail(block) ? tail_decode(from) : stamp_decode(from, block);
    }
}

static void place_data(const struct exchange *exchange)
{
    const uint32_t *stamps = exchange->payload;
    char *data = exchange->host_data;

    if (!carries_blocks(exchange)) {
        memcpy(data, exchange->payload, exchange->length);
        return;
    }
    for (size_t i = 0; i < exchange->length / setup.block_size; i++) {
        uint64_t block = sqe_first_block(&exchange->sqe) + i;

        if (is_in_tail(block))
            tail_encode(data + i * setup.block_size, stamps[i]);
        else
            stamp_encode(data + i * setup.block_size, block, stamps[i]);
    }
}

static void reach_target(struct event *event)
{
    struct exchange *exchange = container_of(event, struct exchange, event);
    struct connection *connection = exchange->connection;

    if (blocked(connection, SILENT_TO_TARGET)) {
        hold(connection);
    } else if (connection->target_closed) {
        announce_close(connection);
    } else {
        if (!exchange->fetched)
            fetch(exchange);
        exchange->stage = EXCHANGE_AT_TARGET;
        target_receive(exchange);
    }
}

static void reach_host(struct event *event)
{
    struct exchange *exchange = container_of(event, struct exchange, event);
    struct connection *connection = exchange->connection;
    struct port *port = &ports[connection->port];
    enum command_outcome outcome = COMMAND_ANSWERED;
    struct cqe cqe = exchange->cqe;
    struct command *command;

    if (blocked(connection, SILENT_TO_HOST)) {
        hold(connection);
        return;
    }
    if (exchange->direction == DATA_FROM_TARGET && !cqe.status) {
        place_data(exchange);
        if (port->corruptions && carries_blocks(exchange)) {
            port->corruptions--;
            tallies[TALLY_DIGEST]++;
            stamp_scribble(exchange->host_data, exchange->length);
            outcome = COMMAND_CORRUPT;
        }
    }
    if (connection->stopping)
        return;
    trace("port %u queue %u: answer to %#x, status %#x", connection->port, connection->qid,
          le16toh(cqe.cid), le16toh(cqe.status) >> 1);
    exchange_free(exchange);
    command = queue_find(connection->queue, le16toh(cqe.cid));
    if (!command)
        sim_fail("the queue forgot a command that it had sent");
    queue_complete(connection->queue, command, &cqe, outcome);
}

void exchange_answer(struct exchange *exchange, uint16_t status, uint64_t result)
{
    struct connection *connection = exchange->connection;

    list_remove(&exchange->at_target);
    if (connection->quiesced) {
        exchange_free(exchange);
        return;
    }
    if (connection->target_closed)
        return;
    exchange->stage = EXCHANGE_TO_HOST;
    exchange->cqe = (struct cqe){.result = htole64(result),
                                 .sqid = htole16(connection->qid),
                                 .cid = exchange->sqe.cid,
                                 .status = htole16((uint16_t)(status << 1))};
    exchange->event.fire = reach_host;
    exchange->event.loop = connection->queue->params.owner;
    event_after(&exchange->event, transit() + ports[connection->port].delay);
}

static void shake_hands(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, handshake);

    if (ports[connection->port].silence)
        return;
    connection->established = true;
    if (ports[connection->port].closed || target_at(connection->port)->down) {
        tallies[TALLY_REFUSED]++;
        queue_fail(connection->queue, -ECONNREFUSED, "nothing listens on that port");
    } else {
        queue_connected(connection->queue);
    }
}

/* The host can no longer be touched. What it sent is lost, or already beyond recall. */
static void detach_host(struct connection *connection)
{
    if (connection->quiesced)
        return;
    connection->stopping = true;
    connection->quiesced = true;
    list_each_safe (struct exchange, exchange, &connection->exchanges) {
        if (exchange->direction == DATA_FROM_TARGET && carries_blocks(exchange))
            stamp_scribble(exchange->host_data, exchange->length);
        if (exchange->stage == EXCHANGE_TO_TARGET && !one_in(3)) {
            fetch(exchange);
        } else if (exchange->stage != EXCHANGE_AT_TARGET) {
            exchange_free(exchange);
            continue;
        }
        exchange->host_data = NULL;
    }
    if (connection->association) {
        event_after(&connection->host_closed, 2 * transit());
        target_host_left(connection->association);
    }
}

static void finish_stop(struct event *event)
{
    struct connection *connection = container_of(event, struct connection, quiesce);

    trace("port %u queue %u: quiesced", connection->port, connection->qid);
    detach_host(connection);
    queue_quiesced(connection->queue);
}

static int open_queue(struct queue *queue, struct cause *cause)
{
    struct connection *connection = sim_alloc(sizeof(*connection));
    struct loop *control = queue->params.control;

    (void)cause;
    thread_expect(control, "queue_open");
    *connection = (struct connection){
        .queue = queue,
        .host = running_host(),
        .port = (unsigned)(queue->endpoint.trsvcid[strlen(queue->endpoint.trsvcid) - 1] - '0'),
        .qid = queue->params.qid,
        .handshake = {.loop = control, .fire = shake_hands},
        .reset = {.loop = control, .fire = deliver_reset},
        .host_closed = {.fire = deliver_close},
        .silence = {.loop = control, .fire = give_up},
        .quiesce = {.loop = queue->params.owner, .fire = finish_stop},
    };
    list_init(&connection->exchanges);
    list_append(&connections, &connection->link);
    queue->connection = connection;
    if (connection->qid == 0) {
        ports[connection->port].connects++;
        ports[connection->port].last_connect = sim_now();
    }
    event_after(&connection->handshake, random_scale(50 * USEC, 2 * MSEC));
    return 0;
}

static void start_queue(struct queue *queue)
{
    thread_expect(queue->params.owner, "queue_start");
}

static bool is_registered(const struct queue *queue, const struct command *command)
{
    for (unsigned i = 0; i < QUEUE_MEMORIES; i++) {
        const struct memory_region *region = &queue->params.memory[i];
        uintptr_t offset = (uintptr_t)command->data - (uintptr_t)region->base;

        if (offset < region->size && command->length <= region->size - offset)
            return true;
    }
    return false;
}

static void send_command(struct queue *queue, struct command *command)
{
    struct connection *connection = queue->connection;
    uint32_t length = command->direction == DATA_NONE ? 0 : command->length;
    bool blocks = connection->qid > 0 &&
                  (command->sqe.opcode == nvme_cmd_read || command->sqe.opcode == nvme_cmd_write);
    struct exchange *exchange = sim_alloc(
        sizeof(*exchange) + (blocks ? length / setup.block_size * sizeof(uint32_t) : length));

    thread_expect(queue->params.owner, "queue_submit");
    if (length && !is_registered(queue, command))
        sim_fail("a command's data is outside the queue's memory");
    if (blocks && command->direction == DATA_FROM_TARGET && network_can_touch(command->data))
        sim_fail("buffer reused: a read goes into one that an earlier command can still touch");
    exchange->connection = connection;
    exchange->event.fire = reach_target;
    exchange->sqe = command->sqe;
    exchange->sent = connection->last_sent = sim_now();
    exchange->direction = command->direction;
    exchange->host_data = length ? command->data : NULL;
    exchange->length = length;
    exchange->payload = exchange + 1;
    list_init(&exchange->at_target);
    list_append(&connection->exchanges, &exchange->link);
    if (connection->qid > 0 && command->sqe.opcode != OPCODE_FABRICS) {
        ports[connection->port].commands++;
        ports[connection->port].writes += command->sqe.opcode == nvme_cmd_write;
    }
    trace("port %u queue %u: command %#x, opcode %#x, at %" PRIu64 ", %" PRIu32 " bytes",
          connection->port, connection->qid, le16toh(command->sqe.cid), command->sqe.opcode,
          sqe_first_block(&command->sqe), length);
    event_after(&exchange->event, transit());
}

static void stop_queue(struct queue *queue)
{
    struct connection *connection = queue->connection;

    thread_expect(queue->params.owner, "queue_stop");
    connection->stopping = true;
    if (one_in(3))
        finish_stop(&connection->quiesce);
    else
        event_after(&connection->quiesce, random_scale(10 * USEC, 20 * MSEC));
}

static void let_go(struct connection *connection)
{
    detach_host(connection);
    event_cancel(&connection->handshake);
    connection->queue = NULL;
    if (!connection->association)
        connection_free(connection);
}

static void close_queue(struct queue *queue, struct task *closed)
{
    thread_expect(queue->params.control, "queue_close");
    let_go(queue->connection);
    loop_post(queue->params.control, closed);
}

struct transport *network_init(void)
{
    static const struct transport_ops ops = {
        .open = open_queue,
        .start = start_queue,
        .send = send_command,
        .stop = stop_queue,
        .close = close_queue,
    };
    static struct transport transport = {&ops};

    memset(ports, 0, sizeof(ports));
    list_init(&connections);
    return &transport;
}

void network_done(void)
{
    list_each_safe (struct connection, connection, &connections)
        connection_free(connection);
}

static void resume(struct connection *connection)
{
    event_cancel(&connection->silence);
    if (connection->queue && !connection->established)
        event_after(&connection->handshake, random_scale(MSEC, SEC));
    if (connection->target_closed)
        announce_close(connection);
    list_each (struct exchange, exchange, &connection->exchanges) {
        if (exchange->stage != EXCHANGE_AT_TARGET && !exchange->event.position) {
            tallies[TALLY_LATE_DELIVERY]++;
            event_after(&exchange->event, transit());
        }
    }
}

void network_silence(unsigned port, unsigned silence)
{
    trace("port %u: silence %u", port, silence);
    ports[port].silence = silence;
    list_each_safe (struct connection, connection, &connections)
        if (connection->port == port && !silence)
            resume(connection);
}

void network_silence_link(unsigned link, unsigned silence)
{
    network_silence(node_port(&target, link), silence);
    network_silence(node_port(&second_target, link), silence);
}

static void break_connection(struct connection *connection)
{
    tallies[TALLY_BROKEN] += !connection->target_closed;
    connection->target_closed = true;
    announce_close(connection);
}

void network_close_port(unsigned port, bool closed)
{
    trace("port %u: %s", port, closed ? "closed" : "open");
    ports[port].closed = closed;
    list_each_safe (struct connection, connection, &connections)
        if (connection->port == port && closed)
            break_connection(connection);
}

static struct connection *find_queue(unsigned port, uint16_t qid)
{
    list_each_safe (struct connection, connection, &connections)
        if (connection->port == port && connection->qid == qid && host_listens(connection))
            return connection;
    return NULL;
}

bool network_break_queue(unsigned port, uint16_t qid)
{
    struct connection *connection = find_queue(port, qid);

    if (!connection)
        return false;
    trace("port %u queue %u: broken", port, qid);
    break_connection(connection);
    return true;
}

bool network_kill_queue(unsigned port, uint16_t qid)
{
    struct connection *connection = find_queue(port, qid);

    if (!connection)
        return false;
    trace("port %u queue %u: dead", port, qid);
    tallies[TALLY_DEAD_QUEUE]++;
    connection->dead = true;
    return true;
}

bool network_forget_queue(unsigned port, uint16_t qid)
{
    struct connection *connection = find_queue(port, qid);

    if (!connection)
        return false;
    trace("port %u queue %u: forgotten", port, qid);
    connection->target_closed = true;
    return true;
}

void network_revive_queues(unsigned port)
{
    list_each_safe (struct connection, connection, &connections) {
        if (connection->port == port && connection->dead) {
            connection->dead = false;
            resume(connection);
        }
    }
}

void network_host_gone(unsigned host)
{
    list_each_safe (struct connection, connection, &connections)
        if (connection->queue && connection->host == host)
            let_go(connection);
}

bool network_can_touch(const void *data)
{
    list_each_safe (struct connection, connection, &connections) {
        list_each (struct exchange, exchange, &connection->exchanges)
            if (exchange->host_data == data)
                return true;
    }
    return false;
}

unsigned network_open_queues(void)
{
    unsigned count = 0;

    list_each_safe (struct connection, connection, &connections)
        count += connection->queue != NULL;
    return count;
}

bool network_has_queues(unsigned host)
{
    list_each (const struct connection, connection, &connections)
        if (connection->queue && connection->host == host)
            return true;
    return false;
}

uint64_t network_last_sent(const struct association *association)
{
    uint64_t last = 0;

    list_each (const struct connection, connection, &connections)
        if (connection->association == association)
            last = max_u64(last, connection->last_sent);
    return last;
}

void network_disconnect(const struct association *association, bool announce)
{
    list_each_safe (struct connection, connection, &connections) {
        if (connection->association != association)
            continue;
        connection->target_closed = true;
        if (announce)
            announce_close(connection);
    }
}

void network_forget(const struct association *association)
{
    list_each_safe (struct connection, connection, &connections) {
        if (connection->association != association)
            continue;
        connection->association = NULL;
        connection->target_closed = true;
        if (!connection->queue)
            connection_free(connection);
    }
}
