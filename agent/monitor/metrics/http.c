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
#include <string.h>

#include "agent/runtime/log.h"

#define BACKLOG 128
#define RETRY (5 * SEC)

struct client {
    struct link link;
    struct http *http;
    struct bufferevent *stream;
    struct timer deadline;
    struct evhttp_connection *connection; /* once it has made a request */
    struct evhttp_request *request;       /* while it waits for the page */
};

static void free_client(struct client *client)
{
    client->http->client_count--;
    list_remove(&client->link);
    timer_stop(&client->deadline);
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

static void on_deadline(struct timer *timer)
{
    drop_client(container_of(timer, struct client, deadline));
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

/* On NULL, evhttp makes a stream of its own, and that client gets no page. */
static struct bufferevent *on_accepted(struct event_base *base, void *context)
{
    struct http *http = context;
    uint64_t now = loop_now(http->control);
    struct client *client = calloc(1, sizeof(*client));

    /* One connection a turn, so that a flood of them cannot keep the loop to itself. */
    evconnlistener_disable(http->listener);
    loop_timer_set(http->control, &http->retry, now);
    if (!client)
        return NULL;
    /* Else evhttp closes the socket while it is watched, and another thread may get its number. */
    client->stream = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!client->stream) {
        free(client);
        return NULL;
    }
    if (http->client_count == HTTP_CLIENTS_MAX)
        make_room(http);
    client->http = http;
    list_append(&http->clients, &client->link);
    http->client_count++;
    timer_init(&client->deadline, on_deadline);
    loop_timer_set(http->control, &client->deadline, now + http->timeout);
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
    http->asked(http);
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
    http->listener = evconnlistener_new_bind(
        http->base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
        BACKLOG, (const struct sockaddr *)&http->address.address, (int)http->address.length);
    if (!http->listener)
        return errno ? -errno : -ENOMEM;
    http->server = evhttp_new(http->base);
    if (!http->server || evhttp_set_cb(http->server, "/metrics", on_metrics, http) < 0 ||
        !evhttp_bind_listener(http->server, http->listener)) {
        evconnlistener_free(http->listener);
        http_close(http);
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

static void on_retry(struct timer *timer)
{
    struct http *http = container_of(timer, struct http, retry);

    if (http->server)
        evconnlistener_enable(http->listener);
    else if (start_server(http) == 0)
        log_event(LOG_EVENT_NOTE, NULL, NULL, "Metrics are now served at http://%s/metrics.",
                  http->address.text);
    loop_timer_set(http->control, timer, loop_now(http->control) + RETRY);
}

void http_init(struct http *http)
{
    list_init(&http->clients);
    timer_init(&http->retry, on_retry);
}

static const char *remedy_for(int error)
{
    if (error == -EADDRINUSE)
        return "Stop the program that has the port ('ss -ltnp' names it)";
    if (error == -EADDRNOTAVAIL)
        return "Give this host that address";
    return error == -EACCES ? "Use a port from 1024 up" : "Remove the cause";
}

int http_listen(struct http *http, const struct listen_config *address, struct cause *cause)
{
    int error;

    if (strcmp(address->text, http->address.text) == 0)
        return 0;
    http_close(http); /* first, as the new address may overlap the old */
    http->address = *address;
    if (!address->length)
        return 0;
    error = start_server(http);
    loop_timer_set(http->control, &http->retry, loop_now(http->control) + RETRY);
    if (error == 0)
        return 0;
    cause_set(cause, error,
              "Cannot serve metrics at %s: %s. I/O is not affected, and nvpathd keeps trying. %s, "
              "or change metrics-listen and run 'nvpathctl reload'.",
              address->text, strerror(-error), remedy_for(error));
    log_event(LOG_EVENT_METRICS_UNAVAILABLE, NULL, NULL, "%s", cause->text);
    return error;
}

void http_close(struct http *http)
{
    if (http->server)
        evhttp_free(http->server);
    http->server = NULL;
    list_each_safe (struct client, client, &http->clients)
        free_client(client);
    timer_stop(&http->retry);
}
