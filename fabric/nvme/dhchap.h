/*
 * The host's side of one DH-HMAC-CHAP exchange, as bytes in and bytes out:
 *
 *   Negotiate ->, <- Challenge, Reply ->, <- Success1, and if mutual Success2 or Failure2 ->
 *
 * Every `message` has DHCHAP_MESSAGE_MAX bytes. Writers return the length used.
 */
#pragma once

#include "fabric/nvme/dhchap_crypto.h"
#include "fabric/nvme/failure.h"

#define DHCHAP_MESSAGE_MAX 2048

struct dhchap {
    const struct credentials *credentials;
    const char *host_nqn;
    const char *subsystem;
    uint16_t transaction;

    /* From the Challenge. */
    uint8_t hash;
    uint8_t group;
    uint32_t sequence;
    uint8_t challenge[DHCHAP_HASH_MAX];
    uint8_t target_value[DHCHAP_GROUP_MAX];

    /* From dhchap_compute(). */
    uint32_t own_sequence;
    uint8_t own_challenge[DHCHAP_HASH_MAX];
    uint8_t own_value[DHCHAP_GROUP_MAX];
    uint8_t response[DHCHAP_HASH_MAX];
    uint8_t expected_response[DHCHAP_HASH_MAX];
};

static inline bool dhchap_is_mutual(const struct dhchap *dhchap)
{
    return dhchap->credentials->controller.length != 0;
}

uint32_t dhchap_write_negotiate(const struct dhchap *dhchap, uint8_t *message);
int dhchap_read_challenge(struct dhchap *dhchap, const uint8_t *message, struct failure *failure);
/* All the cryptography of the exchange. Too slow for a loop. */
int dhchap_compute(struct dhchap *dhchap, struct failure *failure);
uint32_t dhchap_write_reply(const struct dhchap *dhchap, uint8_t *message);
/* Whether the target accepted this host. */
int dhchap_read_verdict(const struct dhchap *dhchap, const uint8_t *message,
                        struct failure *failure);
/* Whether that same message proves the target. */
int dhchap_check_target(const struct dhchap *dhchap, const uint8_t *message,
                        struct failure *failure);
uint32_t dhchap_write_verdict(const struct dhchap *dhchap, bool accepted, uint8_t *message);
