/* Inside the model target: one controller's state, shared by the admin and the I/O commands. */
#pragma once

#include <nvme/types.h>

#include "tests/sim/target.h"

#define STATUS_INVALID_OPCODE (NVME_SC_INVALID_OPCODE | STATUS_DO_NOT_RETRY)
#define STATUS_INVALID_FIELD (NVME_SC_INVALID_FIELD | STATUS_DO_NOT_RETRY)
#define STATUS_BAD_CONNECT (0x182 | STATUS_DO_NOT_RETRY)
#define STATUS_PATH 0x300
#define NOTICE_ANA (1U << 11)
#define SIM_NSID 1

struct association {
    struct link link;
    unsigned port;
    uint16_t cntlid;
    uint8_t hostid[16];
    unsigned host_queues; /* that the host has not stopped */
    bool ended;
    uint32_t configuration; /* CC */
    uint64_t ready_at;
    uint64_t keep_alive;
    bool heard; /* since the keep-alive timer last looked */
    struct event keep_alive_timer;
    struct event hold_timer;
    struct event drain_timer;

    uint32_t notices; /* enabled */
    bool size_pending;
    bool ana_pending;
    bool ana_masked;
    struct link event_requests;
};

static inline struct target *target_of(const struct exchange *exchange)
{
    return target_at(exchange->connection->port);
}

static inline const char *name_of(const struct target *node)
{
    return node->number ? "second target" : "target";
}

static inline bool association_enabled(const struct association *association)
{
    return (association->configuration & 1) && sim_now() >= association->ready_at &&
           !(association->configuration >> 14 & 3);
}

static inline uint64_t target_keep_alive(uint64_t asked)
{
    uint64_t step = setup.target.keep_alive_step;

    return (asked + step - 1) / step * step;
}

void admin_execute(struct association *association, struct exchange *exchange);
void admin_property(struct association *association, struct exchange *exchange);
void admin_ana_changed(struct association *association);
void admin_size_changed(struct association *association);

bool is_reservation_command(const struct exchange *exchange);
/* These return a status. */
uint16_t reservation_execute(const struct association *association, struct exchange *exchange);
uint16_t reservation_check(const struct association *association, const struct exchange *exchange);
