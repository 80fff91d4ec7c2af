#include "tests/unit/tcp_peer.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "agent/runtime/runtime.h"

#define TIMEOUT MINUTE
#define DATA_PADDING 8U

struct peer peer;
bool peer_uses_tls;
static uint64_t deadline;
static bool closed;

static void quit(struct timer *timer)
{
    (void)timer;
    runtime_quit(peer.runtime);
}

void peer_run_for(uint64_t time)
{
    struct timer timer;

    timer_init(&timer, quit);
    loop_timer_set(peer.loop, &timer, loop_now(peer.loop) + time);
    runtime_run(peer.runtime);
}

void peer_turn(void)
{
    assert_true(loop_now(peer.loop) < deadline);
    peer_run_for(100 * USEC);
}

static void on_connected(void *context)
{
    (void)context;
    peer.connected = true;
}

static void on_failed(void *context, const struct cause *cause)
{
    (void)context;
    peer.failure = *cause;
}

static void on_stopped(void *context)
{
    (void)context;
    peer.stopped = true;
}

static void on_closed(struct task *task)
{
    (void)task;
    closed = true;
}

static void on_done(struct command *command)
{
    (void)command;
    peer.completions++;
}

int peer_setup(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    struct cause cause;

    (void)state;
    peer = (struct peer){
        .endpoint = {.transport = TRANSPORT_TCP, .traddr = "127.0.0.1", .tos = -1},
        .greeting = {.common = {PDU_IC_RESPONSE, 0, 128, 0, htole32(128)}, .limit = htole32(8192)},
        .listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0),
        .fd = -1,
        .tls_key = {.length = 32, .hash = 1, .key = "a key that is never to be shown"},
        .tls = {&peer.tls_key, "nqn.host", "nqn.subsystem"},
    };
    assert_int_equal(psk_derive(&peer.tls, PSK_VERSION_1, &peer.target_psk), 0);
    if (!peer_uses_tls)
        peer.tls.key = NULL;
    assert_int_equal(bind(peer.listener, (struct sockaddr *)&address, size), 0);
    assert_int_equal(listen(peer.listener, 1), 0);
    assert_int_equal(getsockname(peer.listener, (struct sockaddr *)&address, &size), 0);
    (void)snprintf(peer.endpoint.trsvcid, sizeof(peer.endpoint.trsvcid), "%u",
                   ntohs(address.sin_port));
    assert_int_equal(runtime_create(&(struct runtime_params){0}, &peer.runtime, &cause), 0);
    peer.loop = runtime_loops(peer.runtime)->control;
    deadline = loop_now(peer.loop) + TIMEOUT;
    return tcp_transport_create(peer.loop, &peer.transport);
}

void peer_stop(void)
{
    if (peer.queue->state != QUEUE_RUNNING)
        return;
    queue_stop(peer.queue);
    while (!peer.stopped)
        peer_turn();
}

static void close_queue(void)
{
    struct task task;

    peer_stop();
    closed = false;
    task_init(&task, on_closed);
    queue_close(peer.queue, &task);
    while (!closed)
        peer_turn();
}

void peer_reopen(void)
{
    close_queue();
    peer.connected = peer.stopped = false;
    peer.failure = (struct cause){0};
    peer.accepted = 0;
    peer_open();
}

int peer_teardown(void **state)
{
    (void)state;
    close_queue();
    SSL_free(peer.ssl);
    tcp_transport_free(peer.transport);
    runtime_free(peer.runtime);
    if (peer.fd >= 0)
        close(peer.fd);
    return close(peer.listener);
}

void peer_open(void)
{
    static const struct queue_events events = {on_connected, on_failed, on_stopped};
    struct queue_params params = {
        .transport = peer.transport,
        .endpoint = &peer.endpoint,
        .control = peer.loop,
        .owner = peer.loop,
        .qid = 1,
        .depth = PEER_DEPTH,
        .in_capsule_max = PEER_IN_CAPSULE,
        .silence_limit = peer.silence_limit,
        .tls = peer.tls,
        .events = &events,
    };
    struct cause cause;

    assert_int_equal(queue_open(&params, &peer.queue, &cause), 0);
}

/* Waits for at least one byte. */
static size_t read_raw(void *bytes, size_t size)
{
    for (;; peer_turn()) {
        ssize_t got = recv(peer.fd, bytes, size, 0);

        assert_true(got > 0 || (got < 0 && errno == EAGAIN));
        if (got > 0)
            return (size_t)got;
    }
}

static void feed_tls(void)
{
    uint8_t bytes[16 * KIB];

    tls_server_feed(peer.ssl, bytes, read_raw(bytes, sizeof(bytes)));
}

static void flush_tls(void)
{
    static uint8_t bytes[512 * KIB];

    peer_write_raw(bytes, tls_server_drain(peer.ssl, bytes, sizeof(bytes)));
}

void peer_read(void *bytes, size_t size)
{
    for (size_t have = 0, got; have < size; have += got) {
        if (!peer.ssl) {
            got = read_raw((char *)bytes + have, size - have);
            continue;
        }
        while (!SSL_read_ex(peer.ssl, (char *)bytes + have, size - have, &got)) {
            assert_int_equal(SSL_get_error(peer.ssl, 0), SSL_ERROR_WANT_READ);
            feed_tls();
        }
    }
}

void peer_write_raw(const void *bytes, size_t size)
{
    for (size_t done = 0; done < size; peer_turn()) {
        ssize_t sent = send(peer.fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL);

        assert_true(sent > 0 || errno == EAGAIN);
        done += sent > 0 ? (size_t)sent : 0;
    }
}

void peer_write(const void *bytes, size_t size)
{
    if (!peer.ssl) {
        peer_write_raw(bytes, size);
        return;
    }
    assert_int_equal(SSL_write(peer.ssl, bytes, (int)size), size);
    flush_tls();
}

