/* From the configured key to the identity and the pre-shared key of one TLS handshake. */
#pragma once

#include <stddef.h>

#include "fabric/nvme/identity.h"
#include "fabric/nvme/secret.h"

#define PSK_MAX 48
#define PSK_DIGEST_TEXT_SIZE (PSK_MAX / 3 * 4 + 1)
#define PSK_IDENTITY_SIZE (sizeof("NVMe1R01") + NQN_SIZE + NQN_SIZE + PSK_DIGEST_TEXT_SIZE)

/* A target holds a key in one of these forms, and does not say which. */
enum psk_form {
    PSK_VERSION_1,
    PSK_VERSION_0,        /* the only one that SPDK knows */
    PSK_VERSION_1_COMPAT, /* as libnvme derived it before 1.16 */
    PSK_VERSION_0_COMPAT,
    PSK_FORMS,
};

struct psk {
    char identity[PSK_IDENTITY_SIZE];
    uint8_t key[PSK_MAX];
    size_t length; /* that of the cipher suite's hash: 32 or 48 */
};

/* -ENAMETOOLONG if the two NQNs are too long for this form. Wipe the result after use. */
int psk_derive(const struct tls_credentials *credentials, enum psk_form form, struct psk *ret_psk);
