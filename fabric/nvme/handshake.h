/* The first commands on any queue: Connect, then authentication. On the queue's owner loop. */
#pragma once

#include "fabric/nvme/deadline.h"
#include "fabric/nvme/dhchap.h"

#define HANDSHAKE_BUFFER_SIZE DHCHAP_MESSAGE_MAX

enum handshake_state {
    HANDSHAKE_UNUSED,
    HANDSHAKE_CONNECT,
    HANDSHAKE_NEGOTIATE,
    HANDSHAKE_CHALLENGE,
    HANDSHAKE_COMPUTE,
    HANDSHAKE_REPLY,
    HANDSHAKE_VERDICT,
    HANDSHAKE_ACCEPT_TARGET,
    HANDSHAKE_REJECT_TARGET,
    HANDSHAKE_OVER,
};

struct handshake;

/* `failure` is NULL on success. May run inside a command's `done`. */
typedef void handshake_done(struct handshake *handshake, const struct failure *failure);

/* Starts as zeroes. */
struct handshake {
    enum handshake_state state;
    const struct controller_params *params;
    struct queue *queue;
    uint8_t *buffer;
    handshake_done *done;
    uint16_t cntlid; /* as the target assigned it */

    struct command command;
    struct deadline deadline;
    struct failure failure;
    struct dhchap dhchap;

    struct job job;
    bool job_running;
    struct failure job_failure;
    struct task *released;
};

/* `buffer` is in the queue's set-up memory. */
void handshake_start(struct handshake *handshake, const struct controller_params *params,
                     struct queue *queue, void *buffer, handshake_done *done);
/* `done` will not run. */
void handshake_cancel(struct handshake *handshake);
/* Once the queue has stopped: posts `released` to the control loop when nothing here is in use. */
void handshake_release(struct handshake *handshake, struct task *released);
/* Explains a connection that broke, which is how some targets refuse a secret. */
void handshake_explain_loss(const struct handshake *handshake, const struct cause *cause,
                            struct failure *failure);
