/*
 * A watch is a one-shot poll that is armed again after each event, which makes it level-triggered.
 * For one that reads ahead, a receive takes the poll's place. Only one of the two is ever under
 * way, so bytes keep their order.
 */
#include "agent/runtime/polls.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

#include "agent/runtime/ring.h"
#include "fabric/base/pages.h"

/* It outlives its watch until the kernel has let go of it. */
struct poll {
    struct ring_op op;
    struct link link;
    struct polls *polls;
    struct watch *watch; /* NULL once removed */
    unsigned wanted;
    unsigned armed;
    bool cancelling;
    size_t room;
    uint8_t *bytes;
};

static struct poll *poll_create(struct polls *polls, struct watch *watch)
{
    struct poll *poll = malloc(sizeof(*poll));

    if (!poll)
        return NULL;
    *poll = (struct poll){.polls = polls, .watch = watch, .room = watch->read_ahead};
    list_init(&poll->link);
    if (poll->room > 0 && !(poll->bytes = pages_allocate(poll->room))) {
        free(poll);
        return NULL;
    }
    return poll;
}

static void poll_free(struct poll *poll)
{
    pages_free(poll->bytes, poll->room);
    free(poll);
}

/* Returns whether the watch is to hear of `result`. */
static bool disarm(struct poll *poll, int result)
{
    poll->armed = 0;
    poll->cancelling = false;
    list_move(&poll->polls->changed, &poll->link);
    return poll->watch && result != -ECANCELED;
}

static void poll_done(struct ring_op *op, int result)
{
    struct poll *poll = container_of(op, struct poll, op);
    unsigned events = result < 0 ? POLLERR : (unsigned)result;

    if (!disarm(poll, result))
        return;
    /* io_uring reports a half-closed socket unasked, and would do so again at once. */
    if ((events & POLLRDHUP) && !(events & poll->wanted))
        events |= POLLHUP;
    events &= poll->wanted | POLLERR | POLLHUP;
    if (events)
        poll->watch->ready(poll->watch, events);
}

static void receive_done(struct ring_op *op, int result)
{
    struct poll *poll = container_of(op, struct poll, op);

    if (disarm(poll, result) && result != -EAGAIN && result != -EINTR)
        poll->watch->received(poll->watch, poll->bytes, result);
}

static void arm(struct poll *poll)
{
    const struct watch *watch = poll->watch;
    size_t size = poll->wanted == POLLIN ? min_u64(watch->read_ahead, poll->room) : 0;
    struct io_uring_sqe sqe = {0};

    if (size > 0) {
        io_uring_prep_recv(&sqe, watch->fd, poll->bytes, size, 0);
        sqe.ioprio = IORING_RECVSEND_POLL_FIRST; /* the socket has just been emptied */
    } else {
        io_uring_prep_poll_add(&sqe, watch->fd, poll->wanted);
    }
    poll->op.done = size > 0 ? receive_done : poll_done;
    poll->armed = poll->wanted;
    ring_queue(poll->polls->worker, &sqe, &poll->op);
}

static void cancel(struct poll *poll)
{
    struct io_uring_sqe sqe = {0};

    poll->cancelling = true;
    io_uring_prep_cancel(&sqe, &poll->op, 0);
    ring_queue(poll->polls->worker, &sqe, NULL);
}

void polls_update(struct polls *polls)
{
    list_drain (struct poll, poll, &polls->changed) {
        if (!poll->armed && !poll->watch) {
            poll_free(poll);
            continue;
        }
        list_append(&polls->settled, &poll->link);
        if (!poll->armed)
            arm(poll);
        else if (!poll->cancelling && (!poll->watch || (poll->wanted & ~poll->armed)))
            cancel(poll);
    }
}

int polls_watch(struct polls *polls, struct watch *watch, unsigned events)
{
    struct poll *poll = watch->backend;

    if (events == (poll ? poll->wanted : 0))
        return 0;
    if (!poll) {
        poll = poll_create(polls, watch);
        if (!poll)
            return -ENOMEM;
        watch->backend = poll;
    }
    poll->wanted = events;
    if (!events) {
        poll->watch = NULL;
        watch->backend = NULL;
    }
    list_move(&polls->changed, &poll->link);
    return 0;
}

void polls_init(struct polls *polls, struct loop *worker)
{
    polls->worker = worker;
    list_init(&polls->settled);
    list_init(&polls->changed);
}

static void free_each(struct link *list)
{
    list_each_safe (struct poll, poll, list)
        poll_free(poll);
}

void polls_done(struct polls *polls)
{
    free_each(&polls->settled);
    free_each(&polls->changed);
}
