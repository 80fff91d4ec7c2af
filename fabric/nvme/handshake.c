#include "fabric/nvme/handshake.h"

#include <errno.h>
#include <nvme/types.h>
#include <string.h>

#include "fabric/nvme/commands.h"
#include "fabric/nvme/status.h"

#define ANY_CONTROLLER 0xffff
#define CNTLID_MAX 0xffef
#define RESULT_AUTHENTICATE (1U << 17)
#define RESULT_SECURE_CHANNEL (1U << 18)

static void answered(struct command *command);
static void expired(struct deadline *deadline);

static void set_state(struct handshake *handshake, enum handshake_state state)
{
    assert(state > handshake->state);
    handshake->state = state;
    if (state == HANDSHAKE_OVER)
        deadline_stop(&handshake->deadline);
    else
        deadline_start(&handshake->deadline, handshake->queue->params.owner,
                       handshake->params->connect_timeout, expired);
}

void handshake_cancel(struct handshake *handshake)
{
    if (handshake->state == HANDSHAKE_OVER)
        return;
    set_state(handshake, HANDSHAKE_OVER);
    if (!handshake->job_running)
        explicit_bzero(&handshake->dhchap, sizeof(handshake->dhchap));
}

/* It has succeeded unless `failure` has been set. */
static void finish(struct handshake *handshake)
{
    handshake_cancel(handshake);
    handshake->done(handshake, handshake->failure.kind ? &handshake->failure : NULL);
}

static void submit(struct handshake *handshake, enum handshake_state state, struct command command)
{
    set_state(handshake, state);
    handshake->command = command;
    handshake->command.done = answered;
    queue_submit(handshake->queue, &handshake->command);
}

static void send_message(struct handshake *handshake, enum handshake_state state, uint32_t length)
{
    submit(handshake, state, command_auth_send(handshake->buffer, length));
}

static void receive_message(struct handshake *handshake, enum handshake_state state)
{
    memset(handshake->buffer, 0, DHCHAP_MESSAGE_MAX);
    submit(handshake, state, command_auth_receive(handshake->buffer, DHCHAP_MESSAGE_MAX));
}

static int check_connect(struct handshake *handshake)
{
    const struct controller_params *params = handshake->params;
    const struct command *connect = &handshake->command;
    struct failure *failure = &handshake->failure;
    bool admin = handshake->queue->params.qid == 0;
    bool authenticate = connect->result & RESULT_AUTHENTICATE;

    handshake->cntlid = (uint16_t)connect->result;
    if (connect->status)
        return status_explain_connect(connect, params->host.nqn, params->subsystem, failure);
    if (admin && handshake->cntlid > CNTLID_MAX)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the target assigned a reserved controller ID; check the target");
    if (connect->result & RESULT_SECURE_CHANNEL)
        return failure_set(failure, FAILURE_AUTH,
                           "the target requires a secure channel, with a TLS key that comes from "
                           "authentication, which is not supported; give it a pre-shared key for "
                           "this host, and name that in `tls-key-file`");
    if (authenticate && params->credentials.host.length == 0)
        return failure_set(failure, FAILURE_AUTH,
                           "the target requires authentication and no secret is set; put its key "
                           "for host %s in a file and name that in `dhchap-secret-file`",
                           params->host.nqn);
    /* Targets may leave out discovery and I/O queues, but an impostor must not skip its proof. */
    if (!authenticate && admin && !params->discovery && params->credentials.controller.length != 0)
        return failure_set(failure, FAILURE_AUTH,
                           "the target offers no authentication, so it cannot prove itself; give "
                           "it both keys for this host, or remove `dhchap-ctrl-secret-file`");
    return 0;
}

static void negotiate(struct handshake *handshake)
{
    const struct controller_params *params = handshake->params;

    handshake->dhchap = (struct dhchap){
        .credentials = &params->credentials,
        .host_nqn = params->host.nqn,
        .subsystem = params->subsystem,
        .transaction = (uint16_t)loop_random(handshake->queue->params.owner),
    };
    send_message(handshake, HANDSHAKE_NEGOTIATE,
                 dhchap_write_negotiate(&handshake->dhchap, handshake->buffer));
}

static void compute(struct job *job)
{
    struct handshake *handshake = container_of(job, struct handshake, job);

    (void)dhchap_compute(&handshake->dhchap, &handshake->job_failure);
}

static void computed(struct task *task)
{
    struct handshake *handshake = container_of(task, struct handshake, job.done);

    handshake->job_running = false;
    if (handshake->state == HANDSHAKE_OVER) {
        explicit_bzero(&handshake->dhchap, sizeof(handshake->dhchap));
        if (handshake->released)
            handshake_release(handshake, handshake->released);
    } else if (handshake->job_failure.kind) {
        handshake->failure = handshake->job_failure;
        finish(handshake);
    } else {
        send_message(handshake, HANDSHAKE_REPLY,
                     dhchap_write_reply(&handshake->dhchap, handshake->buffer));
    }
}

