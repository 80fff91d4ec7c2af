/*
 * A scan reads the logs first and the namespace last. Reading a log unmasks its event, so any later
 * change, such as a move to another ANA group, brings another scan; and the identity is never
 * older than the ANA state that is reported with it.
 */
#include "fabric/nvme/namespace_watch.h"

#include <nvme/types.h>

#include "fabric/nvme/ana_log.h"
#include "fabric/nvme/commands.h"
#include "fabric/nvme/status.h"

/* Keep-alives notice a dead controller, so a live one gets plenty of time. */
#define LIVE_TIMEOUT MINUTE
#define SCAN_GAP (10 * MSEC)
#define RETRY_DELAY (250 * MSEC)
#define POLL_UNUSABLE SEC
#define POLL_WITHOUT_EVENTS (10 * SEC)
#define WASTED_SCANS_MAX 8
#define TRANSITION_TIME_DEFAULT (10 * SEC)
#define LOG_GROUPS_ONLY 1

static struct namespace_watch *watch_of(struct admin_request *request)
{
    return container_of(request, struct namespace_watch, request);
}

static void set_state(struct namespace_watch *watch, enum scan_state state)
{
    assert(watch->state != SCAN_STOPPED);
    watch->state = state;
    timer_stop(&watch->next_scan);
}

static void submit(struct namespace_watch *watch, const char *name, struct command command,
                   void (*done)(struct admin_request *request))
{
    if (watch->state != SCAN_STOPPED)
        admin_submit(watch->admin, &watch->request, name, command, watch->timeout, done);
}

static void end_scan(struct namespace_watch *watch, uint64_t next_in)
{
    struct loop *loop = watch->admin->loop;

    watch->last_scan = loop_now(loop);
    set_state(watch, SCAN_IDLE);
    loop_timer_set(loop, &watch->next_scan, time_after(watch->last_scan, next_in));
}

static void scan_failed(struct namespace_watch *watch)
{
    if (watch->state == SCAN_STOPPED)
        return;
    if (++watch->wasted_scans < WASTED_SCANS_MAX)
        end_scan(watch, RETRY_DELAY);
    else
        (void)admin_require_success(&watch->request);
}

static uint32_t ana_log_length(const struct namespace_watch *watch)
{
    const struct identified_controller *controller = &watch->admin->controller;
    uint32_t namespaces = watch->long_ana_log ? controller->max_namespaces : 0;
    uint64_t room = min_u64(ADMIN_LOG_SIZE, controller->max_transfer);

    return (uint32_t)min_u64(ana_log_size(controller->ana_groups, namespaces), room);
}

static bool is_usable(enum ana_state state)
{
    return state == ANA_OPTIMIZED || state == ANA_NON_OPTIMIZED;
}

static int find_ana_state(const struct namespace_watch *watch, enum ana_state *ret_state,
                          struct failure *failure)
{
    const struct admin *admin = watch->admin;
    enum ana_state state = admin->controller.has_ana ? ANA_UNKNOWN : ANA_OPTIMIZED;

    if (admin->controller.has_ana && watch->namespace.ana_group) {
        int error = ana_log_find(admin->memory->log, ana_log_length(watch),
                                 watch->namespace.ana_group, &state, failure);

        if (error)
            return error;
    }
    *ret_state = is_usable(state) && !watch->namespace.present ? ANA_UNKNOWN : state;
    return 0;
}

static int check_transition(struct namespace_watch *watch, enum ana_state state,
                            struct failure *failure)
{
    uint64_t announced = watch->admin->controller.ana_transition_time;
    /* Twice, since two transitions in a row can look like one. */
    uint64_t limit = 2 * (announced ? announced : TRANSITION_TIME_DEFAULT);
    uint64_t now = loop_now(watch->admin->loop);

