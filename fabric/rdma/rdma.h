/* NVMe over RDMA: RoCE, InfiniBand and iWARP. */
#pragma once

#include "fabric/nvme/transport.h"

/* Drops what would have libibverbs call a live queue pair destroyed. Before any thread starts. */
void rdma_clean_environment(void);
/* Needs no RDMA hardware or driver: without them each connect fails, and says what is missing. */
int rdma_transport_create(struct loop *control, struct transport **ret_transport);
/* Buffers are then registered without PCIe relaxed ordering. Before the first connect. */
void rdma_transport_keep_order(struct transport *transport);
/*
 * How long to wait for a driver that refuses to destroy a queue pair, and whom to tell then, from
 * any loop. The queue stops only once a later try succeeds. Before the first connect.
 */
void rdma_transport_limit_removal(struct transport *transport, uint64_t timeout,
                                  void (*overdue)(const struct cause *cause));
/* Before the control loop is freed, once every queue has reported `closed`. Accepts NULL. */
void rdma_transport_free(struct transport *transport);
