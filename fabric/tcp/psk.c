#include "fabric/tcp/psk.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/sha.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define RETAINED_LABEL "tls13 HostNQN"
#define PSK_LABEL "tls13 nvme-tls-psk"
#define DIGEST_SEED "NVMe-over-Fabrics"

struct derivation {
    char *hash;
    size_t length; /* of the hash, and of every key */
    bool compat;
};

/* RFC 8446's HkdfLabel. libnvme used to swap the length's bytes and leave out the other two. */
static size_t encode_label(const struct derivation *how, const char *label, const char *context,
                           uint8_t *info)
{
    const char *texts[] = {label, context};
    uint8_t *end = info;

    *end++ = how->compat ? (uint8_t)how->length : 0;
    *end++ = how->compat ? 0 : (uint8_t)how->length;
    for (size_t i = 0; i < 2; i++) {
        if (!how->compat)
            *end++ = (uint8_t)strlen(texts[i]);
        end = mempcpy(end, texts[i], strlen(texts[i]));
    }
    return (size_t)(end - info);
}

/* HKDF-Expand-Label(HKDF-Extract(0, key), label, context). */
static int expand(const struct derivation *how, const uint8_t *key, const char *label,
                  const char *context, uint8_t *ret_key)
{
    uint8_t info[4 + sizeof(PSK_LABEL) + PSK_IDENTITY_SIZE];

    if (!how->compat && strlen(context) > UINT8_MAX)
        return -ENAMETOOLONG;

    OSSL_PARAM params[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, how->hash, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, how->length),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info,
                                          encode_label(how, label, context, info)),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
    EVP_KDF_CTX *state = EVP_KDF_CTX_new(kdf);
    bool derived = state && EVP_KDF_derive(state, ret_key, how->length, params) > 0;

    EVP_KDF_CTX_free(state);
    EVP_KDF_free(kdf);
    return derived ? 0 : -ENOMEM;
}

/* Version 1 names the key itself, so that a target can hold two while they are changed. */
static int write_digest(const struct derivation *how, const struct tls_credentials *credentials,
                        const uint8_t *retained, char text[PSK_DIGEST_TEXT_SIZE])
{
    char names[NQN_SIZE + NQN_SIZE + sizeof(DIGEST_SEED)];
    uint8_t digest[PSK_MAX];

    (void)snprintf(names, sizeof(names), "%s %s " DIGEST_SEED, credentials->host_nqn,
                   credentials->subsystem);
    if (!EVP_Q_mac(NULL, OSSL_MAC_NAME_HMAC, NULL, how->hash, NULL, retained, how->length,
                   (const uint8_t *)names, strlen(names), digest, sizeof(digest), NULL))
        return -ENOMEM;
    EVP_EncodeBlock((uint8_t *)text, digest, (int)how->length);
    return 0;
}

int psk_derive(const struct tls_credentials *credentials, enum psk_form form, struct psk *ret_psk)
{
    const struct secret *configured = credentials->key;
    unsigned version = form == PSK_VERSION_1 || form == PSK_VERSION_1_COMPAT;
    unsigned suite = configured->length == SHA256_DIGEST_LENGTH ? 1 : 2;
    const struct derivation how = {
        .hash = suite == 1 ? "SHA256" : "SHA384",
        .length = configured->length,
        .compat = form == PSK_VERSION_1_COMPAT || form == PSK_VERSION_0_COMPAT,
    };
    char digest[PSK_DIGEST_TEXT_SIZE] = "";
    char context[sizeof("01 ") + sizeof(digest)];
    uint8_t retained[PSK_MAX];
    int error = 0;

    if (configured->hash)
        error = expand(&how, configured->key, RETAINED_LABEL, credentials->host_nqn, retained);
    else
        memcpy(retained, configured->key, how.length);
    if (!error && version == 1)
        error = write_digest(&how, credentials, retained, digest);
    if (!error) {
        (void)snprintf(ret_psk->identity, sizeof(ret_psk->identity), "NVMe%uR%02u %s %s%s%s",
                       version, suite, credentials->host_nqn, credentials->subsystem,
                       version == 1 ? " " : "", digest);
        (void)snprintf(context, sizeof(context), "%02u %s", suite, digest);
        ret_psk->length = how.length;
        error = expand(&how, retained, PSK_LABEL, version == 1 ? context : ret_psk->identity,
                       ret_psk->key);
    }
    explicit_bzero(retained, sizeof(retained));
    return error;
}
