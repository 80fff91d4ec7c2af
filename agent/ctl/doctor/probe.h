/* Connects over one path, makes some small reads and a large one, and leaves. It never writes. */
#pragma once

#include "fabric/multipath/remote.h"
#include "fabric/nvme/failure.h"

#define PROBE_SMALL_READS 16
#define PROBE_MEMORY (128 * KIB)

struct probe_target {
    struct endpoint endpoint;
    const struct host_identity *host;
    const struct remote_settings *settings; /* connect_timeout also limits each read */
    const char *subsystem;
    uint32_t nsid;
};

struct read_facts {
    uint32_t size;
    unsigned count; /* that succeeded */
    uint64_t median;
    uint64_t slowest;
    struct cause trouble; /* -ETIMEDOUT or -ECONNRESET if the read had no answer */
};

struct probe_facts {
    bool connected;
    struct failure failure; /* if not */
    uint64_t connect_time;
    struct controller_info info;
    struct read_facts small; /* neither is tried if the namespace is out of reach */
    struct read_facts large;
};

enum probe_state {
    PROBE_CONNECTING,
    PROBE_READING_SMALL,
    PROBE_READING_LARGE,
    PROBE_LEAVING,
    PROBE_DONE,
};

struct probe {
    enum probe_state state;
    struct probe_facts facts;

    struct loops loops;
    struct task *done;
    struct controller *controller;
    struct queue *queue;
    struct command command;
    struct timer timer; /* to leave: at the deadline of a read, or at once */
    uint64_t timeout;
    uint64_t began;
    uint32_t nsid;
    uint64_t times[PROBE_SMALL_READS];
    _Alignas(4096) uint8_t memory[PROBE_MEMORY];
};

/* `loop` also serves as the worker, so no io_uring is needed. `done` is posted to it at the end. */
int probe_start(struct probe *probe, const struct probe_target *target, struct loop *loop,
                struct transport *transport, struct task *done);
