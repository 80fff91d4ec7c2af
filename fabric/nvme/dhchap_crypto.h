/* The arithmetic of DH-HMAC-CHAP. Hashes and groups go by their numbers on the wire. */
#pragma once

#include <stddef.h>

#include "fabric/nvme/secret.h"

#define DHCHAP_HASHES 3 /* from 1 */
#define DHCHAP_GROUPS 6 /* from 0, which is no Diffie-Hellman at all */
#define DHCHAP_HASH_MAX 64
#define DHCHAP_GROUP_MAX 1024

/* In bytes; 0 if there is no such hash or group. */
size_t dhchap_hash_size(uint8_t hash);
size_t dhchap_group_size(uint8_t group);

/*
 * Makes a key pair, and hashes the secret that it shares with the peer into a session key. Takes
 * milliseconds. -EINVAL if the peer's value is not a safe one.
 */
int dhchap_agree(uint8_t group, uint8_t hash, const uint8_t *peer_value, uint8_t *ret_own_value,
                 uint8_t *ret_session_key);

/* One side's proof that it knows its secret. */
struct dhchap_proof {
    uint8_t hash;
    const struct secret *secret;
    const uint8_t *session_key; /* NULL without Diffie-Hellman */
    const uint8_t *challenge;
    uint32_t sequence;
    uint16_t transaction;
    const char *role; /* "HostHost" or "Controller" */
    const char *prover_nqn;
    const char *verifier_nqn;
};

int dhchap_respond(const struct dhchap_proof *proof, uint8_t *ret_response);
