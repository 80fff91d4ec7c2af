/*
 * Soft-iWARP hands pages to a TCP socket by reference, and that socket goes on resending them after
 * its queue pair is destroyed. From a buffer that was used again, a target would then write another
 * request's data. So each slot of such a queue sends from a copy, whose pages are never reused
 * before the target has answered.
 */
#pragma once

#include <infiniband/verbs.h>

#include "fabric/base/cause.h"

/* Copies `data` into `*stage`, which begins as NULL and is replaced if it is too small. */
int stage_fill(struct ibv_mr **stage, struct ibv_pd *pd, const void *data, uint32_t length,
               struct cause *cause);
/* Accepts NULL. */
void stage_free(struct ibv_mr *stage);
