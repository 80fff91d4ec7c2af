#include "fabric/rdma/cm_connect.h"

#include <errno.h>
#include <string.h>

#include "fabric/rdma/cm_data.h"

/* Short enough to give its own cause before the usual connect timeout gives a vaguer one. */
#define RESOLVE_TIMEOUT_MS 2000
/* A target that is short of receives is slow, not gone. */
#define RNR_RETRY_FOR_EVER 7

static void advance(struct dial *dial, enum dial_state state)
{
    assert(state == dial->state + 1);
    dial->state = state;
}

static bool host_has_devices(void)
{
    int count = 0;
    struct ibv_device **list = ibv_get_device_list(&count);

    if (list)
        ibv_free_device_list(list);
    return count > 0;
}

static int explain_no_device(struct cause *cause)
{
    return cause_set(cause, -ENODEV,
                     "this host has no RDMA device; load the adapter's driver and ib_uverbs and "
                     "install ibverbs-providers, or use transport=tcp");
}

static int explain_no_channel(int error, struct cause *cause)
{
    if (!host_has_devices())
        return explain_no_device(cause);
    if (error == -ENOENT || error == -ENODEV || error == -ENXIO)
        return cause_set(cause, -ENODEV,
                         "/dev/infiniband/rdma_cm is missing; run `modprobe rdma_ucm`");
    return cause_set(cause, error,
                     "cannot open /dev/infiniband/rdma_cm: %s; check the service's privileges "
                     "and limits",
                     strerror(-error));
}

static int explain(const struct dial *dial, int error, struct cause *cause)
{
    bool has_source = dial->route.source.any.sa_family != AF_UNSPEC;
    char text[ADDRESS_TEXT_SIZE];

    if (error != -ENODEV)
        return route_explain(&dial->route, error < 0 ? error : -EHOSTUNREACH, cause);
    if (!host_has_devices())
        return explain_no_device(cause);
    return cause_set(cause, error,
                     "the interface that %s %s has no RDMA device; see `rdma link` for those that "
                     "do, or use transport=tcp",
                     has_source ? "has" : "leads to",
                     address_format(has_source ? &dial->route.source : &dial->route.target, text));
}

static int explain_event(const struct dial *dial, const struct rdma_cm_event *event,
                         struct cause *cause)
{
    const struct rdma_conn_param *reply = &event->param.conn;
    char target[ADDRESS_TEXT_SIZE];
    int error;

    address_format(&dial->route.target, target);
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return explain(dial, event->status, cause);
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return cause_set(cause, -ENETUNREACH,
                         "the fabric has no RDMA path to %s; check the port with `rdma link` and, "
                         "on InfiniBand, the subnet manager",
                         target);
    case RDMA_CM_EVENT_UNREACHABLE:
        return cause_set(cause, -ETIMEDOUT,
                         "%s does not answer over RDMA; check that its interface has RDMA and "
                         "that nothing filters it (RoCE v2 is UDP port 4791)",
                         target);
    case RDMA_CM_EVENT_REJECTED:
        error = cm_parse_reject(event->status, reply->private_data, reply->private_data_len, cause);
        return error == -ECONNREFUSED ? route_explain(&dial->route, error, cause) : error;
    case RDMA_CM_EVENT_DISCONNECTED:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return cause_set(cause, -ECONNRESET,
                         "the target closed the connection; its log may say why");
    case RDMA_CM_EVENT_ADDR_CHANGE:
        return cause_set(cause, -ENETRESET,
                         "this host's address moved to another port; the next connect follows it");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return cause_set(cause, -ENODEV,
                         "the RDMA device was removed; the path returns when it does");
    default:
        return cause_set(cause, -ECONNABORTED, "unexpected %s (status %d) on the connection to %s",
                         rdma_event_str(event->event), event->status, target);
    }
}