static void start_computing(struct handshake *handshake)
{
    set_state(handshake, HANDSHAKE_COMPUTE);
    handshake->job_running = true;
    loop_offload(handshake->queue->params.owner, &handshake->job, compute, computed);
}

static void judge_target(struct handshake *handshake)
{
    const struct dhchap *dhchap = &handshake->dhchap;
    bool accepted = dhchap_check_target(dhchap, handshake->buffer, &handshake->failure) == 0;

    send_message(handshake, accepted ? HANDSHAKE_ACCEPT_TARGET : HANDSHAKE_REJECT_TARGET,
                 dhchap_write_verdict(dhchap, accepted, handshake->buffer));
}

static int check_answer(struct handshake *handshake)
{
    const struct command *command = &handshake->command;

    if (handshake->state == HANDSHAKE_REJECT_TARGET)
        return handshake->failure.cause.error;
    if (command->outcome == COMMAND_CORRUPT)
        return failure_set(&handshake->failure, FAILURE_NETWORK,
                           "an authentication message was damaged on the way; check the link");
    if (handshake->state == HANDSHAKE_CONNECT)
        return check_connect(handshake);
    if (command->status)
        return failure_set(&handshake->failure, FAILURE_AUTH,
                           "the target failed an authentication command: %s; see the target's log",
                           status_describe(command->status).text);
    if (handshake->state == HANDSHAKE_CHALLENGE)
        return dhchap_read_challenge(&handshake->dhchap, handshake->buffer, &handshake->failure);
    if (handshake->state == HANDSHAKE_VERDICT)
        return dhchap_read_verdict(&handshake->dhchap, handshake->buffer, &handshake->failure);
    return 0;
}

static void answered(struct command *command)
{
    struct handshake *handshake = container_of(command, struct handshake, command);
    enum handshake_state state = handshake->state;

    if (state == HANDSHAKE_OVER)
        return;
    if (check_answer(handshake)) {
        finish(handshake);
        return;
    }
    if (state == HANDSHAKE_CONNECT && (command->result & RESULT_AUTHENTICATE))
        negotiate(handshake);
    else if (state == HANDSHAKE_NEGOTIATE)
        receive_message(handshake, HANDSHAKE_CHALLENGE);
    else if (state == HANDSHAKE_CHALLENGE)
        start_computing(handshake);
    else if (state == HANDSHAKE_REPLY)
        receive_message(handshake, HANDSHAKE_VERDICT);
    else if (state == HANDSHAKE_VERDICT && dhchap_is_mutual(&handshake->dhchap))
        judge_target(handshake);
    else
        finish(handshake);
}

static void expired(struct deadline *deadline)
{
    struct handshake *handshake = container_of(deadline, struct handshake, deadline);

    if (handshake->state == HANDSHAKE_COMPUTE)
        failure_set(&handshake->failure, FAILURE_NETWORK,
                    "this host took over %g s to work out its authentication; check its load, or "
                    "raise `connect-timeout`",
                    deadline_seconds(deadline));
    else if (handshake->state != HANDSHAKE_REJECT_TARGET)
        failure_set(&handshake->failure, FAILURE_NETWORK,
                    "the target took the connection but did not answer %s within %g s; check the "
                    "target, and that the MTU is the same along the whole link",
                    handshake->state == HANDSHAKE_CONNECT ? "Connect" : "authentication",
                    deadline_seconds(deadline));
    finish(handshake);
}

void handshake_start(struct handshake *handshake, const struct controller_params *params,
                     struct queue *queue, void *buffer, handshake_done *done)
{
    uint16_t qid = queue->params.qid;
    struct nvmf_connect_data *data = buffer;

    handshake->params = params;
    handshake->queue = queue;
    handshake->buffer = buffer;
    handshake->done = done;

    memset(data, 0, sizeof(*data));
    memcpy(data->hostid, params->host.id, sizeof(data->hostid));
    data->cntlid = htole16(qid ? queue->params.cntlid : ANY_CONTROLLER);
    memcpy(data->subsysnqn, params->subsystem, strnlen(params->subsystem, NQN_MAX));
    memcpy(data->hostnqn, params->host.nqn, strnlen(params->host.nqn, NQN_MAX));
    submit(handshake, HANDSHAKE_CONNECT,
           command_connect(qid, queue->params.depth, qid ? 0 : params->keep_alive, data));
}

void handshake_release(struct handshake *handshake, struct task *released)
{
    if (handshake->job_running)
        handshake->released = released;
    else
        loop_post(handshake->queue->params.control, released);
}

void handshake_explain_loss(const struct handshake *handshake, const struct cause *cause,
                            struct failure *failure)
{
    if (handshake->state == HANDSHAKE_REJECT_TARGET)
        *failure = handshake->failure;
    else if (handshake->state == HANDSHAKE_VERDICT)
        failure_set(failure, FAILURE_AUTH,
                    "the connection ended as the target checked this host's secret; compare "
                    "`dhchap-secret-file` with its key for this host (%s)",
                    cause->text);
    else
        *failure = (struct failure){cause->error == -EKEYREJECTED ? FAILURE_AUTH : FAILURE_NETWORK,
                                    *cause};
}
