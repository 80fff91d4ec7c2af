/* What comes before an association: CM private data, Connect's refusals, secrets, DH-HMAC-CHAP and
 * TLS. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/nvme/dhchap.h"
#include "fabric/nvme/status.h"
#include "fabric/rdma/cm_data.h"
#include "fabric/tcp/tls.h"
#include "tests/fuzz/harness.h"
#include "tests/unit/tls_server.h"

#define HOST "nqn.2025-09.example:host"
#define SUBSYSTEM "nqn.2025-09.example:disk"
#define MESSAGE_HEADER 16

enum part {
    PART_CM_DATA,
    PART_CONNECT,
    PART_SECRET,
    PART_EXCHANGE,
    PART_TLS,
    PARTS
};

static void read_cm_data(struct input *input)
{
    int status = (int)take_u32(input);
    uint16_t wanted = take_u16(input) % (QUEUE_DEPTH_MAX - 1) + 2;
    uint16_t depth = wanted;
    struct cause cause = {0};
    size_t size;
    void *data = take_rest(input, &size);
    int result = cm_parse_reject(status, size ? data : NULL, size, &cause);

    REQUIRE(result == -ECONNREFUSED || refused(result, &cause));
    cause = (struct cause){0};
    if (!refused(cm_parse_accept(size ? data : NULL, size, &depth, &cause), &cause))
        REQUIRE(depth >= 2 && depth <= wanted);
    free(data);
}

static void explain_connect(struct input *input)
{
    struct command connect = {.status = take_u16(input) >> 1};
    struct failure failure = {0};

    connect.result = take_u64(input);
    REQUIRE(status_describe(connect.status).text[0]);
    if (STATUS_CODE(connect.status))
        REQUIRE(
            refused(status_explain_connect(&connect, HOST, SUBSYSTEM, &failure), &failure.cause));
}

static void read_secret(struct input *input)
{
    enum secret_kind kind = take_u8(input) & 1 ? SECRET_TLS : SECRET_DHCHAP;
    char *text = take_text(input);
    struct secret secret = {0};
    struct cause cause = {0};

    if (refused(secret_parse(kind, text, &secret, &cause), &cause)) {
        REQUIRE(secret.length == 0);
        require_no_secret(cause.text);
    } else {
        REQUIRE(secret.hash <= DHCHAP_HASHES);
        REQUIRE(secret.length == 32 || secret.length == 48 ||
                (secret.length == 64 && kind == SECRET_DHCHAP));
    }
    free(text);
}

/* In the large groups, one exchange would take the time of thousands of other inputs. */
static bool is_quick(const struct dhchap *dhchap)
{
    return dhchap_group_size(dhchap->group) <= 256;
}

static void finish_exchange(struct input *input, const struct dhchap *dhchap, uint8_t *message)
{
    size_t hash_size = dhchap_hash_size(dhchap->hash);
    struct failure failure = {0};
    bool proven;

    /* The input cannot know the right proof, so it is the difference from that. */
    take_bytes(input, message, MESSAGE_HEADER + hash_size);
    proven = memcmp(message + MESSAGE_HEADER, (const uint8_t[DHCHAP_HASH_MAX]){0}, hash_size) == 0;
    for (size_t i = 0; i < hash_size; i++)
        message[MESSAGE_HEADER + i] ^= dhchap->expected_response[i];
    if (refused(dhchap_read_verdict(dhchap, message, &failure), &failure.cause) ||
        !dhchap_is_mutual(dhchap))
        return;
    if (!refused(dhchap_check_target(dhchap, message, &failure), &failure.cause))
        REQUIRE(proven);
    REQUIRE(dhchap_write_verdict(dhchap, proven, message) <= MESSAGE_HEADER);
}

static void exchange(struct input *input)
{
    static const char key[] = "a key that no message may hold..";
    static uint8_t message[DHCHAP_MESSAGE_MAX];
    unsigned options = take_u8(input);
    struct credentials credentials = {.host = {.length = 32, .hash = options & 3}};
    struct dhchap dhchap = {&credentials, HOST, SUBSYSTEM, .transaction = 1};
    struct failure failure = {0};
    uint32_t size;

    memcpy(credentials.host.key, key, credentials.host.length);
    if (options & 4)
        credentials.controller = credentials.host;
    REQUIRE(dhchap_write_negotiate(&dhchap, message) <= sizeof(message));
    memset(message, take_u8(input), sizeof(message));
    take_bytes(input, message, MESSAGE_HEADER);
    take_patches(input, message, sizeof(message));
    if (refused(dhchap_read_challenge(&dhchap, message, &failure), &failure.cause) ||
        !is_quick(&dhchap) || refused(dhchap_compute(&dhchap, &failure), &failure.cause))
        return;
    size = dhchap_write_reply(&dhchap, message);
    REQUIRE(size <= sizeof(message) && !memmem(message, size, key, 8));
    finish_exchange(input, &dhchap, message);
}

