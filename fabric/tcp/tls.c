#include "fabric/tcp/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "policy/units.h"

#define RECORD_MAX ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
#define RECORDS_PER_WRITE 4
/* For a record's header and tag, and for a KeyUpdate or an alert beside it. */
#define RECORD_ROOM (RECORD_MAX + 512)
/* TLS 1.3 and NVMe/TCP demand these. A peer that chose a larger one could stall the control loop.
 */
#define GROUPS "P-256:P-384:ffdhe3072"

struct tls {
    SSL *ssl;
    SSL_SESSION *key;
    char identity[PSK_IDENTITY_SIZE];

    const uint8_t *input;
    size_t input_size;
    size_t wanted;
    uint8_t start[2]; /* of what the peer has sent */
    size_t start_size;

    size_t output_start;
    size_t output_end;
    uint8_t output[RECORDS_PER_WRITE * RECORD_ROOM];
    uint8_t gathered[RECORD_MAX];
};

static SSL_CTX *context;
static BIO_METHOD *buffers;
static struct cause unprepared;

/* Also empties the thread's queue of errors. */
static const char *take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    ERR_clear_error();
    return reason ? reason : "no reason given";
}

static int give_input(BIO *bio, char *place, size_t size, size_t *ret_size)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    *ret_size = min_u64(size, tls->input_size);
    if (*ret_size == 0) {
        tls->wanted = size;
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(place, tls->input, *ret_size);
    tls->input += *ret_size;
    tls->input_size -= *ret_size;
    return 1;
}

static int take_output(BIO *bio, const char *bytes, size_t size, size_t *ret_size)
{
    struct tls *tls = BIO_get_data(bio);

    BIO_clear_retry_flags(bio);
    if (size > sizeof(tls->output) - tls->output_end)
        return 0;
    memcpy(tls->output + tls->output_end, bytes, size);
    tls->output_end += size;
    *ret_size = size;
    return 1;
}

static long control_buffers(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const unsigned char **ret_identity,
                     size_t *ret_size, SSL_SESSION **ret_key)
{
    struct tls *tls = SSL_get_app_data(ssl);

    (void)hash; /* only the key's own cipher suite is offered */
    *ret_identity = (const unsigned char *)tls->identity;
    *ret_size = strlen(tls->identity);
    *ret_key = tls->key;
    return SSL_SESSION_up_ref(tls->key);
}

/* A server may pass over the key and show a certificate instead, which anyone can make. */
static int refuse_certificate(X509_STORE_CTX *store, void *argument)
{
    (void)argument;
    X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
    return 0;
}

static void prepare_once(void)
{
    context = SSL_CTX_new(TLS_client_method());
    buffers = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "nvpath");
    if (!context || !buffers || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set1_groups_list(context, GROUPS) || !BIO_meth_set_read_ex(buffers, give_input) ||
        !BIO_meth_set_write_ex(buffers, take_output) ||
        !BIO_meth_set_ctrl(buffers, control_buffers)) {
        cause_set(&unprepared, -ENOTSUP, "OpenSSL cannot set up TLS 1.3 (%s); check openssl.cnf",
                  take_reason());
        return;
    }
    /* Whatever openssl.cnf says: a key that leaks must not unlock recorded traffic. */
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX);
    SSL_CTX_set_block_padding(context, 0);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(context, refuse_certificate, NULL);
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
}

int tls_prepare(struct cause *cause)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, prepare_once);
    if (unprepared.error)
        *cause = unprepared;
    return unprepared.error;
}

static bool set_key(struct tls *tls, const struct psk *psk)
{
    const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    const uint8_t aes_256_gcm_sha384[] = {0x13, 0x02};
    const SSL_CIPHER *suite =
        SSL_CIPHER_find(tls->ssl, psk->length == PSK_MAX ? aes_256_gcm_sha384 : aes_128_gcm_sha256);

    memcpy(tls->identity, psk->identity, sizeof(tls->identity));
    tls->key = SSL_SESSION_new();
    return suite && tls->key && SSL_set_ciphersuites(tls->ssl, SSL_CIPHER_get_name(suite)) &&
           SSL_SESSION_set_cipher(tls->key, suite) &&
           SSL_SESSION_set_protocol_version(tls->key, TLS1_3_VERSION) &&
           SSL_SESSION_set1_master_key(tls->key, psk->key, psk->length);
}

int tls_create(const struct psk *psk, struct tls **ret_tls, struct cause *cause)
{
    struct tls *tls;
    BIO *bio = NULL;

    if (tls_prepare(cause) < 0)
        return cause->error;
    tls = calloc(1, sizeof(*tls));
    if (!tls)
        return cause_set(cause, -ENOMEM, "out of memory for TLS");
    tls->ssl = SSL_new(context);
    if (tls->ssl && SSL_set_app_data(tls->ssl, tls) && set_key(tls, psk))
        bio = BIO_new(buffers);
    if (!bio) {
        tls_free(tls);
        return cause_set(cause, -ENOMEM, "OpenSSL cannot start a connection (%s)", take_reason());
    }
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(tls->ssl, bio, bio);
    SSL_set_connect_state(tls->ssl);
    *ret_tls = tls;
    return 0;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    SSL_SESSION_free(tls->key);
    free(tls);
}

