#include "fabric/nvme/ana_log.h"

#include <nvme/types.h>
#include <string.h>

#define STATE_MASK 0xf

const char *ana_state_name(enum ana_state state)
{
    switch (state) {
    case ANA_OPTIMIZED:
        return "optimized";
    case ANA_NON_OPTIMIZED:
        return "non-optimized";
    case ANA_INACCESSIBLE:
        return "inaccessible";
    case ANA_PERSISTENT_LOSS:
        return "persistent-loss";
    case ANA_CHANGE:
        return "change";
    default:
        return "unknown";
    }
}

uint64_t ana_log_size(uint32_t groups, uint32_t namespaces)
{
    return sizeof(struct nvme_ana_log) + (uint64_t)groups * sizeof(struct nvme_ana_group_desc) +
           (uint64_t)namespaces * sizeof(uint32_t);
}

static int cut_short(struct failure *failure, size_t size, uint32_t group)
{
    return failure_set(failure, FAILURE_PROTOCOL,
                       "the ANA log runs past %zu bytes without listing group %u; use fewer ANA "
                       "groups on the target",
                       size, group);
}

int ana_log_find(const void *log, size_t size, uint32_t group, enum ana_state *ret_state,
                 struct failure *failure)
{
    struct nvme_ana_log header;
    uint64_t at = sizeof(header);

    if (size < sizeof(header))
        return cut_short(failure, size, group);
    memcpy(&header, log, sizeof(header));
    /* The count may exceed what was sent: Linux cuts the log short and still reports success. */
    for (unsigned left = le16toh(header.ngrps); left > 0; left--) {
        struct nvme_ana_group_desc descriptor;
        unsigned state;

        if (at + sizeof(descriptor) > size)
            return cut_short(failure, size, group);
        memcpy(&descriptor, (const uint8_t *)log + at, sizeof(descriptor));
        at += sizeof(descriptor) + sizeof(uint32_t) * (uint64_t)le32toh(descriptor.nnsids);
        if (le32toh(descriptor.grpid) != group)
            continue;
        state = descriptor.state & STATE_MASK;
        if (state != ANA_CHANGE && (state < ANA_OPTIMIZED || state > ANA_PERSISTENT_LOSS))
            return failure_set(failure, FAILURE_PROTOCOL,
                               "ANA group %u is in undefined state %u; check the target", group,
                               state);
        *ret_state = (enum ana_state)state;
        return 0;
    }
    *ret_state = ANA_UNKNOWN;
    return 0;
}
