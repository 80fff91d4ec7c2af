/* Reads the Asymmetric Namespace Access log. */
#pragma once

#include "fabric/nvme/failure.h"

/* Bytes in a log of this many groups and namespaces. */
uint64_t ana_log_size(uint32_t groups, uint32_t namespaces);
/* The state is ANA_UNKNOWN if the whole log is there and does not list the group. */
int ana_log_find(const void *log, size_t size, uint32_t group, enum ana_state *ret_state,
                 struct failure *failure);
