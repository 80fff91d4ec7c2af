/* How long a deep queue's answers may wait, so that one wake-up takes several. */
#pragma once

#include "policy/units.h"

/* With fewer commands outstanding, a pause would gather too few answers to pay. */
#define MODERATION_DEPTH 4
#define MODERATION_SHARE 8
/* A timer is no cheaper than an interrupt, so a fast fabric is never moderated. */
#define MODERATION_LEAST (25 * USEC)
#define MODERATION_MOST (2 * MSEC)

/* `latency` is what an answer has just taken. 0 means no pause. */
static inline uint64_t moderation_pause(uint64_t latency)
{
    uint64_t pause = latency / MODERATION_SHARE;

    return pause < MODERATION_LEAST ? 0 : min_u64(pause, MODERATION_MOST);
}