void peer_accept(void)
{
    int on = 1;

    if (peer.fd >= 0)
        close(peer.fd);
    while ((peer.fd = accept4(peer.listener, NULL, NULL, SOCK_NONBLOCK)) < 0)
        peer_turn();
    assert_int_equal(setsockopt(peer.fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), 0);
    peer.accepted++;
    SSL_free(peer.ssl);
    peer.ssl = peer.tls.key ? tls_server_new(&peer.target_psk) : NULL;
}

bool peer_shake_hands(void)
{
    int result;

    do {
        feed_tls();
        result = tls_server_handshake(peer.ssl);
        flush_tls();
    } while (result == -EAGAIN);
    return result == 0;
}

void peer_greet(void)
{
    uint8_t expected[128] = {0, 0, 128, 0, 128};
    uint8_t request[128];

    do
        peer_accept();
    while (peer.ssl && !peer_shake_hands());
    peer_read(request, sizeof(request));
    expected[11] = (uint8_t)(peer.endpoint.header_digest | peer.endpoint.data_digest << 1);
    assert_memory_equal(request, expected, sizeof(expected));
    peer_write(&peer.greeting, sizeof(peer.greeting));
}

void peer_connect(void)
{
    peer.endpoint.header_digest = peer.greeting.digests & PDU_HEADER_DIGEST;
    peer.endpoint.data_digest = peer.greeting.digests & PDU_DATA_DIGEST;
    peer_open();
    peer_greet();
    while (!peer.connected)
        peer_turn();
    queue_start(peer.queue);
}

void peer_expect_failure(const char *words)
{
    while (!peer.failure.error)
        peer_turn();
    if (!strstr(peer.failure.text, words))
        fail_msg("\"%s\" lacks \"%s\"", peer.failure.text, words);
}

void peer_submit_prepared(struct command *command)
{
    command->done = on_done;
    queue_submit(peer.queue, command);
}

void peer_submit(struct command *command, enum data_direction direction, void *data,
                 uint32_t length)
{
    *command = (struct command){
        .sqe.opcode = (uint8_t)direction, .direction = direction, .data = data, .length = length};
    peer_submit_prepared(command);
}

static uint32_t read_digest(bool present, const void *bytes, uint32_t size)
{
    uint32_t digest;

    if (!present)
        return 0;
    peer_read(&digest, sizeof(digest));
    assert_int_equal(le32toh(digest), pdu_digest(bytes, size));
    return sizeof(digest);
}

uint32_t peer_read_pdu(uint8_t header[72], void *data)
{
    bool data_digest = peer.endpoint.data_digest;
    struct pdu_common common;
    uint8_t padding[256];
    uint32_t size;

    peer_read(&common, sizeof(common));
    memcpy(header, &common, sizeof(common));
    assert_int_equal(common.hlen, common.type == PDU_COMMAND ? 72 : 24);
    peer_read(header + sizeof(common), common.hlen - sizeof(common));
    assert_int_equal(common.flags & 3, peer.greeting.digests & (common.pdo ? 3 : 1));
    size = common.hlen + read_digest(peer.endpoint.header_digest, header, common.hlen);
    if (common.pdo == 0) {
        assert_int_equal(le32toh(common.plen), size);
        return 0;
    }
    assert_int_equal(common.pdo % ((peer.greeting.pda + 1) * 4), 0);
    peer_read(padding, common.pdo - size);
    size = le32toh(common.plen) - common.pdo - (data_digest ? 4 : 0);
    peer_read(data, size);
    read_digest(data_digest, data, size);
    return size;
}

static size_t put_digest(uint8_t *out, bool present, const void *bytes, uint32_t size)
{
    uint32_t digest = htole32(pdu_digest(bytes, size));

    if (present)
        memcpy(out, &digest, sizeof(digest));
    return present ? sizeof(digest) : 0;
}

static size_t build(uint8_t *out, struct pdu_header header, const void *data, uint32_t length)
{
    size_t size = sizeof(header) + (peer.endpoint.header_digest ? 4 : 0);

    if (data) {
        memset(out + size, 0, DATA_PADDING);
        size += DATA_PADDING;
        header.common.pdo = (uint8_t)size;
        memcpy(out + size, data, length);
        size += length;
        size += put_digest(out + size, peer.endpoint.data_digest, data, length);
    }
    header.common.flags |= peer.greeting.digests & (data ? 3 : 1);
    header.common.hlen = sizeof(header);
    header.common.plen = htole32((uint32_t)size);
    memcpy(out, &header, sizeof(header));
    put_digest(out + sizeof(header), peer.endpoint.header_digest, out, sizeof(header));
    return size;
}

size_t peer_response(uint8_t *out, uint16_t cid, uint16_t status)
{
    struct pdu_header header = {
        .common.type = PDU_RESPONSE,
        .cqe = {.sqid = htole16(1), .cid = cid, .status = htole16((uint16_t)(status << 1))}};

    return build(out, header, NULL, 0);
}

size_t peer_r2t(uint8_t *out, uint16_t cid, uint32_t offset, uint32_t length)
{
    struct pdu_header header = {.common.type = PDU_R2T,
                                .transfer = {cid, 0x7777, htole32(offset), htole32(length)}};

    return build(out, header, NULL, 0);
}

size_t peer_data(uint8_t *out, uint16_t cid, uint8_t flags, const uint8_t *data, uint32_t offset,
                 uint32_t length)
{
    struct pdu_header header = {.common = {.type = PDU_C2H_DATA, .flags = flags},
                                .transfer = {cid, 0, htole32(offset), htole32(length)}};

    return build(out, header, data + offset, length);
}
