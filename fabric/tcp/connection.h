/*
 * One queue's socket. The control loop has it until the greetings are exchanged, then the owner
 * loop until it stops, then the control loop frees it.
 */
#pragma once

#include "fabric/nvme/resolve.h"
#include "fabric/nvme/transport.h"
#include "fabric/tcp/pdu.h"
#include "fabric/tcp/silence.h"

#define TCP_STAGING_SIZE (32 * KIB)

/* A command's progress. It has one PDU at a time to send. */
struct tcp_request {
    struct link link; /* on `sending` while `pdu` is not all out */
    struct command *command;
    uint32_t moved;   /* data bytes received, or put into PDUs */
    uint32_t granted; /* where the data that the target asked for ends */
    uint16_t ttag;
    bool corrupt;
    bool answered; /* `answer` waits for the rest of the data to go out */
    struct cqe answer;
    struct pdu_out pdu;
};

struct tcp_connection {
    struct queue *queue;
    struct ip_route route;
    struct watch watch;
    unsigned watched;

    struct lookup lookup;
    struct pdu_greeting greeting;
    size_t greeting_size;

    struct link sending;
    size_t first_sent; /* bytes of the first PDU on `sending` */
    struct task flush;
    struct silence silence;

    struct pdu_reader reader;
    uint8_t staging[TCP_STAGING_SIZE];
    struct tcp_request requests[]; /* by slot */
};

/* connect.c */
void tcp_connect(struct tcp_connection *connection, const struct ip_route *route);
/* Watches the socket on the loop that has it, or fails the queue. 0 ends that. */
void tcp_watch(struct tcp_connection *connection, unsigned events);
/* Fails the queue over a socket's negative errno, or 0 for the end of the stream. */
void tcp_fail(struct tcp_connection *connection, int error);
void tcp_abort(struct tcp_connection *connection);

/* send.c */
void tcp_send(struct queue *queue, struct command *command);
/* Queues the next H2CData of what was granted. */
void tcp_send_data(struct tcp_connection *connection, struct tcp_request *request);
void tcp_send_termination(struct tcp_connection *connection, enum pdu_fault fault);
void tcp_flush(struct task *task);

/* receive.c */
void tcp_receive(struct tcp_connection *connection);
/* The same, after the loop has read ahead. */
void tcp_received(struct watch *watch, const uint8_t *bytes, int size);
