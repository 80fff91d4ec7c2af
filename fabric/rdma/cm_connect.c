#include "fabric/rdma/cm_connect.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "fabric/rdma/cm_data.h"

/* Short enough to give its own cause before the usual connect timeout gives a vaguer one. */
#define RESOLVE_TIMEOUT_MS 2000
/* A target that is short of receives is slow, not gone. */
#define RNR_RETRY_FOR_EVER 7

static void advance(struct cm_connect *cm_connect, enum cm_connect_state state)
{
    assert(state == cm_connect->state + 1);
    cm_connect->state = state;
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

static int explain(const struct cm_connect *cm_connect, int error, struct cause *cause)
{
    bool has_source = cm_connect->route.source.any.sa_family != AF_UNSPEC;
    char text[ADDRESS_TEXT_SIZE];

    if (error != -ENODEV)
        return route_explain(&cm_connect->route, error < 0 ? error : -EHOSTUNREACH, cause);
    if (!host_has_devices())
        return explain_no_device(cause);
    return cause_set(
        cause, error,
        "the interface that %s %s has no RDMA device; see `rdma link` for those that "
        "do, or use transport=tcp",
        has_source ? "has" : "leads to",
        address_format(has_source ? &cm_connect->route.source : &cm_connect->route.target, text));
}

static bool is_iwarp(const struct cm_connect *cm_connect)
{
    const struct ibv_context *verbs = cm_connect->id->verbs;

    return verbs && verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

static int explain_event(const struct cm_connect *cm_connect, const struct rdma_cm_event *event,
                         struct cause *cause)
{
    const struct rdma_conn_param *reply = &event->param.conn;
    char target[ADDRESS_TEXT_SIZE];
    int error;

    address_format(&cm_connect->route.target, target);
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_CONNECT_ERROR:
        return explain(cm_connect, event->status, cause);
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return cause_set(cause, -ENETUNREACH,
                         "the fabric has no RDMA path to %s; check the port with `rdma link` and, "
                         "on InfiniBand, the subnet manager",
                         target);
    case RDMA_CM_EVENT_UNREACHABLE:
        return cause_set(cause, -ETIMEDOUT,
                         "%s does not answer over RDMA; check that its interface has RDMA and "
                         "that nothing filters it (%s)",
                         target,
                         is_iwarp(cm_connect) ? "iWARP is TCP, to the port in trsvcid"
                                              : "RoCE v2 is UDP port 4791");
    case RDMA_CM_EVENT_REJECTED:
        error = cm_parse_reject(event->status, reply->private_data, reply->private_data_len, cause);
        return error == -ECONNREFUSED ? route_explain(&cm_connect->route, error, cause) : error;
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

static int set_option(struct cm_connect *cm_connect, int name, uint8_t value)
{
    return rdma_set_option(cm_connect->id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

static int resolve_address(struct cm_connect *cm_connect, struct cause *cause)
{
    struct ip_route *route = &cm_connect->route;

    cm_connect->channel = rdma_create_event_channel();
    if (!cm_connect->channel)
        return explain_no_channel(errno ? -errno : -ENODEV, cause);
    if (fcntl(cm_connect->channel->fd, F_SETFL, O_NONBLOCK) ||
        rdma_create_id(cm_connect->channel, &cm_connect->id, NULL, RDMA_PS_TCP) ||
        (cm_connect->tos >= 0 &&
         set_option(cm_connect, RDMA_OPTION_ID_TOS, (uint8_t)cm_connect->tos)) ||
        set_option(cm_connect, RDMA_OPTION_ID_ACK_TIMEOUT,
                   cm_retries(cm_connect->silence_limit).ack_timeout) ||
        rdma_resolve_addr(cm_connect->id, route->source.any.sa_family ? &route->source.any : NULL,
                          &route->target.any, RESOLVE_TIMEOUT_MS))
        return explain(cm_connect, -errno, cause);
    advance(cm_connect, CM_CONNECT_AWAITING_ADDRESS);
    return 0;
}

static int note_address(struct cm_connect *cm_connect, struct cause *cause)
{
    if (!cm_connect->id->verbs)
        return explain(cm_connect, -ENODEV, cause);
    memcpy(&cm_connect->route.source, rdma_get_local_addr(cm_connect->id),
           sizeof(cm_connect->route.source));
    address_set_port(&cm_connect->route.source, 0);
    if (address_needs_scope(&cm_connect->route.source) && cm_connect->route.interface)
        cm_connect->route.source.v6.sin6_scope_id = cm_connect->route.interface;
    advance(cm_connect, CM_CONNECT_HAS_DEVICE);
    return 0;
}

static int resolve_route(struct cm_connect *cm_connect, struct device *device, struct cause *cause)
{
    if (device_prepare(device, cm_connect->id, cause))
        return cause->error;
    if (rdma_resolve_route(cm_connect->id, RESOLVE_TIMEOUT_MS))
        return explain(cm_connect, -errno, cause);
    advance(cm_connect, CM_CONNECT_AWAITING_ROUTE);
    return 0;
}

/* Soft-iWARP makes its TCP connection inside this call, which in a black hole takes minutes. */
static int connect_id(struct cm_connect *cm_connect, struct rdma_conn_param *parameters)
{
    int result;

    if (!is_iwarp(cm_connect))
        return rdma_connect(cm_connect->id, parameters);
    interruptible_begin(&cm_connect->connecting);
    result = rdma_connect(cm_connect->id, parameters);
    interruptible_end(&cm_connect->connecting);
    return result;
}

static int request_connection(struct cm_connect *cm_connect, struct device_user *user,
                              struct cause *cause)
{
    struct cm_request request;
    struct rdma_conn_param parameters = {
        .private_data = &request,
        .private_data_len = sizeof(request),
        .responder_resources = RDMA_MAX_RESP_RES,
        .flow_control = 1,
        .retry_count = cm_retries(cm_connect->silence_limit).count,
        .rnr_retry_count = RNR_RETRY_FOR_EVER,
    };

    if (pair_create(&cm_connect->pair, cm_connect->id, user, cause))
        return cause->error;
    request = cm_request(cm_connect->pair.qid, cm_connect->cntlid, cm_connect->pair.depth);
    if (connect_id(cm_connect, &parameters))
        return explain(cm_connect, -errno, cause);
    advance(cm_connect, CM_CONNECT_AWAITING_ACCEPT);
    return 0;
}

static int note_accept(struct cm_connect *cm_connect, const struct rdma_conn_param *reply,
                       struct cause *cause)
{
    cm_connect->accepted_depth = cm_connect->pair.depth;
    if (cm_parse_accept(reply->private_data, reply->private_data_len, &cm_connect->accepted_depth,
                        cause))
        return cause->error;
    /* Or else librdmacm could modify it for an event while another thread destroys it. */
    cm_connect->id->qp = NULL;
    advance(cm_connect, CM_CONNECT_ESTABLISHED);
    return 0;
}

static int take_event(struct cm_connect *cm_connect, struct device_user *user, struct cause *cause)
{
    struct rdma_cm_event *event;
    int error;

    errno = 0;
    if (rdma_get_cm_event(cm_connect->channel, &event))
        return errno == EAGAIN || errno == EINTR ? 0
                                                 : route_explain(&cm_connect->route, -errno, cause);
    /* librdmacm reports a failure of its own as -1, which would read as EPERM. */
    if (event->status == -1 && errno)
        event->status = -errno;
    if (cm_connect->state == CM_CONNECT_AWAITING_ADDRESS &&
        event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
        error = note_address(cm_connect, cause);
    else if (cm_connect->state == CM_CONNECT_AWAITING_ROUTE &&
             event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
        error = request_connection(cm_connect, user, cause);
    else if (cm_connect->state == CM_CONNECT_AWAITING_ACCEPT &&
             event->event == RDMA_CM_EVENT_ESTABLISHED)
        error = note_accept(cm_connect, &event->param.conn, cause);
    else
        error = explain_event(cm_connect, event, cause);
    rdma_ack_cm_event(event);
    return error;
}

int cm_connect_step(struct cm_connect *cm_connect, struct device_user *user, struct cause *cause)
{
    if (cm_connect->state == CM_CONNECT_NEW)
        return resolve_address(cm_connect, cause);
    if (cm_connect->state == CM_CONNECT_HAS_DEVICE)
        return resolve_route(cm_connect, user->device, cause);
    return take_event(cm_connect, user, cause);
}

int cm_connect_hang_up(struct cm_connect *cm_connect, struct device *device, uint64_t timeout)
{
    struct cause ignored;

    /* Even an attempt given up this early has opened the device, which must then be followed. */
    if (device && cm_connect->state == CM_CONNECT_HAS_DEVICE)
        device_prepare(device, cm_connect->id, &ignored);
    if (pair_abort(&cm_connect->pair, cm_connect->id, timeout))
        return -ETIMEDOUT;
    registry_release_regions(&cm_connect->pair.holding);
    return 0;
}

void cm_connect_destroy(struct cm_connect *cm_connect)
{
    pair_destroy(&cm_connect->pair, cm_connect->id);
    if (cm_connect->id)
        rdma_destroy_id(cm_connect->id);
    if (cm_connect->channel)
        rdma_destroy_event_channel(cm_connect->channel);
}
