/* Serves GET /metrics, and bounds what clients can cost. Control loop. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>

#include "agent/config/config.h"
#include "fabric/base/loop.h"

#define HTTP_CLIENTS_MAX 16 /* one more closes the oldest, idle ones first */
#define HTTP_REQUEST_MAX 8192

struct http {
    struct loop *control;
    struct event_base *base;
    uint64_t timeout; /* from connecting to the last byte of the answer */
    /* A client waits: call http_answer() later. */
    void (*asked)(struct http *http);

    struct listen_config address;
    struct evhttp *server; /* NULL unless it listens */
    struct evconnlistener *listener;
    struct timer retry;  /* of listening, or of accepting */
    struct link clients; /* oldest first */
    unsigned client_count;
};

/* The members up to `asked` are set, and the rest are zero. It does not listen yet. */
void http_init(struct http *http);
/*
 * Moves to this address, or stops listening; the present address changes nothing. One that cannot
 * be had raises an alert, and is tried again every few seconds.
 */
int http_listen(struct http *http, const struct listen_config *address, struct cause *cause);
void http_close(struct http *http);
/* Answers every client that waits, with an error if `page` is NULL. The caller frees `page`. */
void http_answer(struct http *http, struct evbuffer *page);
