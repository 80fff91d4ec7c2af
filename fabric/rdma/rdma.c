/*
 * Hands a connection from thread to thread. The control loop runs one helper job at a time to
 * connect, and the last to hang up. Once established, it keeps only the CM channel; the queue pair
 * is the owner loop's, and then that of the owner's job which stops it.
 */
#include "fabric/rdma/rdma.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/rdma/cm_connect.h"
#include "fabric/rdma/qp_io.h"

/* How long `closed` waits for the kernel to free a connection that is already harmless. */
#define DESTROY_TIMEOUT (100 * MSEC)
#define ABORT_RETRY_INTERVAL (100 * MSEC)
#define INTERRUPT_INTERVAL (20 * MSEC)

struct rdma_transport {
    struct transport transport;
    struct loop *control;
    struct resolver resolver;
    struct link devices;
    bool strict_ordering;
    uint64_t removal_timeout;
    void (*removal_overdue)(const struct cause *cause);
    unsigned references; /* the creator's, and one for each connection */
};

struct connection {
    struct rdma_transport *rdma;
    struct queue *queue; /* NULL once closed */
    struct task *closed; /* NULL once posted */
    struct timer timeout;
    struct lookup lookup;
    struct device_user user;
    struct watch watch;

    struct job job;
    bool busy;                 /* `job` has `cm_connect` and `cause` */
    struct timer interruption; /* of that job, once it is not wanted */
    struct cm_connect cm_connect;
    struct cause cause;

    struct qp_io *io;
    struct job stop_job;
    int abort_error; /* this and the next two are for `stop_job`, and then for hanging up */
    bool told_overdue;
    struct timer abort_retry;
    atomic_bool stopping; /* what the CM reports from now on is our own doing */
};

static void fail(struct connection *connection, const struct cause *cause)
{
    if (connection->queue && !atomic_load(&connection->stopping))
        queue_fail(connection->queue, cause->error, "%s", cause->text);
}

static void device_failed(struct device_user *user, const struct cause *cause)
{
    fail(container_of(user, struct connection, user), cause);
}

static void unwatch(struct connection *connection)
{
    loop_watch(connection->rdma->control, &connection->watch, 0);
}

static void follow_device(struct connection *connection)
{
    struct cause cause;

    if (connection->user.device && device_follow(connection->user.device, &cause))
        fail(connection, &cause);
}

static void hang_up(struct job *job)
{
    struct connection *connection = container_of(job, struct connection, job);

    connection->abort_error = cm_connect_hang_up(&connection->cm_connect, connection->user.device,
                                                 connection->rdma->removal_timeout);
}

/* The deadline frees the helper thread, but not the buffers: the adapter may yet use them. */
static void retry_abort(struct connection *connection, struct loop *loop,
                        void (*retry)(struct timer *timer))
{
    char target[ADDRESS_TEXT_SIZE];
    struct cause cause;

    if (!connection->told_overdue && connection->rdma->removal_overdue) {
        cause_set(&cause, connection->abort_error,
                  "The RDMA driver does not let go of a connection to %s. Until it does, that path "
                  "stays down, and blocks that were being written stay fenced. See the kernel's "
                  "log, and reload the driver or reboot.",
                  address_format(&connection->cm_connect.route.target, target));
        connection->rdma->removal_overdue(&cause);
    }
    connection->told_overdue = true;
    timer_init(&connection->abort_retry, retry);
    loop_timer_set(loop, &connection->abort_retry, loop_now(loop) + ABORT_RETRY_INTERVAL);
}

static void release_transport(struct rdma_transport *rdma)
{
    if (--rdma->references > 0)
        return;
    devices_free(&rdma->devices);
    resolver_done(&rdma->resolver);
    free(rdma);
}

static void report_closed(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, timeout);

    timer_stop(timer);
    if (connection->closed)
        loop_post(connection->rdma->control, connection->closed);
    connection->closed = NULL;
}

static void destroy(struct job *job)
{
    cm_connect_destroy(&container_of(job, struct connection, job)->cm_connect);
}

