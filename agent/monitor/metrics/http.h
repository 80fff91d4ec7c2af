/* Serves GET /metrics, and bounds what clients can cost. Control loop. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <stdint.h>
#include <sys/socket.h>

#define HTTP_CLIENTS_MAX 16 /* one more closes the oldest, idle ones first */
#define HTTP_REQUEST_MAX 8192

struct http;

struct http_params {
    struct event_base *base;
    uint64_t timeout; /* from connecting to the last byte of the answer */
    /* A client waits: call http_answer() later. */
    void (*asked)(void *context);
    void *context;
};

int http_open(const struct http_params *params, const struct sockaddr *address, socklen_t length,
              struct http **ret_http);
/* Takes NULL. */
void http_close(struct http *http);
/* Answers every client that waits, with an error if `page` is NULL. The caller frees `page`. */
void http_answer(struct http *http, struct evbuffer *page);
