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

struct monitor;

struct monitor_events {
    /* It is down, has no carrier or is gone. This may be said more than once. */
    void (*link_lost)(void *context, unsigned interface);
    void (*address_lost)(void *context, unsigned interface, const union address *address);
    /* A link, an address, a route or an RDMA device has appeared. */
    void (*network_gained)(void *context);
    /* A block device has appeared or changed. */
    void (*disk_gained)(void *context);
};

int monitor_start(struct loop *loop, const struct monitor_events *events, void *context,
                  struct monitor **ret_monitor, struct cause *cause);
void monitor_free(struct monitor *monitor);

/* Reports what one rtnetlink datagram says. */
void monitor_read_datagram(const void *data, size_t size, const struct monitor_events *events,
                           void *context);
