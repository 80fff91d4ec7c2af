/*
 * Linked into nvpathd-untimed, which tries a failed path twice and then waits for an hour. If the
 * path comes back after that, an event has brought it back.
 */
#include "policy/backoff.h"

#define QUICK_TRIES 2

uint64_t __wrap_backoff_delay(uint64_t first, uint64_t most, unsigned failures, uint64_t random);

uint64_t __wrap_backoff_delay(uint64_t first, uint64_t most, unsigned failures, uint64_t random)
{
    (void)most;
    (void)random;
    return failures < QUICK_TRIES ? first : 60 * MINUTE;
}
