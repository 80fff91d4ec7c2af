/* The remote's normal p99, and learning it. Nothing changes a baseline but a finished learner. */
#pragma once

#include "policy/traffic.h"

#define BASELINE_SAMPLES_MIN 500
#define ALL_CLASSES ((1U << IO_CLASSES) - 1)

struct class_baseline {
    uint64_t p99;     /* 0: none, so this class is not judged */
    struct load load; /* the whole volume's while this was learned; zero for one that was set */
};

struct baseline {
    struct class_baseline classes[IO_CLASSES];
};

struct learner {
    unsigned wanted;   /* a bit a class; 0 when not learning */
    bool requested;    /* by the operator, to replace what there is */
    bool forced;       /* and to take even a breach as normal */
    uint64_t duration; /* of healthy traffic; idle time does not count */
    uint64_t elapsed;
    uint64_t requests;
    uint64_t bytes;
    uint64_t active[IO_CLASSES];
    struct histogram samples[IO_CLASSES];
};

/* A bit for each class that has no baseline. */
unsigned baseline_missing(const struct baseline *baseline);
/*
 * Values that are set describe small I/O. Large I/O takes longer, so it keeps its learned
 * baseline, with the set one as a floor.
 */
struct baseline baseline_in_force(const struct baseline *learned, uint64_t set_read,
                                  uint64_t set_write);

void learner_start(struct learner *learner, unsigned wanted, uint64_t duration, bool requested);
/*
 * Takes healthy traffic. Returns true when it has written classes to `baseline`, and has then
 * finished. It runs past its duration until some class has enough samples.
 */
bool learner_feed(struct learner *learner, const struct traffic *traffic,
                  struct baseline *baseline);
