/* A thread that runs a loop on an io_uring. */
#pragma once

#include "agent/runtime/helpers.h"
#include "fabric/base/cause.h"

struct worker_params {
    unsigned index;
    int cpu;            /* or -1 */
    uint64_t busy_poll; /* as in struct runtime_params */
    struct helpers *helpers;
};

int worker_start(const struct worker_params *params, struct loop **ret_worker, struct cause *cause);
/* False if the thread is stuck: then nothing that it uses may be freed. */
bool worker_stop(struct loop *loop);
void worker_free(struct loop *loop);
/* Whether it has turned since the previous call. */
bool worker_take_heartbeat(struct loop *loop);
