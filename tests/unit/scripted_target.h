/* A target in memory, and the loops to drive it on a virtual clock, for one test at a time. */
#pragma once

#include <nvme/types.h>

#include "fabric/nvme/transport.h"

#define SCRIPTED_NQN "nqn.2025-09.example:disk"
#define OPCODES 256

struct scripted_target {
    struct nvme_id_ctrl controller;
    struct nvme_id_ns namespace;
    uint8_t ana_states[2]; /* of groups 1 and 2 */
    uint32_t keep_alive_ms;
    uint16_t queues;
    uint32_t read_shortfall; /* bytes that a read leaves out, as only RDMA could hide */
    bool unreachable;
    bool wants_authentication; /* and accepts any response */
    bool refuses_keep_alive;
    uint16_t connect_status;
    uint32_t connect_result;
    bool ignores[OPCODES];
    uint16_t statuses[OPCODES];
    void (*read_discovery_log)(const struct endpoint *endpoint, uint64_t offset, uint8_t *data,
                               uint32_t length);

    unsigned received[OPCODES];
    unsigned connections; /* open now */
    bool shut_down;
};

extern struct scripted_target target;
extern struct transport scripted_transport;
extern struct loops scripted_loops;

void scripted_reset(void);
/* Whether every connection is closed, and no task or timer is left. */
bool scripted_is_quiet(void);
/* Turns one loop that has work, or else moves the clock, by `limit` at most. */
void scripted_step(uint64_t limit);
void scripted_run(uint64_t duration);
/* Moves the clock while no loop runs. */
void scripted_stall(uint64_t duration);
/* Completes every waiting event request. */
void scripted_notice(uint8_t notice);
/* Breaks every connection with this queue identifier. */
void scripted_break(uint16_t qid);
