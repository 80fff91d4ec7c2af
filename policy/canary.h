/* The canary verdict: has the remote earned the right to be the only copy? */
#pragma once

#include "policy/history.h"

#define CANARY_TIME_MIN (24 * HOUR)
#define CANARY_WINDOWS_MIN 100
#define CANARY_BREACHED_PERCENT_MAX 5

enum objection {
    OBJECTION_TOO_SHORT,
    OBJECTION_NO_BASELINE,
    OBJECTION_TOO_LITTLE_TRAFFIC,
    OBJECTION_IO_ERRORS,
    OBJECTION_REMOTE_FAULTS,
    OBJECTION_ROLLBACKS, /* automatic ones: done, refused or only observed */
    OBJECTION_OFTEN_SLOW,
    OBJECTION_ROLLED_BACK,
    OBJECTION_OUT_OF_SYNC,
    OBJECTION_IN_DOUBT,
    OBJECTION_CONFLICT,
    OBJECTION_NOT_VERIFIED,
    OBJECTION_COPIES_DIFFERED,
    OBJECTIONS,
};

struct canary_facts {
    bool has_baseline;
    bool mirrored; /* without one, the rest is not looked at */
    bool rolled_back;
    bool in_sync;
    bool in_doubt;
    bool conflict;
    bool verified; /* within the time that the history covers */
    bool differed;
};

/* A bit for each objection; none means go. */
unsigned canary_objections(const uint64_t tallies[TALLIES], const struct canary_facts *facts);
