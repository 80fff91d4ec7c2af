/*
 * News of this host's devices, on the control loop: udev's events, and rtnetlink's for carrier,
 * addresses and routes, which udev does not report. It only brings forward what timers would do,
 * so news may be missed, as when udevd is not running.
 */
#pragma once

#include <stddef.h>

#include "fabric/base/loop.h"
#include "fabric/nvme/address.h"

struct netlink_events {
    /* Without `address`: the link is down, has no carrier or is gone, which may be old news. */
    void (*lost)(void *context, unsigned interface, const union address *address);
    /* A link, an address, a route or an RDMA device has appeared. */
    void (*network_gained)(void *context);
    /* A block device has appeared or changed. */
    void (*disk_gained)(void *context);
};

struct netlink {
    /* Set by the owner; the rest starts zeroed. */
    struct loop *loop;
    const struct netlink_events *events;
    void *context;

    struct mnl_socket *netlink;
    struct watch netlink_watch;
    struct udev *udev;
    struct udev_monitor *devices;
    struct watch devices_watch;
};

int netlink_start(struct netlink *netlink);
/* Also after a start that failed. */
void netlink_stop(struct netlink *netlink);

/* Reports what one rtnetlink datagram says. */
void netlink_read_datagram(const void *data, size_t size, const struct netlink_events *events,
                           void *context);
