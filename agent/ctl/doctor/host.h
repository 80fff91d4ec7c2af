/* Whether this host can run nvpathd: the facts, then what they mean. */
#pragma once

#include "agent/config/config.h"
#include "agent/ctl/doctor/findings.h"
#include "agent/ctl/doctor/source.h"

enum identity_state {
    IDENTITY_KNOWN,
    IDENTITY_TEMPORARY, /* nvpathd will generate one; this stands in for it */
    IDENTITY_UNREADABLE,
};

struct host_facts {
    char kernel[128]; /* empty if unknown */
    struct cause io_uring;
    struct cause ublk;

    pid_t daemon; /* whose limits these are; 0 for the doctor's own */
    bool limits_known;
    uint64_t memlock; /* the hard limit, to which nvpathd raises its own; or NEVER */
    bool may_lock_any_amount;
    uint64_t memlock_needed;

    enum identity_state identity_state;
    struct host_identity identity;
    struct cause identity_trouble;
};

/* `config` may be NULL. */
void host_gather(const struct doctor_source *source, const struct config *config,
                 const char *state_dir, pid_t daemon, struct host_facts *ret_facts);
/* `daemon_nqn` is the name that a running daemon uses, or empty. */
void host_judge(const struct host_facts *facts, const char *daemon_nqn,
                const struct findings *findings);

struct initiator_facts {
    bool readable;
    char device[64]; /* the kernel's block device for the namespace; empty for none */
};

/* `id` is empty if no path has told it. */
void initiator_gather(const struct doctor_source *source, const struct volume_config *volume,
                      const struct namespace_id *id, struct initiator_facts *ret_facts);
void initiator_judge(const struct initiator_facts *facts, const struct findings *findings);