static void destroyed(struct task *task)
{
    struct connection *connection = container_of(task, struct connection, job.done);

    if (connection->user.device)
        device_leave(&connection->user);
    report_closed(&connection->timeout);
    release_transport(connection->rdma);
    free(connection->io);
    free(connection);
}

static void hung_up(struct task *task);

static void hang_up_again(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, abort_retry);

    loop_offload(connection->rdma->control, &connection->job, hang_up, hung_up);
}

static void hung_up(struct task *task)
{
    struct connection *connection = container_of(task, struct connection, job.done);
    struct loop *control = connection->rdma->control;

    follow_device(connection);
    if (connection->abort_error) {
        retry_abort(connection, control, hang_up_again);
        return;
    }
    timer_init(&connection->timeout, report_closed);
    loop_timer_set(control, &connection->timeout, loop_now(control) + DESTROY_TIMEOUT);
    loop_offload(control, &connection->job, destroy, destroyed);
}

static void start_step(struct connection *connection);

static void channel_ready(struct watch *watch, unsigned events)
{
    struct connection *connection = container_of(watch, struct connection, watch);

    (void)events;
    if (connection->cm_connect.state != CM_CONNECT_ESTABLISHED) {
        unwatch(connection);
        start_step(connection);
    } else if (cm_connect_step(&connection->cm_connect, &connection->user, &connection->cause)) {
        unwatch(connection);
        fail(connection, &connection->cause);
    }
}

static void await_event(struct connection *connection)
{
    int error;

    connection->watch =
        (struct watch){.fd = connection->cm_connect.channel->fd, .ready = channel_ready};
    error = loop_watch(connection->rdma->control, &connection->watch, POLLIN);
    if (error)
        queue_fail(connection->queue, error, "cannot wait for RDMA events: %s", strerror(-error));
}

static void step(struct job *job)
{
    struct connection *connection = container_of(job, struct connection, job);

    cm_connect_step(&connection->cm_connect, &connection->user, &connection->cause);
}

static void stepped(struct task *task)
{
    struct connection *connection = container_of(task, struct connection, job.done);
    struct rdma_transport *rdma = connection->rdma;
    struct cm_connect *cm_connect = &connection->cm_connect;

    connection->busy = false;
    timer_stop(&connection->interruption);
    if (cm_connect->state == CM_CONNECT_HAS_DEVICE && !connection->user.device)
        device_join(&rdma->devices, rdma->control, cm_connect->id, &connection->user,
                    &connection->cause);
    follow_device(connection);
    if (!connection->queue) {
        loop_offload(rdma->control, &connection->job, hang_up, hung_up);
    } else if (connection->cause.error) {
        fail(connection, &connection->cause);
    } else if (cm_connect->state == CM_CONNECT_HAS_DEVICE) {
        start_step(connection);
    } else {
        await_event(connection);
        if (cm_connect->state == CM_CONNECT_ESTABLISHED) {
            connection->queue->params.depth = cm_connect->accepted_depth;
            queue_connected(connection->queue);
        }
    }
}

static void interrupt_step(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, interruption);
    struct loop *control = connection->rdma->control;

    interrupt(&connection->cm_connect.connecting);
    loop_timer_set(control, timer, loop_now(control) + INTERRUPT_INTERVAL);
}

static void start_step(struct connection *connection)
{
    connection->busy = true;
    loop_offload(connection->rdma->control, &connection->job, step, stepped);
}

static void route_found(struct lookup *lookup, const struct ip_route *route,
                        const struct cause *cause)
{
    struct connection *connection = container_of(lookup, struct connection, lookup);

    if (!route) {
        fail(connection, cause);
        return;
    }
    connection->cm_connect.route = *route;
    start_step(connection);
}

