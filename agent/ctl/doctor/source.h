/* Everything that the doctor asks of the machine and the network; tests supply their own. */
#pragma once

#include <sys/types.h>

#include "agent/ctl/doctor/echo.h"
#include "agent/ctl/doctor/visit.h"
#include "agent/monitor/nic/nic.h"

/* All block, up to a deadline, and change nothing. */
struct doctor_source {
    const struct nic_source *nic; /* also has the root of sysfs */
    const char *procfs;
    const char *nvme_dir;

    int (*check_io_uring)(struct cause *cause);
    /* As driver_check(). */
    int (*check_ublk)(struct cause *cause);
    int (*ublk_features)(uint64_t *ret_features);
    /* The SIOCETHTOOL ioctl. */
    int (*ethtool)(const char *netdev, void *request);
    /* Sends one rtnetlink request, and returns the size of the answer. */
    ssize_t (*netlink)(const void *request, size_t request_size, void *reply, size_t reply_size);
    /* In bytes. */
    int (*rdma_mtu)(const char *device, unsigned port, unsigned *ret_active, unsigned *ret_most);

    void (*echo)(const union address *local, const char *traddr, unsigned mtu,
                 struct echo_facts *ret_facts);
    void (*probe)(const struct probe_target *target, struct probe_facts *ret_facts);
    void (*discover)(const struct probe_target *target, struct discovery_facts *ret_facts);

    uint64_t (*now)(void);
    void (*sleep)(uint64_t time);
};

extern const struct doctor_source doctor_this_host;
