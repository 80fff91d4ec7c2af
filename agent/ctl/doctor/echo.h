/*
 * How large a packet reaches a target: ICMP echoes that may not be fragmented. Reads show only the
 * way back, and the doctor may not write, so this is its one view of the way there.
 */
#pragma once

#include "fabric/nvme/address.h"

/* Sizes are of whole IP packets, like an MTU. */
struct echo_facts {
    int error;        /* no echo could be sent */
    unsigned largest; /* that was answered; 0 for none */
    unsigned lost;    /* the next size tried, never answered; 0 for none */
};

/* Tries the usual sizes up to `mtu`, and that. Takes a second at most, after a name lookup. */
void echo_measure(const union address *local, const char *traddr, unsigned mtu,
                  struct echo_facts *ret_facts);
