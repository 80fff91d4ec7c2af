/* Reads the discovery log: a header and then entries, each of DISCOVERY_RECORD_SIZE bytes. */
#pragma once

#include "fabric/nvme/discovery.h"
#include "fabric/nvme/failure.h"

#define DISCOVERY_RECORD_SIZE 1024
#define DISCOVERY_RECORDS_MAX 1024

struct discovery_header {
    uint64_t generation;
    uint32_t count;
};

enum record_kind {
    RECORD_IGNORED, /* malformed, or nothing that this host can reach */
    RECORD_SUBSYSTEM,
    RECORD_REFERRAL,
};

int discovery_log_header(const void *data, struct discovery_header *ret_header,
                         struct failure *failure);
/* `via` is the normalised endpoint that the log came from. */
enum record_kind discovery_log_entry(const void *data, const struct endpoint *via,
                                     struct discovery_entry *ret_entry);
