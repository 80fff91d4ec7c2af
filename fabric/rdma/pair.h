/* A queue pair with its completion queue and memory. Calls may be slow: helper threads only. */
#pragma once

#include "fabric/nvme/queue.h"
#include "fabric/rdma/device.h"

/* A command, and the data that it may carry. */
#define PAIR_SEND_PIECES 2

struct pair {
    /* Set before pair_create(), which may lower `depth`. */
    uint16_t depth;
    uint16_t qid;
    struct memory_region regions[QUEUE_MEMORIES];
    bool strict_ordering;

    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    bool aborted;
    bool is_reset;
    unsigned unacknowledged_events;
    uint32_t send_capacity;
    uint32_t inline_max;
    bool can_carry_data;
    bool is_soft_roce;
    struct ibv_mr **stages; /* by slot, and the owner loop's; NULL but on Soft-iWARP */

    size_t commands_size;  /* with the responses that follow */
    struct sqe *commands;  /* by slot */
    struct cqe *responses; /* one for each receive, in the same registration */
    struct ibv_mr *capsule_mr;
    struct holding holding;
};

/* Leaves the completion queue armed. Undo it even after a failure. */
int pair_create(struct pair *pair, struct rdma_cm_id *id, struct device_user *user,
                struct cause *cause);
/*
 * Tells the target, and returns 0 once the adapter can touch no memory for this pair. After
 * -ETIMEDOUT it still can: call again later, which does not wait.
 */
int pair_abort(struct pair *pair, struct rdma_cm_id *id, uint64_t timeout);
/*
 * After that and registry_release_regions(). Soft-RoCE blocks here while a queue on this host holds
 * the pair's packets.
 */
void pair_destroy(struct pair *pair, struct rdma_cm_id *id);
