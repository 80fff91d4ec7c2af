#include "fabric/rdma/cq_poller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "fabric/nvme/transport.h"

#define EVENTS_PER_ACK 1024U

static void fail_on(struct cq_poller *cq_poller, int error)
{
    if (error)
        queue_fail(cq_poller->queue, -EIO,
                   "the RDMA device stopped delivering completions; see the kernel's log");
}

static int look(struct cq_poller *cq_poller)
{
    struct loop *loop = cq_poller->queue->params.owner;

    /* Armed before draining, or a completion in between would wake nobody. */
    if (loop->spinning)
        loop_timer_set(loop, &cq_poller->next_look, loop_now(loop) + 1);
    else if (ibv_req_notify_cq(cq_poller->pair->cq, 0))
        return -EIO;
    return cq_poller->drain(cq_poller);
}

static void look_is_due(struct timer *timer)
{
    struct cq_poller *cq_poller = container_of(timer, struct cq_poller, next_look);

    if (!queue_has_failed(cq_poller->queue))
        fail_on(cq_poller, look(cq_poller));
}

static int take_event(struct cq_poller *cq_poller, unsigned events)
{
    struct pair *pair = cq_poller->pair;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(pair->channel, &cq, &context))
        return (errno == EAGAIN || errno == EINTR) && !(events & (POLLERR | POLLHUP)) ? 0 : -EIO;
    if (++pair->unacknowledged_events == EVENTS_PER_ACK) {
        ibv_ack_cq_events(cq, EVENTS_PER_ACK);
        pair->unacknowledged_events = 0;
    }
    return look(cq_poller);
}

static void channel_ready(struct watch *watch, unsigned events)
{
    struct cq_poller *cq_poller = container_of(watch, struct cq_poller, watch);

    fail_on(cq_poller, take_event(cq_poller, events));
    if (queue_has_failed(cq_poller->queue))
        cq_poller_stop(cq_poller);
}

void cq_poller_init(struct cq_poller *cq_poller, struct queue *queue, struct pair *pair,
                    int (*drain)(struct cq_poller *cq_poller))
{
    *cq_poller = (struct cq_poller){.queue = queue, .pair = pair, .drain = drain};
    timer_init(&cq_poller->next_look, look_is_due);
}

void cq_poller_start(struct cq_poller *cq_poller)
{
    int error;

    cq_poller->watch = (struct watch){.fd = cq_poller->pair->channel->fd, .ready = channel_ready};
    error = loop_watch(cq_poller->queue->params.owner, &cq_poller->watch, POLLIN);
    if (error)
        queue_fail(cq_poller->queue, error, "cannot wait for RDMA completions: %s",
                   strerror(-error));
}

void cq_poller_stop(struct cq_poller *cq_poller)
{
    timer_stop(&cq_poller->next_look);
    loop_watch(cq_poller->queue->params.owner, &cq_poller->watch, 0);
}
