/*
 * A time limit on an answer. It passes in several steps, each measured from the last, so that a
 * stall of our own thread uses up one step at most and is not blamed on the target.
 */
#pragma once

#include "fabric/base/loop.h"

/* Starts as zeroes. */
struct deadline {
    struct timer timer;
    struct loop *loop;
    uint64_t limit;
    unsigned steps_left;
    void (*expired)(struct deadline *deadline);
};

void deadline_start(struct deadline *deadline, struct loop *loop, uint64_t limit,
                    void (*expired)(struct deadline *deadline));
void deadline_stop(struct deadline *deadline);

/* For messages. */
static inline double deadline_seconds(const struct deadline *deadline)
{
    return (double)deadline->limit / (double)SEC;
}
