#include "fabric/nvme/admin_steps.h"

#include <errno.h>
#include <nvme/types.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "fabric/base/pages.h"
#include "fabric/nvme/status.h"

#define ADMIN_DEPTH 32
/* The owner's two requests, a keep-alive, a step, and the entry that stays unused. */
#define ADMIN_DEPTH_MIN 5
#define DAMAGED_ANSWERS_MAX 3

void admin_set_state(struct admin *admin, enum admin_state state)
{
    assert(state > admin->state);
    admin->state = state;
    deadline_stop(&admin->deadline);
    timer_stop(&admin->poll);
    if (state < ADMIN_FAILED)
        return;
    timer_stop(&admin->keep_alive.timer);
    if (admin->handshake.state != HANDSHAKE_UNUSED)
        handshake_cancel(&admin->handshake);
    /* Both are deferred, because the caller may be inside a command's `done`. */
    if (state == ADMIN_FAILED)
        loop_defer(admin->loop, &admin->report_failure);
    else
        loop_cancel(admin->loop, &admin->report_failure);
    if (state == ADMIN_STOPPING)
        loop_defer(admin->loop, &admin->stop);
}

void admin_fail(struct admin *admin, const struct failure *failure)
{
    if (admin->state == ADMIN_SHUTTING_DOWN) {
        admin_set_state(admin, ADMIN_STOPPING);
    } else if (admin->state < ADMIN_FAILED) {
        admin->failure = *failure;
        admin_set_state(admin, ADMIN_FAILED);
    }
}

void admin_give_up(struct admin *admin, enum failure_kind kind, const char *format, ...)
{
    char text[CAUSE_TEXT_MAX];
    struct failure failure;
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    failure_set(&failure, kind, "%s", text);
    admin_fail(admin, &failure);
}

static void report_failure(struct task *task)
{
    struct admin *admin = container_of(task, struct admin, report_failure);

    admin->events->failed(admin, &admin->failure);
}

static bool is_wanted(const struct admin *admin, const struct admin_request *request)
{
    return admin->state < ADMIN_FAILED ||
           (admin->state == ADMIN_SHUTTING_DOWN && request == &admin->step);
}

#define SMALLEST_ETHERNET_MTU 1500

static void request_expired(struct deadline *deadline)
{
    struct admin_request *request = container_of(deadline, struct admin_request, deadline);
    const struct admin_request *step = &request->admin->step;
    /* A keep-alive waits behind a step's lost data, and may expire first. */
    bool large =
        request->command.length > SMALLEST_ETHERNET_MTU ||
        (step->command.length > SMALLEST_ETHERNET_MTU && step->deadline.timer.due != NEVER);

    admin_give_up(request->admin, FAILURE_NETWORK,
                  "the target did not answer %s within %g s; check the link and the target%s",
                  request->name, deadline_seconds(deadline),
                  large ? ", and that the MTU is the same along the whole link" : "");
}

static void send_request(struct admin_request *request)
{
    struct command *command = &request->command;

    /* RDMA cannot tell how much the target wrote, and old bytes must not pass for an answer. */
    if (command->direction == DATA_FROM_TARGET)
        memset(command->data, 0, command->length);
    request->sent = loop_now(request->admin->loop);
    queue_submit(request->admin->queue, command);
}

static void note_answer(struct admin *admin, const struct admin_request *request)
{
    admin->alive_at = max_u64(admin->alive_at, request->sent);
    if (request->command.length == 0 && request->command.sqe.opcode != nvme_admin_async_event)
        round_trips_record(&admin->round_trips, loop_now(admin->loop) - request->sent);
}

static void request_answered(struct command *command)
{
    struct admin_request *request = container_of(command, struct admin_request, command);
    bool wanted = is_wanted(request->admin, request);

    if (wanted && command->outcome == COMMAND_CORRUPT && ++request->damaged < DAMAGED_ANSWERS_MAX) {
        send_request(request);
        return;
    }
    deadline_stop(&request->deadline);
    if (!wanted)
        return;
    if (command->outcome == COMMAND_ANSWERED) {
        note_answer(request->admin, request);
        request->done(request);
        return;
    }
    admin_give_up(request->admin, FAILURE_NETWORK,
                  "the answer to %s keeps arriving damaged; check the link", request->name);
}

void admin_submit(struct admin *admin, struct admin_request *request, const char *name,
                  struct command command, uint64_t timeout,
                  void (*done)(struct admin_request *request))
{
    if (!is_wanted(admin, request))
        return;
    *request =
        (struct admin_request){.command = command, .admin = admin, .name = name, .done = done};
    request->command.done = request_answered;
    if (timeout != NEVER)
        deadline_start(&request->deadline, admin->loop, timeout, request_expired);
    send_request(request);
}

bool admin_require_success(const struct admin_request *request)
{
    uint16_t status = request->command.status;

    if (status == 0)
        return true;
    admin_give_up(request->admin,
                  STATUS_CODE(status) == STATUS_AUTH_REQUIRED ? FAILURE_AUTH : FAILURE_PROTOCOL,
                  "the target failed %s: %s; see the target's log", request->name,
                  status_describe(status).text);
    return false;
}

static void handshake_finished(struct handshake *handshake, const struct failure *failure)
{
    struct admin *admin = container_of(handshake, struct admin, handshake);

    if (failure)
        admin_fail(admin, failure);
    else
        admin_enable(admin);
}

