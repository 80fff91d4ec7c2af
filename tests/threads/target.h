/* An NVMe/TCP target on loopback: a namespace behind RIG_PORTS ports, a thread a connection. */
#pragma once

#include "tests/threads/rig.h"

enum misdeed {
    MISDEED_NONE,
    /* Once an I/O queue has served a few commands well. */
    MISDEED_STALE_IDENTIFIER,
    MISDEED_IDENTIFIER_BEYOND_QUEUE,
    MISDEED_ANSWER_TWICE,
    MISDEED_ANSWER_FOR_ANOTHER_QUEUE,
    MISDEED_DATA_FOR_NO_COMMAND,
    MISDEED_DATA_TOO_LONG,
    MISDEED_DATA_OFFSET_WRAPS,
    MISDEED_DATA_TWICE,
    MISDEED_DATA_FOR_A_WRITE,
    MISDEED_FETCH_TOO_MUCH,
    MISDEED_FETCH_FOR_A_READ,
    MISDEED_SHORT_READ,
    MISDEED_SHORT_READ_FLAGGED_SUCCESS,
    MISDEED_READ_WITHOUT_DATA,
    MISDEED_WRITE_NEVER_FETCHED,
    MISDEED_ENDLESS_PDU,
    MISDEED_NOISE,
    MISDEED_TRICKLE,
    /* While connecting. */
    MISDEED_TRICKLE_GREETING,
    MISDEED_NO_ROOM_FOR_DATA,
    MISDEED_SHORT_IDENTIFY,
    MISDEED_REPEATED_CONTROLLER_ID,
    /* As a discovery controller. */
    MISDEED_ENDLESS_LOG,
};

/* Replaces one field of an Identify page. */
struct patch {
    uint8_t page;
    uint16_t offset;
    uint8_t size;
    uint64_t value;
};

/* How a port behaves. Zeroes give one much like Linux's. */
struct traits {
    uint32_t keep_alive_ms; /* granted, whatever the host asks for */
    uint16_t queues;
    bool no_in_capsule_data;
    bool no_ana;
    bool success_in_data; /* a read gets no response of its own */
    struct patch patch;
    enum misdeed misdeed;
};

/* Before the start: another subsystem, whose namespace is this file and grows with it. */
void target_use_file(const char *nqn, const char *path, uint32_t block_size);
void target_start(void);
/* Every host connection must be closed. */
void target_stop(void);
uint16_t target_port_number(unsigned port);
/* The connections that the port has accepted so far. */
unsigned target_accepted(unsigned port);

/* For the connections to come. `traits` must last. */
void target_set_traits(unsigned port, const struct traits *traits);
/* While rough, it delays commands and drops connections at random. */
void target_set_rough(bool rough);
/* Ends the connection of the next write, which stays unanswered and so is fenced. */
void target_drop_write(void);
/* Holds up one command in eight, and those behind it. */
void target_set_delay(uint64_t delay);
void target_set_ana(unsigned port, uint8_t state);
/* Namespace 2 is as large, and starts blank. The rest is about namespace 1. */
void target_wipe_second(void);
/* The first RIG_SIZE bytes. */
void target_copy_disk(void *data);
/* The RIG_LABEL_SIZE bytes after those. */
void target_copy_label(void *bytes);
void target_set_label(const void *bytes);
