/* A target's side of TLS, in memory. Like SPDK's, it answers an unknown key with an alert. */
#pragma once

#include <openssl/ssl.h>

#include "fabric/tcp/psk.h"

/* `psk` must outlive the handshake. Free it with SSL_free(). */
SSL *tls_server_new(const struct psk *psk);
/* 0, -EAGAIN or -EKEYREJECTED. */
int tls_server_handshake(SSL *ssl);
void tls_server_feed(SSL *ssl, const void *bytes, size_t size);
/* Takes what it has to send, and returns the size. */
size_t tls_server_drain(SSL *ssl, void *bytes, size_t room);