static void queue_is_connected(void *context)
{
    struct admin *admin = context;
    struct queue *queue = admin->queue;

    if (admin->state != ADMIN_CONNECTING)
        return;
    if (queue->params.depth < ADMIN_DEPTH_MIN) {
        admin_give_up(admin, FAILURE_PROTOCOL,
                      "the target allows an admin queue of only %u entries; set it to %d",
                      queue->params.depth, ADMIN_DEPTH);
        return;
    }
    admin_set_state(admin, ADMIN_ENABLING);
    queue_start(queue);
    keep_alive_init(admin);
    handshake_start(&admin->handshake, &admin->params, queue, admin->memory->handshake,
                    handshake_finished);
}

static void queue_is_broken(void *context, const struct cause *cause)
{
    struct admin *admin = context;
    struct failure failure;

    handshake_explain_loss(&admin->handshake, cause, &failure);
    admin_fail(admin, &failure);
}

static void queue_is_stopped(void *context)
{
    struct admin *admin = context;

    handshake_release(&admin->handshake, &admin->close);
}

static void connect_expired(struct deadline *deadline);

/* The target has been reached, and each handshake is a step with its own time. */
static void await_tls(struct admin *admin)
{
    uint64_t timeout = admin->params.connect_timeout;
    uint64_t spent = loop_now(admin->loop) - admin->queue->tls_began;

    if (spent < timeout)
        deadline_start(&admin->deadline, admin->loop, timeout - spent, connect_expired);
    else
        admin_give_up(admin, FAILURE_NETWORK,
                      "the target took the connection but did not finish TLS and its greeting "
                      "within %g s; check the link, that the port has TLS and, on Linux, tlshd",
                      (double)timeout / SEC);
}

static void connect_expired(struct deadline *deadline)
{
    struct admin *admin = container_of(deadline, struct admin, deadline);

    if (admin->queue && admin->queue->tls_began) {
        await_tls(admin);
        return;
    }
    admin_give_up(admin, FAILURE_NETWORK,
                  "no connection to %s port %s within %g s; check the address, the link, any "
                  "firewall, and that the target is up",
                  admin->params.endpoint.traddr, admin->params.endpoint.trsvcid,
                  deadline_seconds(deadline));
}

static void close_queue(struct task *task)
{
    struct admin *admin = container_of(task, struct admin, close);

    if (admin->queue)
        queue_close(admin->queue, &admin->closed);
    else
        loop_post(admin->loop, &admin->closed);
    admin->queue = NULL;
}

static void stop_queue(struct task *task)
{
    struct admin *admin = container_of(task, struct admin, stop);

    if (admin->handshake.state == HANDSHAKE_UNUSED)
        close_queue(&admin->close);
    else
        queue_stop(admin->queue);
}

struct queue_params admin_queue_params(const struct admin *admin)
{
    const struct controller_params *params = &admin->params;

    return (struct queue_params){
        .transport = params->transport,
        .endpoint = &params->endpoint,
        .control = admin->loop,
        .owner = admin->loop,
        .silence_limit = params->keep_alive ? params->keep_alive : params->connect_timeout,
        .tls = {params->credentials.tls.length ? &params->credentials.tls : NULL, params->host.nqn,
                params->subsystem},
    };
}

/* A host name has to be looked up first, which a short limit would never allow. */
static uint64_t time_to_reach(const struct controller_params *params)
{
    const char *address = params->endpoint.traddr;
    bool numeric = strchr(address, ':') || address[strspn(address, "0123456789.")] == '\0';

    return numeric && params->reach_timeout ? params->reach_timeout : params->connect_timeout;
}

static void open_queue(struct admin *admin)
{
    static const struct queue_events events = {queue_is_connected, queue_is_broken,
                                               queue_is_stopped};
    struct queue_params params = admin_queue_params(admin);
    struct cause cause;

    params.depth = ADMIN_DEPTH;
    params.memory[QUEUE_MEMORY_SETUP] =
        (struct memory_region){admin->memory, sizeof(*admin->memory)};
    params.events = &events;
    params.context = admin;
    deadline_start(&admin->deadline, admin->loop, time_to_reach(&admin->params), connect_expired);
    if (queue_open(&params, &admin->queue, &cause))
        queue_is_broken(admin, &cause);
}

int admin_start(struct admin *admin, const struct controller_params *params,
                const struct admin_events *events)
{
    size_t queues = params->loops->worker_count - params->first_worker;
    size_t size = sizeof(struct admin_memory) + queues * HANDSHAKE_BUFFER_SIZE;
    struct admin_memory *memory = pages_allocate(size);

    if (!memory)
        return -ENOMEM;
    *admin = (struct admin){.events = events, .memory = memory, .memory_size = size};
    admin->params = *params;
    admin->params.subsystem[NQN_MAX] = '\0';
    admin->loop = params->loops->control;
    timer_init(&admin->poll, NULL);
    timer_init(&admin->keep_alive.timer, NULL);
    task_init(&admin->report_failure, report_failure);
    task_init(&admin->stop, stop_queue);
    task_init(&admin->close, close_queue);
    task_init(&admin->closed, events->closed);
    open_queue(admin);
    return 0;
}

void admin_stop(struct admin *admin, bool graceful)
{
    if (admin->state >= ADMIN_SHUTTING_DOWN)
        return;
    if (graceful && admin->state == ADMIN_ENABLED)
        admin_shut_down(admin);
    else
        admin_set_state(admin, ADMIN_STOPPING);
}

void admin_done(struct admin *admin)
{
    explicit_bzero(admin->memory, admin->memory_size);
    pages_free(admin->memory, admin->memory_size);
    explicit_bzero(admin, sizeof(*admin));
}
