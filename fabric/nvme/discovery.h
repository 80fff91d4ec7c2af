/* Asks a discovery controller, and those it refers to, which subsystems it offers. Control loop. */
#pragma once

#include "fabric/nvme/controller.h"

struct discovery_entry {
    struct endpoint endpoint; /* normalised; host address, interface, ToS and digests inherited */
    char subsystem[NQN_SIZE]; /* the target's words: terminated, but otherwise untrusted */
    uint16_t port_id;
    bool offers_tls; /* `endpoint` says whether it is required */
};

/* With a TLS key, a port without TLS is no path. */
static inline bool discovery_entry_suits(const struct discovery_entry *entry,
                                         const struct credentials *credentials)
{
    return entry->offers_tls || credentials->tls.length == 0;
}

struct discovery_events {
    /*
     * Everything now known, without duplicates. A controller that cannot be reached keeps its
     * last entries. `complete` says that every controller has been read at least once.
     */
    void (*listed)(void *context, const struct discovery_entry *entries, size_t count,
                   bool complete);
    /* One discovery controller, the first or a referral, could not be read or was lost. Not
     * repeated while the cause stays the same. */
    void (*failed)(void *context, const struct endpoint *endpoint, enum failure_kind kind,
                   const struct cause *cause);
    /* The last event: the discovery is freed on return. */
    void (*stopped)(void *context);
};

/* What all volumes share to reach their targets. */
struct fabric_access {
    const struct loops *loops;
    struct transport *transports[TRANSPORT_KINDS]; /* NULL for one that this host lacks */
    struct host_identity host;
};

struct discovery_params {
    struct fabric_access fabric; /* only the control loop is used */
    struct endpoint endpoint;    /* normalised */
    struct credentials credentials;
    uint64_t connect_timeout;
    /*
     * Stay connected, follow changes and reconnect for ever. Otherwise `listed` comes once, after
     * every controller has answered or failed, and `stopped` follows by itself.
     */
    bool persistent;
    const struct discovery_events *events;
    void *context;
};

struct discovery;

int discovery_start(const struct discovery_params *params, struct discovery **ret_discovery);
/* Only `stopped` follows. May be called from the other events, and more than once. */
void discovery_stop(struct discovery *discovery);
