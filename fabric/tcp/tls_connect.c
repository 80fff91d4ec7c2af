/*
 * TLS on a new socket, up to the greeting. A handshake can offer only one form of the key, so an
 * admin queue connects once for each until the target takes one. Its I/O queues then use that.
 */
#include <errno.h>
#include <poll.h>
#include <string.h>

#include "fabric/tcp/connection.h"

static uint8_t *hint_for(struct tcp_connection *connection)
{
    const struct queue_params *params = &connection->queue->params;
    const char *names[] = {params->endpoint->traddr, params->endpoint->trsvcid,
                           params->tls.subsystem};
    uint32_t hash = 0;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        hash ^= pdu_digest(names[i], (uint32_t)strlen(names[i]));
    return &container_of(params->transport, struct tcp_transport, transport)
                ->psk_hints[hash % TCP_PSK_HINTS];
}

void tcp_tls_choose_form(struct tcp_connection *connection)
{
    const struct queue *admin = connection->queue->params.admin;

    connection->form =
        admin ? ((const struct tcp_connection *)admin->connection)->form : *hint_for(connection);
}

static bool next_form(struct tcp_connection *connection)
{
    connection->form = (connection->form + 1) % PSK_FORMS;
    return ++connection->forms_refused < PSK_FORMS;
}

/* Without an alert, nothing tells a wrong key from a port that has no TLS. */
static const char *other_causes(const struct secret *key)
{
    if (key->length == PSK_MAX)
        return ", and check that the port has TLS and, on Linux, that tlshd runs and knows SHA-384";
    return ", and check that the port has TLS and, on Linux, that tlshd runs";
}

static void explain_refusal(const struct tcp_connection *connection, const char *how,
                            struct cause *cause)
{
    const struct tls_credentials *credentials = &connection->queue->params.tls;

    cause_set(cause, -EKEYREJECTED,
              "the target rejects the TLS key (%s); compare `tls-key-file` with its key for host "
              "%s and subsystem %s%s",
              how ? how : "it hung up", credentials->host_nqn, credentials->subsystem,
              how ? "" : other_causes(credentials->key));
}

void tcp_tls_refused(struct tcp_connection *connection, const char *how)
{
    struct cause cause;

    if (connection->queue->params.admin) {
        cause_set(&cause, -ECONNRESET,
                  "the target took the TLS key for the admin connection but not for an I/O "
                  "connection (%s); see its log",
                  how ? how : "it hung up");
    } else if (!next_form(connection)) {
        explain_refusal(connection, how, &cause);
    } else {
        tcp_abort(connection);
        tls_free(connection->tls);
        connection->tls = NULL;
        connection->shaking_hands = false;
        tcp_connect(connection, &connection->route);
        return;
    }
    tcp_report(connection, &cause);
}

/* A socket that has sent so little has room for all of it. */
static bool send_output(struct tcp_connection *connection)
{
    struct iovec output = tls_output(connection->tls);
    ssize_t size;

    if (output.iov_len == 0)
        return true;
    size = send(connection->watch.fd, output.iov_base, output.iov_len, MSG_NOSIGNAL);
    if (size != (ssize_t)output.iov_len) {
        tcp_fail(connection, size < 0 ? -errno : -ENOBUFS);
        return false;
    }
    tls_output_sent(connection->tls, output.iov_len);
    return true;
}

/* Never more than TLS will take, so that no byte is left behind when the owner loop takes over. */
static bool receive_input(struct tcp_connection *connection)
{
    size_t size = tcp_receive_some(connection, connection->staging,
                                   min_u64(tls_wanted(connection->tls), TCP_STAGING_SIZE));

    if (size > 0)
        tls_feed(connection->tls, connection->staging, size);
    return size > 0;
}

static void receive_greeting(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    struct cause cause;
    ssize_t size;

    (void)events;
    if (!receive_input(connection))
        return;
    do
        size = tls_read(connection->tls, (char *)&connection->greeting + connection->greeting_size,
                        sizeof(connection->greeting) - connection->greeting_size, &cause);
    while (size > 0 && tcp_take_greeting(connection, (size_t)size));
    if (size == 0)
        tcp_fail(connection, 0);
    else if (size < 0 && size != -EAGAIN)
        tcp_report(connection, &cause);
}

static void send_greeting(struct tcp_connection *connection)
{
    struct pdu_greeting greeting;
    struct cause cause;

    connection->shaking_hands = false;
    *hint_for(connection) = (uint8_t)connection->form;
    pdu_build_greeting(&connection->reader.format, &greeting);
    if (tls_write(connection->tls, &(struct iovec){&greeting, sizeof(greeting)}, 1, &cause) < 0) {
        tcp_report(connection, &cause);
    } else if (send_output(connection)) {
        /* With nothing to read yet, this only finds out how much to ask the socket for. */
        (void)tls_read(connection->tls, &connection->greeting, 1, &cause);
        connection->watch.ready = receive_greeting;
    }
}

static void shake_hands(struct tcp_connection *connection)
{
    struct cause cause;
    int error = tls_handshake(connection->tls, &cause);

    if (error == -EKEYREJECTED) {
        tcp_tls_refused(connection, cause.text);
    } else if (error == -EPROTONOSUPPORT) {
        cause_set(&cause, -EKEYREJECTED,
                  "this port has no TLS (%s), and a volume with `tls-key-file` uses nothing else; "
                  "turn TLS on at the target, or correct trsvcid",
                  cause.text);
        tcp_report(connection, &cause);
    } else if (send_output(connection)) {
        if (!error)
            send_greeting(connection);
        else
            tcp_watch(connection, POLLIN);
    }
}

static void handshake_ready(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);

    (void)events;
    if (receive_input(connection))
        shake_hands(connection);
}

static int create_tls(struct tcp_connection *connection, struct cause *cause)
{
    const struct tls_credentials *credentials = &connection->queue->params.tls;
    struct psk psk;
    int error = psk_derive(credentials, connection->form, &psk);

    if (error)
        cause_set(cause, error, "OpenSSL cannot derive the TLS key; check openssl.cnf");
    else
        error = tls_create(&psk, &connection->tls, cause);
    explicit_bzero(&psk, sizeof(psk));
    return error;
}

void tcp_tls_start(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    struct queue *queue = connection->queue;
    struct cause cause;
    int error = 0;
    socklen_t size = sizeof(error);

    (void)events;
    if (getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &size))
        error = errno;
    connection->shaking_hands = true;
    if (error) {
        tcp_fail(connection, -error);
        return;
    }
    tcp_note_source(connection);
    queue->tls_began = loop_now(queue->params.control);
    error = create_tls(connection, &cause);
    if (error == -ENAMETOOLONG) {
        tcp_tls_refused(connection, NULL); /* no target can have this form */
    } else if (error) {
        tcp_report(connection, &cause);
    } else {
        watch->ready = handshake_ready;
        shake_hands(connection);
    }
}
