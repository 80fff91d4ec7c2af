/*
 * One queue's socket. The control loop has it until the greetings are exchanged, then the owner
 * loop until it stops, then the control loop frees it.
 */
#pragma once

#include "fabric/nvme/resolve.h"
#include "fabric/nvme/transport.h"
#include "fabric/tcp/pdu.h"
#include "fabric/tcp/silence.h"
#include "fabric/tcp/tls.h"

#define TCP_STAGING_SIZE (32 * KIB)
#define TCP_PSK_HINTS 1024

struct tcp_transport {
    struct transport transport;
    struct resolver resolver;
    /* The form of key that last worked, by a hash of port and subsystem. It is only tried first. */
    uint8_t psk_hints[TCP_PSK_HINTS];
};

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

    struct tls *tls; /* NULL for plain text */
    enum psk_form form;
    unsigned forms_refused;
    bool shaking_hands;

    struct lookup lookup;
    struct pdu_greeting greeting;
    size_t greeting_size;

    struct link sending;
    size_t first_sent; /* bytes of the first PDU on `sending` */
    struct task flush;
    struct silence silence;

    struct pdu_reader reader;
    uint8_t *staging;
    struct tcp_request requests[]; /* by slot */
};

/* connect.c */
void tcp_connect(struct tcp_connection *connection, const struct ip_route *route);
/* Watches the socket on the loop that has it, or fails the queue. 0 ends that. */
void tcp_watch(struct tcp_connection *connection, unsigned events);
/* Fails the queue over a socket's negative errno, or 0 for the end of the stream. */
void tcp_fail(struct tcp_connection *connection, int error);
void tcp_report(struct tcp_connection *connection, const struct cause *cause);
void tcp_abort(struct tcp_connection *connection);
void tcp_note_source(struct tcp_connection *connection);
/* recv(). After 0, the socket may have been failed or replaced. */
size_t tcp_receive_some(struct tcp_connection *connection, void *place, size_t size);
/* So many more bytes are in `greeting`. Returns whether it needs more still. */
bool tcp_take_greeting(struct tcp_connection *connection, size_t size);

/* tls_connect.c */
void tcp_tls_choose_form(struct tcp_connection *connection);
/* Once the socket is writable. */
void tcp_tls_start(struct watch *watch, unsigned events);
/* Connects again with another form of the key, or fails the queue. `how` is NULL for a hang-up. */
void tcp_tls_refused(struct tcp_connection *connection, const char *how);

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
