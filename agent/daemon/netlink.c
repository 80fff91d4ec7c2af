#include "agent/daemon/netlink.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <libudev.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* For one turn of the loop, so that a flood delays no keep-alive. */
#define BATCH 32
#define DATAGRAM_MAX (32 * KIB)

struct monitor {
    struct loop *loop;
    const struct monitor_events *events;
    void *context;
    struct mnl_socket *netlink;
    struct watch netlink_watch;
    struct udev *udev;
    struct udev_monitor *devices;
    struct watch devices_watch;
    _Alignas(struct nlmsghdr) char datagram[DATAGRAM_MAX];
};

static void read_link(const struct nlmsghdr *message, const struct monitor_events *events,
                      void *context)
{
    const struct ifinfomsg *link = mnl_nlmsg_get_payload(message);
    const unsigned working = IFF_UP | IFF_LOWER_UP;

    /* A bridge uses the same messages, in its own family, for ports that join and leave it. */
    if (mnl_nlmsg_get_payload_len(message) < sizeof(*link) || link->ifi_family != AF_UNSPEC)
        return;
    if (message->nlmsg_type == RTM_NEWLINK && (link->ifi_flags & working) == working)
        events->network_gained(context);
    else
        events->link_lost(context, (unsigned)link->ifi_index);
}

/* On a point-to-point link IFA_ADDRESS is the peer's, and IFA_LOCAL is this host's. */
static int find_local_address(const struct nlattr *attribute, void *data)
{
    const struct nlattr **found = data;
    uint16_t type = mnl_attr_get_type(attribute);

    if (type == IFA_LOCAL || (type == IFA_ADDRESS && !*found))
        *found = attribute;
    return MNL_CB_OK;
}

static void read_lost_address(const struct nlmsghdr *message, const struct monitor_events *events,
                              void *context)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *found = NULL;
    union address address = {0};
    size_t size;

    if (mnl_nlmsg_get_payload_len(message) < sizeof(*header))
        return;
    mnl_attr_parse(message, sizeof(*header), find_local_address, (void *)&found);
    size = found ? mnl_attr_get_payload_len(found) : 0;
    if (header->ifa_family == AF_INET && size == sizeof(address.v4.sin_addr))
        memcpy(&address.v4.sin_addr, mnl_attr_get_payload(found), size);
    else if (header->ifa_family == AF_INET6 && size == sizeof(address.v6.sin6_addr))
        memcpy(&address.v6.sin6_addr, mnl_attr_get_payload(found), size);
    else
        return;
    address.any.sa_family = header->ifa_family;
    events->address_lost(context, header->ifa_index, &address);
}

void monitor_read_datagram(const void *data, size_t size, const struct monitor_events *events,
                           void *context)
{
    int left = (int)size;

    /* libmnl 1.0.4 takes a length of 2 GiB or more for a negative one, and lets it pass. */
    for (const struct nlmsghdr *message = data;
         mnl_nlmsg_ok(message, left) && message->nlmsg_len <= size;
         message = mnl_nlmsg_next(message, &left)) {
        if (message->nlmsg_type == RTM_NEWLINK || message->nlmsg_type == RTM_DELLINK)
            read_link(message, events, context);
        else if (message->nlmsg_type == RTM_DELADDR)
            read_lost_address(message, events, context);
        else if (message->nlmsg_type == RTM_NEWADDR || message->nlmsg_type == RTM_NEWROUTE)
            events->network_gained(context);
    }
}

static void on_netlink(struct watch *watch, unsigned ready)
{
    struct monitor *monitor = container_of(watch, struct monitor, netlink_watch);

    (void)ready;
    for (unsigned i = 0; i < BATCH; i++) {
        ssize_t size = mnl_socket_recvfrom(monitor->netlink, monitor->datagram, DATAGRAM_MAX);

        if (size > 0)
            monitor_read_datagram(monitor->datagram, (size_t)size, monitor->events,
                                  monitor->context);
        else if (size < 0 && (errno == ENOBUFS || errno == ENOSPC))
            monitor->events->network_gained(monitor->context); /* the news that was lost may be */
        else
            return;
    }
}

