#include "fabric/nvme/dhchap_crypto.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#include "fabric/nvme/identity.h"
#include "policy/units.h"

/* A challenge, a sequence number, a transaction, a flag, a role and two NQNs. */
#define MESSAGE_MAX (DHCHAP_HASH_MAX + 4 + 2 + 1 + sizeof("Controller") + NQN_SIZE + NQN_SIZE)

struct algorithm {
    const char *name;
    size_t size;
};

static const struct algorithm hashes[DHCHAP_HASHES + 1] = {
    {NULL, 0}, {"SHA256", 32}, {"SHA384", 48}, {"SHA512", 64}};

static const struct algorithm groups[DHCHAP_GROUPS] = {{NULL, 0},          {"ffdhe2048", 256},
                                                       {"ffdhe3072", 384}, {"ffdhe4096", 512},
                                                       {"ffdhe6144", 768}, {"ffdhe8192", 1024}};

size_t dhchap_hash_size(uint8_t hash)
{
    return hash < ARRAY_SIZE(hashes) ? hashes[hash].size : 0;
}

size_t dhchap_group_size(uint8_t group)
{
    return group < ARRAY_SIZE(groups) ? groups[group].size : 0;
}

static EVP_PKEY *generate_key(uint8_t group)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
    EVP_PKEY *key = NULL;

    if (context && EVP_PKEY_keygen_init(context) > 0 &&
        EVP_PKEY_CTX_set_group_name(context, groups[group].name) > 0)
        (void)EVP_PKEY_generate(context, &key);
    EVP_PKEY_CTX_free(context);
    return key;
}

/* The groups' primes are safe ones, so the quick range check rules out every small subgroup. */
static bool set_peer_value(EVP_PKEY *peer, const uint8_t *value, size_t size)
{
    EVP_PKEY_CTX *context;
    bool safe;

    if (EVP_PKEY_set1_encoded_public_key(peer, value, size) <= 0)
        return false;
    context = EVP_PKEY_CTX_new_from_pkey(NULL, peer, NULL);
    safe = context && EVP_PKEY_public_check_quick(context) > 0;
    EVP_PKEY_CTX_free(context);
    return safe;
}

static bool derive_session_key(EVP_PKEY *own, EVP_PKEY *peer, uint8_t hash, uint8_t *ret_key)
{
    EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_pkey(NULL, own, NULL);
    uint8_t shared[DHCHAP_GROUP_MAX];
    size_t size = sizeof(shared);
    /* Padded, because the peer hashes the leading zeroes too. */
    bool derived = context && EVP_PKEY_derive_init(context) > 0 &&
                   EVP_PKEY_CTX_set_dh_pad(context, 1) > 0 &&
                   EVP_PKEY_derive_set_peer_ex(context, peer, 0) > 0 &&
                   EVP_PKEY_derive(context, shared, &size) > 0 &&
                   EVP_Q_digest(NULL, hashes[hash].name, NULL, shared, size, ret_key, NULL);

    explicit_bzero(shared, sizeof(shared));
    EVP_PKEY_CTX_free(context);
    return derived;
}

int dhchap_agree(uint8_t group, uint8_t hash, const uint8_t *peer_value, uint8_t *ret_own_value,
                 uint8_t *ret_session_key)
{
    EVP_PKEY *own = generate_key(group);
    EVP_PKEY *peer = EVP_PKEY_new();
    int error = -EIO;

    if (own && peer && EVP_PKEY_copy_parameters(peer, own) > 0) {
        if (!set_peer_value(peer, peer_value, groups[group].size))
            error = -EINVAL;
        else if (derive_session_key(own, peer, hash, ret_session_key) &&
                 EVP_PKEY_get_octet_string_param(own, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY,
                                                 ret_own_value, groups[group].size, NULL))
            error = 0;
    }
    EVP_PKEY_free(own);
    EVP_PKEY_free(peer);
    ERR_clear_error();
    return error;
}

static bool hmac(uint8_t hash, const uint8_t *key, size_t key_size, const void *message,
                 size_t size, uint8_t *ret_code)
{
    return EVP_Q_mac(NULL, "HMAC", NULL, hashes[hash].name, NULL, key, key_size, message, size,
                     ret_code, hashes[hash].size, NULL);
}

int dhchap_respond(const struct dhchap_proof *proof, uint8_t *ret_response)
{
    struct secret secret = *proof->secret;
    size_t size = hashes[proof->hash].size;
    uint32_t sequence = htole32(proof->sequence);
    uint16_t transaction = htole16(proof->transaction);
    char message[MESSAGE_MAX];
    char *end;
    bool good = true;

    assert(strlen(proof->prover_nqn) <= NQN_MAX && strlen(proof->verifier_nqn) <= NQN_MAX);
    if (secret.hash) {
        end = stpcpy(stpcpy(message, proof->prover_nqn), "NVMe-over-Fabrics");
        good = hmac(secret.hash, proof->secret->key, secret.length, message,
                    (size_t)(end - message), secret.key);
        secret.length = (uint8_t)hashes[secret.hash].size;
    }
    if (proof->session_key)
        good = good && hmac(proof->hash, proof->session_key, size, proof->challenge, size,
                            (uint8_t *)message);
    else
        memcpy(message, proof->challenge, size);
    end = mempcpy(message + size, &sequence, sizeof(sequence));
    end = mempcpy(end, &transaction, sizeof(transaction));
    *end++ = 0; /* no secure channel follows */
    end = stpcpy(end, proof->role);
    end = stpcpy(end, proof->prover_nqn) + 1; /* with its terminator */
    end = stpcpy(end, proof->verifier_nqn);
    good = good && hmac(proof->hash, secret.key, secret.length, message, (size_t)(end - message),
                        ret_response);
    explicit_bzero(&secret, sizeof(secret));
    explicit_bzero(message, sizeof(message));
    ERR_clear_error();
    return good ? 0 : -EIO;
}
