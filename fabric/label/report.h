/* What a Reservation Report with extended data says. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct reservation_report {
    uint32_t generation;
    uint8_t type; /* 0 if nobody has one */
    unsigned registrants;
    bool registered;
    bool holds;
    uint64_t own_key;
    uint64_t holder_key; /* what preempts it */
    uint8_t holder[16];  /* zeroes if it is not listed */
};

/* `bytes` are untrusted, and at least 64. `hostid` is this host's. */
void reservation_parse(const void *bytes, size_t size, const uint8_t hostid[16],
                       struct reservation_report *ret_report);
