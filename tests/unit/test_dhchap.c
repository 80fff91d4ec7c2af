#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <openssl/evp.h>
#include <string.h>

#include "fabric/nvme/dhchap.h"

#define HEADER 16

static const struct credentials one_way = {.host = {32, 1, {1}}};
static const struct credentials mutual = {.host = {32, 1, {1}}, .controller = {48, 0, {2}}};

static struct dhchap exchange(const struct credentials *credentials)
{
    return (struct dhchap){.credentials = credentials,
                           .host_nqn = "nqn.host",
                           .subsystem = "nqn.target",
                           .transaction = 0x0506};
}

static void write_challenge(uint8_t *message, uint8_t hash, uint8_t group)
{
    size_t size = dhchap_group_size(group);
    const uint8_t header[HEADER] = {1,
                                    1,
                                    0,
                                    0,
                                    6,
                                    5,
                                    (uint8_t)dhchap_hash_size(hash),
                                    0,
                                    hash,
                                    group,
                                    (uint8_t)size,
                                    (uint8_t)(size >> 8),
                                    4,
                                    3,
                                    2,
                                    1};

    memset(message, 0, DHCHAP_MESSAGE_MAX);
    memset(mempcpy(message, header, HEADER), 0xc1, dhchap_hash_size(hash));
}

static void responses_match_known_answers(void **state)
{
    /* The last eight bytes of each, from Python's hmac module. */
    static const struct {
        uint8_t hash, transform;
        bool augmented;
        uint64_t tail;
    } cases[] = {
        {1, 0, false, 0xa0da3f6bc253b21a},
        {2, 1, false, 0x51bdac2898c9a428},
        {3, 2, true, 0x1126aa0311926295},
        {1, 3, true, 0xde72654bc045c686},
    };
    uint8_t challenge[DHCHAP_HASH_MAX], session_key[DHCHAP_HASH_MAX], response[DHCHAP_HASH_MAX];
    struct secret secret = {.length = 32};

    (void)state;
    memset(challenge, 0xc1, sizeof(challenge));
    memset(session_key, 0x5e, sizeof(session_key));
    for (uint8_t i = 0; i < secret.length; i++)
        secret.key[i] = i;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct dhchap_proof proof = {
            cases[i].hash, &secret,    cases[i].augmented ? session_key : NULL,
            challenge,     0x01020304, 0x0506,
            "HostHost",    "nqn.host", "nqn.target"};
        uint64_t tail = htobe64(cases[i].tail);

        secret.hash = cases[i].transform;
        assert_int_equal(dhchap_respond(&proof, response), 0);
        assert_memory_equal(response + dhchap_hash_size(proof.hash) - 8, &tail, 8);
    }
}

/* A peer whose private key is 1 sends the generator, and shares our own public value. */
static void every_group_agrees_on_a_session_key(void **state)
{
    (void)state;
    for (uint8_t group = 1; group < DHCHAP_GROUPS; group++) {
        size_t size = dhchap_group_size(group);
        uint8_t peer[DHCHAP_GROUP_MAX] = {0}, own[DHCHAP_GROUP_MAX];
        uint8_t key[DHCHAP_HASH_MAX], expected[DHCHAP_HASH_MAX];

        peer[size - 1] = 2;
        assert_int_equal(dhchap_agree(group, 2, peer, own, key), 0);
        assert_true(EVP_Q_digest(NULL, "SHA384", NULL, own, size, expected, NULL));
        assert_memory_equal(key, expected, 48);
    }
}

/* One value in 256 starts with a zero, which is sent and hashed like any other byte. */
static void leading_zeroes_are_kept(void **state)
{
    uint8_t peer[256] = {[255] = 2}, own[sizeof(peer)];
    uint8_t key[DHCHAP_HASH_MAX], expected[DHCHAP_HASH_MAX];

    (void)state;
    do {
        assert_int_equal(dhchap_agree(1, 1, peer, own, key), 0);
        assert_true(EVP_Q_digest(NULL, "SHA256", NULL, own, sizeof(own), expected, NULL));
        assert_memory_equal(key, expected, 32);
    } while (own[0] != 0);
}

