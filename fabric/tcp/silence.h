/*
 * Notices that a socket's peer has stopped acknowledging. TCP_USER_TIMEOUT would also end a
 * connection whose peer is alive but not reading, and so turn a stalled disk into lost writes.
 * Also notices a peer that sends a few bytes at a time, which no stalled disk explains.
 */
#pragma once

#include "fabric/nvme/queue.h"

struct silence {
    struct queue *queue;
    int fd;
    struct timer timer; /* runs only while the socket holds unacknowledged bytes */
    uint64_t sent;
    uint64_t acknowledged;
    uint64_t since;

    struct timer trickle_timer; /* runs only while a PDU is incomplete */
    bool inside_pdu;
    uint64_t received; /* since the last check */
    unsigned trickles; /* in a row */
};

void silence_init(struct silence *silence, struct queue *queue, int fd);
void silence_note_received(struct silence *silence, size_t size, bool inside_pdu);
void silence_note_sent(struct silence *silence, size_t size);
void silence_stop(struct silence *silence);
