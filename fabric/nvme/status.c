#include "fabric/nvme/status.h"

#include <ctype.h>
#include <nvme/types.h>
#include <nvme/util.h>
#include <stdio.h>
#include <string.h>

/* A refused Connect's result points at the offending byte, in the data if this bit is set. */
#define IN_CONNECT_DATA 0x10000U
#define CONNECT_FIELD_MASK 0x1ffffU

struct status_text status_describe(uint16_t status)
{
    int code = STATUS_CODE(status);
    /* Such as "LBA Out of Range: The command references...". */
    const char *name = nvme_status_to_string(code, code == STATUS_AUTH_REQUIRED);
    struct status_text described;

    (void)snprintf(described.text, sizeof(described.text), "%.*s (status 0x%03x)",
                   (int)min_u64(strcspn(name, ":"), STATUS_NAME_MAX), name, code);
    /* It goes inside a sentence, so only abbreviations keep their capitals. */
    for (char *at = described.text; *at; at++)
        if (islower((unsigned char)at[1]))
            *at = (char)tolower((unsigned char)*at);
    return described;
}

static int explain_parameter(const struct command *connect, const char *host_nqn,
                             const char *subsystem, struct failure *failure)
{
    unsigned field = connect->result & CONNECT_FIELD_MASK;
    bool admin = le32toh(connect->sqe.cdw10) >> 16 == 0;

    /* Some targets point at nothing, and then the subsystem is by far the likeliest. */
    if (field == (IN_CONNECT_DATA | offsetof(struct nvmf_connect_data, subsysnqn)) ||
        (field == 0 && admin))
        return failure_set(failure, FAILURE_REFUSED,
                           "the target does not offer subsystem %s on this port: the NQN is wrong, "
                           "or it is not exported yet; compare with `nvpathctl discover`",
                           subsystem);
    switch (field) {
    case IN_CONNECT_DATA | offsetof(struct nvmf_connect_data, hostnqn):
        return failure_set(failure, FAILURE_REFUSED,
                           "the target rejects the form of host NQN %s; correct `hostnqn`",
                           host_nqn);
    case IN_CONNECT_DATA | offsetof(struct nvmf_connect_data, hostid):
        return failure_set(failure, FAILURE_REFUSED,
                           "the target rejects this host's ID; give each host its own `hostid`");
    case IN_CONNECT_DATA | offsetof(struct nvmf_connect_data, cntlid):
        if (admin)
            return failure_set(failure, FAILURE_PROTOCOL,
                               "the target has only static controllers; set it up to allocate "
                               "them dynamically");
        return failure_set(failure, FAILURE_NETWORK,
                           "the target dropped the controller before its I/O queues had "
                           "connected; if this repeats, raise `keep-alive-tmo`");
    case offsetof(struct sqe, cdw10) + 2:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target refuses another queue; lower `workers`, or allow more "
                           "queues on the target");
    case offsetof(struct sqe, cdw11):
        return failure_set(failure, FAILURE_REFUSED,
                           "the target refuses the queue's size; lower `queue-depth`");
    case offsetof(struct sqe, cdw12):
        return failure_set(failure, FAILURE_REFUSED,
                           "the target refuses the keep-alive timeout; change `keep-alive-tmo`");
    default:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target rejects byte %u of the Connect %s; see the target's log",
                           field & ~IN_CONNECT_DATA, field & IN_CONNECT_DATA ? "data" : "command");
    }
}

int status_explain_connect(const struct command *connect, const char *host_nqn,
                           const char *subsystem, struct failure *failure)
{
    switch (STATUS_CODE(connect->status)) {
    case STATUS_CONNECT_PARAMETER:
        return explain_parameter(connect, host_nqn, subsystem, failure);
    case STATUS_CONNECT_HOST:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target does not allow host NQN %s to use subsystem %s; add it to "
                           "the subsystem's allowed hosts",
                           host_nqn, subsystem);
    case STATUS_CONNECT_BUSY:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target is busy or has no controller to spare; if this lasts, "
                           "check its range of controller IDs and its other hosts");
    case STATUS_CONNECT_REDISCOVER:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target says that subsystem %s has moved; find it with "
                           "`nvpathctl discover`",
                           subsystem);
    case STATUS_CONNECT_FORMAT:
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the target does not understand the standard Connect format; check "
                           "that it speaks NVMe over Fabrics 1.0 or later");
    case STATUS_AUTH_REQUIRED:
        return failure_set(failure, FAILURE_AUTH,
                           "the target refuses to connect without authentication; check this "
                           "host's key on the target, and `dhchap-secret-file`");
    default:
        return failure_set(failure, FAILURE_REFUSED,
                           "the target refused to connect: %s; see the target's log",
                           status_describe(connect->status).text);
    }
}
