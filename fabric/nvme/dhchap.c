#include "fabric/nvme/dhchap.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <string.h>

/* A message's type in the low byte, and its identifier in the high one. */
enum message_kind {
    NEGOTIATE = 0x0000,
    CHALLENGE = 0x0101,
    REPLY = 0x0201,
    SUCCESS1 = 0x0301,
    SUCCESS2 = 0x0401,
    FAILURE2 = 0xf000,
    FAILURE1 = 0xf100,
};

enum explanation {
    EXPLANATION_FAILED = 1,
    EXPLANATION_PROTOCOL = 2,
    EXPLANATION_SECURE_CHANNEL = 3,
    EXPLANATION_HASH = 4,
    EXPLANATION_GROUP = 5,
};

#define PROTOCOL_DHCHAP 1
#define REASON_FAILED 1

/* How every message starts. Values of the hash's and the group's size follow it. */
struct header {
    uint16_t kind;
    uint16_t reserved;
    uint16_t transaction;
    union {
        struct {
            uint8_t secure_channel, protocols, protocol, reserved, hashes, groups;
        } negotiate;
        struct {
            uint8_t hash_size, reserved, hash, group;
            uint16_t value_size;
        } challenge;
        struct {
            uint8_t hash_size, reserved, has_challenge, reserved2;
            uint16_t value_size;
        } reply;
        struct {
            uint8_t hash_size, reserved, has_response;
        } success;
        struct {
            uint8_t reason, explanation;
        } failure;
    };
    uint32_t sequence;
};
static_assert(sizeof(struct header) == 16, "authentication message header");
static_assert(sizeof(struct header) + DHCHAP_HASH_MAX + DHCHAP_HASH_MAX + DHCHAP_GROUP_MAX <=
                  DHCHAP_MESSAGE_MAX,
              "the longest Reply");

#define NEGOTIATE_HASHES 12
#define NEGOTIATE_GROUPS 42
#define NEGOTIATE_SIZE 72
#define FAILURE_SIZE 8

static struct header header_for(const struct dhchap *dhchap, enum message_kind kind)
{
    struct header header;

    memset(&header, 0, sizeof(header));
    header.kind = htole16((uint16_t)kind);
    header.transaction = htole16(dhchap->transaction);
    return header;
}

static const char *explain_refusal(const struct dhchap *dhchap, uint8_t explanation)
{
    switch (explanation) {
    case EXPLANATION_FAILED:
        if (dhchap_is_mutual(dhchap))
            return "it rejects this host's secret, or has no controller secret of its own; compare "
                   "`dhchap-secret-file` and `dhchap-ctrl-secret-file` with its keys for this host";
        return "it rejects this host's secret; compare `dhchap-secret-file` with its key for this "
               "host";
    case EXPLANATION_PROTOCOL:
        return "it does not use DH-HMAC-CHAP; enable that on the target";
    case EXPLANATION_SECURE_CHANNEL:
        return "it wants a TLS key that comes from authentication, which is not supported; give it "
               "a pre-shared key, and name that in `tls-key-file`";
    case EXPLANATION_HASH:
        return "it can use none of SHA-256, SHA-384 and SHA-512; check its hash setting";
    case EXPLANATION_GROUP:
        return "it cannot use the Diffie-Hellman group; check its group setting";
    default:
        return "it did not understand a message; see the target's log";
    }
}

static int malformed(struct failure *failure, const char *problem)
{
    return failure_set(failure, FAILURE_AUTH,
                       "authentication failed: the target sent %s; see the target's log", problem);
}

static int read_header(const struct dhchap *dhchap, const uint8_t *message, enum message_kind kind,
                       struct header *ret_header, struct failure *failure)
{
    memcpy(ret_header, message, sizeof(*ret_header));
    if (le16toh(ret_header->kind) == FAILURE1)
        return failure_set(failure, FAILURE_AUTH, "the target refused authentication: %s",
                           explain_refusal(dhchap, ret_header->failure.explanation));
    if (le16toh(ret_header->kind) != kind)
        return malformed(failure, "a message out of turn");
    if (le16toh(ret_header->transaction) != dhchap->transaction)
        return malformed(failure, "a message from another exchange");
    return 0;
}

uint32_t dhchap_write_negotiate(const struct dhchap *dhchap, uint8_t *message)
{
    struct header header = header_for(dhchap, NEGOTIATE);

    header.negotiate.protocols = 1;
    header.negotiate.protocol = PROTOCOL_DHCHAP;
    header.negotiate.hashes = DHCHAP_HASHES;
    header.negotiate.groups = DHCHAP_GROUPS;
    memset(message, 0, NEGOTIATE_SIZE);
    memcpy(message, &header, sizeof(header));
    for (uint8_t i = 0; i < DHCHAP_HASHES; i++)
        message[NEGOTIATE_HASHES + i] = (uint8_t)(i + 1);
    /* Group 0 goes last: it is the weakest, and in first place it slows Linux's target down. */
    for (uint8_t i = 0; i < DHCHAP_GROUPS; i++)
        message[NEGOTIATE_GROUPS + i] = (uint8_t)((i + 1) % DHCHAP_GROUPS);
    return NEGOTIATE_SIZE;
}