static int open_queue(struct queue *queue, struct cause *cause)
{
    const struct queue_params *params = &queue->params;
    struct connection *connection = calloc(1, sizeof(*connection));

    if (connection)
        connection->io = qp_io_create(queue, &connection->cm_connect.pair);
    if (!connection || !connection->io) {
        free(connection);
        return cause_set(cause, -ENOMEM, "out of memory for an RDMA connection");
    }
    queue->connection = connection;
    connection->rdma = container_of(params->transport, struct rdma_transport, transport);
    connection->rdma->references++;
    connection->queue = queue;
    connection->user.failed = device_failed;
    /* Copied, because the queue may be freed while a job runs. */
    connection->cm_connect =
        (struct cm_connect){.tos = params->endpoint->tos,
                            .cntlid = params->cntlid,
                            .silence_limit = params->silence_limit,
                            .pair = {.depth = params->depth,
                                     .qid = params->qid,
                                     .strict_ordering = connection->rdma->strict_ordering}};
    memcpy(connection->cm_connect.pair.regions, params->memory, sizeof(params->memory));
    timer_init(&connection->interruption, interrupt_step);
    lookup_init(&connection->lookup, route_found);
    if (params->admin) {
        const struct connection *admin = params->admin->connection;

        route_found(&connection->lookup, &admin->cm_connect.route, cause);
    } else {
        lookup_start(&connection->rdma->resolver, &connection->lookup, params->endpoint);
    }
    return 0;
}

static void start_queue(struct queue *queue)
{
    struct connection *connection = queue->connection;

    qp_io_start(connection->io);
}

static void send_command(struct queue *queue, struct command *command)
{
    struct connection *connection = queue->connection;

    qp_io_send(connection->io, command);
}

static void abort_pair(struct job *job)
{
    struct connection *connection = container_of(job, struct connection, stop_job);

    connection->abort_error = pair_abort(&connection->cm_connect.pair, connection->cm_connect.id,
                                         connection->rdma->removal_timeout);
}

static void pair_aborted(struct task *task);

static void abort_again(struct timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, abort_retry);

    loop_offload(connection->queue->params.owner, &connection->stop_job, abort_pair, pair_aborted);
}

static void pair_aborted(struct task *task)
{
    struct connection *connection = container_of(task, struct connection, stop_job.done);

    if (connection->abort_error)
        retry_abort(connection, connection->queue->params.owner, abort_again);
    else
        queue_quiesced(connection->queue);
}

static void stop_queue(struct queue *queue)
{
    struct connection *connection = queue->connection;

    atomic_store(&connection->stopping, true);
    qp_io_stop(connection->io);
    loop_offload(queue->params.owner, &connection->stop_job, abort_pair, pair_aborted);
}

static void close_queue(struct queue *queue, struct task *closed)
{
    struct connection *connection = queue->connection;

    connection->queue = NULL;
    connection->closed = closed;
    lookup_cancel(&connection->lookup);
    unwatch(connection);
    if (connection->busy)
        interrupt_step(&connection->interruption);
    else
        loop_offload(connection->rdma->control, &connection->job, hang_up, hung_up);
}

void rdma_clean_environment(void)
{
    unsetenv("RDMAV_ALLOW_DISASSOC_DESTROY");
    unsetenv("MLX4_DEVICE_FATAL_CLEANUP");
}

int rdma_transport_create(struct loop *control, struct transport **ret_transport)
{
    static const struct transport_ops ops = {
        .open = open_queue,
        .start = start_queue,
        .send = send_command,
        .stop = stop_queue,
        .close = close_queue,
        .reads_unseen = true,
    };
    struct rdma_transport *rdma = calloc(1, sizeof(*rdma));

    if (!rdma)
        return -ENOMEM;
    rdma->transport.ops = &ops;
    rdma->control = control;
    rdma->references = 1;
    resolver_init(&rdma->resolver, control);
    list_init(&rdma->devices);
    *ret_transport = &rdma->transport;
    return 0;
}

void rdma_transport_keep_order(struct transport *transport)
{
    container_of(transport, struct rdma_transport, transport)->strict_ordering = true;
}

void rdma_transport_limit_removal(struct transport *transport, uint64_t timeout,
                                  void (*overdue)(const struct cause *cause))
{
    struct rdma_transport *rdma = container_of(transport, struct rdma_transport, transport);

    rdma->removal_timeout = timeout;
    rdma->removal_overdue = overdue;
}

void rdma_transport_free(struct transport *transport)
{
    if (transport)
        release_transport(container_of(transport, struct rdma_transport, transport));
}
