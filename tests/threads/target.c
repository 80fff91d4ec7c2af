/* The target's sockets, threads and the host's PDUs. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <nvme/types.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/threads/misdeeds.h"

#define NOTICE_POLL_MS 10
#define OPCODE_READS 2U

static struct pollfd listeners[LISTENERS];
static uint16_t port_numbers[LISTENERS];
static const struct traits *_Atomic port_traits[LISTENERS];
static atomic_uint accepted[LISTENERS];
static pthread_t acceptor;
static atomic_bool stopping;
static atomic_bool is_rough;
static atomic_bool drops_write;
static _Atomic uint64_t io_delay;
static atomic_uint connections;

static bool receive(const struct connection *connection, void *bytes, size_t size)
{
    return recv(connection->session.fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

/* Returns false to drop the connection. */
static bool be_rough(struct connection *connection)
{
    unsigned luck = roll(&connection->dice, 8000);
    uint64_t delay = io_delay;

    if (delay && connection->session.qid && luck % 16 == 0) /* it is called twice a command */
        thread_sleep(delay);
    if (!is_rough)
        return true;
    /* Rare enough to stay out of the p99, by which the host judges lateness. */
    if (luck < 10)
        thread_sleep((10 + roll(&connection->dice, 120)) * MSEC);
    return luck != 0 && luck != 10;
}

static bool execute(struct connection *connection, const struct sqe *sqe, const uint8_t *sent)
{
    uint32_t length = length_of(sqe);
    enum verdict verdict;
    struct cqe cqe;

    if (sent)
        memcpy(connection->data, sent, length);
    else
        memset(connection->data, 0, length);
    if (!be_rough(connection) || (connection->session.qid && sqe->opcode == nvme_cmd_write &&
                                  drops_write && atomic_exchange(&drops_write, false)))
        return false;
    verdict = session_execute(&connection->session, sqe, connection->data, length, &cqe);
    if (verdict != VERDICT_ANSWER)
        return verdict == VERDICT_KEEP;
    if (!sent && length && !cqe.status) {
        if (connection->session.traits->success_in_data && connection->session.qid)
            return connection_send(connection,
                                   transfer_header(PDU_C2H_DATA, PDU_LAST | PDU_SUCCESS, sqe));
        if (!connection_send(connection, transfer_header(PDU_C2H_DATA, PDU_LAST, sqe)))
            return false;
    }
    return be_rough(connection) && connection_respond(connection, cqe);
}

static struct sqe *awaiting(struct connection *connection, uint16_t cid)
{
    return &connection->awaiting_data[queue_slot_of(le16toh(cid))];
}

static bool serve_pdu(struct connection *connection)
{
    uint8_t *in = connection->in;
    struct pdu_header header;
    const size_t common = sizeof(header.common);
    const uint8_t *sent;
    struct sqe sqe;
    uint32_t size;

    if (!receive(connection, &header.common, common))
        return false;
    size = le32toh(header.common.plen);
    REQUIRE(size >= sizeof(header) && size <= PDU_MAX);
    memcpy(in, &header.common, common);
    if (!receive(connection, in + common, size - common))
        return false;
    memcpy(&header, in, sizeof(header));
    sent = header.common.pdo ? in + header.common.pdo : NULL;
    if (header.common.type == PDU_H2C_TERMINATE) {
        REQUIRE(connection->session.traits->misdeed != MISDEED_NONE);
        return false;
    }
    if (header.common.type == PDU_H2C_DATA) {
        sqe = *awaiting(connection, header.transfer.cid);
        REQUIRE(sqe.cid == header.transfer.cid);
        REQUIRE(le32toh(header.transfer.length) == length_of(&sqe));
        return execute(connection, &sqe, sent);
    }
    REQUIRE(header.common.type == PDU_COMMAND);
    memcpy(&sqe, in + common, sizeof(sqe));
    if (sent && connection->session.qid)
        REQUIRE(length_of(&sqe) <= session_in_capsule_max(&connection->session));
    if (misdeed_commit(connection, &sqe))
        return true;
    if (sent || length_of(&sqe) == 0 ||
        (sqe.opcode != OPCODE_FABRICS && (sqe.opcode & OPCODE_READS)))
        return execute(connection, &sqe, sent);
    *awaiting(connection, sqe.cid) = sqe;
    return connection_send(connection, transfer_header(PDU_R2T, 0, &sqe));
}

