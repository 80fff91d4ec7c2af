/*
 * The client's side of TLS 1.3 with a pre-shared key, as bytes in and bytes out. No I/O, so the
 * socket stays the transport's own. It keeps no pointer to plain text beyond a call.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <sys/uio.h>

#include "fabric/base/cause.h"
#include "fabric/tcp/psk.h"

struct tls;

/* Sets OpenSSL up, which reads files the first time. Call it early, where blocking is allowed. */
int tls_prepare(struct cause *cause);

int tls_create(const struct psk *psk, struct tls **ret_tls, struct cause *cause);
/* Accepts NULL. */
void tls_free(struct tls *tls);

/* Lends bytes from the peer, until tls_handshake() or tls_read() has returned -EAGAIN. */
void tls_feed(struct tls *tls, const uint8_t *bytes, size_t size);
/* After -EAGAIN: so many more bytes will all be taken, whatever they hold. */
size_t tls_wanted(const struct tls *tls);
bool tls_inside_record(const struct tls *tls);

/*
 * 0 once the peer has proved that it has the key. -EAGAIN for more bytes, -EPROTONOSUPPORT if the
 * peer does not speak TLS, and otherwise -EKEYREJECTED with a few words in `cause`.
 */
int tls_handshake(struct tls *tls, struct cause *cause);
/* Gives only bytes of whole records that are authentic. 0 if the peer has closed, or -EAGAIN. */
ssize_t tls_read(struct tls *tls, void *place, size_t size, struct cause *cause);
/* Not while one of the peer's own messages, such as a ticket, lacks a record. */
bool tls_can_write(const struct tls *tls);
/* Encrypts the first bytes of `pieces`, and returns how many: none if it cannot, or has output. */
ssize_t tls_write(struct tls *tls, const struct iovec *pieces, size_t count, struct cause *cause);

/* What is to go to the peer. */
struct iovec tls_output(struct tls *tls);
void tls_output_sent(struct tls *tls, size_t size);

/* Whether a stream that starts with these two bytes is TLS. No PDU starts so. */
bool tls_starts_record(const uint8_t start[2]);
