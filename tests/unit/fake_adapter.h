/*
 * One RDMA adapter behind the libibverbs and librdmacm calls, which these files replace at link
 * time. It keeps to the man pages where Soft-RoCE is lenient, and fails the test on a breach. Where
 * the real call would block for ever, such as on an unacknowledged event, it fails the test too.
 * The test plays the network and the target. Everything runs on one thread.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdatomic.h>

#include "fabric/base/list.h"
#include "fabric/nvme/wire.h"

#define CAPSULE_DATA_MAX 4096
#define ADAPTER_PAIRS_MAX 16

struct adapter_model {
    enum ibv_transport_type transport;
    struct ibv_device_attr limits;
    uint32_t inline_max;
    int vectors;
    bool resets; /* otherwise a reset reports success and does nothing, as on irdma */
};

struct capsule {
    struct sqe sqe;
    uint8_t data[CAPSULE_DATA_MAX];
    uint32_t size; /* of `data` */
};

struct adapter {
    /* The test's to set. */
    struct adapter_model model;
    unsigned failing_call;         /* which of the calls that can fail does, from 1; or 0 */
    enum rdma_cm_event_type reply; /* to a connect */
    int reply_status;              /* -1 stands for a failure inside librdmacm... */
    int reply_errno;               /* ...which leaves this behind */
    uint16_t reply_value;          /* an accept's queue size, or a reject's status */

    /* The test's to read. */
    unsigned calls;
    unsigned domains;
    unsigned registrations;
    unsigned completion_events;
    unsigned pair_count;
    struct ibv_qp *pairs[ADAPTER_PAIRS_MAX]; /* in order of creation; NULL once destroyed */
    atomic_bool revoked;                     /* every command to the kernel fails with EIO */
    atomic_bool gone;                        /* and the kernel has destroyed every object */

    struct ibv_device device;
    struct ibv_context verbs;
    struct ibv_pd pd; /* librdmacm's, which every connection on the device would share */
};

extern struct adapter adapter;

void adapter_plug(const struct adapter_model *model);
/* Fails the test if anything is left that could have been destroyed. */
void adapter_unplug(void);
/* The two steps of a driver's removal. The second may come from another thread. */
void adapter_revoke(void);
void adapter_vanish(void);
unsigned adapter_relaxed_regions(void);
void adapter_raise(struct ibv_async_event event);
/* For the connection of `pair`; with NULL, for every identifier on the device. */
void adapter_raise_cm(const struct ibv_qp *pair, enum rdma_cm_event_type type);

/* The target gets the next send, if there is one. The adapter has not heard so yet. */
bool wire_deliver(struct ibv_qp *qp, struct capsule *capsule);
/* Now it has. It resends everything delivered first, and the bytes must not have changed. */
void wire_acknowledge(struct ibv_qp *qp);
/* There must be a receive, since iWARP ends the connection otherwise. */
void wire_answer(struct ibv_qp *qp, const void *bytes, uint32_t size);
/* The oldest request fails with `status`, and the rest are flushed. */
void wire_break(struct ibv_qp *qp, enum ibv_wc_status status);
/* The memory behind a key, which must allow `access` through this queue pair. */
void *wire_reach(const struct ibv_qp *qp, uint32_t key, uint64_t address, uint32_t length,
                 unsigned access);
/* Whether any key at all lets the target of this queue pair read or write the byte. */
bool wire_exposes(const struct ibv_qp *qp, const void *byte);
/* Whether the target can still reach memory through any queue pair. */
bool wire_is_live(void);

/* Between the fake's own files. */

/* Counts a call that can fail, and sets errno if this one does. */
bool adapter_refuses(void);
struct ibv_qp *fake_pair_create(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes);
void fake_pairs_plug(void);
void fake_pairs_vanish(void);
void fake_pairs_unplug(void);
void fake_cm_plug(void);
void fake_cm_unplug(void);
/* Counts the asynchronous events read but not acknowledged. */
extern unsigned adapter_unacknowledged;
