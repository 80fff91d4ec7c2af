/* Queue pairs, each with its completion queue and channel. No size is rounded up. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/unit/fake_adapter.h"

#define PIECES_MAX 2

struct channel {
    struct ibv_comp_channel public;
    struct link link;
    int source;
    struct completions *completions;
};

struct completion {
    struct ibv_wc wc;
    uint64_t frees; /* polling it frees the send queue up to here */
};

struct completions {
    struct ibv_cq public;
    struct pair *pair;
    bool armed;
    unsigned untaken, unacknowledged; /* events */
    uint64_t added, polled;
    struct completion ring[];
};

struct send {
    struct ibv_send_wr request;
    struct ibv_sge pieces[PIECES_MAX];
    struct capsule capsule; /* as it was when posted */
};

struct receive {
    uint64_t id;
    struct ibv_sge piece;
};

struct pair {
    struct ibv_qp public;
    struct ibv_qp_cap cap;
    struct send *sends;
    uint64_t posted, delivered, finished, freed;
    struct receive *receives;
    uint64_t receives_posted, receives_used;
};

static struct link channels;

static struct pair *pair_of(struct ibv_qp *qp)
{
    assert_non_null(qp);
    return container_of(qp, struct pair, public);
}

static struct completions *completions_of(struct ibv_cq *cq)
{
    return container_of(cq, struct completions, public);
}

static struct channel *channel_of(struct ibv_comp_channel *channel)
{
    return container_of(channel, struct channel, public);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct channel *channel;
    int ends[2];

    if (adapter_refuses())
        return NULL;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    channel = calloc(1, sizeof(*channel));
    *channel = (struct channel){.public = {.context = context, .fd = ends[0]}, .source = ends[1]};
    list_append(&channels, &channel->link);
    return &channel->public;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    struct channel *own = channel_of(channel);

    if (own->completions)
        return EBUSY;
    close(channel->fd);
    if (!adapter.gone)
        close(own->source);
    list_remove(&own->link);
    free(own);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    struct completions *completions;

    assert_in_range(cqe, 1, adapter.model.limits.max_cqe);
    assert_in_range(comp_vector, 0, adapter.model.vectors - 1);
    if (adapter_refuses())
        return NULL;
    completions = calloc(1, sizeof(*completions) + (size_t)cqe * sizeof(struct completion));
    completions->public = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    channel_of(channel)->completions = completions;
    return &completions->public;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    struct completions *completions = completions_of(cq);

    if (adapter.revoked)
        return EIO;
    assert_null(completions->pair);
    assert_int_equal(completions->unacknowledged + adapter_unacknowledged, 0);
    channel_of(cq->channel)->completions = NULL;
    free(completions);
    return 0;
}

/* ConnectX numbers its armings, and only ibv_get_cq_event() moves the number on. */
static int arm(struct ibv_cq *cq, int solicited_only)
{
    struct completions *completions = completions_of(cq);

    assert_false(solicited_only); /* a target need not solicit */
    completions->armed = completions->untaken == 0;
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    struct completions *completions = channel_of(channel)->completions;
    ssize_t size;
    char event;

    assert_true(fcntl(channel->fd, F_GETFL) & O_NONBLOCK);
    size = read(channel->fd, &event, 1);
    if (size == 0)
        errno = EIO;
    if (size <= 0)
        return -1;
    completions->untaken--;
    completions->unacknowledged++;
    *cq = &completions->public;
    *cq_context = completions->public.cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    assert_true(nevents <= completions_of(cq)->unacknowledged);
    completions_of(cq)->unacknowledged -= nevents;
}

static void complete(struct pair *pair, struct ibv_wc wc, uint64_t frees)
{
    struct completions *completions = completions_of(pair->public.send_cq);
    uint64_t size = (uint64_t)completions->public.cqe;

    assert_true(completions->added - completions->polled < size);
    completions->ring[completions->added++ % size] = (struct completion){wc, frees};
    if (!completions->armed)
        return;
    completions->armed = false;
    completions->untaken++;
    adapter.completion_events++;
    assert_int_equal(write(channel_of(completions->public.channel)->source, "", 1), 1);
}

static int poll_completions(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
    struct completions *completions = completions_of(cq);
    int count = 0;

    while (count < most && completions->polled < completions->added) {
        const struct completion *next =
            &completions->ring[completions->polled++ % (uint64_t)cq->cqe];

        wc[count++] = next->wc;
        if (next->frees)
            completions->pair->freed = next->frees;
    }
    return count;
}