/* Whatever the host has to send reaches the server as it is. */
static void carry_to_server(struct tls *tls, SSL *server)
{
    struct iovec output = tls_output(tls);

    tls_server_feed(server, output.iov_base, output.iov_len);
    tls_output_sent(tls, output.iov_len);
}

/* The input cannot forge records, so it damages a real server's, which it then cuts anywhere. */
static void talk_tls(struct input *input)
{
    static const char message[] = "only this may be read";
    unsigned options = take_u8(input);
    size_t cut = take_u8(input) + 1U;
    struct secret secret = {.length = options & 1 ? 48 : 32};
    bool impostor = options & 2;
    struct cause cause = {0};
    struct psk psk;
    struct tls *tls;
    SSL *server;
    size_t have = 0;
    ssize_t result = -EAGAIN;
    bool connected = false;

    REQUIRE(psk_derive(&(struct tls_credentials){&secret, HOST, SUBSYSTEM},
                       (options >> 2) % PSK_FORMS, &psk) == 0);
    REQUIRE(tls_create(&psk, &tls, &cause) == 0 && tls_handshake(tls, &cause) == -EAGAIN);
    psk.key[0] ^= impostor;
    server = tls_server_new(&psk);
    for (unsigned flight = 0; flight < 2 && result == -EAGAIN; flight++) {
        uint8_t wire[1024] = {0};
        size_t size;

        carry_to_server(tls, server);
        if (tls_server_handshake(server) == 0) {
            REQUIRE(SSL_key_update(server, SSL_KEY_UPDATE_REQUESTED));
            REQUIRE(SSL_write(server, message, sizeof(message)) > 0);
        }
        size = tls_server_drain(server, wire, sizeof(wire));
        size = options & 16 ? sizeof(wire) : size;
        take_patches(input, wire, sizeof(wire));
        for (size_t at = 0; at < size && result == -EAGAIN; at += cut) {
            char plain[sizeof(message)];

            tls_feed(tls, wire + at, min_u64(cut, size - at));
            if (!connected) {
                result = tls_handshake(tls, &cause);
                connected = result == 0;
            }
            while (connected && (result = tls_read(tls, plain, sizeof(plain), &cause)) > 0) {
                REQUIRE(have + (size_t)result <= sizeof(message) &&
                        memcmp(plain, message + have, (size_t)result) == 0);
                have += (size_t)result;
            }
        }
    }
    REQUIRE(!connected || !impostor);
    REQUIRE(result == -EAGAIN || refused((int)result, &cause));
    tls_free(tls);
    SSL_free(server);
}

void fuzz(struct input *input)
{
    static void (*const parts[PARTS])(struct input *) = {
        [PART_CM_DATA] = read_cm_data, [PART_CONNECT] = explain_connect,
        [PART_SECRET] = read_secret,   [PART_EXCHANGE] = exchange,
        [PART_TLS] = talk_tls,
    };

    parts[take_u8(input) % PARTS](input);
}

void write_seeds(void)
{
    SEED_BYTES(PART_CM_DATA, 28, 0, 0, 0, 64, 0, 0, 0, 4, 0);
    seed_end();
    SEED_BYTES(PART_CONNECT);
    seed_number(STATUS_CONNECT_PARAMETER << 1, 2);
    seed_number(0x10100, 8);
    seed_end();
    SEED_BYTES(PART_SECRET, 1);
    seed_text(FUZZ_TLS_KEY "\n");
    seed_end();
    for (uint8_t options = 0; options < 4; options++) {
        SEED_BYTES(PART_TLS, options, 99);
        seed_end();
    }
    SEED_BYTES(PART_SECRET, 0);
    seed_text(FUZZ_SECRET "\n");
    seed_end();
    for (uint8_t hash = 1; hash <= DHCHAP_HASHES; hash++) {
        uint8_t size = (uint8_t)dhchap_hash_size(hash);
        uint8_t group = hash - 1;

        SEED_BYTES(PART_EXCHANGE, 3 + hash, 0x55);
        SEED_BYTES(1, 1, 0, 0, 1, 0, size, 0, hash, group); /* Challenge */
        seed_number(dhchap_group_size(group), 2);
        SEED_BYTES(1, 0, 0, 0, 0);
        SEED_BYTES(1, 3, 0, 0, 1, 0, size, 0, 1); /* Success1 */
        seed_end();
    }
}
