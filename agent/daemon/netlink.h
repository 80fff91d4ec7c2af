/*
 * News of this host's devices, on the control loop: udev's events, and rtnetlink's for carrier,
 * addresses and routes, which udev does not report. It only brings forward what timers would do,
 * so news may be missed, as when udevd is not running.
 */
#pragma once

#include <stddef.h>

#include "fabric/base/cause.h"
#include "fabric/base/loop.h"
#include "fabric/nvme/address.h"

struct netlink;

struct netlink_events {
    /* It is down, has no carrier or is gone. This may be said more than once. */
    void (*link_lost)(void *context, unsigned interface);
    void (*address_lost)(void *context, unsigned interface, const union address *address);
    /* A link, an address, a route or an RDMA device has appeared. */
    void (*network_gained)(void *context);
    /* A block device has appeared or changed. */
    void (*disk_gained)(void *context);
};

int netlink_start(struct loop *loop, const struct netlink_events *events, void *context,
                  struct netlink **ret_netlink, struct cause *cause);
void netlink_free(struct netlink *netlink);

/* Reports what one rtnetlink datagram says. */
void netlink_read_datagram(const void *data, size_t size, const struct netlink_events *events,
                           void *context);
