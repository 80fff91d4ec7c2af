/* What only TLS can meet. test_tcp runs the rest of the transport over it. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>
#include <openssl/x509.h>

#include "tests/unit/tcp_peer.h"

#define SIZE 4096U
#define RECORD_HEADER 5

static uint8_t pattern[SIZE];
static uint8_t buffer[SIZE];
static uint8_t plain[2 * SIZE];
static uint8_t wire[4 * SIZE];
static uint8_t header[72];
static struct command command;

static void await_completions(unsigned count)
{
    while (peer.completions < count && !peer.failure.error)
        peer_turn();
    assert_string_equal(peer.failure.text, "");
}

/* Starts a read, and leaves its whole answer in `wire`, as one record. Returns the size. */
static size_t begin_read(void)
{
    size_t size;

    memset(buffer, 0, sizeof(buffer));
    peer_submit(&command, DATA_FROM_TARGET, buffer, SIZE);
    peer_read_pdu(header, NULL);
    size = peer_data(plain, command.sqe.cid, PDU_LAST | PDU_SUCCESS, pattern, 0, SIZE);
    assert_int_equal(SSL_write(peer.ssl, plain, (int)size), size);
    return tls_server_drain(peer.ssl, wire, sizeof(wire));
}

static void expect_read(void)
{
    unsigned before = peer.completions;

    peer_write_raw(wire, begin_read());
    await_completions(before + 1);
    assert_memory_equal(buffer, pattern, SIZE);
}

static void expect_untouched(void)
{
    assert_int_equal(peer.completions, 0);
    assert_memory_equal(buffer, (const uint8_t[SIZE]){0}, SIZE);
}

static void expect_rejection(const char *words)
{
    peer_expect_failure(words);
    assert_int_equal(peer.failure.error, -EKEYREJECTED);
    assert_false(peer.connected);
}

/* Takes the host's first bytes, which must be TLS. */
static void accept_hello(void)
{
    peer_accept();
    while (recv(peer.fd, wire, sizeof(wire), MSG_PEEK) < RECORD_HEADER)
        peer_turn();
    assert_int_equal(wire[0], SSL3_RT_HANDSHAKE);
}

static void every_form_and_hash_is_found_and_remembered(void **state)
{
    static const uint8_t keys[][2] = {{32, 1}, {48, 2}, {32, 0}, {48, 0}};

    for (unsigned i = 0; i < ARRAY_SIZE(keys) * PSK_FORMS; i++) {
        enum psk_form form = i % PSK_FORMS;

        peer_setup(state);
        peer.tls_key.length = keys[i / PSK_FORMS][0];
        peer.tls_key.hash = keys[i / PSK_FORMS][1];
        assert_int_equal(psk_derive(&peer.tls, form, &peer.target_psk), 0);
        peer_connect();
        assert_int_equal(peer.accepted, form + 1);
        assert_string_equal(SSL_get_cipher_name(peer.ssl), peer.tls_key.length == 32
                                                               ? "TLS_AES_128_GCM_SHA256"
                                                               : "TLS_AES_256_GCM_SHA384");
        expect_read();
        peer_reopen();
        peer_greet();
        assert_int_equal(peer.accepted, 1);
        peer_teardown(state);
    }
}

static void a_form_that_names_are_too_long_for_is_passed_over(void **state)
{
    static char name[NQN_SIZE];

    (void)state;
    memset(name, 'n', 140);
    peer.tls.host_nqn = peer.tls.subsystem = name;
    assert_int_equal(psk_derive(&peer.tls, PSK_VERSION_1_COMPAT, &peer.target_psk), 0);
    peer_open();
    accept_hello();
    assert_false(peer_shake_hands());
    peer_accept();
    peer_greet();
    while (!peer.connected)
        peer_turn();
}

static void a_wrong_key_is_named(void **state)
{
    (void)state;
    peer.tls_key.key[0] ^= 1;
    peer_open();
    for (unsigned i = 0; i < PSK_FORMS; i++) {
        accept_hello();
        assert_false(peer_shake_hands());
    }
    expect_rejection("rejects the TLS key");
    peer_expect_failure("host nqn.host and subsystem nqn.subsystem");
    assert_null(strstr(peer.failure.text, "tlshd"));
    assert_true(accept(peer.listener, NULL, NULL) < 0);
}

/* As tlshd does. */
static void a_wrong_key_is_named_without_an_alert(void **state)
{
    (void)state;
    peer_open();
    for (unsigned i = 0; i < PSK_FORMS; i++) {
        accept_hello();
        assert_int_equal(shutdown(peer.fd, SHUT_WR), 0);
    }
    expect_rejection("rejects the TLS key (it hung up)");
    assert_true(accept(peer.listener, NULL, NULL) < 0);
}

