#pragma once

#include <stdint.h>

/* How often this thread has asked for heap memory, from inside libraries too. */
uint64_t allocations_so_far(void);
