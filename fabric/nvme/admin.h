/*
 * An admin queue and the controller behind it, from the first packet to the last: what storage and
 * discovery controllers have in common. Control loop.
 *
 *   admin_start -> ready -> admin_submit ... -> (failed) -> admin_stop -> closed -> admin_done
 */
#pragma once

#include "fabric/nvme/handshake.h"
#include "fabric/nvme/identify.h"

#define ADMIN_LOG_SIZE 32768

struct admin;

struct admin_request {
    struct command command;
    struct admin *admin;
    const char *name;
    struct deadline deadline;
    uint64_t sent;
    unsigned damaged; /* answers that failed their digest */
    /* The target has answered, well or badly. Does not run once the association is ending. */
    void (*done)(struct admin_request *request);
};

struct admin_events {
    /* The controller is enabled and identified. Runs inside a command's `done`. */
    void (*ready)(struct admin *admin);
    /* At most once, and not after admin_stop(), which must follow. */
    void (*failed)(struct admin *admin, const struct failure *failure);
    void (*closed)(struct task *task); /* the admin's task of that name */
};

/* What the target may read and write. Each queue exposes only its own part. */
struct admin_memory {
    uint8_t log[ADMIN_LOG_SIZE];
    uint8_t page[IDENTIFY_SIZE];
    uint8_t handshake[HANDSHAKE_BUFFER_SIZE];
    uint8_t io_handshakes[][HANDSHAKE_BUFFER_SIZE];
};

enum admin_state {
    ADMIN_CONNECTING,
    ADMIN_ENABLING,
    ADMIN_ENABLED,
    ADMIN_FAILED,
    ADMIN_SHUTTING_DOWN,
    ADMIN_STOPPING,
};

struct keep_alive {
    struct admin_request request;
    struct timer timer;
    uint64_t sent;
    uint64_t granted; /* the timeout as the controller really set it */
};

struct admin {
    struct controller_params params;
    struct loop *loop;
    const struct admin_events *events;
    enum admin_state state;
    struct queue *queue;
    struct admin_memory *memory;
    size_t memory_size;
    struct handshake handshake;
    struct keep_alive keep_alive;
    struct round_trips round_trips;

    uint64_t connected_at;
    uint64_t alive_at; /* when the latest request that it has answered was sent */
    uint64_t capabilities;
    uint32_t configuration;
    struct identified_controller controller;

    struct admin_request step; /* bring-up, and later the shutdown */
    struct deadline deadline;  /* on the transport, on readiness and on the shutdown */
    struct timer poll;
    struct failure failure;
    struct task report_failure;
    struct task stop;
    struct task close;
    struct task closed;
};

/* Fails only for lack of memory. */
int admin_start(struct admin *admin, const struct controller_params *params,
                const struct admin_events *events);
/* `graceful` first asks a working controller to shut down. Does nothing the second time. */
void admin_stop(struct admin *admin, bool graceful);
/* After `closed`, and once the I/O queues are closed too. */
void admin_done(struct admin *admin);

/*
 * An owner may have two requests outstanding. Past `timeout`, which may be NEVER, the association
 * fails. Does nothing once it is ending.
 */
void admin_submit(struct admin *admin, struct admin_request *request, const char *name,
                  struct command command, uint64_t timeout,
                  void (*done)(struct admin_request *request));
/* Ends the association, unless it is ending already. `failed` follows. */
void admin_fail(struct admin *admin, const struct failure *failure);
/* The same, with the cause in words. */
void admin_give_up(struct admin *admin, enum failure_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Whether the request succeeded; if not, the association fails. */
bool admin_require_success(const struct admin_request *request);
/* What every queue of this association is opened with. */
struct queue_params admin_queue_params(const struct admin *admin);
