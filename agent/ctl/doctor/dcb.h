/* A net device's priority flow control and DSCP table, over DCB netlink. */
#pragma once

#include "agent/ctl/doctor/source.h"

#define PRIORITIES 8
#define DSCP_VALUES 64

struct dcb_facts {
    int error; /* -EOPNOTSUPP: the driver or the kernel has no DCB */
    bool has_pfc;
    uint8_t pfc; /* a bit for each priority */
    bool has_trust_table;
    bool trust_table_has_dscp;
    unsigned dscp_entries;
    uint8_t dscp_priorities[DSCP_VALUES]; /* likewise */
};

void dcb_gather(const struct doctor_source *source, const char *netdev,
                struct dcb_facts *ret_facts);
