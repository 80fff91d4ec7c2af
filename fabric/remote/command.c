/* Block I/O as NVMe commands, and what their statuses mean. */
#include <errno.h>
#include <nvme/types.h>
#include <string.h>

#include "fabric/host/status.h"
#include "fabric/remote/steps.h"

#define CONTROL_DEALLOCATE (1U << 25)

void command_prepare(struct attempt *attempt, const struct path *path, enum io_op op,
                     unsigned flags, struct extent extent)
{
    const struct remote *remote = path->remote;
    unsigned shift = atomic_load_explicit(&remote->block_shift, memory_order_relaxed);
    uint64_t first = extent.offset >> shift;
    uint32_t count = (uint32_t)(extent.length >> shift);
    struct sqe *sqe = &attempt->command.sqe;
    struct nvme_dsm_range range = {.nlb = htole32(count), .slba = htole64(first)};

    if (op == IO_READ || op == IO_WRITE) {
        command_prepare_transfer(attempt, path, op == IO_WRITE, flags, extent);
        return;
    }
    attempt->command = (struct command){.sqe.nsid = htole32(remote->params.nsid)};
    attempt->changes_data = io_changes_data(op);
    if (op == IO_FLUSH) {
        sqe->opcode = nvme_cmd_flush;
    } else if (op == IO_DISCARD) {
        sqe->opcode = nvme_cmd_dsm;
        sqe->cdw11 = htole32(NVME_DSMGMT_AD);
        memcpy(attempt->buffer->data, &range, sizeof(range));
        command_set_data(attempt, DATA_TO_TARGET, sizeof(range));
    } else {
        sqe->opcode = nvme_cmd_write_zeroes;
        command_set_blocks(sqe, first, count, flags & IO_MAY_UNMAP ? CONTROL_DEALLOCATE : 0);
    }
}

/* Beside the path statuses: a controller that is going down, or no longer shows the namespace. */
bool command_blames_path(const struct command *command)
{
    unsigned code = STATUS_CODE(command->status);

    return command->outcome == COMMAND_ANSWERED &&
           (status_is_path_error(command->status) || code == NVME_SC_INVALID_NS ||
            code == NVME_SC_CMD_SEQ_ERROR || code == NVME_SC_ABORT_QUEUE);
}

bool command_met_reservation(const struct command *command)
{
    return command->outcome == COMMAND_ANSWERED &&
           STATUS_CODE(command->status) == STATUS_RESERVATION_CONFLICT;
}

int command_error(const struct command *command)
{
    if (command_met_reservation(command))
        return -EBADE;
    if (command->outcome == COMMAND_ANSWERED &&
        STATUS_CODE(command->status) == NVME_SC_CAP_EXCEEDED)
        return -ENOSPC;
    return -EIO;
}
