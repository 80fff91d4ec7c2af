/* One physical port that paths use, with its settings and counters: facts, then what they mean. */
#pragma once

#include "agent/ctl/doctor/dcb.h"
#include "agent/ctl/doctor/findings.h"

enum offload {
    OFFLOAD_RX_CHECKSUM,
    OFFLOAD_TX_CHECKSUM,
    OFFLOAD_TSO,
    OFFLOAD_GRO,
    OFFLOAD_LRO,
    OFFLOADS,
};

struct adapter_counters {
    struct nic_counters link;
    struct nic_counters port;
};

/* Text that cannot be read is empty, and numbers are ABSENT. */
struct adapter_facts {
    /* How the paths use it; set before gathering. */
    char link[IF_NAMESIZE];
    char device[RDMA_NAME_SIZE]; /* empty without RDMA */
    unsigned port;
    bool carries_tcp;
    bool carries_roce;
    bool untagged_roce; /* not by way of a VLAN or a bond */
    uint64_t dscps;     /* a bit for each that a RoCE path sets */
    bool uses_default_dscp;

    char driver[32];
    char driver_version[32];
    char firmware[32];
    struct dcb_facts dcb;
    long default_tos; /* rdma_cm's */
    long forced_tos;  /* overrides every connection's */
    long ecn_notifies[PRIORITIES];
    long ecn_reacts[PRIORITIES];
    long global_pause;
    long offloads[OFFLOADS];
    long rx_usecs; /* with the next two */
    long rx_frames;
    bool adaptive;

    struct adapter_counters totals;
    struct adapter_counters growth;
    uint64_t counted_at;
    uint64_t sample_time;
};

void adapter_gather(const struct doctor_source *source, struct adapter_facts *facts);
/* Reads the counters again, for `growth`. */
void adapter_sample(const struct doctor_source *source, struct adapter_facts *facts);
/* The greatest counter of this kind, since they overlap; NULL if there is none. */
const struct nic_counter *adapter_leader(const struct adapter_counters *counters,
                                         enum nic_kind kind);

void adapter_judge_driver(const struct adapter_facts *facts, const struct findings *findings);
/* DSCP, PFC and ECN, for one that carries RoCE. */
void adapter_judge_lossless(const struct adapter_facts *facts, const struct findings *findings);
/* Pauses, offloads and coalescing. */
void adapter_judge_traffic(const struct adapter_facts *facts, const struct findings *findings);
