#include "policy/read_share.h"

#define SMOOTHING 8

bool read_share_picks_primary(struct read_share *share, uint64_t now)
{
    if (now >= share->second_ends) {
        share->second_ends = now + SEC;
        share->reads = 0;
    }
    if (++share->reads <= PRIMARY_READS_A_SECOND)
        return true;
    return (share->primary_latency <= share->other_latency) !=
           (share->reads % READ_SHARE_PERIOD == 0);
}

void read_share_note(struct read_share *share, bool picked_primary, uint64_t latency)
{
    uint64_t *average = picked_primary ? &share->primary_latency : &share->other_latency;

    *average = (*average * (SMOOTHING - 1) + latency) / SMOOTHING;
}
