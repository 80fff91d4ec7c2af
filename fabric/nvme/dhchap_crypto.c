#include "fabric/nvme/dhchap_crypto.h"

#include <endian.h>
#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#include "policy/units.h"

struct algorithm {
    const char *name;
    size_t size;
};

static const struct algorithm hashes[DHCHAP_HASHES + 1] = {
    {NULL, 0}, {"SHA256", 32}, {"SHA384", 48}, {"SHA512", 64}};

static const struct algorithm groups[DHCHAP_GROUPS] = {{NULL, 0},          {"ffdhe2048", 256},
                                                       {"ffdhe3072", 384}, {"ffdhe4096", 512},
                                                       {"ffdhe6144", 768}, {"ffdhe8192", 1024}};

struct piece {
    const void *bytes;
    size_t size;
};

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

static bool export_value(const EVP_PKEY *key, uint8_t *ret_value, size_t size)
{
    BIGNUM *value = NULL;
    bool exported = EVP_PKEY_get_bn_param(key, OSSL_PKEY_PARAM_PUB_KEY, &value) &&
                    BN_bn2binpad(value, ret_value, (int)size) > 0;

    BN_free(value);
    return exported;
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
                 export_value(own, ret_own_value, groups[group].size))
            error = 0;
    }
    EVP_PKEY_free(own);
    EVP_PKEY_free(peer);
    ERR_clear_error();
    return error;
}

static bool hmac(uint8_t hash, struct piece key, const struct piece *pieces, size_t count,
                 uint8_t *ret_code)
{
    OSSL_PARAM digest[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)hashes[hash].name, 0),
        OSSL_PARAM_construct_end()};
    EVP_MAC *mac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    EVP_MAC_CTX *context = mac ? EVP_MAC_CTX_new(mac) : NULL;
    bool good = context && EVP_MAC_init(context, key.bytes, key.size, digest);
    size_t size;

    for (size_t i = 0; good && i < count; i++)
        good = EVP_MAC_update(context, pieces[i].bytes, pieces[i].size);
    good = good && EVP_MAC_final(context, ret_code, &size, hashes[hash].size);
    EVP_MAC_CTX_free(context);
    EVP_MAC_free(mac);
    return good;
}

static struct piece text(const char *string)
{
    return (struct piece){string, strlen(string)};
}

int dhchap_respond(const struct dhchap_proof *proof, uint8_t *ret_response)
{
    const struct secret *secret = proof->secret;
    size_t size = hashes[proof->hash].size;
    uint32_t sequence = htole32(proof->sequence);
    uint16_t transaction = htole16(proof->transaction);
    const uint8_t zero = 0;
    uint8_t transformed[DHCHAP_HASH_MAX];
    uint8_t augmented[DHCHAP_HASH_MAX];
    struct piece key = {secret->key, secret->length};
    struct piece message[] = {
        {proof->challenge, size},
        {&sequence, sizeof(sequence)},
        {&transaction, sizeof(transaction)},
        {&zero, 1}, /* no secure channel follows */
        text(proof->role),
        text(proof->prover_nqn),
        {&zero, 1},
        text(proof->verifier_nqn),
    };
    bool good = true;

    if (secret->hash) {
        struct piece seed[] = {text(proof->prover_nqn), text("NVMe-over-Fabrics")};

        good = hmac(secret->hash, key, seed, ARRAY_SIZE(seed), transformed);
        key = (struct piece){transformed, hashes[secret->hash].size};
    }
    if (good && proof->session_key) {
        good = hmac(proof->hash, (struct piece){proof->session_key, size}, message, 1, augmented);
        message[0].bytes = augmented;
    }
    good = good && hmac(proof->hash, key, message, ARRAY_SIZE(message), ret_response);
    explicit_bzero(transformed, sizeof(transformed));
    explicit_bzero(augmented, sizeof(augmented));
    ERR_clear_error();
    return good ? 0 : -EIO;
}
