/* Whether a NIC, its interrupts and nvpathd's workers are near each other. */
#pragma once

#include "agent/config/config.h"
#include "agent/ctl/doctor/findings.h"
#include "agent/ctl/doctor/source.h"

struct machine_facts {
    unsigned nodes;    /* NUMA nodes that have CPUs; 0 if unknown */
    cpu_set_t workers; /* where they may run; empty for anywhere */
    bool workers_seen; /* in a running daemon, rather than in the configuration */
    bool processes_visible;
    long irqbalance; /* its process, or ABSENT */
};

struct placement_facts {
    long node; /* or ABSENT */
    cpu_set_t node_cpus;
    unsigned interrupts; /* whose affinity could be read */
    unsigned far_interrupts;
    long first_far_interrupt;
};

/* `daemon` is 0 if none runs. */
void machine_gather(const struct doctor_source *source, const struct config *config, pid_t daemon,
                    struct machine_facts *ret_facts);
void placement_gather(const struct doctor_source *source, const char *link,
                      struct placement_facts *ret_facts);

void machine_judge(const struct machine_facts *machine, const struct findings *findings);
void placement_judge(const struct machine_facts *machine, const struct placement_facts *facts,
                     const struct findings *findings);

bool cpus_within(const cpu_set_t *cpus, const cpu_set_t *bounds);
