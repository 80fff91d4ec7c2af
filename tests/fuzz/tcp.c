/*
 * The TCP transport and its queue, against a peer on loopback that does what the input says. The
 * peer's PDUs start out right, digests included, and the input bends them.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fabric/nvme/transport.h"
#include "fabric/tcp/pdu.h"
#include "fabric/tcp/tcp.h"
#include "tests/fuzz/harness.h"

#define COMMANDS 4
#define STEPS_MAX 48
#define LENGTH_MAX (40 * KIB) /* more than the host's staging buffer */
#define PDU_MAX (LENGTH_MAX + KIB)
#define UNREAD 0xee /* fills a read's buffer */
#define WRITTEN 0x77
#define READS_AHEAD 128 /* an option: the loop is like a worker's */

enum step {
    STEP_READ,
    STEP_WRITE,
    STEP_FLUSH,
    STEP_DATA,
    STEP_R2T,
    STEP_RESPONSE,
    STEP_RAW
};

/* Flags of a step, above its kind. */
enum {
    STEP_KIND = 7,
    BENT = 8,
    DAMAGED = 16,
    SPLIT = 32,
    HASTY = 64
};

struct request {
    struct command command;
    bool outstanding;
    uint32_t moved; /* as the peer counts */
};

static struct session {
    struct loop loop;
    struct watch *watch;
    unsigned events;
    struct queue *queue;
    bool reads_ahead, failed, stopped, closed;
    int peer;
    struct pdu_format format;
    bool sent_unread; /* so that such a byte in a read proves nothing */
    size_t written;   /* by the writes that succeeded */
    size_t received;
    struct request requests[COMMANDS];
} session;

static uint64_t read_clock(struct loop *loop)
{
    (void)loop;
    return SEC;
}

static void wake(struct loop *loop)
{
    (void)loop;
}

static int set_watch(struct loop *loop, struct watch *watch, unsigned events)
{
    (void)loop;
    session.watch = events ? watch : NULL;
    session.events = events;
    return 0;
}

static void report_ready(unsigned events)
{
    struct watch *watch = session.watch;
    uint8_t *bytes;
    ssize_t size;

    if (!session.reads_ahead || !watch->read_ahead || session.events != POLLIN) {
        watch->ready(watch, events);
        return;
    }
    bytes = allocate(watch->read_ahead);
    size = recv(watch->fd, bytes, watch->read_ahead, 0);
    if (size >= 0 || errno != EAGAIN)
        watch->received(watch, bytes, size < 0 ? -errno : (int)size);
    free(bytes);
}

/* Runs the host until it has nothing to do. Whatever it sends is counted and dropped. */
static void settle(void)
{
    static uint8_t sink[64 * KIB];

    for (;;) {
        struct pollfd ready[2] = {{.fd = -1}, {.fd = session.peer, .events = POLLIN}};
        ssize_t size = 0;

        while (loop_turn(&session.loop) == 0)
            continue;
        if (session.watch)
            ready[0] = (struct pollfd){.fd = session.watch->fd, .events = (short)session.events};
        poll(ready, ARRAY_SIZE(ready), 0);
        if (ready[1].revents)
            size = recv(session.peer, sink, sizeof(sink), MSG_DONTWAIT);
        if (size > 0)
            session.received += (size_t)size;
        if (session.watch && ready[0].revents)
            report_ready((unsigned)ready[0].revents);
        else if (size <= 0)
            return;
    }
}

static void on_connected(void *context)
{
    (void)context;
    queue_start(session.queue);
}

static void on_failed(void *context, const struct cause *cause)
{
    (void)context;
    REQUIRE(!session.failed && refused(-1, cause));
    session.failed = true;
}

static void on_stopped(void *context)
{
    (void)context;
    session.stopped = true;
}

static void on_closed(struct task *task)
{
    (void)task;
    session.closed = true;
}

static void on_done(struct command *command)
{
    struct request *request = container_of(command, struct request, command);
    const uint8_t *data = command->data;
    bool succeeded = command->outcome == COMMAND_ANSWERED && STATUS_CODE(command->status) == 0;

    REQUIRE(request->outstanding);
    REQUIRE(command->outcome != COMMAND_LOST || session.queue->state == QUEUE_STOPPING);
    if (command->direction == DATA_TO_TARGET)
        REQUIRE(data[0] == WRITTEN && memcmp(data, data + 1, command->length - 1) == 0);
    if (command->direction == DATA_TO_TARGET && succeeded)
        session.written += command->length;
    if (command->direction == DATA_FROM_TARGET && succeeded && !session.sent_unread)
        REQUIRE(!memchr(data, UNREAD, command->length));
    request->outstanding = false;
    free(command->data); /* so that ASan sees any later use */
    command->data = NULL;
}

