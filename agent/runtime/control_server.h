/*
 * The control socket: one request and one answer a connection, for root and the daemon's own user.
 * Clients, request size and the time that a client may dawdle are all bounded. Control loop.
 */
#pragma once

#include "agent/runtime/call.h"
#include "fabric/base/cause.h"
#include "fabric/base/loop.h"

#define CONTROL_CLIENTS_MAX 64
#define CONTROL_REQUEST_MAX (16 * KIB)
/* For sending the request, and again for taking the answer. A handler may take any time. */
#define CONTROL_CLIENT_TIMEOUT (5 * SEC)

struct control_server;

typedef void control_dispatch_fn(void *context, struct call *call);

/* Replaces whatever is at `path`, so the caller must know that no other daemon listens there. */
int control_listen(struct loop *loop, const char *path, control_dispatch_fn *dispatch,
                   void *context, struct control_server **ret_server, struct cause *cause);
/* Drops every client and removes the socket. Unanswered calls stay valid. Takes NULL. */
void control_close(struct control_server *server);