static bool is(const char *text, const char *wanted)
{
    return text && strcmp(text, wanted) == 0;
}

/* udev makes one up whenever a disk is closed after writing, as when a mirror is turned down. */
static bool is_synthetic_change(struct udev_device *device)
{
    return is(udev_device_get_action(device), "change") &&
           udev_device_get_property_value(device, "SYNTH_UUID");
}

/* Removals need nothing from here: rtnetlink, the RDMA stack and failing I/O report them. */
static void on_devices(struct watch *watch, unsigned ready)
{
    struct monitor *monitor = container_of(watch, struct monitor, devices_watch);
    struct udev_device *device;

    (void)ready;
    for (unsigned i = 0; i < BATCH && (device = udev_monitor_receive_device(monitor->devices));
         i++) {
        bool present =
            !is(udev_device_get_action(device), "remove") && !is_synthetic_change(device);

        if (present && is(udev_device_get_subsystem(device), "block"))
            monitor->events->disk_gained(monitor->context);
        else if (present)
            monitor->events->network_gained(monitor->context);
        udev_device_unref(device);
    }
}

static int start_watching(struct monitor *monitor, struct watch *watch, int fd,
                          void (*ready)(struct watch *watch, unsigned events))
{
    *watch = (struct watch){.fd = fd, .ready = ready};
    return loop_watch(monitor->loop, watch, POLLIN);
}

static int open_netlink(struct monitor *monitor)
{
    const unsigned groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                            RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;

    monitor->netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!monitor->netlink || mnl_socket_bind(monitor->netlink, groups, MNL_SOCKET_AUTOPID) < 0)
        return -errno;
    return start_watching(monitor, &monitor->netlink_watch, mnl_socket_get_fd(monitor->netlink),
                          on_netlink);
}

static int open_udev(struct monitor *monitor)
{
    static const char *const subsystems[] = {"net", "infiniband", "infiniband_verbs", "block"};
    int error = 0;

    monitor->udev = udev_new();
    monitor->devices = monitor->udev ? udev_monitor_new_from_netlink(monitor->udev, "udev") : NULL;
    if (!monitor->devices)
        return -errno;
    for (size_t i = 0; i < ARRAY_SIZE(subsystems) && error >= 0; i++)
        error =
            udev_monitor_filter_add_match_subsystem_devtype(monitor->devices, subsystems[i], NULL);
    if (error >= 0)
        error = udev_monitor_enable_receiving(monitor->devices);
    return error < 0 ? error
                     : start_watching(monitor, &monitor->devices_watch,
                                      udev_monitor_get_fd(monitor->devices), on_devices);
}

int monitor_start(struct loop *loop, const struct monitor_events *events, void *context,
                  struct monitor **ret_monitor, struct cause *cause)
{
    struct monitor *monitor = calloc(1, sizeof(*monitor));
    int error = -ENOMEM;

    if (monitor) {
        monitor->loop = loop;
        monitor->events = events;
        monitor->context = context;
        error = open_netlink(monitor);
    }
    if (error == 0)
        error = open_udev(monitor);
    if (error < 0) {
        monitor_free(monitor);
        return cause_set(cause, error,
                         "Cannot listen for link and device events: %s. Let nvpathd use AF_NETLINK "
                         "sockets.",
                         strerror(-error));
    }
    *ret_monitor = monitor;
    return 0;
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    if (monitor->netlink_watch.ready)
        (void)loop_watch(monitor->loop, &monitor->netlink_watch, 0);
    if (monitor->devices_watch.ready)
        (void)loop_watch(monitor->loop, &monitor->devices_watch, 0);
    if (monitor->netlink)
        mnl_socket_close(monitor->netlink);
    udev_monitor_unref(monitor->devices);
    udev_unref(monitor->udev);
    free(monitor);
}