    if (state != ANA_CHANGE)
        watch->changing_since = 0;
    else if (watch->changing_since == 0)
        watch->changing_since = now;
    else if (now - watch->changing_since > limit)
        return failure_set(failure, FAILURE_PROTOCOL,
                           "the ANA state has been \"change\" for over %g s, twice what the target "
                           "allows itself; check the target's failover",
                           (double)limit / (double)SEC);
    return 0;
}

static uint64_t time_to_next_scan(const struct namespace_watch *watch, enum ana_state state)
{
    uint32_t needed = NVME_CTRL_OAES_NA;

    if (watch->admin->controller.has_ana)
        needed |= NVME_CTRL_OAES_ANA;
    if (watch->state == SCAN_OUTDATED)
        return SCAN_GAP;
    if (!is_usable(state))
        return POLL_UNUSABLE;
    if (watch->change_log_unread || (watch->aen.subscribed & needed) != needed)
        return POLL_WITHOUT_EVENTS;
    return NEVER;
}

static void conclude(struct namespace_watch *watch)
{
    struct admin *admin = watch->admin;
    struct controller_info info;
    struct failure failure;
    int error;

    if (watch->state == SCAN_STOPPED)
        return;
    if (watch->changed_in_scan && ++watch->wasted_scans < WASTED_SCANS_MAX) {
        end_scan(watch, SCAN_GAP);
        return;
    }
    identify_describe(&admin->controller, &watch->namespace, &info);
    info.keep_alive = admin->keep_alive.granted;
    info.connected_at = admin->connected_at;
    info.alive_at = admin->alive_at;
    info.round_trip = admin->round_trips.recent;
    error = find_ana_state(watch, &info.ana, &failure);
    /* SPDK up to 24.05 overflows the log with namespaces, although asked for groups only. */
    if (error && !watch->long_ana_log) {
        watch->long_ana_log = true;
        end_scan(watch, SCAN_GAP);
        return;
    }
    if (error || check_transition(watch, info.ana, &failure)) {
        admin_fail(admin, &failure);
        return;
    }
    watch->wasted_scans = 0;
    watch->timeout = max_u64(watch->timeout, LIVE_TIMEOUT);
    end_scan(watch, time_to_next_scan(watch, info.ana));
    watch->updated(watch, &info);
}

static bool means_absent(uint16_t status)
{
    return STATUS_CODE(status) == NVME_SC_INVALID_NS ||
           STATUS_CODE(status) == NVME_SC_NS_NOT_READY || status_is_path_error(status);
}

static void list_read(struct admin_request *request)
{
    struct namespace_watch *watch = watch_of(request);
    const struct nvme_ns_list *list = request->command.data;

    for (unsigned i = 0; !request->command.status && i < NAMESPACES_NAMED; i++)
        watch->namespace.others[i] = le32toh(list->ns[i]);
    conclude(watch);
}

/* The group is kept: its state may be what hides the namespace. */
static void conclude_absent(struct namespace_watch *watch)
{
    watch->namespace = (struct identified_namespace){.ana_group = watch->namespace.ana_group};
    if (watch->namespace.ana_group)
        conclude(watch);
    else
        submit(watch, "Identify (active namespaces)",
               command_identify(NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0, watch->admin->memory->page),
               list_read);
}

static void descriptors_read(struct admin_request *request)
{
    struct namespace_watch *watch = watch_of(request);
    uint16_t status = request->command.status;
    struct failure failure;

    if (means_absent(status))
        conclude_absent(watch);
    else if (status && STATUS_CODE(status) != NVME_SC_INVALID_FIELD) /* as before NVMe 1.3 */
        scan_failed(watch);
    else if (identify_descriptors(status ? NULL : request->command.data, &watch->namespace,
                                  &failure))
        admin_fail(watch->admin, &failure);
    else
        conclude(watch);
}

