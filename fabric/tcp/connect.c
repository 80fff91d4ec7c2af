/* The socket: connecting, the exchange of greetings, and the abort. */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "fabric/tcp/connection.h"

#define NEEDS_KEY "put this host's key in a file, and name that in `tls-key-file`"

void tcp_report(struct tcp_connection *connection, const struct cause *cause)
{
    tcp_watch(connection, 0);
    queue_fail(connection->queue, cause->error, "%s", cause->text);
}

static void explain_hang_up(const struct tcp_connection *connection, int error, struct cause *cause)
{
    if (connection->greeting_size == sizeof(connection->greeting))
        cause_set(cause, -ECONNRESET, "the target %s the connection; its log may say why",
                  error ? "reset" : "closed");
    else if (connection->tls)
        cause_set(cause, -ECONNRESET,
                  "the target took the TLS key but hung up before its greeting; see its log");
    else if (connection->queue->params.endpoint->requires_tls)
        cause_set(cause, -EKEYREJECTED,
                  "this port requires TLS, as its discovery record says; " NEEDS_KEY);
    else /* A target that is going down does the same, so this is retried as soon. */
        cause_set(cause, -ECONNRESET,
                  "the peer hung up before its greeting, as a port that requires TLS does; if "
                  "so, " NEEDS_KEY ", and otherwise check that this is an NVMe/TCP port");
}

void tcp_fail(struct tcp_connection *connection, int error)
{
    bool hung_up = !error || error == -ECONNRESET || error == -EPIPE;
    struct cause cause;

    if (hung_up && connection->shaking_hands) {
        tcp_tls_refused(connection, NULL);
        return;
    }
    if (hung_up)
        explain_hang_up(connection, error, &cause);
    else
        route_explain(&connection->route, error, &cause);
    tcp_report(connection, &cause);
}

void tcp_watch(struct tcp_connection *connection, unsigned events)
{
    const struct queue *queue = connection->queue;
    int error;

    if (connection->watched == events)
        return;
    connection->watched = events;
    error =
        loop_watch(queue->state == QUEUE_CONNECTING ? queue->params.control : queue->params.owner,
                   &connection->watch, events);
    if (error && events)
        tcp_fail(connection, error);
}

void tcp_abort(struct tcp_connection *connection)
{
    const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

    if (connection->watch.fd < 0)
        return;
    tcp_watch(connection, 0);
    /* close() alone would wait for a poll that still holds the socket; this resets it now. */
    (void)connect(connection->watch.fd, &nowhere, sizeof(nowhere));
    close(connection->watch.fd);
    connection->watch.fd = -1;
}

size_t tcp_receive_some(struct tcp_connection *connection, void *place, size_t size)
{
    ssize_t got = recv(connection->watch.fd, place, size, 0);

    if (got > 0)
        return (size_t)got;
    if (got == 0 || (errno != EAGAIN && errno != EINTR))
        tcp_fail(connection, got ? -errno : 0);
    return 0;
}

bool tcp_take_greeting(struct tcp_connection *connection, size_t size)
{
    struct cause cause;
    int error;

    connection->greeting_size += size;
    if (!connection->tls && tls_starts_record((const uint8_t *)&connection->greeting))
        error = cause_set(&cause, -EKEYREJECTED, "this port requires TLS; " NEEDS_KEY);
    else
        error = pdu_parse_greeting(&connection->greeting, connection->greeting_size,
                                   &connection->reader.format, &cause);
    if (!error) {
        tcp_watch(connection, 0);
        queue_connected(connection->queue);
    } else if (error != -EAGAIN) {
        tcp_report(connection, &cause);
    }
    return error == -EAGAIN;
}

static void receive_greeting(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    size_t size =
        tcp_receive_some(connection, (char *)&connection->greeting + connection->greeting_size,
                         sizeof(connection->greeting) - connection->greeting_size);

    (void)events;
    if (size > 0)
        (void)tcp_take_greeting(connection, size);
}

void tcp_note_source(struct tcp_connection *connection)
{
    socklen_t size = sizeof(connection->route.source);

    if (getsockname(connection->watch.fd, &connection->route.source.any, &size) == 0)
        address_set_port(&connection->route.source, 0);
}

static void send_greeting(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    struct pdu_greeting greeting;
    ssize_t size;

    (void)events;
    pdu_build_greeting(&connection->reader.format, &greeting);
    /* This also collects the error of a connect that failed. */
    size = send(watch->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size != sizeof(greeting)) {
        tcp_fail(connection, size < 0 ? -errno : -ENOBUFS);
        return;
    }
    tcp_note_source(connection);
    watch->ready = receive_greeting;
    tcp_watch(connection, POLLIN);
}

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Returns -1 with errno set. */
static int configure(int fd, const struct ip_route *route, int tos)
{
    /* Unsent writes must die with the process, however it ends. */
    const struct linger abortive = {.l_onoff = 1, .l_linger = 0};
    bool v4 = route->target.any.sa_family == AF_INET;

    if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive)) ||
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1))
        return -1;
    if (tos >= 0 && set_option(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS, tos))
        return -1;
    if (route->interface && set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)route->interface))
        return -1;
    if (route->source.any.sa_family == AF_UNSPEC)
        return 0;
    (void)set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1); /* only saves ports */
    return bind(fd, &route->source.any, address_size(&route->source));
}

void tcp_connect(struct tcp_connection *connection, const struct ip_route *route)
{
    const struct endpoint *endpoint = connection->queue->params.endpoint;
    int fd = socket(route->target.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    connection->route = *route;
    connection->reader.format.header_digest = endpoint->header_digest;
    connection->reader.format.data_digest = endpoint->data_digest;
    connection->watch = (struct watch){
        .fd = fd, .ready = connection->queue->params.tls.key ? tcp_tls_start : send_greeting};
    if (fd < 0 || configure(fd, route, endpoint->tos) ||
        (connect(fd, &route->target.any, address_size(&route->target)) && errno != EINPROGRESS))
        tcp_fail(connection, -errno);
    else
        tcp_watch(connection, POLLOUT);
}
