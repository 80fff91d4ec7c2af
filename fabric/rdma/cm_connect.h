/*
 * The connection manager's steps from a route to an established queue pair. librdmacm opens
 * devices and modifies queue pairs even while it fetches an event, so these run on helper threads.
 */
#pragma once

#include "fabric/nvme/resolve.h"
#include "fabric/rdma/interrupt.h"
#include "fabric/rdma/pair.h"

enum cm_connect_state {
    CM_CONNECT_NEW,
    CM_CONNECT_AWAITING_ADDRESS,
    CM_CONNECT_HAS_DEVICE, /* the caller joins the device before the next step */
    CM_CONNECT_AWAITING_ROUTE,
    CM_CONNECT_AWAITING_ACCEPT,
    CM_CONNECT_ESTABLISHED,
};

struct cm_connect {
    struct ip_route route;
    int tos;
    uint16_t cntlid;
    uint64_t silence_limit;

    enum cm_connect_state state;
    struct rdma_event_channel *channel; /* readable when an AWAITING state can take a step */
    struct rdma_cm_id *id;
    struct interruptible connecting; /* from any thread */
    struct pair pair;
    uint16_t accepted_depth;
};

/* Once established this is fast, and returns 0 only if there was no event, for any ends it. */
int cm_connect_step(struct cm_connect *cm_connect, struct device_user *user, struct cause *cause);
/* Ends the connection and lets go of the queue's memory regions. Fails as pair_abort() does. */
int cm_connect_hang_up(struct cm_connect *cm_connect, struct device *device, uint64_t timeout);
/* Frees the rest, which may take as long as pair_destroy(). */
void cm_connect_destroy(struct cm_connect *cm_connect);