static bool greet(struct connection *connection)
{
    enum misdeed misdeed = connection->session.traits->misdeed;
    struct pdu_greeting greeting;

    if (!receive(connection, &greeting, sizeof(greeting)))
        return false;
    connection->header_digest = greeting.digests & PDU_HEADER_DIGEST ? PDU_DIGEST_SIZE : 0;
    connection->data_digest = greeting.digests & PDU_DATA_DIGEST ? PDU_DIGEST_SIZE : 0;
    greeting.common.type = PDU_IC_RESPONSE;
    greeting.limit = htole32(misdeed == MISDEED_NO_ROOM_FOR_DATA ? 0 : TRANSFER_MAX);
    connection->trickling = misdeed == MISDEED_TRICKLE_GREETING;
    return connection_transmit(connection, &greeting, sizeof(greeting));
}

static void *serve(void *context)
{
    struct connection *connection = context;
    struct pollfd host = {.fd = connection->session.fd, .events = POLLIN};
    struct cqe notice;

    for (bool open = greet(connection); open;) {
        if (session_take_notice(&connection->session, &notice))
            open = connection_respond(connection, notice);
        else if (connection->session.qid || poll(&host, 1, NOTICE_POLL_MS) > 0)
            open = serve_pdu(connection);
    }
    close(host.fd);
    munmap(connection, sizeof(*connection));
    connections--;
    return NULL;
}

static void accept_one(unsigned port)
{
    int fd = accept(listeners[port].fd, NULL, NULL);
    struct connection *connection;
    pthread_t thread;

    if (fd < 0)
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Not from the heap, by which the host's memory is judged. */
    connection =
        mmap(NULL, sizeof(*connection), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(connection != MAP_FAILED);
    connection->session = (struct session){.fd = fd, .port = port, .traits = port_traits[port]};
    accepted[port]++;
    connection->dice = random_seed();
    connections++;
    REQUIRE(thread_start(&thread, NULL, serve, connection) == 0);
    pthread_detach(thread);
}

static void *accept_all(void *context)
{
    while (!stopping)
        if (poll(listeners, LISTENERS, 50) > 0)
            for (unsigned port = 0; port < LISTENERS; port++)
                if (listeners[port].revents)
                    accept_one(port);
    return context;
}

void target_start(void)
{
    static const struct traits ordinary;

    for (unsigned port = 0; port < LISTENERS; port++) {
        listeners[port] = (struct pollfd){.fd = rig_bind(&port_numbers[port]), .events = POLLIN};
        REQUIRE(listen(listeners[port].fd, 64) == 0);
        target_set_traits(port, &ordinary);
        target_set_ana(port, NVME_ANA_STATE_OPTIMIZED);
    }
    REQUIRE(thread_start(&acceptor, NULL, accept_all, NULL) == 0);
}

void target_stop(void)
{
    uint64_t deadline = monotonic_now() + RIG_TIMEOUT;

    stopping = true;
    pthread_join(acceptor, NULL);
    for (unsigned port = 0; port < LISTENERS; port++)
        close(listeners[port].fd);
    while (connections > 0) {
        if (monotonic_now() > deadline)
            rig_fail("the host left a connection open");
        thread_sleep(MSEC);
    }
}

uint16_t target_port_number(unsigned port)
{
    return port_numbers[port];
}

unsigned target_accepted(unsigned port)
{
    return accepted[port];
}

void target_set_traits(unsigned port, const struct traits *traits)
{
    port_traits[port] = traits;
}

void target_set_rough(bool rough)
{
    is_rough = rough;
}

void target_drop_write(void)
{
    drops_write = true;
}

void target_set_delay(uint64_t delay)
{
    io_delay = delay;
}
