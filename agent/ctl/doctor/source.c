#include "agent/ctl/doctor/source.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <libmnl/libmnl.h>
#include <stdlib.h>
#include <string.h>

#include "agent/block/ublk_driver.h"
#include "agent/config/config.h"
#include "agent/runtime/ring.h"
#include "agent/runtime/thread.h"

/* The kernel answers within the call that sends, so there is nothing to wait for. */
static ssize_t ask_netlink(const void *request, size_t request_size, void *reply, size_t reply_size)
{
    struct mnl_socket *netlink = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK);
    ssize_t size;

    if (!netlink)
        return -errno;
    size = mnl_socket_sendto(netlink, request, request_size);
    if (size >= 0)
        size = mnl_socket_recvfrom(netlink, reply, reply_size);
    if (size < 0)
        size = -errno;
    mnl_socket_close(netlink);
    return size;
}

static int query_mtu(struct ibv_device *device, unsigned port, unsigned *ret_active,
                     unsigned *ret_most)
{
    struct ibv_context *context = ibv_open_device(device);
    struct ibv_port_attr attributes;
    int error;

    if (!context)
        return errno ? -errno : -ENODEV;
    error = -abs(ibv_query_port(context, (uint8_t)port, &attributes));
    ibv_close_device(context);
    if (error < 0)
        return error;
    *ret_active = 128U << attributes.active_mtu; /* IBV_MTU_256 is 1 */
    *ret_most = 128U << attributes.max_mtu;
    return 0;
}

static int ask_rdma_mtu(const char *name, unsigned port, unsigned *ret_active, unsigned *ret_most)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    int error = -ENODEV;

    if (!devices)
        return -ENODEV;
    for (size_t i = 0; devices[i]; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), name) == 0)
            error = query_mtu(devices[i], port, ret_active, ret_most);
    }
    ibv_free_device_list(devices);
    return error;
}

const struct doctor_source doctor_this_host = {
    .nic = &nic_this_host,
    .procfs = "/proc",
    .nvme_dir = NVME_CLI_DIR,
    .check_io_uring = ring_check,
    .check_ublk = driver_check,
    .ublk_features = driver_get_features,
    .ethtool = nic_ethtool,
    .netlink = ask_netlink,
    .rdma_mtu = ask_rdma_mtu,
    .echo = echo_measure,
    .probe = visit_path,
    .discover = visit_discovery,
    .now = monotonic_now,
    .sleep = thread_sleep,
};
