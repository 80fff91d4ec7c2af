/*
 * A well set up two-socket server, for tests to spoil: sysfs and procfs in a temporary directory,
 * which is the current one, and mlx5 ports eth0 and eth1 that answer ethtool and DCB.
 */
#pragma once

#include <linux/ethtool.h>

#include "agent/ctl/doctor/source.h"

#define FAKE_NQN "nqn.2025-09.example:disk"

struct fake_machine {
    struct cause io_uring;
    struct cause ublk;
    uint64_t ublk_features;
    const char *driver;
    bool ethtool_refuses;
    bool lro;
    struct ethtool_coalesce coalesce;
    int dcb_error;
    size_t dcb_cut;      /* bytes missing from the answer */
    uint32_t dcb_excess; /* bytes that its header claims on top */
    uint8_t pfc;
    int dscp_26_priority; /* negative for no entry */
    uint8_t trusted;      /* a selector; 0 for no trust table */
    uint64_t pauses;
    uint64_t pauses_per_second;
    unsigned rdma_mtu;
    struct echo_facts echo;
    struct probe_facts probes[2];
    char probed_as[NQN_SIZE];
};

extern struct fake_machine machine;
extern const struct doctor_source fake_source;

int fake_machine_set_up(void **state);
int fake_machine_tear_down(void **state);
/* Writes one line, making the folders on the way. */
void put(const char *path, const char *line);
