/* Block I/O as NVMe commands, and what their statuses mean. */
#include <errno.h>
#include <nvme/types.h>

#include "fabric/host/status.h"
#include "fabric/remote/steps.h"

void command_prepare(struct attempt *attempt, const struct path *path, enum io_op op,
                     unsigned flags, struct extent extent)
{
    if (op == IO_READ || op == IO_WRITE) {
        command_prepare_transfer(attempt, path, op == IO_WRITE, flags, extent);
    } else if (op == IO_FLUSH) {
        attempt->command = (struct command){
            .sqe = {.opcode = nvme_cmd_flush, .nsid = htole32(path->remote->params.nsid)}};
        attempt->changes_data = false;
    } else {
        attempt->reached = 0;
        zeroing_prepare(attempt, path);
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