struct ibv_qp *fake_pair_create(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    const struct ibv_device_attr *limits = &adapter.model.limits;
    const struct ibv_qp_cap *cap = &attributes->cap;
    struct pair *pair;

    assert_ptr_equal(pd->context, &adapter.verbs);
    assert_int_equal(attributes->qp_type, IBV_QPT_RC);
    assert_ptr_equal(attributes->send_cq, attributes->recv_cq);
    assert_in_range(cap->max_send_wr, 1, limits->max_qp_wr);
    assert_in_range(cap->max_recv_wr, 1, limits->max_qp_wr);
    assert_in_range(cap->max_send_sge, 1, limits->max_sge);
    assert_in_range(cap->max_recv_sge, 1, limits->max_sge);
    assert_true(adapter.pair_count < ADAPTER_PAIRS_MAX);
    errno = EINVAL;
    if (cap->max_inline_data > adapter.model.inline_max || adapter_refuses())
        return NULL;
    attributes->cap.max_inline_data = adapter.model.inline_max;
    pair = calloc(1, sizeof(*pair));
    *pair = (struct pair){.public = {.context = pd->context,
                                     .qp_context = attributes->qp_context,
                                     .pd = pd,
                                     .send_cq = attributes->send_cq,
                                     .recv_cq = attributes->recv_cq,
                                     .handle = adapter.pair_count,
                                     .state = IBV_QPS_INIT},
                          .cap = *cap,
                          .sends = calloc(cap->max_send_wr, sizeof(struct send)),
                          .receives = calloc(cap->max_recv_wr, sizeof(struct receive))};
    completions_of(attributes->send_cq)->pair = pair;
    adapter.pairs[adapter.pair_count++] = &pair->public;
    return &pair->public;
}

static void free_pair(struct pair *pair)
{
    adapter.pairs[pair->public.handle] = NULL;
    completions_of(pair->public.send_cq)->pair = NULL;
    free(pair->sends);
    free(pair->receives);
    free(pair);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    if (adapter.revoked)
        return getenv("RDMAV_ALLOW_DISASSOC_DESTROY") || getenv("MLX4_DEVICE_FATAL_CLEANUP") ? 0
                                                                                             : EIO;
    assert_int_equal(adapter_unacknowledged, 0);
    free_pair(pair_of(qp));
    return 0;
}

/* Even unsignalled sends complete, and only the identifier and the status mean anything. */
void wire_break(struct ibv_qp *qp, enum ibv_wc_status status)
{
    struct pair *pair = pair_of(qp);
    struct ibv_wc wc = {.status = status, .opcode = IBV_WC_RECV, .byte_len = sizeof(struct cqe)};

    qp->state = IBV_QPS_ERR;
    for (; pair->finished < pair->posted; wc.status = IBV_WC_WR_FLUSH_ERR) {
        wc.wr_id = pair->sends[pair->finished++ % pair->cap.max_send_wr].request.wr_id;
        complete(pair, wc, pair->finished);
    }
    for (; pair->receives_used < pair->receives_posted; wc.status = IBV_WC_WR_FLUSH_ERR) {
        wc.wr_id = pair->receives[pair->receives_used++ % pair->cap.max_recv_wr].id;
        complete(pair, wc, 0);
    }
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    assert_int_equal(attr_mask, IBV_QP_STATE);
    if (adapter.revoked)
        return EIO;
    if (attr->qp_state == IBV_QPS_ERR)
        wire_break(qp, IBV_WC_WR_FLUSH_ERR);
    else if (attr->qp_state == IBV_QPS_RESET && adapter.model.resets)
        qp->state = IBV_QPS_RESET;
    return 0;
}

/* The error state does not count as an end: what is under way in the adapter may still land. */
bool wire_is_live(void)
{
    for (unsigned i = 0; i < adapter.pair_count && !adapter.gone; i++)
        if (adapter.pairs[i] && adapter.pairs[i]->state != IBV_QPS_RESET)
            return true;
    return false;
}