int dhchap_read_challenge(struct dhchap *dhchap, const uint8_t *message, struct failure *failure)
{
    struct header header;
    int error = read_header(dhchap, message, CHALLENGE, &header, failure);
    size_t hash_size = dhchap_hash_size(header.challenge.hash);
    size_t value_size = dhchap_group_size(header.challenge.group);

    if (error)
        return error;
    if (hash_size == 0 || header.challenge.hash_size != hash_size)
        return malformed(failure, "a challenge with an unknown hash or the wrong length");
    if (header.challenge.group >= DHCHAP_GROUPS ||
        le16toh(header.challenge.value_size) != value_size)
        return malformed(failure, "an unknown Diffie-Hellman group or a value of the wrong length");
    dhchap->hash = header.challenge.hash;
    dhchap->group = header.challenge.group;
    dhchap->sequence = le32toh(header.sequence);
    memcpy(dhchap->challenge, message + sizeof(header), hash_size);
    memcpy(dhchap->target_value, message + sizeof(header) + hash_size, value_size);
    return 0;
}

/* The response that the host, or else the target, owes to the other's challenge. */
static int respond(struct dhchap *dhchap, bool host, const uint8_t *session_key)
{
    struct dhchap_proof proof = {
        .hash = dhchap->hash,
        .secret = host ? &dhchap->credentials->host : &dhchap->credentials->controller,
        .session_key = session_key,
        .challenge = host ? dhchap->challenge : dhchap->own_challenge,
        .sequence = host ? dhchap->sequence : dhchap->own_sequence,
        .transaction = dhchap->transaction,
        .role = host ? "HostHost" : "Controller",
        .prover_nqn = host ? dhchap->host_nqn : dhchap->subsystem,
        .verifier_nqn = host ? dhchap->subsystem : dhchap->host_nqn,
    };

    return dhchap_respond(&proof, host ? dhchap->response : dhchap->expected_response);
}

static int challenge_target(struct dhchap *dhchap, const uint8_t *session_key)
{
    if (RAND_bytes(dhchap->own_challenge, sizeof(dhchap->own_challenge)) != 1 ||
        RAND_bytes((unsigned char *)&dhchap->own_sequence, sizeof(dhchap->own_sequence)) != 1)
        return -EIO;
    if (dhchap->own_sequence == 0) /* would ask for no proof */
        dhchap->own_sequence = 1;
    return respond(dhchap, false, session_key);
}

int dhchap_compute(struct dhchap *dhchap, struct failure *failure)
{
    uint8_t agreed[DHCHAP_HASH_MAX];
    const uint8_t *session_key = dhchap->group ? agreed : NULL;
    int error = 0;

    if (dhchap->group)
        error = dhchap_agree(dhchap->group, dhchap->hash, dhchap->target_value, dhchap->own_value,
                             agreed);
    if (!error)
        error = respond(dhchap, true, session_key);
    if (!error && dhchap_is_mutual(dhchap))
        error = challenge_target(dhchap, session_key);
    explicit_bzero(agreed, sizeof(agreed));
    if (error == -EINVAL)
        return malformed(failure, "an unsafe Diffie-Hellman value");
    if (error)
        return failure_set(failure, FAILURE_AUTH,
                           "libcrypto could not do the arithmetic of authentication; check free "
                           "memory and this host's OpenSSL configuration");
    return 0;
}

uint32_t dhchap_write_reply(const struct dhchap *dhchap, uint8_t *message)
{
    struct header header = header_for(dhchap, REPLY);
    size_t hash_size = dhchap_hash_size(dhchap->hash);
    size_t value_size = dhchap_group_size(dhchap->group);
    uint8_t *end;

    header.reply.hash_size = (uint8_t)hash_size;
    header.reply.has_challenge = dhchap_is_mutual(dhchap);
    header.reply.value_size = htole16((uint16_t)value_size);
    header.sequence = htole32(dhchap->own_sequence);
    end = mempcpy(message, &header, sizeof(header));
    end = mempcpy(end, dhchap->response, hash_size);
    end = mempcpy(end, dhchap->own_challenge, hash_size);
    end = mempcpy(end, dhchap->own_value, value_size);
    return (uint32_t)(end - message);
}

int dhchap_read_verdict(const struct dhchap *dhchap, const uint8_t *message,
                        struct failure *failure)
{
    struct header header;

    return read_header(dhchap, message, SUCCESS1, &header, failure);
}

int dhchap_check_target(const struct dhchap *dhchap, const uint8_t *message,
                        struct failure *failure)
{
    size_t hash_size = dhchap_hash_size(dhchap->hash);
    struct header header;

    memcpy(&header, message, sizeof(header));
    if (!header.success.has_response || header.success.hash_size != hash_size ||
        CRYPTO_memcmp(message + sizeof(header), dhchap->expected_response, hash_size) != 0)
        return failure_set(failure, FAILURE_AUTH,
                           "the target failed to prove that it knows the controller secret; "
                           "compare `dhchap-ctrl-secret-file` with its controller key for this "
                           "host, and make sure that it is the real target");
    return 0;
}

uint32_t dhchap_write_verdict(const struct dhchap *dhchap, bool accepted, uint8_t *message)
{
    struct header header = header_for(dhchap, accepted ? SUCCESS2 : FAILURE2);

    if (!accepted) {
        header.failure.reason = REASON_FAILED;
        header.failure.explanation = EXPLANATION_FAILED;
    }
    memcpy(message, &header, sizeof(header));
    return accepted ? sizeof(header) : FAILURE_SIZE;
}
