/* Subscribes to a controller's asynchronous events, and keeps a request posted for them. */
#pragma once

#include "fabric/nvme/admin.h"

/* Sets of events are NVME_CTRL_OAES_* bits. */
struct notices {
    struct admin *admin;
    struct admin_request request;
    struct timer repost;
    uint32_t subscribed; /* what the controller agreed to report */
    unsigned errors;     /* in a row */
    uint64_t burst_start;
    unsigned burst_count;
    void (*started)(struct notices *notices);
    void (*noticed)(struct notices *notices, uint32_t events);
};

void notices_init(struct notices *notices, struct admin *admin,
                  void (*started)(struct notices *notices),
                  void (*noticed)(struct notices *notices, uint32_t events));
/* `started` follows, perhaps at once; whatever changes after it is noticed. */
void notices_start(struct notices *notices, uint32_t wanted);
/* Along with admin_stop(). */
void notices_stop(struct notices *notices);
