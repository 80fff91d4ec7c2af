/*
 * Zeroes and discards, whatever a path supports. An attempt goes through its range in pieces that
 * the path takes, and writes real zeroes where Write Zeroes is missing or refused.
 */
#include <string.h>

#include "fabric/multipath/internal.h"
#include "fabric/nvme/status.h"

#define CONTROL_DEALLOCATE (1U << 25)

static void prepare_discard(struct attempt *attempt, uint64_t first, uint32_t count)
{
    struct nvme_dsm_range range = {.nlb = htole32(count), .slba = htole64(first)};
    /* The attempts share a buffer, but may be at different pieces. */
    size_t place = (size_t)(attempt - attempt->operation->attempts) * sizeof(range);

    attempt->command.sqe.opcode = nvme_cmd_dsm;
    attempt->command.sqe.cdw11 = htole32(NVME_DSMGMT_AD);
    command_set_data(attempt, DATA_TO_TARGET, sizeof(range));
    attempt->command.data = (char *)attempt->buffer->data + place;
    memcpy(attempt->command.data, &range, sizeof(range));
}

void zeroing_prepare(struct attempt *attempt, const struct path *path)
{
    const struct operation *operation = attempt->operation;
    const struct remote *remote = path->remote;
    unsigned shift = remote->block_shift;
    uint64_t first = (operation->fence.extent.offset + attempt->reached) >> shift;
    uint64_t left = operation->fence.extent.length - attempt->reached;
    uint32_t max_zero = path->refuses_zeroes ? 0 : path->max_zero;
    uint32_t max_discard = path->max_discard;
    struct command *command = &attempt->command;

    *command = (struct command){.sqe.nsid = htole32(remote->params.nsid)};
    attempt->changes_data = true;
    if (operation->op == IO_DISCARD) {
        attempt->piece = (uint32_t)min_u64(left, max_discard ? max_discard : left);
        prepare_discard(attempt, first, attempt->piece >> shift);
    } else if (max_zero) {
        bool deallocate = (operation->flags & IO_MAY_UNMAP) && path->takes_deallocate;

        attempt->piece = (uint32_t)min_u64(left, max_zero);
        command->sqe.opcode = nvme_cmd_write_zeroes;
        command_set_blocks(&command->sqe, first, attempt->piece >> shift,
                           deallocate ? CONTROL_DEALLOCATE : 0);
    } else {
        attempt->piece = (uint32_t)min_u64(left, path->max_transfer);
        command->sqe.opcode = nvme_cmd_write;
        command_set_blocks(&command->sqe, first, attempt->piece >> shift, 0);
        command->direction = DATA_TO_TARGET;
        command->data = remote->params.arena->zeroes;
        command->length = attempt->piece;
    }
}

static bool is_unsupported(const struct command *command)
{
    unsigned code = STATUS_CODE(command->status);

    return command->outcome == COMMAND_ANSWERED &&
           (code == NVME_SC_INVALID_OPCODE || code == NVME_SC_INVALID_FIELD ||
            code == STATUS_COMMAND_UNSUPPORTED);
}

/* Some targets have only "internal error" for a backend that cannot do it. */
static bool refuses_zeroes(const struct command *command)
{
    return command->sqe.opcode == nvme_cmd_write_zeroes && command->outcome == COMMAND_ANSWERED &&
           (is_unsupported(command) || STATUS_CODE(command->status) == NVME_SC_INTERNAL);
}

bool zeroing_continue(struct attempt *attempt, struct route *route, uint64_t now)
{
    struct operation *operation = attempt->operation;
    struct command *command = &attempt->command;
    struct path *path = route->path;
    uint64_t limit = channel_late_limit(route->channel, DATALESS_CLASS);

    if (operation->op == IO_DISCARD && is_unsupported(command)) {
        command->status = NVME_SC_SUCCESS; /* it was only a hint */
        return false;
    }
    if (refuses_zeroes(command)) {
        path->refuses_zeroes = true;
        remote_request_review(path->remote);
    } else if (!command_succeeded(command) ||
               (attempt->reached += attempt->piece) == operation->fence.extent.length) {
        return false;
    }
    if (!route->queue || !queue_has_room(route->queue) || queue_has_failed(route->queue) ||
        path->leaving || (paths_without_lease(operation, now) & path_bit(path))) {
        command->outcome = COMMAND_LOST;
        attempt->changes_data = false; /* all that it sent was answered */
        return false;
    }
    zeroing_prepare(attempt, path);
    if (command->sqe.opcode == nvme_cmd_write)
        limit =
            max_u64(limit, channel_late_limit(route->channel, io_class_of(true, attempt->piece)));
    operation->late_at = now + limit;
    route_send(route, attempt, limit, now);
    return true;
}

void zeroing_learn(struct path *path, const struct controller_info *info)
{
    if (!info->namespace_known)
        return;
    path->max_zero = info->max_zero;
    path->max_discard = info->max_discard;
    path->takes_deallocate = info->takes_deallocate;
}

/* With no path to go by, the last verdict stands. */
void zeroing_review(struct remote *remote)
{
    bool known = false;
    bool costly = false;

    list_each (const struct path, path, &remote->paths) {
        if (path_is_connected(path) && path->info.namespace_known) {
            known = true;
            costly |= path->refuses_zeroes || !path->info.zeroes_cheaply;
        }
    }
    if (known)
        remote->copy.writes_zeroes = costly;
}
