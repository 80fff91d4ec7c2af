#include "policy/canary.h"

#define PERCENT 100

unsigned canary_objections(const uint64_t tallies[TALLIES], const struct canary_facts *facts)
{
    bool few_windows = tallies[TALLY_WINDOWS] < CANARY_WINDOWS_MIN;
    const bool raised[OBJECTIONS] = {
        [OBJECTION_TOO_SHORT] = tallies[TALLY_TIME] < CANARY_TIME_MIN,
        [OBJECTION_NO_BASELINE] = !facts->has_baseline,
        [OBJECTION_TOO_LITTLE_TRAFFIC] = facts->has_baseline && few_windows,
        [OBJECTION_IO_ERRORS] = tallies[TALLY_ERRORS] > 0,
        [OBJECTION_REMOTE_FAULTS] = tallies[TALLY_REMOTE_FAULTS] > 0,
        [OBJECTION_ROLLBACKS] = tallies[TALLY_ROLLBACKS] || tallies[TALLY_WOULD_BE_ROLLBACKS] ||
                                tallies[TALLY_REFUSED_ROLLBACKS] || tallies[TALLY_OVERLOADS],
        [OBJECTION_OFTEN_SLOW] = tallies[TALLY_BREACHED_WINDOWS] * PERCENT >
                                 tallies[TALLY_WINDOWS] * CANARY_BREACHED_PERCENT_MAX,
        [OBJECTION_ROLLED_BACK] = facts->mirrored && facts->rolled_back,
        [OBJECTION_OUT_OF_SYNC] =
            facts->mirrored && !facts->rolled_back && !facts->in_sync && !facts->in_doubt,
        [OBJECTION_IN_DOUBT] = facts->mirrored && facts->in_doubt,
        [OBJECTION_CONFLICT] = facts->mirrored && facts->conflict,
        [OBJECTION_NOT_VERIFIED] = facts->mirrored && !facts->verified,
        [OBJECTION_COPIES_DIFFERED] = facts->mirrored && facts->verified && facts->differed,
    };
    unsigned objections = 0;

    for (unsigned objection = 0; objection < OBJECTIONS; objection++)
        if (raised[objection])
            objections |= 1U << objection;
    return objections;
}
