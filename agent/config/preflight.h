/* What must hold before any volume can start. These block. */
#pragma once

#include "agent/config/config.h"

/* Raises the limits on open files and locked memory as far as allowed. */
void preflight_raise_limits(void);
/* Does that, then checks locked memory, io_uring and ublk. */
int preflight_check(const struct config *config, struct cause *cause);
/* Of unsound recovery. That is no reason to refuse: a mounted device may be waiting for nvpathd. */
void preflight_warn_of_kernel(void);
/* As configured, or more if a device that waits to be recovered has more queues. */
unsigned preflight_workers(const struct config *config, const char *state_dir);
/* The bytes that RDMA will pin for these volumes' buffers. */
uint64_t preflight_locked_memory(const struct config *config);
/* So that serving I/O never waits for a page of nvpathd itself. A failure is only logged. */
void preflight_lock_memory(void);
