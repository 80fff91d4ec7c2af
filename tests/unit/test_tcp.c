/* The TCP transport against a scripted target on loopback, in plain text and over TLS. */
#include <errno.h>
#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "fabric/nvme/commands.h"
#include "tests/unit/tcp_peer.h"

#define BIG (128U * 1024)
#define BOTH_DIGESTS (PDU_HEADER_DIGEST | PDU_DATA_DIGEST)
#define SGL_TYPE_AT 47

static uint8_t pattern[BIG];
static uint8_t buffer[BIG];
static uint8_t wire[2 * BIG];
static uint8_t header[72];
static struct command command;
static struct command crowd[PEER_DEPTH - 1];

static void await_completions(unsigned count)
{
    while (peer.completions < count && !peer.failure.error)
        peer_turn();
    assert_string_equal(peer.failure.text, "");
    assert_int_equal(peer.completions, count);
}

/* Submits `command`, takes it off the wire, and returns its identifier. */
static uint16_t begin(enum data_direction direction, uint32_t length)
{
    memset(buffer, 0, sizeof(buffer));
    peer_submit(&command, direction, direction == DATA_TO_TARGET ? pattern : buffer, length);
    assert_int_equal(peer_read_pdu(header, buffer),
                     direction == DATA_TO_TARGET && length <= PEER_IN_CAPSULE ? length : 0);
    assert_memory_equal(header + 8, &command.sqe, sizeof(command.sqe));
    return command.sqe.cid;
}

static void digest_is_crc32c(void **state)
{
    (void)state;
    assert_int_equal(pdu_digest("123456789", 9), 0xe3069283);
}

static void small_write_travels_in_its_capsule(void **state)
{
    uint16_t cid;

    (void)state;
    peer.greeting.digests = BOTH_DIGESTS;
    peer.greeting.pda = 17;
    peer_connect();
    cid = begin(DATA_TO_TARGET, PEER_IN_CAPSULE);
    assert_int_equal(header[SGL_TYPE_AT], SGL_IN_CAPSULE);
    assert_memory_equal(buffer, pattern, PEER_IN_CAPSULE);
    peer_write(wire, peer_response(wire, cid, 0x302));
    await_completions(1);
    assert_int_equal(command.outcome, COMMAND_ANSWERED);
    assert_int_equal(command.status, 0x302);
}

static void large_write_follows_each_r2t(void **state)
{
    const uint32_t grants[] = {20480, BIG - 20480};
    uint32_t offset = 0;
    uint16_t cid;

    (void)state;
    peer.greeting.digests = BOTH_DIGESTS;
    peer.greeting.pda = 31;
    peer_connect();
    cid = begin(DATA_TO_TARGET, BIG);
    assert_int_equal(header[SGL_TYPE_AT], SGL_TRANSPORT);
    for (size_t i = 0; i < ARRAY_SIZE(grants); i++) {
        uint32_t end = offset + grants[i];

        peer_write(wire, peer_r2t(wire, cid, offset, grants[i]));
        while (offset < end) {
            uint32_t size = peer_read_pdu(header, buffer + offset);
            struct pdu_header data;

            memcpy(&data, header, sizeof(data));
            assert_in_range(size, 1, 8192);
            assert_int_equal(data.transfer.ttag, 0x7777);
            assert_int_equal(le32toh(data.transfer.offset), offset);
            offset += size;
            assert_int_equal(data.common.flags & PDU_LAST, offset == end ? PDU_LAST : 0);
        }
    }
    assert_memory_equal(buffer, pattern, BIG);
    peer_write(wire, peer_response(wire, cid, 0));
    await_completions(1);
}

/* SPDK sends just the message, where Linux pads it. */
static void authentication_message_may_be_short(void **state)
{
    (void)state;
    peer_connect();
    command = command_auth_receive(buffer, 4096);
    peer_submit_prepared(&command);
    assert_int_equal(peer_read_pdu(header, buffer), 0);
    peer_write(wire, peer_data(wire, command.sqe.cid, PDU_LAST, pattern, 0, 80));
    peer_write(wire, peer_response(wire, command.sqe.cid, 0));
    await_completions(1);
    assert_int_equal(command.status, 0);
    assert_memory_equal(buffer, pattern, 80);
}

static void read_survives_any_cutting(void **state)
{
    const size_t cuts[][2] = {{1, 64}, {29, 512}, {5000, BIG}, {sizeof(wire), BIG}};

    (void)state;
    peer.greeting.digests = BOTH_DIGESTS;
    peer_connect();
    for (unsigned i = 0; i < ARRAY_SIZE(cuts); i++) {
        uint32_t half = (uint32_t)cuts[i][1] / 2;
        uint16_t cid = begin(DATA_FROM_TARGET, 2 * half);
        size_t size = peer_data(wire, cid, 0, pattern, 0, half);

        size += peer_data(wire + size, cid, PDU_LAST, pattern, half, half);
        size += peer_response(wire + size, cid, 0);
        for (size_t at = 0; at < size; at += cuts[i][0])
            peer_write(wire + at, min_u64(cuts[i][0], size - at));
        await_completions(i + 1);
        assert_int_equal(command.outcome, COMMAND_ANSWERED);
        assert_memory_equal(buffer, pattern, cuts[i][1]);
    }
}

