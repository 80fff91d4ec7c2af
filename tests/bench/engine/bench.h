/* What the parts of the engine benchmark share. */
#pragma once

#include "policy/units.h"

#define BENCH_BLOCK 4096U
#define BENCH_BLOCKS (1U << 18)
#define BENCH_SIZE ((uint64_t)BENCH_BLOCK * BENCH_BLOCKS)
/* The namespace has this much after the data. */
#define BENCH_LABEL_SIZE MIB
#define BENCH_NQN "nqn.2025-09.example:null"
/* The default of `queue-depth`. */
#define BENCH_DEPTH_MAX 64U
#define BENCH_WORKERS_MAX 16U

struct options {
    unsigned read_percent;
    unsigned depth;
    unsigned workers;
    unsigned paths;
    unsigned ios; /* of each worker */
    unsigned mirror;
    unsigned label;
    unsigned cpu_clock; /* for counting instructions: natively that clock is a system call */
};

/* Ends the process, from any thread. */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : bench_fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))
