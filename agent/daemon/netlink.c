#include "agent/daemon/netlink.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <libudev.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <poll.h>
#include <string.h>

/* For one turn of the loop, so that a flood delays no keep-alive. */
#define BATCH 32
#define DATAGRAM_MAX (32 * KIB)

static void read_link(const struct nlmsghdr *message, const struct netlink_events *events,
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
        events->lost(context, (unsigned)link->ifi_index, NULL);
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

static void read_lost_address(const struct nlmsghdr *message, const struct netlink_events *events,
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
    events->lost(context, header->ifa_index, &address);
}

void netlink_read_datagram(const void *data, size_t size, const struct netlink_events *events,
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
    struct netlink *netlink = container_of(watch, struct netlink, netlink_watch);
    _Alignas(struct nlmsghdr) char datagram[DATAGRAM_MAX];

    (void)ready;
    for (unsigned i = 0; i < BATCH; i++) {
        ssize_t size = mnl_socket_recvfrom(netlink->netlink, datagram, DATAGRAM_MAX);

        if (size > 0)
            netlink_read_datagram(datagram, (size_t)size, netlink->events, netlink->context);
        else if (size < 0 && (errno == ENOBUFS || errno == ENOSPC))
            netlink->events->network_gained(netlink->context); /* the news that was lost may be */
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
    struct netlink *netlink = container_of(watch, struct netlink, devices_watch);
    struct udev_device *device;

    (void)ready;
    for (unsigned i = 0; i < BATCH && (device = udev_monitor_receive_device(netlink->devices));
         i++) {
        bool present =
            !is(udev_device_get_action(device), "remove") && !is_synthetic_change(device);

        if (present && is(udev_device_get_subsystem(device), "block"))
            netlink->events->disk_gained(netlink->context);
        else if (present)
            netlink->events->network_gained(netlink->context);
        udev_device_unref(device);
    }
}

static int open_netlink(struct netlink *netlink)
{
    const unsigned groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                            RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;

    netlink->netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (!netlink->netlink || mnl_socket_bind(netlink->netlink, groups, MNL_SOCKET_AUTOPID) < 0)
        return -errno;
    netlink->netlink_watch =
        (struct watch){.fd = mnl_socket_get_fd(netlink->netlink), .ready = on_netlink};
    return loop_watch(netlink->loop, &netlink->netlink_watch, POLLIN);
}

static int open_udev(struct netlink *netlink)
{
    static const char *const subsystems[] = {"net", "infiniband", "infiniband_verbs", "block"};
    int error = 0;

    netlink->udev = udev_new();
    netlink->devices = netlink->udev ? udev_monitor_new_from_netlink(netlink->udev, "udev") : NULL;
    if (!netlink->devices)
        return -errno;
    for (size_t i = 0; i < ARRAY_SIZE(subsystems) && error >= 0; i++)
        error =
            udev_monitor_filter_add_match_subsystem_devtype(netlink->devices, subsystems[i], NULL);
    if (error >= 0)
        error = udev_monitor_enable_receiving(netlink->devices);
    netlink->devices_watch =
        (struct watch){.fd = udev_monitor_get_fd(netlink->devices), .ready = on_devices};
    return error < 0 ? error : loop_watch(netlink->loop, &netlink->devices_watch, POLLIN);
}

int netlink_start(struct netlink *netlink)
{
    int error = open_netlink(netlink);

    return error < 0 ? error : open_udev(netlink);
}

void netlink_stop(struct netlink *netlink)
{
    (void)loop_watch(netlink->loop, &netlink->netlink_watch, 0);
    (void)loop_watch(netlink->loop, &netlink->devices_watch, 0);
    if (netlink->netlink)
        mnl_socket_close(netlink->netlink);
    udev_monitor_unref(netlink->devices);
    udev_unref(netlink->udev);
}
