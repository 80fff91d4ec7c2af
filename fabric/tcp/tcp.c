#include "fabric/tcp/tcp.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "fabric/base/pages.h"
#include "fabric/tcp/connection.h"

static void route_found(struct lookup *lookup, const struct ip_route *route,
                        const struct cause *cause)
{
    struct tcp_connection *connection = container_of(lookup, struct tcp_connection, lookup);

    if (route)
        tcp_connect(connection, route);
    else
        queue_fail(connection->queue, cause->error, "%s", cause->text);
}

static void socket_ready(struct watch *watch, unsigned events)
{
    struct tcp_connection *connection = container_of(watch, struct tcp_connection, watch);

    if (events & ~(unsigned)POLLOUT)
        tcp_receive(connection);
    if (events & POLLOUT)
        tcp_flush(&connection->flush);
    if (queue_has_failed(connection->queue))
        tcp_watch(connection, 0);
}

static int tcp_open(struct queue *queue, struct cause *cause)
{
    struct tcp_transport *tcp =
        container_of(queue->params.transport, struct tcp_transport, transport);
    struct tcp_connection *connection =
        calloc(1, sizeof(*connection) + queue->params.depth * sizeof(struct tcp_request));
    uint8_t *staging = connection ? pages_allocate(TCP_STAGING_SIZE) : NULL;

    if (!staging) {
        free(connection);
        return cause_set(cause, -ENOMEM, "out of memory for a TCP connection");
    }
    connection->staging = staging;
    queue->connection = connection;
    connection->queue = queue;
    connection->watch.fd = -1;
    list_init(&connection->sending);
    task_init(&connection->flush, tcp_flush);
    lookup_init(&connection->lookup, route_found);
    if (queue->params.tls.key)
        tcp_tls_choose_form(connection);
    if (queue->params.admin) {
        const struct tcp_connection *admin = queue->params.admin->connection;

        tcp_connect(connection, &admin->route);
    } else {
        lookup_start(&tcp->resolver, &connection->lookup, queue->params.endpoint);
    }
    return 0;
}

static void tcp_start(struct queue *queue)
{
    struct tcp_connection *connection = queue->connection;

    silence_init(&connection->silence, queue, connection->watch.fd);
    connection->watch = (struct watch){
        .fd = connection->watch.fd,
        .ready = socket_ready,
        .received = tcp_received,
        .read_ahead = TCP_STAGING_SIZE,
    };
    tcp_watch(connection, POLLIN);
}

/*
 * The kernel and TLS copy, and a loop reads ahead into its own memory, so no buffer is still in
 * use. Records that were not sent die here, like the socket's bytes: there is no close_notify.
 */
static void tcp_stop(struct queue *queue)
{
    struct tcp_connection *connection = queue->connection;

    loop_cancel(queue->params.owner, &connection->flush);
    silence_stop(&connection->silence);
    tcp_abort(connection);
    queue_quiesced(queue);
}

static void tcp_close(struct queue *queue, struct task *closed)
{
    struct tcp_connection *connection = queue->connection;

    lookup_cancel(&connection->lookup);
    tcp_abort(connection);
    tls_free(connection->tls);
    pages_free(connection->staging, TCP_STAGING_SIZE);
    free(connection);
    loop_post(queue->params.control, closed);
}

int tcp_transport_create(struct loop *control, struct transport **ret_transport)
{
    static const struct transport_ops ops = {
        .open = tcp_open,
        .start = tcp_start,
        .send = tcp_send,
        .stop = tcp_stop,
        .close = tcp_close,
        .has_tls = true,
    };
    struct tcp_transport *tcp = calloc(1, sizeof(*tcp));

    if (!tcp)
        return -ENOMEM;
    tcp->transport.ops = &ops;
    resolver_init(&tcp->resolver, control);
    *ret_transport = &tcp->transport;
    return 0;
}

void tcp_transport_free(struct transport *transport)
{
    struct tcp_transport *tcp;

    if (!transport)
        return;
    tcp = container_of(transport, struct tcp_transport, transport);
    resolver_done(&tcp->resolver);
    free(tcp);
}
