/*
 * Which of two equal copies gets a read. The faster gets most. The primary always gets enough to be
 * judged for a rollback, and the other enough to show that it has become faster.
 */
#pragma once

#include <stdbool.h>

#include "policy/units.h"

/* Of each second's reads, so many go to the primary before any is shared. */
#define PRIMARY_READS_A_SECOND 100
/* Of the others, each copy gets at least one in so many. */
#define READ_SHARE_PERIOD 8

/* For one size of read on one worker. Starts as zeroes. */
struct read_share {
    uint64_t second_ends;
    unsigned reads; /* in that second */
    uint64_t primary_latency;
    uint64_t other_latency;
};

bool read_share_picks_primary(struct read_share *share, uint64_t now);
void read_share_note(struct read_share *share, bool picked_primary, uint64_t latency);
