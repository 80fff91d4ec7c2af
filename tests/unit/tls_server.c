#include "tests/unit/tls_server.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

static int find_key(SSL *ssl, const unsigned char *identity, size_t size, SSL_SESSION **ret_key)
{
    const struct psk *psk = SSL_get_app_data(ssl);
    const uint8_t suite[] = {0x13, psk->length == PSK_MAX ? 2 : 1};

    *ret_key = NULL;
    if (size != strlen(psk->identity) || memcmp(identity, psk->identity, size) != 0)
        return 1; /* it goes on without a key, and so needs a certificate */
    *ret_key = SSL_SESSION_new();
    return SSL_SESSION_set1_master_key(*ret_key, psk->key, psk->length) &&
           SSL_SESSION_set_cipher(*ret_key, SSL_CIPHER_find(ssl, suite)) &&
           SSL_SESSION_set_protocol_version(*ret_key, TLS1_3_VERSION);
}

SSL *tls_server_new(const struct psk *psk)
{
    static SSL_CTX *context;
    SSL *ssl;

    if (!context)
        context = SSL_CTX_new(TLS_server_method());
    ssl = SSL_new(context);
    if (!ssl)
        abort();
    SSL_set_app_data(ssl, (void *)psk);
    SSL_set_psk_find_session_callback(ssl, find_key);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_accept_state(ssl);
    return ssl;
}

int tls_server_handshake(SSL *ssl)
{
    int result = SSL_do_handshake(ssl);
    int error = SSL_get_error(ssl, result);

    ERR_clear_error();
    if (result == 1)
        return 0;
    return error == SSL_ERROR_WANT_READ ? -EAGAIN : -EKEYREJECTED;
}

void tls_server_feed(SSL *ssl, const void *bytes, size_t size)
{
    BIO_write(SSL_get_rbio(ssl), bytes, (int)size);
}

size_t tls_server_drain(SSL *ssl, void *bytes, size_t room)
{
    int size = BIO_read(SSL_get_wbio(ssl), bytes, (int)room);

    return size > 0 ? (size_t)size : 0;
}
