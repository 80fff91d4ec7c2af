/*
 * Reads Identify data and judges whether this host can use what it describes. Every `data` is
 * IDENTIFY_SIZE untrusted bytes, at any alignment.
 */
#pragma once

#include "fabric/base/topology.h"
#include "fabric/nvme/failure.h"

#define IDENTIFY_SIZE 4096

struct identified_controller {
    char subsystem[NQN_SIZE]; /* control characters replaced */
    uint16_t cntlid;
    uint8_t type;
    uint32_t page_size;
    uint32_t max_transfer;
    uint32_t max_queue_entries;
    uint32_t atomic_blocks; /* that a power cut cannot tear */
    uint32_t events;        /* OAES */
    uint64_t keep_alive_granularity;
    uint64_t quiesce_time;
    uint64_t retry_delays[4];
    bool has_siblings; /* the subsystem may have more controllers than this one */
    bool is_linux;
    bool volatile_cache;
    bool can_zero;
    bool can_discard;
    bool can_reserve;            /* Linux says so whatever the namespace does */
    uint64_t max_zero;           /* bytes */
    uint64_t max_discard_blocks; /* in a command of one range */

    bool has_ana;
    uint32_t ana_groups;
    uint32_t max_namespaces;
    uint64_t ana_transition_time;

    uint32_t sgl_support;
    uint64_t capsule_size;
    uint16_t in_capsule_offset;
};

struct identified_namespace {
    bool present; /* otherwise only the next two may be set */
    uint32_t others[NAMESPACES_NAMED];
    uint32_t ana_group;
    struct namespace_id id;
    uint64_t size;
    uint32_t block_size;
    uint32_t atomic_blocks; /* 0 for the controller's */
    uint32_t io_min_blocks; /* these two: 0 if it does not say */
    uint32_t io_opt_blocks;
    bool read_only;
    bool shareable;
    bool reservable;
    bool takes_deallocate;
};

/* `capabilities` is the CAP property. */
void identify_controller(const void *data, uint64_t capabilities,
                         struct identified_controller *ret_controller);
/* Applies the NVM command set's own limits (CNS 6). */
void identify_command_limits(const void *data, struct identified_controller *controller);
/* Whether it is the wanted subsystem, and fit to carry I/O over this transport. */
int identify_check_controller(const struct identified_controller *controller, const char *subsystem,
                              enum transport_kind transport, struct failure *failure);
uint32_t identify_in_capsule_max(const struct identified_controller *controller,
                                 enum transport_kind transport);

int identify_namespace(const void *data, struct identified_namespace *ret_namespace,
                       struct failure *failure);
/* Adds the descriptor list's identifiers. `data` is NULL if the target has no such list. */
int identify_descriptors(const void *data, struct identified_namespace *namespace,
                         struct failure *failure);

/* Fills in what the Identify data says, and zeroes the rest. */
void identify_describe(const struct identified_controller *controller,
                       const struct identified_namespace *namespace, struct controller_info *info);
