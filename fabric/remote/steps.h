/* The steps that every read and write takes. They are inline for routine.c, and used by all. */
#pragma once

#include <nvme/types.h>

#include "fabric/remote/internal.h"

#define CONTROL_FUA (1U << 30)
/* With early retries off, a path can still be found suspect. */
#define FLOOR_WITHOUT_RETRIES (10 * MSEC)

static inline uint64_t lane_late_limit(const struct lane *lane, unsigned latency_class)
{
    uint64_t floor = atomic_load_explicit(&lane->remote->retry_floor, memory_order_relaxed);

    return lateness_limit(&lane->lateness[latency_class],
                          floor == NEVER ? FLOOR_WITHOUT_RETRIES : floor);
}

static inline void lane_note_success(struct lane *lane, unsigned latency_class, uint64_t latency)
{
    retry_budget_earn(&lane->budget);
    atomic_store_explicit(&lane->overdue_since, 0, memory_order_relaxed);
    lateness_observe(&lane->lateness[latency_class], latency);
}

static inline void operation_adopt(struct operation *operation, struct copy_io *io, enum io_op op,
                                   uint64_t now)
{
    bool has_data = op == IO_READ || op == IO_WRITE;

    io->state = operation;
    operation->io = io;
    operation->op = op;
    operation->flags = io->flags | operation->lane->forced_flags;
    operation->latency_class = has_data ? io_class_of(op == IO_WRITE, io->length) : DATALESS_CLASS;
    operation->fence.extent = (struct extent){io->offset, io->length};
    operation->started = now;
}

/* To the front: the operation that was used last is the one in the cache. */
static inline void operation_put_back(struct operation *operation)
{
    list_move_to_front(&operation->lane->unused, &operation->link);
}

static inline void route_count_change(struct route *route, int step)
{
    unsigned count = atomic_load_explicit(&route->changes_flying, memory_order_relaxed);

    atomic_store_explicit(&route->changes_flying, count + (unsigned)step, memory_order_relaxed);
}

/* The attempt's command is complete, `done` included. */
static ALWAYS_INLINE void route_submit(struct route *route, struct attempt *attempt, uint64_t limit,
                                       uint64_t now)
{
    if (attempt->changes_data)
        route_count_change(route, 1);
    attempt->route = route;
    attempt->sent = now;
    attempt->late_at = now + limit;
    attempt->late = false;
    attempt->ahead = route->queue->outstanding;
    list_append(&route->attempts, &attempt->link);
    loop_timer_by(route->lane->loop, &route->lane->timer, attempt->late_at);
    queue_submit(route->queue, &attempt->command);
}

static inline void command_set_blocks(struct sqe *sqe, uint64_t first, uint32_t count,
                                      uint32_t control)
{
    sqe->cdw10 = htole32((uint32_t)first);
    sqe->cdw11 = htole32((uint32_t)(first >> 32));
    sqe->cdw12 = htole32((count - 1) | control);
}

static inline void command_set_data(struct attempt *attempt, enum data_direction direction,
                                    uint64_t length)
{
    attempt->command.direction = direction;
    attempt->command.data = attempt->buffer->data;
    attempt->command.length = (uint32_t)length;
}

static inline void command_prepare_transfer(struct attempt *attempt, const struct path *path,
                                            bool write, unsigned flags, struct extent extent)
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

static inline bool command_succeeded(const struct command *command)
{
    return command->outcome == COMMAND_ANSWERED && STATUS_CODE(command->status) == NVME_SC_SUCCESS;
}