void tls_feed(struct tls *tls, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size && tls->start_size < sizeof(tls->start); i++)
        tls->start[tls->start_size++] = bytes[i];
    tls->input = bytes;
    tls->input_size = size;
    ERR_clear_error(); /* SSL_get_error() would take an old one for its own */
}

size_t tls_wanted(const struct tls *tls)
{
    return tls->wanted;
}

bool tls_inside_record(const struct tls *tls)
{
    return SSL_has_pending(tls->ssl) || strcmp(SSL_rstate_string(tls->ssl), "RB") == 0;
}

bool tls_starts_record(const uint8_t start[2])
{
    return (start[0] == SSL3_RT_HANDSHAKE || start[0] == SSL3_RT_ALERT) &&
           start[1] == SSL3_VERSION_MAJOR;
}

int tls_handshake(struct tls *tls, struct cause *cause)
{
    int result;

    if (tls->start_size == sizeof(tls->start) && !tls_starts_record(tls->start))
        return cause_set(cause, -EPROTONOSUPPORT, "it answered in plain text");
    ERR_clear_error();
    result = SSL_do_handshake(tls->ssl);
    if (result == 1)
        return SSL_session_reused(tls->ssl)
                   ? 0
                   : cause_set(cause, -EKEYREJECTED, "it did not use the key");
    if (SSL_get_error(tls->ssl, result) == SSL_ERROR_WANT_READ)
        return -EAGAIN;
    return cause_set(cause, -EKEYREJECTED, "%s", take_reason());
}

ssize_t tls_read(struct tls *tls, void *place, size_t size, struct cause *cause)
{
    size_t got;

    if (SSL_read_ex(tls->ssl, place, size, &got))
        return (ssize_t)got;
    switch (SSL_get_error(tls->ssl, 0)) {
    case SSL_ERROR_WANT_READ:
        return -EAGAIN;
    case SSL_ERROR_ZERO_RETURN:
        return 0;
    default:
        return cause_set(cause, -EBADMSG,
                         "TLS failed (%s); see the target's log, and check for anything on the "
                         "link that damages or changes data",
                         take_reason());
    }
}

/* A place in a list of pieces. */
struct cursor {
    const struct iovec *piece;
    const struct iovec *end;
    size_t offset;
};

static struct iovec take_bytes(struct cursor *cursor, size_t most)
{
    struct iovec taken = {(char *)cursor->piece->iov_base + cursor->offset,
                          min_u64(cursor->piece->iov_len - cursor->offset, most)};

    cursor->offset += taken.iov_len;
    if (cursor->offset == cursor->piece->iov_len) {
        cursor->piece++;
        cursor->offset = 0;
    }
    return taken;
}

/* Each record costs both ends a fixed amount, so small pieces share one. */
static struct iovec take_record(struct tls *tls, struct cursor *cursor)
{
    size_t size = 0;

    if (cursor->piece->iov_len - cursor->offset >= RECORD_MAX)
        return take_bytes(cursor, RECORD_MAX);
    while (size < RECORD_MAX && cursor->piece < cursor->end) {
        struct iovec taken = take_bytes(cursor, RECORD_MAX - size);

        memcpy(tls->gathered + size, taken.iov_base, taken.iov_len);
        size += taken.iov_len;
    }
    return (struct iovec){tls->gathered, size};
}

bool tls_can_write(const struct tls *tls)
{
    return !SSL_in_init(tls->ssl);
}

ssize_t tls_write(struct tls *tls, const struct iovec *pieces, size_t count, struct cause *cause)
{
    struct cursor cursor = {pieces, pieces + count, 0};
    size_t total = 0;

    if (tls->output_end > 0 || !tls_can_write(tls))
        return 0;
    for (unsigned i = 0; i < RECORDS_PER_WRITE && cursor.piece < cursor.end; i++) {
        struct iovec record = take_record(tls, &cursor);
        size_t written;

        if (!SSL_write_ex(tls->ssl, record.iov_base, record.iov_len, &written))
            return cause_set(cause, -EIO, "OpenSSL cannot encrypt (%s)", take_reason());
        total += written;
    }
    return (ssize_t)total;
}

struct iovec tls_output(struct tls *tls)
{
    return (struct iovec){tls->output + tls->output_start, tls->output_end - tls->output_start};
}

void tls_output_sent(struct tls *tls, size_t size)
{
    tls->output_start += size;
    if (tls->output_start == tls->output_end)
        tls->output_start = tls->output_end = 0;
}
