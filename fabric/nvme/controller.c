/* Orders the life of a storage controller: admin queue, features, I/O queues, namespace. */
#include "fabric/nvme/controller.h"

#include <errno.h>
#include <nvme/types.h>
#include <stdlib.h>

#include "fabric/nvme/commands.h"
#include "fabric/nvme/io_queue.h"
#include "fabric/nvme/namespace_watch.h"

enum controller_state {
    CONTROLLER_STARTING,
    CONTROLLER_LIVE,
    CONTROLLER_STOPPING,
};

struct controller {
    enum controller_state state;
    const struct controller_events *events;
    void *context;
    unsigned queue_count; /* as wanted, and then as granted */

    struct admin admin;
    struct admin_request request;
    struct namespace_watch watch;

    bool admin_open;
    unsigned open_queues;
    unsigned ready_queues;
    struct io_queue queues[];
};

static struct controller *controller_of(struct admin *admin)
{
    return container_of(admin, struct controller, admin);
}

static void set_state(struct controller *controller, enum controller_state state)
{
    assert(state > controller->state);
    controller->state = state;
}

static void finish_if_closed(struct controller *controller)
{
    if (controller->admin_open || controller->open_queues > 0)
        return;
    namespace_watch_stop(&controller->watch); /* an event may have come during a graceful stop */
    admin_done(&controller->admin);
    controller->events->stopped(controller->context);
    free(controller);
}

static void admin_closed(struct task *task)
{
    struct controller *controller = container_of(task, struct controller, admin.closed);

    controller->admin_open = false;
    finish_if_closed(controller);
}

static void io_queue_closed(struct task *task)
{
    struct controller *controller =
        controller_of(container_of(task, struct io_queue, closed)->admin);

    if (--controller->open_queues > 0)
        return;
    /* Only now, because a controller that is shutting down fails I/O as not to be retried. */
    admin_stop(&controller->admin, true);
    finish_if_closed(controller);
}

void controller_stop(struct controller *controller, bool graceful)
{
    if (controller->state == CONTROLLER_STOPPING)
        return;
    set_state(controller, CONTROLLER_STOPPING);
    namespace_watch_stop(&controller->watch);
    for (unsigned i = 0; i < controller->open_queues; i++)
        io_queue_stop(&controller->queues[i]);
    if (!graceful || controller->open_queues == 0)
        admin_stop(&controller->admin, graceful);
}

static void admin_failed(struct admin *admin, const struct failure *failure)
{
    struct controller *controller = controller_of(admin);

    admin_stop(admin, false);
    if (controller->state == CONTROLLER_STOPPING)
        return;
    controller_stop(controller, false);
    controller->events->failed(controller->context, failure->kind, &failure->cause);
}

static void namespace_updated(struct namespace_watch *watch, struct controller_info *info)
{
    struct controller *controller = container_of(watch, struct controller, watch);

    info->queues = controller->queue_count;
    controller->events->updated(controller->context, info);
    if (controller->state != CONTROLLER_STARTING)
        return;
    set_state(controller, CONTROLLER_LIVE);
    for (unsigned i = 0; i < controller->open_queues; i++)
        io_queue_announce(&controller->queues[i]);
}

static void io_queue_ready(struct io_queue *io)
{
    struct controller *controller = controller_of(io->admin);

    if (++controller->ready_queues == controller->queue_count)
        namespace_watch_start(&controller->watch, io->admin, namespace_updated);
}

static void open_io_queues(struct controller *controller)
{
    struct admin *admin = &controller->admin;
    struct failure failure = {.kind = FAILURE_NETWORK};

    for (unsigned i = 0; i < controller->queue_count; i++) {
        if (io_queue_open(&controller->queues[i], admin, admin->params.first_worker + i,
                          io_queue_ready, io_queue_closed, &failure.cause)) {
            admin_fail(admin, &failure);
            return;
        }
        controller->open_queues++;
    }
}

static void step(struct controller *controller, const char *name, struct command command,
                 void (*done)(struct admin_request *request))
{
    admin_submit(&controller->admin, &controller->request, name, command,
                 controller->admin.params.connect_timeout, done);
}

static void queues_granted(struct admin_request *request)
{
    struct controller *controller = controller_of(request->admin);
    uint64_t result = request->command.result;
    unsigned granted = (unsigned)min_u64((uint16_t)result, (uint16_t)(result >> 16)) + 1;

    if (!admin_require_success(request))
        return;
    controller->queue_count = (unsigned)min_u64(controller->queue_count, granted);
    open_io_queues(controller);
}

static void ask_for_queues(struct admin_request *request)
{
    struct controller *controller = controller_of(request->admin);
    uint32_t last = controller->queue_count - 1;

    step(controller, "Set Features (queues)",
         command_set_feature(NVME_FEAT_FID_NUM_QUEUES, last << 16 | last, NULL, 0), queues_granted);
}

/* A target that refuses this simply never asks for a delay. */
static void enable_retry_delays(struct controller *controller)
{
    struct nvme_feat_host_behavior *behavior = (void *)controller->admin.memory->page;

    *behavior = (struct nvme_feat_host_behavior){.acre = NVME_ENABLE_ACRE};
    step(controller, "Set Features (host behaviour)",
         command_set_feature(NVME_FEAT_FID_HOST_BEHAVIOR, 0, behavior, sizeof(*behavior)),
         ask_for_queues);
}

static void limits_read(struct admin_request *request)
{
    struct identified_controller *identified = &request->admin->controller;
    const uint64_t *delays = identified->retry_delays;

    if (request->command.status == 0) /* older targets have no such page */
        identify_command_limits(request->command.data, identified);
    if (delays[1] || delays[2] || delays[3])
        enable_retry_delays(controller_of(request->admin));
    else
        ask_for_queues(request);
}

static void admin_ready(struct admin *admin)
{
    step(controller_of(admin), "Identify (command limits)",
         command_identify(NVME_IDENTIFY_CNS_CSI_CTRL, 0, admin->memory->page), limits_read);
}

int controller_start(const struct controller_params *params, struct controller **ret_controller)
{
    static const struct admin_events events = {admin_ready, admin_failed, admin_closed};
    unsigned workers = params->loops->worker_count - params->first_worker;
    struct controller *controller =
        calloc(1, sizeof(*controller) + workers * sizeof(controller->queues[0]));
    int error;

    assert(workers > 0);
    if (!controller)
        return -ENOMEM;
    controller->events = params->events;
    controller->context = params->context;
    controller->queue_count = workers;
    controller->admin_open = true;
    error = admin_start(&controller->admin, params, &events);
    if (error) {
        free(controller);
        return error;
    }
    *ret_controller = controller;
    return 0;
}

struct round_trip controller_round_trip(const struct controller *controller)
{
    return controller->admin.round_trips.recent;
}

void controller_refresh(struct controller *controller)
{
    namespace_watch_refresh(&controller->watch);
}
