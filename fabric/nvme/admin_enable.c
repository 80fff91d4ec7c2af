/* Switches a controller on and identifies it; switches it off again. */
#include <nvme/types.h>

#include "fabric/nvme/admin_steps.h"
#include "fabric/nvme/commands.h"

#define POLL_INTERVAL (20 * MSEC)
#define READY_WAIT_MAX (30 * SEC)
#define SHUTDOWN_WAIT SEC
/* Enabled, with entries of 64 and 16 bytes. */
#define CONFIGURATION 0x00460001U

static void step(struct admin *admin, const char *name, struct command command,
                 void (*done)(struct admin_request *request))
{
    admin_submit(admin, &admin->step, name, command, admin->params.connect_timeout, done);
}

static void readiness_read(struct admin_request *request);
static void shutdown_read(struct admin_request *request);

static void poll_status(struct timer *timer)
{
    struct admin *admin = container_of(timer, struct admin, poll);

    step(admin, "Property Get (status)", command_get_property(NVME_REG_CSTS),
         admin->state == ADMIN_SHUTTING_DOWN ? shutdown_read : readiness_read);
}

static void poll_later(struct admin *admin)
{
    timer_init(&admin->poll, poll_status);
    loop_timer_set(admin->loop, &admin->poll, loop_now(admin->loop) + POLL_INTERVAL);
}

static void become_ready(struct admin *admin)
{
    admin_set_state(admin, ADMIN_ENABLED);
    admin->events->ready(admin);
}

static void keep_alive_read(struct admin_request *request)
{
    struct admin *admin = request->admin;
    struct failure failure;

    if (keep_alive_learn(admin, &request->command, &failure))
        admin_fail(admin, &failure);
    else
        become_ready(admin);
}

static int check_controller(const struct admin *admin, struct failure *failure)
{
    int error = identify_check_controller(&admin->controller, admin->params.subsystem,
                                          admin->params.endpoint.transport, failure);

    if (!error && admin->controller.cntlid != admin->handshake.cntlid)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the target assigned controller %u, then answered as controller %u; "
                           "check the target",
                           admin->handshake.cntlid, admin->controller.cntlid);
    return error;
}

static void identified(struct admin_request *request)
{
    struct admin *admin = request->admin;
    struct failure failure;

    if (!admin_require_success(request))
        return;
    identify_controller(admin->memory->page, admin->capabilities, &admin->controller);
    /* A discovery controller may use a name of its own, and leaves most fields empty. */
    if (admin->params.discovery)
        become_ready(admin);
    else if (check_controller(admin, &failure))
        admin_fail(admin, &failure);
    else
        step(admin, "Get Features (keep-alive)", command_get_feature(NVME_FEAT_FID_KATO),
             keep_alive_read);
}

static void readiness_read(struct admin_request *request)
{
    struct admin *admin = request->admin;
    uint32_t status = (uint32_t)request->command.result;

    if (!admin_require_success(request))
        return;
    if (NVME_CSTS_CFS(status)) {
        admin_give_up(admin, FAILURE_PROTOCOL,
                      "the controller reported a fatal error as it started; see the target's log");
    } else if (NVME_CSTS_RDY(status)) {
        deadline_stop(&admin->deadline);
        keep_alive_start(admin);
        step(admin, "Identify Controller",
             command_identify(NVME_IDENTIFY_CNS_CTRL, 0, admin->memory->page), identified);
    } else {
        poll_later(admin);
    }
}

static void never_ready(struct deadline *deadline)
{
    admin_give_up(container_of(deadline, struct admin, deadline), FAILURE_PROTOCOL,
                  "the controller did not become ready within %g s; see the target's log",
                  deadline_seconds(deadline));
}

static void configured(struct admin_request *request)
{
    struct admin *admin = request->admin;
    uint64_t announced = min_u64(500 * MSEC * NVME_CAP_TO(admin->capabilities), READY_WAIT_MAX);

    if (!admin_require_success(request))
        return;
    deadline_start(&admin->deadline, admin->loop, max_u64(announced, admin->params.connect_timeout),
                   never_ready);
    poll_status(&admin->poll);
}

static void capabilities_read(struct admin_request *request)
{
    struct admin *admin = request->admin;
    uint64_t capabilities = request->command.result;

    if (!admin_require_success(request))
        return;
    admin->capabilities = capabilities;
    admin->configuration = CONFIGURATION | (uint32_t)NVME_CAP_MPSMIN(capabilities)
                                               << NVME_CC_MPS_SHIFT;
    /* With every command set on, a zoned namespace shows itself instead of seeming absent. */
    if (NVME_CAP_CSS(capabilities) & NVME_CAP_CSS_CSI)
        admin->configuration |= NVME_CC_CSS_CSI << NVME_CC_CSS_SHIFT;
    step(admin, "Property Set (enable)", command_set_property(NVME_REG_CC, admin->configuration),
         configured);
}

void admin_enable(struct admin *admin)
{
    admin->connected_at = loop_now(admin->loop);
    step(admin, "Property Get (capabilities)", command_get_property(NVME_REG_CAP),
         capabilities_read);
}

static void shutdown_read(struct admin_request *request)
{
    uint32_t status = (uint32_t)request->command.result;

    if (request->command.status || NVME_CSTS_CFS(status) ||
        NVME_CSTS_SHST(status) == NVME_CSTS_SHST_CMPLT)
        admin_set_state(request->admin, ADMIN_STOPPING);
    else
        poll_later(request->admin);
}

static void shutdown_requested(struct admin_request *request)
{
    if (admin_require_success(request))
        poll_status(&request->admin->poll);
}

static void shutdown_overdue(struct deadline *deadline)
{
    admin_set_state(container_of(deadline, struct admin, deadline), ADMIN_STOPPING);
}

void admin_shut_down(struct admin *admin)
{
    uint32_t configuration = admin->configuration | NVME_CC_SHN_NORMAL << NVME_CC_SHN_SHIFT;

    admin_set_state(admin, ADMIN_SHUTTING_DOWN);
    deadline_start(&admin->deadline, admin->loop, SHUTDOWN_WAIT, shutdown_overdue);
    step(admin, "Property Set (shutdown)", command_set_property(NVME_REG_CC, configuration),
         shutdown_requested);
}