static void unsafe_public_values_are_refused(void **state)
{
    static const uint8_t values[][2] = {{0, 0}, {0, 1}, {0xff, 0xff}}; /* filler, last byte */

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
        struct dhchap dhchap = exchange(&one_way);
        uint8_t message[DHCHAP_MESSAGE_MAX];
        struct failure failure;

        write_challenge(message, 1, 1);
        memset(message + HEADER + 32, values[i][0], 256);
        message[HEADER + 32 + 255] = values[i][1];
        assert_int_equal(dhchap_read_challenge(&dhchap, message, &failure), 0);
        assert_true(dhchap_compute(&dhchap, &failure) < 0);
        assert_non_null(strstr(failure.cause.text, "unsafe"));
    }
}

static void negotiate_offers_everything(void **state)
{
    static const uint8_t start[42] = {0, 0, 0, 0, 6, 5, 0, 1, 1, 0, 3, 6, 1, 2, 3};
    static const uint8_t groups[30] = {1, 2, 3, 4, 5, 0};
    struct dhchap dhchap = exchange(&one_way);
    uint8_t message[DHCHAP_MESSAGE_MAX];

    (void)state;
    memset(message, 0xff, sizeof(message));
    assert_int_equal(dhchap_write_negotiate(&dhchap, message), sizeof(start) + sizeof(groups));
    assert_memory_equal(message, start, sizeof(start));
    assert_memory_equal(message + sizeof(start), groups, sizeof(groups));
}

static void malformed_challenges_are_refused(void **state)
{
    /* Type, identifier, transaction, hash length, hash, group and value length. */
    static const size_t offsets[] = {0, 1, 4, 5, 6, 8, 9, 10, 11};
    uint8_t message[DHCHAP_MESSAGE_MAX];
    struct failure failure;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
        for (unsigned change = 1; change <= UINT8_MAX; change++) {
            struct dhchap dhchap = exchange(&one_way);

            write_challenge(message, 3, 5);
            message[offsets[i]] ^= (uint8_t)change;
            assert_true(dhchap_read_challenge(&dhchap, message, &failure) < 0);
            assert_int_equal(failure.kind, FAILURE_AUTH);
        }
    }
}

static void a_refusal_names_the_setting(void **state)
{
    uint8_t message[DHCHAP_MESSAGE_MAX] = {0, 0xf1, 0, 0, 6, 5, 1, 1};
    struct dhchap dhchap = exchange(&one_way);
    struct failure failure;

    (void)state;
    assert_true(dhchap_read_verdict(&dhchap, message, &failure) < 0);
    assert_non_null(strstr(failure.cause.text, "dhchap-secret-file"));
}

static void the_target_must_prove_itself(void **state)
{
    uint8_t reply[DHCHAP_MESSAGE_MAX];
    uint8_t success[DHCHAP_MESSAGE_MAX] = {1, 3, 0, 0, 6, 5, 32, 0, 1};
    struct dhchap dhchap = exchange(&mutual);
    struct dhchap_proof proof = {1,      &mutual.controller, NULL,         reply + HEADER + 32, 0,
                                 0x0506, "Controller",       "nqn.target", "nqn.host"};
    struct failure failure;

    (void)state;
    write_challenge(reply, 1, 0);
    assert_int_equal(dhchap_read_challenge(&dhchap, reply, &failure), 0);
    assert_int_equal(dhchap_compute(&dhchap, &failure), 0);
    assert_int_equal(dhchap_write_reply(&dhchap, reply), HEADER + 64);
    assert_int_equal(reply[8], 1);
    memcpy(&proof.sequence, reply + 12, sizeof(proof.sequence));
    proof.sequence = le32toh(proof.sequence);
    assert_int_equal(dhchap_respond(&proof, success + HEADER), 0);
    assert_int_equal(dhchap_read_verdict(&dhchap, success, &failure), 0);
    assert_int_equal(dhchap_check_target(&dhchap, success, &failure), 0);

    success[HEADER + 31] ^= 1;
    assert_true(dhchap_check_target(&dhchap, success, &failure) < 0);
    success[6] = 0; /* nothing to compare */
    assert_true(dhchap_check_target(&dhchap, success, &failure) < 0);
    success[6] = 32;
    memcpy(success + HEADER, reply + HEADER, 32); /* our own proof, reflected */
    assert_true(dhchap_check_target(&dhchap, success, &failure) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(responses_match_known_answers),
        cmocka_unit_test(every_group_agrees_on_a_session_key),
        cmocka_unit_test(leading_zeroes_are_kept),
        cmocka_unit_test(unsafe_public_values_are_refused),
        cmocka_unit_test(negotiate_offers_everything),
        cmocka_unit_test(malformed_challenges_are_refused),
        cmocka_unit_test(a_refusal_names_the_setting),
        cmocka_unit_test(the_target_must_prove_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
