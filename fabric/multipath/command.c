/* Block I/O as NVMe commands, and what their statuses mean. */
#include <errno.h>
#include <nvme/types.h>

#include "fabric/multipath/internal.h"
#include "fabric/nvme/status.h"

#define CONTROL_FUA (1U << 30)

void command_set_blocks(struct sqe *sqe, uint64_t first, uint32_t count, uint32_t control)
{
    sqe->cdw10 = htole32((uint32_t)first);
    sqe->cdw11 = htole32((uint32_t)(first >> 32));
    sqe->cdw12 = htole32((count - 1) | control);
}

void command_set_data(struct attempt *attempt, enum data_direction direction, uint64_t length)
{
    attempt->command.direction = direction;
    attempt->command.data = attempt->buffer->data;
    attempt->command.length = (uint32_t)length;
}

static void prepare_transfer(struct attempt *attempt, const struct path *path, bool write,
                             unsigned flags, struct extent extent)
{
    const struct remote *remote = path->remote;
    unsigned shift = atomic_load_explicit(&remote->block_shift, memory_order_relaxed);
    struct sqe *sqe = &attempt->command.sqe;

    *sqe = (struct sqe){.opcode = write ? nvme_cmd_write : nvme_cmd_read,
                        .nsid = htole32(remote->params.nsid)};
    command_set_blocks(sqe, extent.offset >> shift, (uint32_t)(extent.length >> shift),
                       write && path->volatile_cache && writes_through(path, flags) ? CONTROL_FUA
                                                                                    : 0);
    command_set_data(attempt, write ? DATA_TO_TARGET : DATA_FROM_TARGET, extent.length);
    attempt->changes_data = write;
}

static void prepare_other(struct attempt *attempt, const struct path *path)
{
    const struct copy_io *io = attempt->operation->io;

    attempt->command.sqe = (struct sqe){
        .opcode = io->command.opcode,
        .nsid = htole32(path->remote->params.nsid),
        .cdw10 = htole32(io->command.cdw10),
        .cdw11 = htole32(io->command.cdw11),
    };
    command_set_data(attempt, io_fills_buffer(io) ? DATA_FROM_TARGET : DATA_TO_TARGET, io->length);
    attempt->changes_data = false;
}

void command_prepare(struct attempt *attempt, const struct path *path, enum io_op op,
                     unsigned flags, struct extent extent)
{
    if (op == IO_READ || op == IO_WRITE) {
        prepare_transfer(attempt, path, op == IO_WRITE, flags, extent);
    } else if (op == IO_FLUSH) {
        attempt->command = (struct command){
            .sqe = {.opcode = nvme_cmd_flush, .nsid = htole32(path->remote->params.nsid)}};
        attempt->changes_data = false;
    } else if (op == IO_COMMAND) {
        prepare_other(attempt, path);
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
           STATUS_CODE(command->status) == NVME_SC_RESERVATION_CONFLICT;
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
