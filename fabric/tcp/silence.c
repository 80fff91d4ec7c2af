#include "fabric/tcp/silence.h"

#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#include "fabric/nvme/transport.h"

#define CHECKS_PER_LIMIT 4
/* Peers limit how often they answer window probes, so a couple may go unanswered. */
#define PROBES_MISSED_MAX 3
/* Less than a segment of any real link, so loss and congestion never look like this. */
#define TRICKLE_BYTES_MAX 256
#define TRICKLES_MAX 4

static void schedule(struct silence *silence, struct timer *timer, uint64_t now)
{
    const struct queue_params *params = &silence->queue->params;

    loop_timer_set(params->owner, timer,
                   now + max_u64(params->silence_limit / CHECKS_PER_LIMIT, MSEC));
}

static void check(struct timer *timer)
{
    struct silence *silence = container_of(timer, struct silence, timer);
    struct queue *queue = silence->queue;
    uint64_t now = loop_now(queue->params.owner);
    struct tcp_info info = {0};
    socklen_t size = sizeof(info);
    int held = 0;

    if (ioctl(silence->fd, SIOCOUTQ, &held) || held <= 0 ||
        getsockopt(silence->fd, IPPROTO_TCP, TCP_INFO, &info, &size))
        return;
    if (silence->sent - (uint64_t)held != silence->acknowledged ||
        (info.tcpi_snd_wnd == 0 && info.tcpi_probes < PROBES_MISSED_MAX)) {
        silence->acknowledged = silence->sent - (uint64_t)held;
        silence->since = now;
    }
    if (now - silence->since >= queue->params.silence_limit &&
        (info.tcpi_retransmits || info.tcpi_backoff || info.tcpi_probes)) {
        queue_fail(queue, -ETIMEDOUT,
                   "the target has acknowledged nothing for %llu ms; check the link and, if only "
                   "large I/O fails, that every hop carries an MTU of %u",
                   (unsigned long long)((now - silence->since) / MSEC), info.tcpi_pmtu);
        return;
    }
    schedule(silence, timer, now);
}

/* Answers queue up behind a trickle, and the fence of a write among them would stand for hours. */
static void check_trickle(struct timer *timer)
{
    struct silence *silence = container_of(timer, struct silence, trickle_timer);
    struct queue *queue = silence->queue;

    if (!silence->inside_pdu) {
        silence->trickles = 0;
        return;
    }
    if (silence->received > TRICKLE_BYTES_MAX)
        silence->trickles = 0;
    else if (silence->received > 0)
        silence->trickles++;
    silence->received = 0;
    if (silence->trickles < TRICKLES_MAX)
        schedule(silence, timer, loop_now(queue->params.owner));
    else
        queue_fail(queue, -ETIMEDOUT,
                   "the target's answers arrive a few bytes at a time; check the target, and any "
                   "proxy or rate limit on the way");
}

void silence_init(struct silence *silence, struct queue *queue, int fd)
{
    *silence = (struct silence){.queue = queue, .fd = fd};
    timer_init(&silence->timer, check);
    timer_init(&silence->trickle_timer, check_trickle);
}

static bool is_limited(const struct queue_params *params)
{
    return params->silence_limit && params->silence_limit != NEVER;
}

void silence_note_received(struct silence *silence, size_t size, bool inside_pdu)
{
    const struct queue_params *params = &silence->queue->params;

    silence->received += size;
    silence->inside_pdu = inside_pdu;
    if (inside_pdu && silence->trickle_timer.due == NEVER && is_limited(params))
        schedule(silence, &silence->trickle_timer, loop_now(params->owner));
}

void silence_note_sent(struct silence *silence, size_t size)
{
    const struct queue_params *params = &silence->queue->params;

    if (silence->timer.due == NEVER && is_limited(params)) {
        silence->acknowledged = silence->sent;
        silence->since = loop_now(params->owner);
        schedule(silence, &silence->timer, silence->since);
    }
    silence->sent += size;
}

void silence_stop(struct silence *silence)
{
    timer_stop(&silence->timer);
    timer_stop(&silence->trickle_timer);
}
