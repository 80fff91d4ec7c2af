/* Subscribes to a controller's asynchronous events, and keeps a request posted for them. */
#pragma once

#include "fabric/nvme/admin.h"

/* Starts as zeroes. Sets of events are NVME_CTRL_OAES_* bits. */
struct aen {
    struct admin *admin;
    struct admin_request request;
    struct timer repost;
    uint32_t subscribed; /* what the controller agreed to report */
    unsigned errors;     /* in a row */
    uint64_t burst_start;
    unsigned burst_count;
    void (*started)(struct aen *aen);
    void (*noticed)(struct aen *aen, uint32_t events);
};

/* `started` follows, perhaps at once; whatever changes after it is noticed. */
void aen_start(struct aen *aen, struct admin *admin, uint32_t wanted,
               void (*started)(struct aen *aen), void (*noticed)(struct aen *aen, uint32_t events));
/* Along with admin_stop(). */
void aen_stop(struct aen *aen);