static void submit(struct request *request, enum data_direction direction, uint32_t length)
{
    if (request->outstanding || !queue_has_room(session.queue))
        return;
    *request = (struct request){
        .command = {.direction = direction, .done = on_done},
        .outstanding = true,
    };
    if (direction != DATA_NONE) {
        request->command.length = length;
        request->command.data = allocate(length);
        memset(request->command.data, direction == DATA_TO_TARGET ? WRITTEN : UNREAD, length);
    }
    queue_submit(session.queue, &request->command);
}

static void send_all(const uint8_t *bytes, size_t size)
{
    session.sent_unread |= memchr(bytes, UNREAD, size) != NULL;
    while (size > 0 && !session.failed) {
        ssize_t sent = send(session.peer, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (sent < 0 && errno != EAGAIN)
            return;
        if (sent < (ssize_t)size)
            settle();
        bytes += sent > 0 ? sent : 0;
        size -= sent > 0 ? (size_t)sent : 0;
    }
}

static void transmit(struct input *input, unsigned step, uint8_t *bytes, size_t size)
{
    size_t first = step & SPLIT ? take_u16(input) % (size + 1) : 0;

    if (step & DAMAGED)
        take_patches(input, bytes, size);
    if (first) {
        send_all(bytes, first);
        settle();
    }
    send_all(bytes + first, size - first);
}

static uint8_t *append_digest(uint8_t *end, const void *data, uint32_t size)
{
    uint32_t digest = htole32(pdu_digest(data, size));

    return mempcpy(end, &digest, sizeof(digest));
}

static void send_pdu(struct input *input, unsigned step, struct pdu_header header, uint32_t length)
{
    static uint8_t pdu[PDU_MAX];
    bool data_digest = length && session.format.data_digest;
    uint32_t head = sizeof(header) + (session.format.header_digest ? PDU_DIGEST_SIZE : 0);
    uint32_t data_at = length ? head + take_u8(input) % 128 : head;
    uint32_t size = data_at + length + (data_digest ? PDU_DIGEST_SIZE : 0);

    header.common.flags |= (uint8_t)((session.format.header_digest ? PDU_HEADER_DIGEST : 0) |
                                     (data_digest ? PDU_DATA_DIGEST : 0));
    header.common.hlen = sizeof(header);
    header.common.pdo = (uint8_t)(length ? data_at : 0);
    header.common.plen = htole32(size);
    if (step & BENT)
        take_patches(input, &header, sizeof(header));
    memset(pdu, 0, size);
    memcpy(pdu, &header, sizeof(header));
    if (session.format.header_digest)
        append_digest(pdu + sizeof(header), &header, sizeof(header));
    if (data_digest)
        append_digest(pdu + data_at + length, pdu + data_at, length);
    transmit(input, step, pdu, size);
}

/* A length of 0 in the input stands for all that is left. */
static void send_transfer(struct input *input, unsigned step, struct request *request)
{
    uint32_t left =
        request->command.length - (uint32_t)min_u64(request->moved, request->command.length);
    uint32_t length = take_u16(input) % LENGTH_MAX;
    bool is_data = (step & STEP_KIND) == STEP_DATA;
    struct pdu_header header = {.common.type = is_data ? PDU_C2H_DATA : PDU_R2T, .cqe = {0}};

    length = length ? length : left;
    header.common.flags = take_u8(input) & (PDU_LAST | PDU_SUCCESS);
    header.transfer.cid = request->command.sqe.cid;
    header.transfer.offset = htole32(request->moved);
    header.transfer.length = htole32(length);
    request->moved += length;
    send_pdu(input, step, header, is_data ? length : 0);
}

static void take_step(struct input *input)
{
    unsigned step = take_u8(input);
    struct request *request = &session.requests[take_u8(input) % COMMANDS];
    struct pdu_header response = {.common.type = PDU_RESPONSE, .cqe.cid = request->command.sqe.cid};
    uint8_t raw[UINT8_MAX];
    size_t size;

    switch (step & STEP_KIND) {
    case STEP_READ:
        submit(request, DATA_FROM_TARGET, take_u16(input) % LENGTH_MAX + 1);
        break;
    case STEP_WRITE:
        submit(request, DATA_TO_TARGET, take_u16(input) % LENGTH_MAX + 1);
        break;
    case STEP_FLUSH:
        submit(request, DATA_NONE, 0);
        break;
    case STEP_DATA:
    case STEP_R2T:
        send_transfer(input, step, request);
        break;
    case STEP_RESPONSE:
        response.cqe.status = htole16(take_u16(input));
        send_pdu(input, step, response, 0);
        break;
    default:
        size = take_u8(input);
        take_bytes(input, raw, size);
        transmit(input, step, raw, size);
    }
    if (!(step & HASTY))
        settle();
    else if (session.watch) /* the host reads before it has sent what it has queued */
        report_ready(POLLIN);
}

static void greet(struct input *input, unsigned step)
{
    struct pdu_greeting greeting;

    pdu_build_greeting(&session.format, &greeting);
    greeting.common.type = PDU_IC_RESPONSE;
    greeting.pda = take_u8(input) % 32;
    greeting.limit = htole32(4096);
    transmit(input, step, (uint8_t *)&greeting, sizeof(greeting));
    settle();
}

static int listen_on_loopback(char *port, size_t size)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

    REQUIRE(fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, 1) == 0);
    REQUIRE(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    REQUIRE(getsockname(fd, (struct sockaddr *)&address, &length) == 0);
    snprintf(port, size, "%u", ntohs(address.sin_port));
    return fd;
}

