/* RDMA queues on the fake adapter, and a target that checks every byte. Jobs run at once. */
#pragma once

#include "fabric/nvme/queue.h"
#include "tests/unit/fake_adapter.h"

#define RIG_BUFFER_SIZE 8192U

struct rig_queue {
    struct queue *queue;
    struct ibv_qp *pair;
    bool connected;
    bool stopped;
    struct cause failure;
    unsigned answered;
    unsigned lost;
};

void rig_start(const struct adapter_model *model);
/* Fails the test if an object or a descriptor is left. */
void rig_finish(void);
void rig_keep_order(void);
void rig_limit_removal(uint64_t timeout, void (*overdue)(const struct cause *cause));
void rig_turn(void);

/* Returns whether it connected, and if so starts it. Close it either way. */
bool rig_open(struct rig_queue *queue, uint16_t qid, uint16_t depth);
/* The same with other memory than the rig's buffers, which rig_submit() needs. */
bool rig_open_with(struct rig_queue *queue, uint16_t qid, uint16_t depth,
                   struct memory_region setup, struct memory_region io);
void rig_stop(struct rig_queue *queue);
void rig_close(struct rig_queue *queue);
void rig_expect_failure(struct rig_queue *queue, const char *words);

/* When a command is done its buffer is overwritten, as its next user would. */
void rig_submit(struct rig_queue *queue, enum data_direction direction, uint32_t length);
/* The target executes and answers up to `most` commands, and returns how many. */
unsigned rig_serve(struct rig_queue *queue, unsigned most);