static void flipped_data_costs_only_its_command(void **state)
{
    (void)state;
    peer.greeting.digests = PDU_DATA_DIGEST;
    peer_connect();
    for (unsigned i = 0; i < 4; i++) {
        bool implied = i & 1;
        bool flipped = i < 2;
        uint16_t cid = begin(DATA_FROM_TARGET, 512);
        size_t size =
            peer_data(wire, cid, implied ? PDU_LAST | PDU_SUCCESS : PDU_LAST, pattern, 0, 512);

        wire[100] ^= flipped;
        peer_write(wire, size + (implied ? 0 : peer_response(wire + size, cid, 0)));
        await_completions(i + 1);
        assert_int_equal(command.outcome, flipped ? COMMAND_CORRUPT : COMMAND_ANSWERED);
    }
}

enum misdeed {
    UNKNOWN_COMMAND,
    STALE_COMMAND,
    WRONG_QUEUE,
    SHORT_READ,
    SHORT_READ_IMPLIED,
    SUCCESS_WITHOUT_LAST,
    DATA_TOO_LONG,
    DATA_WITH_GAP,
    R2T_FOR_READ,
    BAD_LENGTH,
    BAD_TYPE,
    TERMINATION,
    MISDEEDS,
};

static const char *commit(enum misdeed misdeed, uint16_t cid, size_t *size)
{
    *size = peer_response(wire, cid, 0);
    switch (misdeed) {
    case UNKNOWN_COMMAND:
    case STALE_COMMAND:
        peer_response(wire, misdeed == STALE_COMMAND ? cid ^ htole16(0x8000) : 0xffff, 0);
        return "not outstanding";
    case WRONG_QUEUE:
        wire[18] = 2;
        return "for queue 2";
    case SHORT_READ:
        return "short transfer";
    case SHORT_READ_IMPLIED:
        *size = peer_data(wire, cid, PDU_LAST | PDU_SUCCESS, pattern, 0, 256);
        return "short transfer";
    case SUCCESS_WITHOUT_LAST:
        *size = peer_data(wire, cid, PDU_SUCCESS, pattern, 0, 512);
        return "malformed";
    case DATA_TOO_LONG:
    case DATA_WITH_GAP:
        *size = misdeed == DATA_TOO_LONG ? peer_data(wire, cid, 0, pattern, 0, 516)
                                         : peer_data(wire, cid, 0, pattern, 256, 256);
        return "out of bounds";
    case R2T_FOR_READ:
        *size = peer_r2t(wire, cid, 0, 512);
        return "wrong direction";
    case BAD_LENGTH:
    case BAD_TYPE:
        wire[misdeed == BAD_TYPE ? 0 : 7] = 0xff;
        return "malformed";
    default:
        wire[0] = PDU_C2H_TERMINATE;
        wire[8] = FAULT_SEQUENCE;
        return "out of sequence";
    }
}

static void misdeeds_end_the_queue(void **state)
{
    static const uint8_t untouched[512];

    for (int misdeed = 0; misdeed < MISDEEDS; misdeed++) {
        const char *words;
        size_t size;

        peer_setup(state);
        peer_connect();
        words = commit((enum misdeed)misdeed, begin(DATA_FROM_TARGET, 512), &size);
        peer_write(wire, size);
        peer_expect_failure(words);
        assert_int_equal(peer.completions, 0);
        peer_stop();
        assert_int_equal(command.outcome, COMMAND_LOST);
        assert_memory_equal(buffer + 512, untouched, sizeof(untouched));
        peer_teardown(state);
    }
}

static void flipped_header_ends_the_queue(void **state)
{
    size_t size;

    (void)state;
    peer.greeting.digests = PDU_HEADER_DIGEST;
    peer_connect();
    size = peer_response(wire, begin(DATA_NONE, 0), 0);
    wire[8] ^= 1;
    peer_write(wire, size);
    peer_expect_failure("failed its digest");
}

static void repeated_answer_ends_the_queue(void **state)
{
    size_t size;

    (void)state;
    peer_connect();
    size = peer_response(wire, begin(DATA_NONE, 0), 0);
    memcpy(wire + size, wire, size);
    peer_write(wire, 2 * size);
    peer_expect_failure("not outstanding");
    assert_int_equal(peer.completions, 1);
}

/* Asks for far more write data than the sockets hold. */
static void congest(void)
{
    size_t size = 0;

    peer.greeting.limit = htole32(BIG);
    peer_connect();
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++)
        peer_submit(&crowd[i], DATA_TO_TARGET, pattern, BIG);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
        peer_read_pdu(header, NULL);
        size += peer_r2t(wire + size, crowd[i].sqe.cid, 0, BIG);
    }
    peer_write(wire, size);
}