static void connect_host(struct transport *transport, unsigned options)
{
    static const struct queue_events events = {on_connected, on_failed, on_stopped};
    static struct endpoint endpoint = {
        .transport = TRANSPORT_TCP, .traddr = "127.0.0.1", .tos = -1};
    static int listener = -1;
    struct queue_params params = {
        .transport = transport,
        .endpoint = &endpoint,
        .control = &session.loop,
        .owner = &session.loop,
        .qid = options & 4 ? 0 : 1,
        .depth = COMMANDS,
        .in_capsule_max = options & 8 ? 4096 : 0,
        .events = &events,
    };
    struct cause cause;

    if (listener < 0)
        listener = listen_on_loopback(endpoint.trsvcid, sizeof(endpoint.trsvcid));
    endpoint.header_digest = session.format.header_digest = options & 1;
    endpoint.data_digest = session.format.data_digest = options & 2;
    REQUIRE_OF(queue_open(&params, &session.queue, &cause) == 0, cause.text);
    REQUIRE_OF(!queue_has_failed(session.queue), session.queue->failure.text);
    session.peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    REQUIRE(session.peer >= 0);
    settle();
}

void fuzz(struct input *input)
{
    static const struct loop_ops ops = {.now = read_clock, .wake = wake, .watch = set_watch};
    unsigned options = take_u8(input);
    struct transport *transport;
    struct task closed;

    session = (struct session){.reads_ahead = options & READS_AHEAD};
    loop_init(&session.loop, &ops);
    REQUIRE(tcp_transport_create(&session.loop, &transport) == 0);
    connect_host(transport, options);
    greet(input, options);
    for (unsigned i = 0; i < STEPS_MAX && input->left && !session.failed; i++)
        take_step(input);
    settle();
    /* A write cannot have succeeded without its data. */
    REQUIRE(session.failed || session.received >= session.written);

    if (session.queue->state == QUEUE_RUNNING) {
        queue_stop(session.queue);
        settle();
        REQUIRE(session.stopped);
    }
    for (unsigned i = 0; i < COMMANDS; i++)
        REQUIRE(!session.requests[i].outstanding);
    task_init(&closed, on_closed);
    queue_close(session.queue, &closed);
    settle();
    REQUIRE(session.closed && !session.watch);
    close(session.peer);
    tcp_transport_free(transport);
    loop_done(&session.loop);
}

void write_seeds(void)
{
    for (uint8_t options = 0; options < 16; options += 3) {
        SEED_BYTES(options % 2 ? options | READS_AHEAD : options, 0);
        SEED_BYTES(STEP_READ, 0, 0xff, 0x8f, STEP_WRITE, 1, 0xff, 0x2f, STEP_FLUSH, 2);
        SEED_BYTES(STEP_DATA, 0, 0, 1, 0, 0, STEP_R2T, 1, 0, 0, 0, STEP_RESPONSE, 2, 0, 0);
        SEED_BYTES(STEP_DATA | SPLIT, 0, 0, 0, PDU_LAST | PDU_SUCCESS, 4, 40, 0);
        SEED_BYTES(STEP_RESPONSE | BENT, 1, 0, 0, 1, 8, 0, 1, 7);
        seed_end();
    }
}
