/*
 * Which NIC a path uses, and that NIC's congestion counters. Everything here blocks, changes
 * nothing and sends no packet, except to a name server.
 */
#pragma once

#include <net/if.h>
#include <sched.h>

#include "fabric/nvme/address.h"
#include "fabric/nvme/endpoint.h"

#define RDMA_NAME_SIZE 64
#define NIC_LINKS_MAX 4
#define NIC_COUNTERS_MAX 112
#define NIC_COUNTER_NAME_SIZE 40

typedef void nic_statistic_fn(void *context, const char *name, uint64_t value);

/* Where the facts come from; tests supply their own. */
struct nic_source {
    const char *sysfs;
    /* Calls `each` for what `ethtool -S` would print. */
    int (*statistics)(const char *netdev, nic_statistic_fn *each, void *context);
    /* The local address that reaches the endpoint, and the net device that has that address. */
    int (*route)(const struct endpoint *endpoint, union address *ret_local,
                 char ret_netdev[IF_NAMESIZE], struct cause *cause);
};

extern const struct nic_source nic_this_host;
/* One SIOCETHTOOL request on this host. */
int nic_ethtool(const char *netdev, void *request);

struct nic_location {
    union address local;
    char netdev[IF_NAMESIZE];
    /* The physical devices under a VLAN or a bond, or else `netdev` itself. */
    char links[NIC_LINKS_MAX][IF_NAMESIZE];
    unsigned link_count;
    char device[RDMA_NAME_SIZE]; /* empty for TCP, and if `netdev` has no RDMA port */
    unsigned port;
    cpu_set_t near; /* the CPUs on the NUMA nodes of the links; empty if none is reported */
};

/* Fails only if no net device leads to the endpoint. */
int nic_locate(const struct nic_source *source, const struct endpoint *endpoint,
               struct nic_location *ret_location, struct cause *cause);
/* Adds the CPUs on the NUMA node of the device `name` of a sysfs class, if it reports one. */
void nic_add_near_cpus(const char *sysfs, const char *class, const char *name, cpu_set_t *near);

enum nic_kind {
    NIC_ECN_MARKS,
    NIC_CNPS, /* sent (NIC_TX), or received and acted on (NIC_RX) */
    NIC_CNPS_IGNORED,
    NIC_RETRANSMITS, /* and the timeouts and sequence errors that cause them */
    NIC_DROPS,
    NIC_ERRORS,
    NIC_PAUSE_FRAMES,
    NIC_PAUSE_TIME, /* microseconds */
    NIC_PAUSE_TRANSITIONS,
    NIC_PAUSE_STORMS, /* as the NIC itself detects them */
    NIC_KINDS,
};

enum nic_direction {
    NIC_RX,
    NIC_TX,
};

#define NIC_NO_PRIORITY (-1)

struct nic_counter {
    char name[NIC_COUNTER_NAME_SIZE]; /* the driver's */
    enum nic_kind kind;
    enum nic_direction direction;
    int priority; /* 0 to 7; or NIC_NO_PRIORITY, for a counter of the whole port */
    uint64_t value;
};

/* Only those that are there and hold a number. Counters of one kind may overlap. */
struct nic_counters {
    uint64_t time; /* when they were read, set by the caller; for a growth, how long it took */
    unsigned count;
    struct nic_counter items[NIC_COUNTERS_MAX];
};

/* These two add to `counters`. An RDMA port's hw_counters and counters. */
void nic_read_port(const struct nic_source *source, const char *device, unsigned port,
                   struct nic_counters *counters);
/* A physical net device's ethtool statistics, and the kernel's own count of drops. */
void nic_read_link(const struct nic_source *source, const char *netdev,
                   struct nic_counters *counters);

/* NULL if it is absent. */
const struct nic_counter *nic_find(const struct nic_counters *counters, const char *name);
/* By how much each has grown. One that is new, gone or reset is left out. */
void nic_growth(const struct nic_counters *before, const struct nic_counters *after,
                struct nic_counters *ret_growth);

/* A port that gets or sends this many pause frames a second, for seconds on end, is in a storm. */
#define NIC_STORM_FRAMES_PER_SECOND 1000
