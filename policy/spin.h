/*
 * Whether a thread should spin for its next event, or sleep. Spinning saves a wake-up, so it pays
 * while most waits are short and nothing else wants the CPU. Only trying shows that: after
 * failures, ever more waits are slept through before the next try.
 */
#pragma once

#include <stdbool.h>

#include "policy/units.h"

/* Covers a read from flash across a network. */
#define SPIN_TIME (200 * USEC)
/* In place of a fixed time to spin for. */
#define BUSY_POLL_AUTO NEVER

/* Starts as zeroes. */
struct spin {
    unsigned credit;
    unsigned sleeps; /* before the next try */
    unsigned sleeps_after_miss;
    unsigned sleeps_after_preemption;
};

/* At the start of each wait. If it is true, and there is a wait, call spin_end() after it. */
bool spin_begin(struct spin *spin);
/* `lasted` is until the event, or until the thread saw that SPIN_TIME had passed. */
void spin_end(struct spin *spin, uint64_t lasted);
