/* A TCP queue and the raw socket at its other end, both driven from the test's one thread. */
#pragma once

#include "fabric/tcp/pdu.h"
#include "fabric/tcp/tcp.h"
#include "tests/unit/tls_server.h"

#define PEER_DEPTH 128
#define PEER_IN_CAPSULE 4096

struct peer {
    /* Set between peer_setup() and peer_open(). */
    struct endpoint endpoint;
    uint64_t silence_limit;
    struct pdu_greeting greeting;
    struct secret tls_key;
    struct tls_credentials tls; /* the host's */
    struct psk target_psk;

    struct runtime *runtime;
    struct loop *loop;
    struct transport *transport;
    struct queue *queue;
    int listener;
    int fd;
    SSL *ssl; /* once accepted, with a key */
    unsigned accepted;
    bool connected;
    bool stopped;
    unsigned completions;
    struct cause failure;
};

extern struct peer peer;
/* Makes peer_setup() give both ends a key. */
extern bool peer_uses_tls;

int peer_setup(void **state);
int peer_teardown(void **state);

void peer_run_for(uint64_t time);
/* Runs the loop once more, and fails the test if it has taken absurdly long. */
void peer_turn(void);
void peer_open(void);
/* In place of any earlier connection. */
void peer_accept(void);
/* The target's side of TLS on that connection. Returns whether it took the key. */
bool peer_shake_hands(void);
/* Accepts, until a form of the key fits if there is one, and answers the host's greeting. */
void peer_greet(void);
/* All of the above, and starts the queue. */
void peer_connect(void);
void peer_stop(void);
void peer_expect_failure(const char *words);

void peer_submit_prepared(struct command *command);
void peer_submit(struct command *command, enum data_direction direction, void *data,
                 uint32_t length);
void peer_read(void *bytes, size_t size);
void peer_write(const void *bytes, size_t size);
/* Past TLS, if there is any. */
void peer_write_raw(const void *bytes, size_t size);
/* Closes the queue, and opens another on the same transport. */
void peer_reopen(void);
/* Reads one of the host's PDUs, checking its framing and digests. Returns the data's size. */
uint32_t peer_read_pdu(uint8_t header[72], void *data);
/* These build a PDU at `out` and return its size. */
size_t peer_response(uint8_t *out, uint16_t cid, uint16_t status);
size_t peer_r2t(uint8_t *out, uint16_t cid, uint32_t offset, uint32_t length);
size_t peer_data(uint8_t *out, uint16_t cid, uint8_t flags, const uint8_t *data, uint32_t offset,
                 uint32_t length);
