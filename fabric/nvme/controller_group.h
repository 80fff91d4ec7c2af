/*
 * Gives every worker an I/O queue at one port. That takes one controller, unless the target grants
 * fewer queues than there are workers: then further controllers serve the rest.
 *
 * A group behaves as one controller does. Any member's failure ends them all, and `stopped` waits
 * for the last. `updated` reports the least that the members allow, with the first one's `cntlid`
 * and `queues`. One thing differs: a flush covers only its own member's writes.
 */
#pragma once

#include "fabric/nvme/controller.h"

struct controller_group;

int controller_group_start(const struct controller_params *params,
                           struct controller_group **ret_group);
void controller_group_refresh(struct controller_group *group);
/* Only while it is up. */
struct round_trip controller_group_round_trip(const struct controller_group *group);
void controller_group_stop(struct controller_group *group, bool graceful);