static void early_error_waits_for_queued_data(void **state)
{
    (void)state;
    congest();
    peer_write(wire, peer_response(wire, crowd[ARRAY_SIZE(crowd) - 1].sqe.cid, 6));
    peer_run_for(20 * MSEC);
    assert_int_equal(peer.completions, 0);
    for (size_t i = 0; i < ARRAY_SIZE(crowd); i++) {
        assert_int_equal(peer_read_pdu(header, buffer), BIG);
        assert_memory_equal(buffer, pattern, BIG);
    }
    await_completions(1);
}

static void early_success_ends_the_queue(void **state)
{
    (void)state;
    congest();
    peer_write(wire, peer_response(wire, crowd[ARRAY_SIZE(crowd) - 1].sqe.cid, 0));
    peer_expect_failure("before the command was all sent");
}

static void full_window_is_not_silence(void **state)
{
    (void)state;
    peer.silence_limit = 500 * MSEC;
    congest();
    peer_run_for(2 * SEC);
    assert_string_equal(peer.failure.text, "");
}

static void black_hole_is_silence(void **state)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_fprog filter = {1, &drop};

    (void)state;
    peer.silence_limit = 100 * MSEC;
    peer_connect();
    begin(DATA_NONE, 0);
    while (!list_empty(&peer.loop->timers)) /* an idle connection keeps no timer */
        peer_turn();
    assert_int_equal(setsockopt(peer.fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)), 0);
    peer_submit(&crowd[0], DATA_NONE, NULL, 0);
    peer_expect_failure("acknowledged nothing");
}

static void small_commands_are_not_held_back(void **state)
{
    struct sockaddr_storage host = {0};
    socklen_t size = sizeof(host);
    int no_delay = 0;

    (void)state;
    peer_connect();
    assert_int_equal(getpeername(peer.fd, (struct sockaddr *)&host, &size), 0);
    /* Both ends are in this process, so the transport's socket is found by its address. */
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        struct sockaddr_storage own = {0};
        socklen_t length = sizeof(own);

        if (getsockname(fd, (struct sockaddr *)&own, &length) < 0 || memcmp(&own, &host, size) != 0)
            continue;
        length = sizeof(no_delay);
        assert_int_equal(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &no_delay, &length), 0);
    }
    assert_true(no_delay);
}

static void stop_resets_the_connection(void **state)
{
    (void)state;
    congest();
    peer_stop();
    assert_int_equal(peer.completions, ARRAY_SIZE(crowd));
    for (ssize_t size = 1; size > 0 || errno == EAGAIN; peer_turn()) {
        size = recv(peer.fd, wire, sizeof(wire), 0);
        assert_int_not_equal(size, 0);
        if (size < 0 && errno == ECONNRESET)
            return;
    }
    fail();
}

static void bad_greetings_are_explained(void **state)
{
    static const struct {
        size_t at;
        uint8_t value;
        const char *words;
    } cases[] = {
        {0, 'H', "not an NVMe/TCP target"},
        {0, PDU_C2H_TERMINATE, "terminated"},
        {8, 1, "PDU format 1"},
        {10, 32, "cpda 32"},
        {11, 1, "header digests on"},
        {13, 0, "maxh2cdata 0"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        peer_setup(state);
        ((uint8_t *)&peer.greeting)[cases[i].at] = cases[i].value;
        peer_open();
        peer_greet();
        peer_expect_failure(cases[i].words);
        assert_false(peer.connected);
        peer_teardown(state);
    }
}

static void closed_port_is_explained(void **state)
{
    (void)state;
    assert_int_equal(shutdown(peer.listener, SHUT_RDWR), 0);
    peer_open();
    peer_expect_failure("nothing listens on 127.0.0.1");
}

#define peer_test(test) cmocka_unit_test_setup_teardown(test, peer_setup, peer_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digest_is_crc32c),        peer_test(small_write_travels_in_its_capsule),
        peer_test(large_write_follows_each_r2t),   peer_test(authentication_message_may_be_short),
        peer_test(read_survives_any_cutting),      peer_test(flipped_data_costs_only_its_command),
        cmocka_unit_test(misdeeds_end_the_queue),  peer_test(flipped_header_ends_the_queue),
        peer_test(repeated_answer_ends_the_queue), peer_test(early_error_waits_for_queued_data),
        peer_test(early_success_ends_the_queue),   peer_test(full_window_is_not_silence),
        peer_test(black_hole_is_silence),          peer_test(small_commands_are_not_held_back),
        peer_test(stop_resets_the_connection),     cmocka_unit_test(bad_greetings_are_explained),
        peer_test(closed_port_is_explained),
    };

    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = (uint8_t)(1 + i % 251);
    if (cmocka_run_group_tests_name("plain", tests, NULL, NULL))
        return 1;
    peer_uses_tls = true;
    return cmocka_run_group_tests_name("tls", tests, NULL, NULL);
}
