/*
 * evhttp 2.1 neither counts connections nor gives them a deadline: its timeout starts again with
 * every byte. So each connection is adopted here as it is accepted.
 */
#include "agent/monitor/metrics/http.h"

#include <errno.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "fabric/base/list.h"
#include "policy/units.h"

#define BACKLOG 128
#define ACCEPT_RETRY_SECONDS 5

struct client {
    struct link link;
    struct http *http;
    struct evhttp_connection *connection;
    struct event *deadline;
    bool has_asked;
    struct evhttp_request *request; /* while it waits for the page */
};

struct http {
    struct http_params params;
    struct evhttp *server;
    struct evconnlistener *listener;
    struct link clients; /* oldest first */
    unsigned client_count;
    struct bufferevent *newcomer;
    struct event *adoption;
    struct event *accept_retry;
};

static void on_closed(struct evhttp_connection *connection, void *context)
{
    struct client *client = context;

    (void)connection;
    /* evhttp leaves an unanswered request to its user when the connection fails. */
    if (client->request && !evhttp_request_get_connection(client->request))
        evhttp_request_free(client->request);
    client->http->client_count--;
    list_remove(&client->link);
    event_free(client->deadline);
    free(client);
}

static void on_deadline(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    evhttp_connection_free(((struct client *)context)->connection);
}

static void make_room(struct http *http)
{
    struct link *victim = http->clients.next;

    list_each (at, &http->clients) {
        if (!container_of(at, struct client, link)->has_asked) {
            victim = at;
            break;
        }
    }
    evhttp_connection_free(container_of(victim, struct client, link)->connection);
}

static void add_client(struct http *http, struct evhttp_connection *connection)
{
    const struct timeval timeout = {(time_t)(http->params.timeout / SEC),
                                    (suseconds_t)(http->params.timeout % SEC / USEC)};
    struct client *client = calloc(1, sizeof(*client));

    if (client)
        client->deadline = evtimer_new(http->params.base, on_deadline, client);
    if (!client || !client->deadline) {
        free(client);
        evhttp_connection_free(connection);
        return;
    }
    if (http->client_count == HTTP_CLIENTS_MAX)
        make_room(http);
    client->http = http;
    client->connection = connection;
    list_append(&http->clients, &client->link);
    http->client_count++;
    evhttp_connection_set_closecb(connection, on_closed, client);
    evtimer_add(client->deadline, &timeout);
}

/* By now evhttp has made the connection the argument of the stream's callbacks, or let go. */
static void adopt_newcomer(struct http *http)
{
    struct bufferevent *stream = http->newcomer;
    void *connection = NULL;

    if (!stream)
        return;
    http->newcomer = NULL;
    bufferevent_getcb(stream, NULL, NULL, NULL, &connection);
    bufferevent_decref(stream);
    if (connection)
        add_client(http, connection);
}

static void on_accept_again(evutil_socket_t fd, short events, void *context)
{
    struct http *http = context;

    (void)fd;
    (void)events;
    adopt_newcomer(http);
    evconnlistener_enable(http->listener);
}

static struct bufferevent *on_accepted(struct event_base *base, void *context)
{
    struct http *http = context;

    adopt_newcomer(http);
    /* Else evhttp closes the socket while it is watched, and another thread may get its number. */
    http->newcomer = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!http->newcomer)
        return NULL;
    bufferevent_incref(http->newcomer);
    bufferevent_setwatermark(http->newcomer, EV_READ, 0, 2 * HTTP_REQUEST_MAX);
    /* One connection a turn, so that a flood of them cannot keep the loop to itself. */
    evconnlistener_disable(http->listener);
    event_active(http->adoption, EV_TIMEOUT, 0);
    return http->newcomer;
}

/* Without a free descriptor the socket stays readable, and the loop would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *context)
{
    (void)context;
    evconnlistener_disable(listener);
}

static void refuse(struct evhttp_request *request, int status)
{
    evhttp_send_error(request, status, NULL);
}

static void on_metrics(struct evhttp_request *request, void *context)
{
    struct http *http = context;

    list_each (at, &http->clients) {
        struct client *client = container_of(at, struct client, link);

        if (client->connection == evhttp_request_get_connection(request)) {
            client->has_asked = true;
            client->request = request;
            http->params.asked(http->params.context);
            return;
        }
    }
    refuse(request, HTTP_SERVUNAVAIL);
}

static void on_other(struct evhttp_request *request, void *context)
{
    (void)context;
    evhttp_send_error(request, HTTP_NOTFOUND, "Not Found: try /metrics");
}

static void answer(struct evhttp_request *request, struct evbuffer *page)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);

    /* By reference, so that clients share one page. */
    if (!page || evbuffer_add_buffer_reference(evhttp_request_get_output_buffer(request), page)) {
        refuse(request, HTTP_SERVUNAVAIL);
        return;
    }
    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(headers, "Connection", "close");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

void http_answer(struct http *http, struct evbuffer *page)
{
    list_each_safe (at, &http->clients) {
        struct client *client = container_of(at, struct client, link);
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
    http->adoption = event_new(base, -1, 0, on_accept_again, http);
    http->accept_retry = event_new(base, -1, EV_PERSIST, on_accept_again, http);
    if (!http->server || !http->adoption || !http->accept_retry ||
        evhttp_set_cb(http->server, "/metrics", on_metrics, http) < 0 ||
        event_add(http->accept_retry, &retry) < 0 ||
        !evhttp_bind_listener(http->server, http->listener)) {
        evconnlistener_free(http->listener);
        return -ENOMEM;
    }
    evconnlistener_set_error_cb(http->listener, on_accept_failed);
    evhttp_set_bevcb(http->server, on_accepted, http);
    evhttp_set_gencb(http->server, on_other, NULL);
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
    adopt_newcomer(http);
    if (http->server)
        evhttp_free(http->server);
    if (http->adoption)
        event_free(http->adoption);
    if (http->accept_retry)
        event_free(http->accept_retry);
    free(http);
}
