/*
 * The connection manager's steps from a route to an established queue pair. librdmacm opens
 * devices and modifies queue pairs even while it fetches an event, so these run on helper threads.
 */
#pragma once

#include "fabric/nvme/resolve.h"
#include "fabric/rdma/pair.h"

enum dial_state {
    DIAL_NEW,
    DIAL_AWAITING_ADDRESS,
    DIAL_HAS_DEVICE, /* the caller joins the device before the next step */
    DIAL_AWAITING_ROUTE,
    DIAL_AWAITING_ACCEPT,
    DIAL_ESTABLISHED,
};

struct dial {
    struct ip_route route;
    int tos;
    uint16_t cntlid;
    uint64_t silence_limit;

    enum dial_state state;
    struct rdma_event_channel *channel; /* readable when an AWAITING state can take a step */
    struct rdma_cm_id *id;
    struct pair pair;
    uint16_t accepted_depth;
};

int dial_step(struct dial *dial, struct device_user *user, struct cause *cause);
/* Ends the connection and lets go of the queue's memory regions. */
void dial_hang_up(struct dial *dial, struct device *device);
/* Frees the rest, which may take as long as pair_destroy(). */
void dial_destroy(struct dial *dial);
/* Fast, once established: returns 0 if the channel had no event, for any event ends a connection.
 */
int dial_check(struct dial *dial, struct cause *cause);