static void a_certificate_is_no_proof(void **state)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    (void)state;
    assert_true(X509_set_pubkey(certificate, key) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), 0) &&
                X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
                X509_sign(certificate, key, EVP_sha256()));
    peer.target_psk.identity[0] = '\0';
    peer_open();
    for (unsigned i = 0; i < PSK_FORMS; i++) {
        accept_hello();
        assert_true(SSL_use_cert_and_key(peer.ssl, certificate, key, NULL, 1));
        tls_server_feed(peer.ssl, wire, (size_t)recv(peer.fd, wire, sizeof(wire), 0));
        assert_int_equal(tls_server_handshake(peer.ssl), -EAGAIN);
        peer_write_raw(wire, tls_server_drain(peer.ssl, wire, sizeof(wire)));
    }
    expect_rejection("certificate");
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static void an_answer_in_plain_text_is_not_taken_up(void **state)
{
    (void)state;
    peer_open();
    accept_hello();
    peer_write_raw(&peer.greeting, sizeof(peer.greeting));
    expect_rejection("this port has no TLS");
    assert_true(accept(peer.listener, NULL, NULL) < 0);
}

static void plain_text_after_the_handshake_ends_the_queue(void **state)
{
    (void)state;
    peer_connect();
    begin_read();
    peer_write_raw(plain,
                   peer_data(plain, command.sqe.cid, PDU_LAST | PDU_SUCCESS, pattern, 0, SIZE));
    peer_expect_failure("TLS failed");
    expect_untouched();
}

static void a_port_that_requires_tls_is_named(void **state)
{
    static const uint8_t alert[] = {SSL3_RT_ALERT, 3, 3, 0, 2, 2, 70};

    (void)state;
    peer.tls.key = NULL;
    peer_open();
    peer_accept();
    peer_write_raw(alert, sizeof(alert));
    expect_rejection("this port requires TLS; put");

    peer_reopen();
    peer_accept();
    assert_int_equal(shutdown(peer.fd, SHUT_WR), 0);
    peer_expect_failure("as a port that requires TLS does");
    assert_int_equal(peer.failure.error, -ECONNRESET);

    peer.endpoint.requires_tls = true;
    peer_reopen();
    peer_accept();
    assert_int_equal(shutdown(peer.fd, SHUT_WR), 0);
    expect_rejection("requires TLS, as its discovery record says");
}

static void a_target_may_ask_for_another_group(void **state)
{
    (void)state;
    peer_open();
    peer_accept();
    assert_true(SSL_set1_groups_list(peer.ssl, "ffdhe3072"));
    assert_true(peer_shake_hands());
    peer_read(plain, sizeof(peer.greeting));
    peer_write(&peer.greeting, sizeof(peer.greeting));
    while (!peer.connected)
        peer_turn();
}

/* The greeting comes in two records, and a ticket's first bytes with them. */
static void nothing_is_lost_after_the_greeting(void **state)
{
    size_t size;

    (void)state;
    peer_open();
    peer_accept();
    assert_true(peer_shake_hands());
    peer_read(plain, sizeof(peer.greeting));
    assert_int_equal(SSL_write(peer.ssl, &peer.greeting, 3), 3);
    assert_int_equal(SSL_write(peer.ssl, (char *)&peer.greeting + 3, 125), 125);
    assert_true(SSL_new_session_ticket(peer.ssl) && SSL_do_handshake(peer.ssl) == 1);
    size = tls_server_drain(peer.ssl, wire, sizeof(wire));
    peer_write_raw(wire, size - 9);
    while (!peer.connected)
        peer_turn();
    queue_start(peer.queue);
    peer_write_raw(wire + size - 9, 9);
    expect_read();
}

static void data_does_not_cross_in_the_clear(void **state)
{
    ssize_t size;

    (void)state;
    peer_connect();
    peer_submit(&command, DATA_TO_TARGET, pattern, SIZE);
    while ((size = recv(peer.fd, wire, sizeof(wire), MSG_PEEK)) < SIZE)
        peer_turn();
    assert_null(memmem(wire, (size_t)size, pattern, 16));
    assert_int_equal(peer_read_pdu(header, buffer), SIZE);
    assert_memory_equal(buffer, pattern, SIZE);
}

static void a_record_counts_only_when_it_is_whole(void **state)
{
    static const size_t cuts[] = {1, RECORD_HEADER - 1, RECORD_HEADER, RECORD_HEADER + 1, SIZE};
    size_t size;
    size_t at = 0;

    (void)state;
    peer_connect();
    size = begin_read();
    for (size_t i = 0; i < ARRAY_SIZE(cuts); at = cuts[i++])
        peer_write_raw(wire + at, cuts[i] - at);
    peer_write_raw(wire + at, size - at - 1);
    peer_run_for(5 * MSEC);
    expect_untouched();
    peer_write_raw(wire + size - 1, 1);
    await_completions(1);
    assert_memory_equal(buffer, pattern, SIZE);
}

