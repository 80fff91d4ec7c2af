/*
 * The simulated transport. It is reliable, so a fault is silence followed by late delivery or a
 * broken connection. Like RDMA, it may touch a command's buffer until the queue has quiesced.
 */
#pragma once

#include "fabric/nvme/transport.h"
#include "tests/sim/scheduler.h"
#include "tests/sim/setup.h"

enum silence {
    SILENT_TO_TARGET = 1 << 0,
    SILENT_TO_HOST = 1 << 1,
    SILENT_BOTH_WAYS = SILENT_TO_TARGET | SILENT_TO_HOST,
};

/* One target port and the way there. Change `silence` and `closed` through the calls below. */
struct port {
    unsigned silence;
    bool closed;
    uint64_t delay;       /* added to each answer */
    unsigned corruptions; /* digest errors to come */

    uint64_t connects; /* attempts at an admin queue */
    uint64_t last_connect;
    uint64_t commands; /* I/O sent this way, probes included */
    uint64_t writes;
};

extern struct port ports[PORTS_MAX];

struct association;

struct connection {
    struct link link;
    struct queue *queue; /* NULL once the host has let go */
    struct association *association;
    unsigned host;
    unsigned port;
    uint16_t qid;
    uint64_t last_sent;
    bool established;
    bool stopping;
    bool quiesced;
    bool target_closed;
    bool dead; /* nothing moves, although the network acknowledges everything */
    struct link exchanges;
    struct event handshake;
    struct event reset;       /* tells the host that the target closed */
    struct event host_closed; /* and the other way round */
    struct event silence;
    struct event quiesce;
};

enum exchange_stage {
    EXCHANGE_TO_TARGET,
    EXCHANGE_AT_TARGET,
    EXCHANGE_TO_HOST,
};

/* One command, from the host's send until nobody has any use for it. */
struct exchange {
    struct link link;
    struct connection *connection;
    enum exchange_stage stage;
    struct event event;
    struct sqe sqe;
    uint64_t sent;
    enum data_direction direction;
    void *host_data; /* NULL once the queue has quiesced */
    uint32_t length;
    void *payload; /* a stamp a block for reads and writes, else the bytes */
    bool fetched;
    struct cqe cqe;

    struct link at_target; /* the target's own */
};

struct transport *network_init(void);
void network_done(void);

void network_silence(unsigned port, unsigned silence);
/* With two nodes: one of the host's links, which leads to a port of each. */
void network_silence_link(unsigned link, unsigned silence);
/* A closed port drops its connections and refuses new ones. */
void network_close_port(unsigned port, bool closed);
/* `qid` 0 is the admin queue. These return false if the port has no such queue. */
bool network_break_queue(unsigned port, uint16_t qid);
bool network_kill_queue(unsigned port, uint16_t qid);
/* The target's end is gone, which the host learns only by sending. */
bool network_forget_queue(unsigned port, uint16_t qid);
/* Dead queues deliver what they held. */
void network_revive_queues(unsigned port);
/* The daemon died: its queues go at once, but what they had sent may still arrive. */
void network_host_gone(unsigned host);

bool network_can_touch(const void *data);
unsigned network_open_queues(void);
bool network_has_queues(unsigned host);
/* When the host last sent anything on it. */
uint64_t network_last_sent(const struct association *association);

/* For the target. */
void exchange_answer(struct exchange *exchange, uint16_t status, uint64_t result);
void exchange_free(struct exchange *exchange);
/* Without `announce`, the host only finds out when it next sends. */
void network_disconnect(const struct association *association, bool announce);
/* Drops what is left of an association that the host has given up. */
void network_forget(const struct association *association);

static inline uint64_t sqe_first_block(const struct sqe *sqe)
{
    return (uint64_t)le32toh(sqe->cdw11) << 32 | le32toh(sqe->cdw10);
}
