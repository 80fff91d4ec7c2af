/* One path, from this host's port to the target's namespace: the facts, then what they mean. */
#pragma once

#include "agent/config/config.h"
#include "agent/ctl/doctor/findings.h"
#include "agent/ctl/doctor/source.h"

/* Text that cannot be read is empty, and numbers are ABSENT. */
struct port_facts {
    char state[32];          /* "ACTIVE" */
    char physical_state[32]; /* "LinkUp" */
    char rate[64];
    char link_layer[32];
    bool iwarp;
    long gids;   /* entries in use */
    long gid_v1; /* the index of the path's address as RoCE v1 */
    long gid_v2;
    char cm_mode[32]; /* rdma_cm's RoCE version, if configfs shows it */
    int mtu_error;
    unsigned mtu;
    unsigned mtu_most;
};

struct path_facts {
    struct path_config config;
    struct cause no_route; /* if set, nothing down to `echo` is known */
    struct nic_location location;
    char operstate[32];
    long speed; /* Mb/s */
    long mtu;
    char cards[NIC_LINKS_MAX][32]; /* each link's PCI address, less the function */
    struct port_facts port;        /* if location.device is set */
    struct echo_facts echo;

    bool probed;
    struct probe_facts probe;
};

/* All but the probe. `facts` is zero except for `config`. */
void path_gather(const struct doctor_source *source, struct path_facts *facts);
bool path_is_roce(const struct path_facts *facts);

/* The disk that the volume is bound to, or else the first that a path showed. */
struct expected_disk {
    struct namespace_id id;
    const char *path; /* NULL if it is the bound one */
};

void path_judge_link(const struct path_facts *facts, const struct findings *findings);
void path_judge_target(const struct path_facts *facts, const struct expected_disk *expected,
                       const struct findings *findings);
/* Whether the echoes show that the path loses packets of a size that it sends. */
bool path_drops_large_packets(const struct path_facts *facts);
void paths_judge_together(const struct path_facts *paths, size_t count,
                          const struct findings *findings);
