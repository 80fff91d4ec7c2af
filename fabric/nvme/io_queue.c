#include "fabric/nvme/io_queue.h"

static void set_state(struct io_queue *io, enum io_queue_state state)
{
    assert(state > io->state);
    io->state = state;
    deadline_stop(&io->deadline);
}

/* On the worker. */

static void handshake_finished(struct handshake *handshake, const struct failure *failure)
{
    struct io_queue *io = container_of(handshake, struct io_queue, handshake);

    io->failure = failure;
    loop_post(io->queue->params.control, &io->report);
}

static void start(struct task *task)
{
    struct io_queue *io = container_of(task, struct io_queue, start);

    queue_start(io->queue);
    handshake_start(&io->handshake, &io->admin->params, io->queue,
                    io->queue->params.memory[QUEUE_MEMORY_SETUP].base, handshake_finished);
}

static void announce(struct task *task)
{
    struct io_queue *io = container_of(task, struct io_queue, announce);

    io->announced = true;
    io->admin->params.events->queue_up(io->admin->params.context, io->worker, io->queue);
}

static void stop(struct task *task)
{
    struct io_queue *io = container_of(task, struct io_queue, stop);

    handshake_cancel(&io->handshake);
    if (io->announced)
        io->admin->params.events->queue_down(io->admin->params.context, io->worker);
    queue_stop(io->queue);
}

static void queue_is_stopped(void *context)
{
    struct io_queue *io = context;

    handshake_release(&io->handshake, &io->close);
}

/* On the control loop. */

static void queue_is_connected(void *context)
{
    struct io_queue *io = context;

    set_state(io, IO_QUEUE_STARTED);
    loop_post(io->queue->params.owner, &io->start);
}

static void queue_is_broken(void *context, const struct cause *cause)
{
    struct io_queue *io = context;

    if (io->state != IO_QUEUE_STOPPING)
        admin_fail(io->admin, &(struct failure){FAILURE_NETWORK, *cause});
}

static void connect_expired(struct deadline *deadline)
{
    struct io_queue *io = container_of(deadline, struct io_queue, deadline);

    admin_give_up(io->admin, FAILURE_NETWORK,
                  "the target took the admin connection but no I/O connection within %g s; check "
                  "the link and the target's limit on connections",
                  deadline_seconds(deadline));
}

static void report(struct task *task)
{
    struct io_queue *io = container_of(task, struct io_queue, report);

    if (io->state == IO_QUEUE_STOPPING)
        return;
    if (io->failure)
        admin_fail(io->admin, io->failure);
    else
        io->ready(io);
}

static void close_queue(struct task *task)
{
    struct io_queue *io = container_of(task, struct io_queue, close);

    queue_close(io->queue, &io->closed);
    io->queue = NULL;
}

int io_queue_open(struct io_queue *io, struct admin *admin, unsigned worker,
                  void (*ready)(struct io_queue *io), void (*closed)(struct task *task),
                  struct cause *cause)
{
    static const struct queue_events events = {queue_is_connected, queue_is_broken,
                                               queue_is_stopped};
    const struct controller_params *params = &admin->params;
    uint64_t allowed = min_u64(admin->controller.max_queue_entries, QUEUE_DEPTH_MAX);
    struct queue_params queue = admin_queue_params(admin);
    int error;

    *io = (struct io_queue){.admin = admin, .worker = worker, .ready = ready};
    task_init(&io->report, report);
    task_init(&io->close, close_queue);
    task_init(&io->closed, closed);
    task_init(&io->start, start);
    task_init(&io->announce, announce);
    task_init(&io->stop, stop);

    queue.owner = params->loops->workers[worker];
    queue.admin = admin->queue;
    queue.qid = (uint16_t)(worker - params->first_worker + 1);
    queue.cntlid = admin->controller.cntlid;
    queue.depth = (uint16_t)min_u64(max_u64(params->queue_depth, 1) + 1, allowed);
    queue.in_capsule_max = identify_in_capsule_max(&admin->controller, params->endpoint.transport);
    queue.memory[QUEUE_MEMORY_SETUP] =
        (struct memory_region){admin->memory->io_handshakes[queue.qid - 1], HANDSHAKE_BUFFER_SIZE};
    queue.memory[QUEUE_MEMORY_IO] = params->io_memory;
    queue.events = &events;
    queue.context = io;
    error = queue_open(&queue, &io->queue, cause);
    if (!error)
        deadline_start(&io->deadline, admin->loop, params->connect_timeout, connect_expired);
    return error;
}

void io_queue_announce(struct io_queue *io)
{
    assert(io->state == IO_QUEUE_STARTED);
    loop_post(io->queue->params.owner, &io->announce);
}

void io_queue_stop(struct io_queue *io)
{
    bool started = io->state == IO_QUEUE_STARTED;

    set_state(io, IO_QUEUE_STOPPING);
    if (started)
        loop_post(io->queue->params.owner, &io->stop);
    else
        close_queue(&io->close);
}