static int set_option(struct dial *dial, int name, uint8_t value)
{
    return rdma_set_option(dial->id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

static int resolve_address(struct dial *dial, struct cause *cause)
{
    struct ip_route *route = &dial->route;

    dial->channel = rdma_create_event_channel();
    if (!dial->channel)
        return explain_no_channel(errno ? -errno : -ENODEV, cause);
    if (set_nonblocking(dial->channel->fd) ||
        rdma_create_id(dial->channel, &dial->id, NULL, RDMA_PS_TCP) ||
        (dial->tos >= 0 && set_option(dial, RDMA_OPTION_ID_TOS, (uint8_t)dial->tos)) ||
        set_option(dial, RDMA_OPTION_ID_ACK_TIMEOUT, cm_retries(dial->silence_limit).ack_timeout) ||
        rdma_resolve_addr(dial->id, route->source.any.sa_family ? &route->source.any : NULL,
                          &route->target.any, RESOLVE_TIMEOUT_MS))
        return explain(dial, -errno, cause);
    advance(dial, DIAL_AWAITING_ADDRESS);
    return 0;
}

static int note_address(struct dial *dial, struct cause *cause)
{
    if (!dial->id->verbs)
        return explain(dial, -ENODEV, cause);
    memcpy(&dial->route.source, rdma_get_local_addr(dial->id), sizeof(dial->route.source));
    address_set_port(&dial->route.source, 0);
    if (address_needs_scope(&dial->route.source) && dial->route.interface)
        dial->route.source.v6.sin6_scope_id = dial->route.interface;
    advance(dial, DIAL_HAS_DEVICE);
    return 0;
}

static int resolve_route(struct dial *dial, struct device *device, struct cause *cause)
{
    if (device_prepare(device, dial->id, cause))
        return cause->error;
    if (rdma_resolve_route(dial->id, RESOLVE_TIMEOUT_MS))
        return explain(dial, -errno, cause);
    advance(dial, DIAL_AWAITING_ROUTE);
    return 0;
}

static int request_connection(struct dial *dial, struct device_user *user, struct cause *cause)
{
    struct cm_request request;
    struct rdma_conn_param parameters = {
        .private_data = &request,
        .private_data_len = sizeof(request),
        .responder_resources = RDMA_MAX_RESP_RES,
        .flow_control = 1,
        .retry_count = cm_retries(dial->silence_limit).count,
        .rnr_retry_count = RNR_RETRY_FOR_EVER,
    };

    if (pair_create(&dial->pair, dial->id, user, cause))
        return cause->error;
    request = cm_request(dial->pair.qid, dial->cntlid, dial->pair.depth);
    if (rdma_connect(dial->id, &parameters))
        return explain(dial, -errno, cause);
    advance(dial, DIAL_AWAITING_ACCEPT);
    return 0;
}

static int note_accept(struct dial *dial, const struct rdma_conn_param *reply, struct cause *cause)
{
    dial->accepted_depth = dial->pair.depth;
    if (cm_parse_accept(reply->private_data, reply->private_data_len, &dial->accepted_depth, cause))
        return cause->error;
    /* Or else librdmacm could modify it for an event while another thread destroys it. */
    dial->id->qp = NULL;
    advance(dial, DIAL_ESTABLISHED);
    return 0;
}

static int take_event(struct dial *dial, struct device_user *user, struct cause *cause)
{
    struct rdma_cm_event *event;
    int error;

    errno = 0;
    if (rdma_get_cm_event(dial->channel, &event))
        return errno == EAGAIN || errno == EINTR ? 0 : route_explain(&dial->route, -errno, cause);
    /* librdmacm reports a failure of its own as -1, which would read as EPERM. */
    if (event->status == -1 && errno)
        event->status = -errno;
    if (dial->state == DIAL_AWAITING_ADDRESS && event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
        error = note_address(dial, cause);
    else if (dial->state == DIAL_AWAITING_ROUTE && event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
        error = request_connection(dial, user, cause);
    else if (dial->state == DIAL_AWAITING_ACCEPT && event->event == RDMA_CM_EVENT_ESTABLISHED)
        error = note_accept(dial, &event->param.conn, cause);
    else
        error = explain_event(dial, event, cause);
    rdma_ack_cm_event(event);
    return error;
}

int dial_step(struct dial *dial, struct device_user *user, struct cause *cause)
{
    if (dial->state == DIAL_NEW)
        return resolve_address(dial, cause);
    if (dial->state == DIAL_HAS_DEVICE)
        return resolve_route(dial, user->device, cause);
    return take_event(dial, user, cause);
}

int dial_check(struct dial *dial, struct cause *cause)
{
    assert(dial->state == DIAL_ESTABLISHED);
    return take_event(dial, NULL, cause);
}

void dial_hang_up(struct dial *dial, struct device *device)
{
    struct cause ignored;

    /* Even an attempt given up this early has opened the device, which must then be followed. */
    if (device && dial->state == DIAL_HAS_DEVICE)
        device_prepare(device, dial->id, &ignored);
    pair_abort(&dial->pair, dial->id);
    pair_release_regions(&dial->pair);
}

void dial_destroy(struct dial *dial)
{
    pair_destroy(&dial->pair, dial->id);
    if (dial->id)
        rdma_destroy_id(dial->id);
    if (dial->channel)
        rdma_destroy_event_channel(dial->channel);
}
