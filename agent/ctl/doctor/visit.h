/* Runs one probe or discovery on the real transports, and waits for it. */
#pragma once

#include "agent/ctl/doctor/probe.h"
#include "fabric/nvme/discovery.h"

/* The caller frees both arrays. */
struct discovery_facts {
    struct cause trouble; /* on this host */
    struct discovery_entry *entries;
    size_t count;
    struct discovery_problem {
        struct endpoint controller; /* the first or a referral, which could not be read */
        struct cause cause;
    } * problems;
    size_t problem_count;
};

void visit_path(const struct probe_target *target, struct probe_facts *ret_facts);
/* Lists every subsystem, whichever the target names. */
void visit_discovery(const struct probe_target *target, struct discovery_facts *ret_facts);
