/* One physical port that paths use, with its settings and counters. */
#pragma once

#include "agent/ctl/doctor/dcb.h"
#include "agent/ctl/doctor/findings.h"

struct adapter_facts {
    /* How the paths use it. */
    char link[IF_NAMESIZE];
    char device[RDMA_NAME_SIZE]; /* empty without RDMA */
    unsigned port;
    bool carries_tcp;
    bool carries_roce;
    bool untagged_roce; /* not by way of a VLAN or a bond */
    uint64_t dscps;     /* a bit for each that a RoCE path sets */
    bool uses_default_dscp;

    char driver[32];
    struct dcb_facts dcb;
    struct nic_counters totals;
    struct nic_counters growth; /* between the last two counts */
};

void adapter_count(const struct doctor_source *source, struct adapter_facts *facts);
/* The greatest counter of this kind, since they overlap; NULL if there is none. */
const struct nic_counter *adapter_leader(const struct nic_counters *counters, enum nic_kind kind);

/* In this order, after two counts. The second is for one that carries RoCE: DSCP, PFC and ECN. */
void check_driver(const struct doctor_source *source, struct adapter_facts *facts,
                  const struct findings *findings);
void check_lossless(const struct doctor_source *source, struct adapter_facts *facts,
                    const struct findings *findings);
void check_traffic(const struct doctor_source *source, const struct adapter_facts *facts,
                   const struct findings *findings);