static void a_changed_record_never_reaches_the_buffer(void **state)
{
    size_t size;

    (void)state;
    peer_connect();
    size = begin_read();
    wire[size / 2] ^= 1;
    peer_write_raw(wire, size);
    peer_expect_failure("TLS failed");
    expect_untouched();
}

static void a_record_that_trickles_ends_the_queue(void **state)
{
    size_t size;

    (void)state;
    peer.silence_limit = 40 * MSEC;
    peer_connect();
    size = begin_read();
    for (size_t at = 0; at < size - 1 && !peer.failure.error; at++) {
        peer_write_raw(wire + at, 1);
        peer_run_for(2 * MSEC);
    }
    peer_expect_failure("a few bytes at a time");
}

static void close_notify_ends_the_queue(void **state)
{
    (void)state;
    peer_connect();
    peer_submit(&command, DATA_FROM_TARGET, buffer, SIZE);
    peer_read_pdu(header, NULL);
    assert_int_equal(SSL_shutdown(peer.ssl), 0);
    peer_write_raw(wire, tls_server_drain(peer.ssl, wire, sizeof(wire)));
    peer_expect_failure("the target closed the connection");
    peer_stop();
    assert_int_equal(command.outcome, COMMAND_LOST);
}

static void keys_may_be_updated_and_tickets_sent(void **state)
{
    (void)state;
    peer_connect();
    for (int i = 0; i < 4; i++) {
        assert_true(SSL_key_update(peer.ssl, i & 1 ? SSL_KEY_UPDATE_NOT_REQUESTED
                                                   : SSL_KEY_UPDATE_REQUESTED));
        expect_read();
        assert_true(SSL_new_session_ticket(peer.ssl));
        expect_read();
    }
}

static void a_command_waits_for_the_rest_of_a_ticket(void **state)
{
    size_t size;
    size_t first;

    (void)state;
    peer_connect();
    assert_true(SSL_set_max_send_fragment(peer.ssl, 512));
    assert_true(SSL_SESSION_set1_ticket_appdata(SSL_get_session(peer.ssl), pattern, 1000));
    assert_true(SSL_new_session_ticket(peer.ssl) && SSL_do_handshake(peer.ssl) == 1);
    size = tls_server_drain(peer.ssl, wire, sizeof(wire));
    first = RECORD_HEADER + wire[3] * 256U + wire[4];
    assert_true(first < size);
    peer_write_raw(wire, first);
    peer_run_for(5 * MSEC);
    peer_submit(&command, DATA_NONE, NULL, 0);
    peer_run_for(5 * MSEC);
    peer_write_raw(wire + first, size - first);
    peer_read_pdu(header, NULL);
    peer_write(plain, peer_response(plain, command.sqe.cid, 0));
    await_completions(1);
}

static void a_termination_is_encrypted_too(void **state)
{
    struct pdu_common common;

    (void)state;
    peer_connect();
    peer_write(plain, peer_r2t(plain, 5, 0, 512));
    peer_expect_failure("not outstanding");
    peer_read(&common, sizeof(common));
    assert_int_equal(common.type, PDU_H2C_TERMINATE);
}

#define peer_test(test) cmocka_unit_test_setup_teardown(test, peer_setup, peer_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_and_hash_is_found_and_remembered),
        peer_test(a_form_that_names_are_too_long_for_is_passed_over),
        peer_test(a_wrong_key_is_named),
        peer_test(a_wrong_key_is_named_without_an_alert),
        peer_test(a_certificate_is_no_proof),
        peer_test(an_answer_in_plain_text_is_not_taken_up),
        peer_test(plain_text_after_the_handshake_ends_the_queue),
        peer_test(a_port_that_requires_tls_is_named),
        peer_test(a_target_may_ask_for_another_group),
        peer_test(nothing_is_lost_after_the_greeting),
        peer_test(data_does_not_cross_in_the_clear),
        peer_test(a_record_counts_only_when_it_is_whole),
        peer_test(a_changed_record_never_reaches_the_buffer),
        peer_test(a_record_that_trickles_ends_the_queue),
        peer_test(close_notify_ends_the_queue),
        peer_test(keys_may_be_updated_and_tickets_sent),
        peer_test(a_command_waits_for_the_rest_of_a_ticket),
        peer_test(a_termination_is_encrypted_too),
    };

    for (size_t i = 0; i < sizeof(pattern); i++)
        pattern[i] = (uint8_t)(1 + i % 251);
    peer_uses_tls = true;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
