/* The socket: connecting, the exchange of greetings, and the abort. */
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "fabric/tcp/connection.h"

static void report(struct tcp_connection *connection, const struct cause *cause)
{
    tcp_watch(connection, 0);
    queue_fail(connection->queue, cause->error, "%s", cause->text);
}

void tcp_fail(struct tcp_connection *connection, int error)
{
    struct cause cause;

    if (error && error != -ECONNRESET && error != -EPIPE)
        route_explain(&connection->route, error, &cause);
    else if (connection->greeting_size < sizeof(connection->greeting))
        cause_set(&cause, -ECONNRESET,
                  "the peer hung up before its greeting; check that this is an NVMe/TCP port and "
                  "that it does not require TLS");
    else
        cause_set(&cause, -ECONNRESET, "the target %s the connection; its log may say why",
                  error ? "reset" : "closed");
    report(connection, &cause);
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

static void receive_greeting(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    ssize_t size = recv(watch->fd, (char *)&connection->greeting + connection->greeting_size,
                        sizeof(connection->greeting) - connection->greeting_size, 0);
    struct cause cause;
    int error;

    (void)events;
    if (size <= 0) {
        if (size == 0 || (errno != EAGAIN && errno != EINTR))
            tcp_fail(connection, size ? -errno : 0);
        return;
    }
    connection->greeting_size += (size_t)size;
    error = pdu_parse_greeting(&connection->greeting, connection->greeting_size,
                               &connection->reader.format, &cause);
    if (!error) {
        tcp_watch(connection, 0);
        queue_connected(connection->queue);
    } else if (error != -EAGAIN) {
        report(connection, &cause);
    }
}

static void send_greeting(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);
    socklen_t source_size = sizeof(connection->route.source);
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
    if (getsockname(watch->fd, &connection->route.source.any, &source_size) == 0)
        address_set_port(&connection->route.source, 0);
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
    connection->watch = (struct watch){.fd = fd, .ready = send_greeting};
    if (fd < 0 || configure(fd, route, endpoint->tos) ||
        (connect(fd, &route->target.any, address_size(&route->target)) && errno != EINPROGRESS))
        tcp_fail(connection, -errno);
    else
        tcp_watch(connection, POLLOUT);
}
