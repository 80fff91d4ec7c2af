/* Secrets in nvme-cli's forms, "DHHC-1:00:…:" and "NVMeTLSkey-1:01:…:". */
#pragma once

#include <stdint.h>

#include "fabric/base/cause.h"

enum secret_kind {
    SECRET_DHCHAP,
    SECRET_TLS, /* never 64 bytes, and a hash has the size of the key */
};

struct secret {
    uint8_t length; /* 32, 48 or 64; 0 for no secret */
    uint8_t hash;   /* 0: used as it is; 1 to 3: transformed with SHA-256, -384 or -512 */
    uint8_t key[64];
};

struct credentials {
    struct secret host;
    struct secret controller; /* if set, the target must prove itself too */
    struct secret tls;        /* if set, nothing is sent without TLS */
};

/* What the key of a TLS connection is derived from. */
struct tls_credentials {
    const struct secret *key; /* NULL for plain text */
    const char *host_nqn;
    const char *subsystem;
};

/* Such as "nvme gen-tls-key". */
const char *secret_maker(enum secret_kind kind);

/* The cause never quotes the text. */
int secret_parse(enum secret_kind kind, const char *text, struct secret *ret_secret,
                 struct cause *cause);
