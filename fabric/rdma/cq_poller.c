#include "fabric/rdma/cq_poller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "fabric/nvme/transport.h"

#define EVENTS_PER_ACK 1024U

static void fail_on(struct lookout *lookout, int error)
{
    if (error)
        queue_fail(lookout->queue, -EIO,
                   "the RDMA device stopped delivering completions; see the kernel's log");
}

static int look(struct lookout *lookout)
{
    struct loop *loop = lookout->queue->params.owner;

    /* Armed before draining, or a completion in between would wake nobody. */
    if (loop->spinning)
        loop_timer_set(loop, &lookout->next_look, loop_now(loop) + 1);
    else if (ibv_req_notify_cq(lookout->pair->cq, 0))
        return -EIO;
    return lookout->drain(lookout);
}

static void look_is_due(struct timer *timer)
{
    struct lookout *lookout = container_of(timer, struct lookout, next_look);

    if (!queue_has_failed(lookout->queue))
        fail_on(lookout, look(lookout));
}

static int take_event(struct lookout *lookout, unsigned events)
{
    struct pair *pair = lookout->pair;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(pair->channel, &cq, &context))
        return (errno == EAGAIN || errno == EINTR) && !(events & (POLLERR | POLLHUP)) ? 0 : -EIO;
    if (++pair->unacknowledged_events == EVENTS_PER_ACK) {
        ibv_ack_cq_events(cq, EVENTS_PER_ACK);
        pair->unacknowledged_events = 0;
    }
    return look(lookout);
}

static void channel_ready(struct watch *watch, unsigned events)
{
    struct lookout *lookout = container_of(watch, struct lookout, watch);

    fail_on(lookout, take_event(lookout, events));
    if (queue_has_failed(lookout->queue))
        lookout_stop(lookout);
}

void lookout_init(struct lookout *lookout, struct queue *queue, struct pair *pair,
                  int (*drain)(struct lookout *lookout))
{
    *lookout = (struct lookout){.queue = queue, .pair = pair, .drain = drain};
    timer_init(&lookout->next_look, look_is_due);
}

void lookout_start(struct lookout *lookout)
{
    int error;

    lookout->watch = (struct watch){.fd = lookout->pair->channel->fd, .ready = channel_ready};
    error = loop_watch(lookout->queue->params.owner, &lookout->watch, POLLIN);
    if (error)
        queue_fail(lookout->queue, error, "cannot wait for RDMA completions: %s", strerror(-error));
}

void lookout_stop(struct lookout *lookout)
{
    timer_stop(&lookout->next_look);
    loop_watch(lookout->queue->params.owner, &lookout->watch, 0);
}
