/*
 * evhttp 2.1 neither counts connections nor gives them a deadline: its timeout starts again with
 * every byte. So it is given each connection's stream from here, and a reference keeps the socket
 * open for as long as that counts as a client.
 */
#include "agent/monitor/metrics/http.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "agent/runtime/thread.h"
#include "fabric/base/list.h"
#include "policy/units.h"

#define BACKLOG 128
#define ACCEPT_RETRY_SECONDS 5

struct client {
    struct link link;
    struct http *http;
    struct bufferevent *stream;
    struct event *deadline;
    struct evhttp_connection *connection; /* once it has made a request */
    struct evhttp_request *request;       /* while it waits for the page */
};

struct http {
    struct http_params params;
    struct evhttp *server;
    struct evconnlistener *listener;
    struct link clients; /* oldest first */
    unsigned client_count;
    struct event *accept_again;
};

static void free_client(struct client *client)
{
    client->http->client_count--;
    list_remove(&client->link);
    event_free(client->deadline);
    bufferevent_decref(client->stream);
    free(client);
}

static void on_closed(struct evhttp_connection *connection, void *context)
{
    struct client *client = context;

    (void)connection;
    /* evhttp leaves an unanswered request to its user when the connection fails. */
    if (client->request && !evhttp_request_get_connection(client->request))
        evhttp_request_free(client->request);
    free_client(client);
}

static void drop_client(struct client *client)
{
    if (client->connection) {
        evhttp_connection_free(client->connection);
    } else {
        /* evhttp then finds the stream at its end, unless it has let go already. */
        shutdown(bufferevent_getfd(client->stream), SHUT_RDWR);
        free_client(client);
    }
}

static void on_deadline(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    drop_client(context);
}

/* Has not asked, and is not read from: it has left or was refused. */
static bool is_spent(const struct client *client)
{
    return !client->connection && !(bufferevent_get_enabled(client->stream) & EV_READ);
}

static void make_room(struct http *http)
{
    struct client *victim = container_of(http->clients.next, struct client, link);

    list_each (struct client, client, &http->clients)
        if (is_spent(client) || (victim->connection && !client->connection))
            victim = client;
    drop_client(victim);
}

static void on_accept_again(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    evconnlistener_enable(context);
}

/* On NULL, evhttp makes a stream of its own, and that client gets no page. */
static struct bufferevent *on_accepted(struct event_base *base, void *context)
{
    struct http *http = context;
    const struct timeval timeout = timeval_of(http->params.timeout);
    struct client *client = calloc(1, sizeof(*client));

    /* One connection a turn, so that a flood of them cannot keep the loop to itself. */
    evconnlistener_disable(http->listener);
    event_active(http->accept_again, EV_TIMEOUT, 0);
    if (!client)
        return NULL;
    client->deadline = evtimer_new(base, on_deadline, client);
    /* Else evhttp closes the socket while it is watched, and another thread may get its number. */
    if (client->deadline)
        client->stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!client->stream) {
        if (client->deadline)
            event_free(client->deadline);
        free(client);
        return NULL;
    }
    if (http->client_count == HTTP_CLIENTS_MAX)
        make_room(http);
    client->http = http;
    list_append(&http->clients, &client->link);
    http->client_count++;
    evtimer_add(client->deadline, &timeout);
    bufferevent_incref(client->stream);
    bufferevent_setwatermark(client->stream, EV_READ, 0, 2 * HTTP_REQUEST_MAX);
    return client->stream;
}

/* Without a free descriptor the socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *context)
{
    (void)context;
    evconnlistener_disable(listener);
}

/* Only with a request does evhttp hand out the connection. NULL if the client was dropped. */
static struct client *client_of(struct http *http, struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);

    list_each (struct client, client, &http->clients) {
        if (client->stream == evhttp_connection_get_bufferevent(connection)) {
            client->connection = connection;
            evhttp_connection_set_closecb(connection, on_closed, client);
            return client;
        }
    }
    return NULL;
}

static void on_metrics(struct evhttp_request *request, void *context)
{
    struct http *http = context;
    struct client *client = client_of(http, request);

    if (!client) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    client->request = request;
    http->params.asked(http->params.context);
}

static void on_other(struct evhttp_request *request, void *context)
{
    (void)client_of(context, request);
    evhttp_send_error(request, HTTP_NOTFOUND, "Not Found: try /metrics");
}

static void answer(struct evhttp_request *request, struct evbuffer *page)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    /* By reference, so that clients share one page. */
    if (!page || evbuffer_add_buffer_reference(evhttp_request_get_output_buffer(request), page)) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, NULL);
        return;
    }
    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(headers, "Connection", "close");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

void http_answer(struct http *http, struct evbuffer *page)
{
    list_each_safe (struct client, client, &http->clients) {
        struct evhttp_request *request = client->request;

        client->request = NULL;
        if (request)
            answer(request, page);
    }
}

static int start_server(struct http *http)
{
    static const struct timeval retry = {ACCEPT_RETRY_SECONDS, 0};
    struct event_base *base = http->params.base;

    http->server = evhttp_new(base);
    http->accept_again = event_new(base, -1, EV_PERSIST, on_accept_again, http->listener);
    if (!http->server || !http->accept_again ||
        evhttp_set_cb(http->server, "/metrics", on_metrics, http) < 0 ||
        event_add(http->accept_again, &retry) < 0 ||
        !evhttp_bind_listener(http->server, http->listener)) {
        evconnlistener_free(http->listener);
        return -ENOMEM;
    }
    evconnlistener_set_error_cb(http->listener, on_accept_failed);
    evhttp_set_bevcb(http->server, on_accepted, http);
    evhttp_set_gencb(http->server, on_other, http);
    evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET);
    evhttp_set_max_headers_size(http->server, HTTP_REQUEST_MAX);
    evhttp_set_max_body_size(http->server, 0);
    return 0;
}

int http_open(const struct http_params *params, const struct sockaddr *address, socklen_t length,
              struct http **ret_http)
{
    struct http *http = calloc(1, sizeof(*http));
    int error;

    if (!http)
        return -ENOMEM;
    http->params = *params;
    list_init(&http->clients);
    http->listener = evconnlistener_new_bind(
        params->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        BACKLOG, address, (int)length);
    error = http->listener ? start_server(http) : errno ? -errno : -ENOMEM;
    if (error < 0) {
        http_close(http);
        return error;
    }
    *ret_http = http;
    return 0;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    if (http->server)
        evhttp_free(http->server);
    list_each_safe (struct client, client, &http->clients)
        free_client(client);
    if (http->accept_again)
        event_free(http->accept_again);
    free(http);
}