static void namespace_read(struct admin_request *request)
{
    struct namespace_watch *watch = watch_of(request);
    void *page = request->command.data;
    struct identified_namespace namespace;
    struct failure failure;

    if (means_absent(request->command.status)) {
        conclude_absent(watch);
    } else if (request->command.status) {
        scan_failed(watch);
    } else if (identify_namespace(page, &namespace, &failure)) {
        admin_fail(watch->admin, &failure);
    } else if (namespace.present) {
        watch->namespace = namespace;
        submit(watch, "Identify (namespace identifiers)",
               command_identify(NVME_IDENTIFY_CNS_NS_DESC_LIST, watch->admin->params.nsid, page),
               descriptors_read);
    } else {
        if (namespace.ana_group)
            watch->namespace.ana_group = namespace.ana_group;
        conclude_absent(watch);
    }
}

static void read_namespace(struct namespace_watch *watch)
{
    submit(watch, "Identify Namespace",
           command_identify(NVME_IDENTIFY_CNS_NS, watch->admin->params.nsid,
                            watch->admin->memory->page),
           namespace_read);
}

static void ana_log_read(struct admin_request *request)
{
    if (request->command.status)
        scan_failed(watch_of(request));
    else
        read_namespace(watch_of(request));
}

static void read_ana_log(struct namespace_watch *watch)
{
    struct admin *admin = watch->admin;

    if (admin->controller.has_ana)
        submit(watch, "Get Log Page (ANA)",
               command_get_log(NVME_LOG_LID_ANA, LOG_GROUPS_ONLY, 0, admin->memory->log,
                               ana_log_length(watch)),
               ana_log_read);
    else
        read_namespace(watch);
}

static void change_log_read(struct admin_request *request)
{
    struct namespace_watch *watch = watch_of(request);

    if (request->command.status)
        watch->change_log_unread = true;
    read_ana_log(watch);
}

static void scan(struct timer *timer)
{
    struct namespace_watch *watch = container_of(timer, struct namespace_watch, next_scan);

    set_state(watch, SCAN_READING);
    watch->changed_in_scan = false;
    if (!watch->change_log_unread) {
        read_ana_log(watch);
        return;
    }
    watch->change_log_unread = false;
    submit(watch, "Get Log Page (changed namespaces)",
           command_get_log(NVME_LOG_LID_CHANGED_NS, 0, 0, watch->admin->memory->page,
                           sizeof(struct nvme_ns_list)),
           change_log_read);
}

void namespace_watch_refresh(struct namespace_watch *watch)
{
    if (watch->state == SCAN_READING)
        set_state(watch, SCAN_OUTDATED);
    else if (watch->state == SCAN_IDLE)
        loop_timer_by(watch->admin->loop, &watch->next_scan, watch->last_scan + SCAN_GAP);
}

static void noticed(struct aen *aen, uint32_t events)
{
    struct namespace_watch *watch = container_of(aen, struct namespace_watch, aen);

    if (events & NVME_CTRL_OAES_NA) {
        watch->change_log_unread = true;
        watch->changed_in_scan = true;
    }
    namespace_watch_refresh(watch);
}

static void subscribed(struct aen *aen)
{
    struct namespace_watch *watch = container_of(aen, struct namespace_watch, aen);

    if (watch->state != SCAN_STOPPED)
        scan(&watch->next_scan);
}

void namespace_watch_start(struct namespace_watch *watch, struct admin *admin,
                           void (*updated)(struct namespace_watch *watch,
                                           struct controller_info *info))
{
    *watch = (struct namespace_watch){
        .admin = admin, .updated = updated, .timeout = admin->params.connect_timeout};
    timer_init(&watch->next_scan, scan);
    aen_start(&watch->aen, admin, NVME_CTRL_OAES_NA | NVME_CTRL_OAES_ANA, subscribed, noticed);
}

void namespace_watch_stop(struct namespace_watch *watch)
{
    if (watch->admin && watch->state != SCAN_STOPPED)
        set_state(watch, SCAN_STOPPED);
    aen_stop(&watch->aen);
}