static void gather(const struct ibv_qp *qp, const struct send *send, struct capsule *capsule)
{
    uint8_t bytes[sizeof(capsule->sqe) + sizeof(capsule->data)];
    uint32_t size = 0;

    for (int i = 0; i < send->request.num_sge; i++) {
        const struct ibv_sge *piece = &send->pieces[i];

        assert_in_range(piece->length, 1, sizeof(bytes) - size);
        memcpy(bytes + size,
               send->request.send_flags & IBV_SEND_INLINE
                   ? (void *)(uintptr_t)piece->addr
                   : wire_reach(qp, piece->lkey, piece->addr, piece->length, 0),
               piece->length);
        size += piece->length;
    }
    assert_true(size >= sizeof(capsule->sqe));
    capsule->size = size - (uint32_t)sizeof(capsule->sqe);
    memcpy(&capsule->sqe, bytes, sizeof(capsule->sqe));
    memcpy(capsule->data, bytes + sizeof(capsule->sqe), capsule->size);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused)
{
    struct pair *pair = pair_of(qp);

    (void)refused;
    assert_true(qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_ERR);
    for (; request; request = request->next) {
        struct send *send = &pair->sends[pair->posted % pair->cap.max_send_wr];

        assert_true(pair->posted++ - pair->freed < pair->cap.max_send_wr);
        assert_int_equal(request->opcode, IBV_WR_SEND);
        assert_in_range(request->num_sge, 1, pair->cap.max_send_sge);
        assert_in_range(request->num_sge, 1, PIECES_MAX);
        send->request = *request;
        memcpy(send->pieces, request->sg_list, (size_t)request->num_sge * sizeof(struct ibv_sge));
        gather(qp, send, &send->capsule);
        if (request->send_flags & IBV_SEND_INLINE)
            assert_true(sizeof(struct sqe) + send->capsule.size <= pair->cap.max_inline_data);
    }
    return 0;
}

static int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *request,
                        struct ibv_recv_wr **refused)
{
    struct pair *pair = pair_of(qp);

    assert_int_not_equal(qp->state, IBV_QPS_RESET);
    *refused = request;
    if (pair->receives_posted == 0 && adapter_refuses())
        return errno;
    for (; request; request = request->next) {
        assert_true(pair->receives_posted - pair->receives_used < pair->cap.max_recv_wr);
        assert_int_equal(request->num_sge, 1);
        pair->receives[pair->receives_posted++ % pair->cap.max_recv_wr] =
            (struct receive){request->wr_id, *request->sg_list};
    }
    return 0;
}

bool wire_deliver(struct ibv_qp *qp, struct capsule *capsule)
{
    struct pair *pair = pair_of(qp);

    if (pair->delivered == pair->posted)
        return false;
    *capsule = pair->sends[pair->delivered++ % pair->cap.max_send_wr].capsule;
    return true;
}

void wire_acknowledge(struct ibv_qp *qp)
{
    struct pair *pair = pair_of(qp);

    while (pair->finished < pair->delivered) {
        const struct send *send = &pair->sends[pair->finished++ % pair->cap.max_send_wr];
        struct capsule again;

        if (!(send->request.send_flags & IBV_SEND_INLINE)) {
            gather(qp, send, &again);
            assert_memory_equal(&again.sqe, &send->capsule.sqe, sizeof(again.sqe));
            assert_int_equal(memcmp(again.data, send->capsule.data, again.size), 0);
        }
        if (send->request.send_flags & IBV_SEND_SIGNALED)
            complete(pair, (struct ibv_wc){.wr_id = send->request.wr_id, .opcode = IBV_WC_SEND},
                     pair->finished);
    }
}

void wire_answer(struct ibv_qp *qp, const void *bytes, uint32_t size)
{
    struct pair *pair = pair_of(qp);
    const struct receive *receive = &pair->receives[pair->receives_used % pair->cap.max_recv_wr];

    assert_true(pair->receives_used++ < pair->receives_posted);
    assert_true(size <= receive->piece.length);
    memcpy(wire_reach(qp, receive->piece.lkey, receive->piece.addr, receive->piece.length,
                      IBV_ACCESS_LOCAL_WRITE),
           bytes, size);
    complete(pair, (struct ibv_wc){.wr_id = receive->id, .opcode = IBV_WC_RECV, .byte_len = size},
             0);
}

void fake_pairs_plug(void)
{
    list_init(&channels);
    adapter.verbs.ops = (struct ibv_context_ops){.poll_cq = poll_completions,
                                                 .req_notify_cq = arm,
                                                 .post_send = post_send,
                                                 .post_recv = post_receive};
}

void fake_pairs_vanish(void)
{
    int sources[ADAPTER_PAIRS_MAX];
    unsigned count = 0;

    /* The first close wakes the test's thread, which may change the list. */
    list_each (struct channel, channel, &channels)
        sources[count++] = channel->source;
    while (count > 0)
        close(sources[--count]);
}

/* After a removal the library keeps these for good. The channel's descriptor is the user's. */
void fake_pairs_unplug(void)
{
    struct link *first;

    assert_true(adapter.revoked || list_empty(&channels));
    while ((first = list_pop(&channels))) {
        struct channel *channel = container_of(first, struct channel, link);

        if (channel->completions->pair)
            free_pair(channel->completions->pair);
        free(channel->completions);
        free(channel);
    }
}
