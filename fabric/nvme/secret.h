/* DH-HMAC-CHAP secrets in nvme-cli's form, "DHHC-1:00:…:". */
#pragma once

#include <stdint.h>

#include "fabric/base/cause.h"

struct secret {
    uint8_t length; /* 32, 48 or 64; 0 for no secret */
    uint8_t hash;   /* 0: used as it is; 1 to 3: transformed with SHA-256, -384 or -512 */
    uint8_t key[64];
};

struct credentials {
    struct secret host;
    struct secret controller; /* if set, the target must prove itself too */
};

/* The cause never quotes the text. */
int secret_parse(const char *text, struct secret *ret_secret, struct cause *cause);
