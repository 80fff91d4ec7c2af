/* The connection manager. Each channel has one identifier, and every step succeeds at once. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/unit/fake_adapter.h"

#define REQUEST_DATA_MAX 56

struct channel {
    struct rdma_event_channel public;
    struct link link;
    int source;
    struct rdma_cm_id *id;
    bool has_route;
    int pair; /* its index in adapter.pairs, or -1 */
    unsigned unacknowledged;
};

struct event {
    struct rdma_cm_event public;
    uint16_t data[98]; /* InfiniBand pads a reply to this */
};

static struct link channels;

static struct channel *channel_of(const struct rdma_cm_id *id)
{
    return container_of(id->channel, struct channel, public);
}

static int raise_event(const struct channel *channel, enum rdma_cm_event_type type)
{
    assert_int_equal(write(channel->source, &type, sizeof(type)), sizeof(type));
    return 0;
}

void adapter_raise_cm(const struct ibv_qp *pair, enum rdma_cm_event_type type)
{
    list_each (const struct channel, channel, &channels)
        if (!pair || channel->pair == (int)pair->handle)
            raise_event(channel, type);
}

struct rdma_event_channel *rdma_create_event_channel(void)
{
    struct channel *channel;
    int ends[2];

    if (adapter_refuses())
        return NULL;
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    channel = calloc(1, sizeof(*channel));
    *channel = (struct channel){.public.fd = ends[0], .source = ends[1], .pair = -1};
    list_append(&channels, &channel->link);
    return &channel->public;
}

void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
    struct channel *own = container_of(channel, struct channel, public);

    assert_null(own->id);
    close(channel->fd);
    close(own->source);
    list_remove(&own->link);
    free(own);
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    assert_int_equal(ps, RDMA_PS_TCP);
    if (adapter_refuses())
        return -1;
    *id = calloc(1, sizeof(**id));
    **id = (struct rdma_cm_id){.channel = channel, .context = context};
    assert_null(channel_of(*id)->id);
    channel_of(*id)->id = *id;
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    struct channel *channel = channel_of(id);

    assert_int_equal(channel->unacknowledged, 0);
    assert_true(channel->pair < 0 || !adapter.pairs[channel->pair] || adapter.revoked);
    channel->id = NULL;
    free(id);
    return 0;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
    assert_int_equal(level, RDMA_OPTION_ID);
    assert_int_equal(optlen, 1);
    assert_false(channel_of(id)->has_route); /* too late to have any effect */
    assert_true(optname != RDMA_OPTION_ID_ACK_TIMEOUT || *(uint8_t *)optval < 32);
    return adapter_refuses() ? -1 : 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    if (adapter_refuses())
        return -1;
    memcpy(&id->route.addr.src_sin, addr, sizeof(id->route.addr.src_sin));
    id->verbs = &adapter.verbs;
    id->pd = &adapter.pd;
    id->port_num = 1;
    return 0;
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
                      int timeout_ms)
{
    assert_true(timeout_ms > 0);
    if (rdma_bind_addr(id, src_addr ? src_addr : dst_addr))
        return -1;
    return raise_event(channel_of(id), RDMA_CM_EVENT_ADDR_RESOLVED);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    assert_true(id->verbs && timeout_ms > 0);
    if (adapter_refuses())
        return -1;
    channel_of(id)->has_route = true;
    return raise_event(channel_of(id), RDMA_CM_EVENT_ROUTE_RESOLVED);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    assert_null(id->qp);
    id->qp = fake_pair_create(pd, qp_init_attr);
    if (!id->qp)
        return -1;
    channel_of(id)->pair = (int)id->qp->handle;
    return 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    /* librdmacm keeps only the low 8 bits of the device's limit. */
    uint8_t reads = (uint8_t)adapter.model.limits.max_qp_rd_atom;

    assert_true(id->qp && channel_of(id)->has_route);
    assert_in_range(conn_param->private_data_len, 1, REQUEST_DATA_MAX);
    assert_true(conn_param->retry_count <= 7 && conn_param->rnr_retry_count <= 7);
    assert_true(conn_param->responder_resources > 0); /* or the target cannot fetch a write */
    errno = EINVAL;
    if ((conn_param->responder_resources != RDMA_MAX_RESP_RES &&
         conn_param->responder_resources > reads) ||
        adapter_refuses())
        return -1;
    return raise_event(channel_of(id), adapter.reply);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
    assert_non_null(id->verbs);
    return 0;
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    struct channel *own = container_of(channel, struct channel, public);
    enum rdma_cm_event_type type;
    struct event *taken;

    assert_true(fcntl(channel->fd, F_GETFL) & O_NONBLOCK);
    if (read(channel->fd, &type, sizeof(type)) < 0)
        return -1;
    taken = calloc(1, sizeof(*taken));
    taken->public = (struct rdma_cm_event){.id = own->id, .event = type};
    if (type == adapter.reply) {
        taken->data[1] = htole16(adapter.reply_value);
        taken->public.status = adapter.reply_status;
        taken->public.param.conn.private_data = taken->data;
        taken->public.param.conn.private_data_len = sizeof(taken->data);
        if (adapter.reply_errno)
            errno = adapter.reply_errno;
    }
    if (type == RDMA_CM_EVENT_ESTABLISHED)
        own->id->qp->state = IBV_QPS_RTS;
    own->unacknowledged++;
    *event = &taken->public;
    return 0;
}

int rdma_ack_cm_event(struct rdma_cm_event *event)
{
    channel_of(event->id)->unacknowledged--;
    free(container_of(event, struct event, public));
    return 0;
}

void fake_cm_plug(void)
{
    list_init(&channels);
}

void fake_cm_unplug(void)
{
    assert_true(list_empty(&channels));
}
