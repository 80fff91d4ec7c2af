/* One path's connection over time: connect, check the disk, serve, tear down, wait, connect. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/base/pages.h"
#include "fabric/multipath/internal.h"

#define RETRY_FIRST (100 * MSEC)
#define RETRY_MOST (2 * SEC)
#define REFUSED_RETRY_FIRST SEC
#define REFUSED_RETRY_MOST (10 * SEC)

/* Most attempts give up early on silence, so that a restored link is soon found. */
#define QUICK_REACH SEC
#define PATIENT_CONNECT_EVERY 8

#define THAW_TIME SEC

#define HOLD_DOWN_FIRST SEC
#define HOLD_DOWN_MOST (30 * SEC)
#define FLAP_FORGOTTEN_AFTER MINUTE

static struct loop *control_of(const struct path *path)
{
    return path->remote->params.loops->control;
}

const char *path_state_name(enum path_state state)
{
    static const char *const names[PATH_STATES] = {
        [PATH_CONNECTING] = "connecting", [PATH_LIVE] = "live",       [PATH_STOPPING] = "stopping",
        [PATH_WAITING] = "waiting",       [PATH_STOPPED] = "stopped",
    };

    return names[state];
}

static uint32_t current_rank(const struct path *path)
{
    enum ana_state ana = path->info.ana;
    uint32_t rank =
        path_rank(ana == ANA_OPTIMIZED, path->priority, path->endpoint.transport == TRANSPORT_TCP);

    if (path->state != PATH_LIVE || path->drained || path->departure != DEPARTURE_NONE ||
        !path->info.namespace_known || (ana != ANA_OPTIMIZED && ana != ANA_NON_OPTIMIZED))
        return RANK_UNUSABLE;
    return loop_now(control_of(path)) < path->held_until ? rank | RANK_HELD_DOWN : rank;
}

static void publish(struct path *path)
{
    path->rank = current_rank(path);
    /* After the rank: a worker that sees this sends nothing more. */
    path->leaving = path->state == PATH_LIVE && path->departure != DEPARTURE_NONE;
    remote_wake_channels(path->remote);
    remote_request_review(path->remote);
}

static bool may_connect(struct path *path)
{
    struct link *line = path->remote->params.connect_queue;

    path->turn.failures = path->failures;
    return !line || connect_slot_take(line, &path->turn);
}

static void pass_turn_on(struct path *path)
{
    struct connect_slot *next = connect_slot_end(path->remote->params.connect_queue, &path->turn);

    if (next)
        loop_timer_set(control_of(path), &container_of(next, struct path, turn)->timer, 0);
}

static void set_state(struct path *path, enum path_state state)
{
    static const bool legal[PATH_STATES][PATH_STATES] = {
        [PATH_CONNECTING] = {[PATH_LIVE] = true, [PATH_STOPPING] = true, [PATH_WAITING] = true},
        [PATH_LIVE] = {[PATH_STOPPING] = true},
        [PATH_STOPPING] = {[PATH_WAITING] = true, [PATH_STOPPED] = true},
        [PATH_WAITING] = {[PATH_CONNECTING] = true, [PATH_STOPPED] = true},
    };

    assert(legal[path->state][state]);
    if (path->state == PATH_LIVE)
        path->last_live = loop_now(control_of(path));
    path->state = state;
    path->since = loop_now(control_of(path));
    timer_stop(&path->timer);
    if (state != PATH_CONNECTING)
        pass_turn_on(path);
    publish(path);
}

static void note_failure(struct path *path, enum failure_kind kind, const struct cause *cause)
{
    if (path->state == PATH_LIVE) {
        flap_note(&path->flaps, loop_now(control_of(path)), FLAP_FORGOTTEN_AFTER);
        path->failures = path->flaps.count - 1;
        path->connect_started = loop_now(control_of(path));
    } else {
        /* Quick and patient attempts word the same silence differently. */
        bool silent_again =
            path->connects > 1 && cause->error == -ETIMEDOUT && path->failure.error == -ETIMEDOUT;

        path->failures++;
        path->failure_untold |= !silent_again && strcmp(path->failure.text, cause->text) != 0;
    }
    path->tried = true;
    path->failure_kind = kind;
    path->failure = *cause;
}

static void disconnect(struct path *path, bool graceful)
{
    set_state(path, PATH_STOPPING);
    controller_group_stop(path->controllers, graceful);
}

void path_drop(struct path *path, enum failure_kind kind, const struct cause *cause)
{
    if (!path_is_connected(path))
        return;
    note_failure(path, kind, cause);
    disconnect(path, false);
}

void path_refuse(struct path *path, const struct cause *cause)
{
    path_drop(path, FAILURE_IDENTITY, cause);
}

static void start_reset(struct path *path, int error, const char *why)
{
    cause_set(&path->reset_cause, error, "%s", why);
    path->departure = DEPARTURE_RESET;
    publish(path);
}

/* The link may be back in a moment, which is no reason to abandon a write or a cache. */
void path_fail(struct path *path, const char *why)
{
    if (path->state == PATH_LIVE && path->departure == DEPARTURE_NONE && !ledger_owes(&path->cache))
        start_reset(path, -ENETDOWN, why);
}

static void wait_to_reconnect(struct path *path)
{
    struct loop *control = control_of(path);
    bool refused = path->failure_kind != FAILURE_NETWORK;
    uint64_t delay = backoff_delay(refused ? REFUSED_RETRY_FIRST : RETRY_FIRST,
                                   refused ? REFUSED_RETRY_MOST : RETRY_MOST, path->failures,
                                   loop_random(control));
    uint64_t pause = backoff_delay(RETRY_FIRST, RETRY_FIRST, 0, loop_random(control));

    set_state(path, PATH_WAITING);
    /* Time spent waiting for an answer counts towards the delay. */
    loop_timer_set(control, &path->timer,
                   max_u64(path->connect_started + delay, loop_now(control) + pause));
}

static void on_updated(void *context, const struct controller_info *info)
{
    struct path *path = context;
    struct remote *remote = path->remote;
    struct cause cause;

    if (!path_is_connected(path))
        return;
    if (subsystem_check(path, info, &cause) < 0) {
        /* Short of proof, the other path may be one that is about to fail: so retry soon. */
        path_drop(path, path->id_clash.proven ? FAILURE_IDENTITY : FAILURE_NETWORK, &cause);
        return;
    }
    if (!path->informed) {
        uint64_t quiesce =
            info->quiesce_time ? info->quiesce_time : remote->params.settings.quiesce_time;

        path->hold = hold_for(info->keep_alive, quiesce);
        path->max_transfer =
            (uint32_t)min_u64(info->max_transfer, arena_max_io_size(remote->params.arena));
        path->volatile_cache = info->volatile_cache;
        path->honours_fua = info->honours_fua;
        path->split = info->queues < remote->params.loops->worker_count;
        memcpy(path->retry_delays, info->retry_delays, sizeof(path->retry_delays));
        remote_note_hold(remote, path->hold);
    }
    path->informed = true;
    path->info = *info;
    if (info->namespace_known && remote_admit(remote, info, &cause) < 0) {
        path_refuse(path, &cause);
        return;
    }
    zeroing_learn(path, info);
    path->rank = current_rank(path); /* before resting routes see the new generation */
    path->generation++;
    publish(path);
}

static void on_queue_up(void *context, unsigned worker, struct queue *queue)
{
    struct path *path = context;

    route_up(&path->routes[worker], queue);
    if (++path->queue_count == path->remote->params.loops->worker_count)
        loop_post(control_of(path), &path->queues_up);
}

static void on_queue_down(void *context, unsigned worker)
{
    struct path *path = context;

    route_down(&path->routes[worker]);
}

/* No worker uses the path until all can, so that any of them can flush what another wrote. */
static void go_live(struct task *task)
{
    struct path *path = container_of(task, struct path, queues_up);
    struct loop *control = control_of(path);

    if (path->state != PATH_CONNECTING)
        return;
    path->tried = true;
    path->connects = 0;
    path->times_live++;
    path->connect_number = ++path->remote->connects;
    path->held_until =
        loop_now(control) + flap_hold_down(&path->flaps, HOLD_DOWN_FIRST, HOLD_DOWN_MOST);
    cache_question_others(path);
    set_state(path, PATH_LIVE);
    loop_timer_set(control, &path->timer, path->held_until);
}

static void on_failed(void *context, enum failure_kind kind, const struct cause *cause)
{
    struct path *path = context;
    /* What was already known to be wrong explains the silence better. */
    bool known = path->departure == DEPARTURE_RESET && kind == FAILURE_NETWORK;

    path_drop(path, kind, known ? &path->reset_cause : cause);
}

static void start_holds(struct each_worker *call, unsigned worker)
{
    struct path *path = container_of(call, struct path, each_worker);

    channel_path_stopped(&path->remote->channels[worker], path);
}

static bool is_unwanted(const struct path *path)
{
    return path->departure == DEPARTURE_REMOVAL || path->remote->state != REMOTE_RUNNING;
}

static void holds_started(struct each_worker *call)
{
    struct path *path = container_of(call, struct path, each_worker);

    if (is_unwanted(path)) {
        set_state(path, PATH_STOPPED);
        return;
    }
    path->departure = DEPARTURE_NONE;
    wait_to_reconnect(path);
}

static void on_stopped(void *context)
{
    struct path *path = context;

    path->controllers = NULL;
    for_each_worker(&path->each_worker, path->remote->params.loops, start_holds, holds_started);
}

static void start_connecting(struct path *path)
{
    static const struct controller_events events = {
        .updated = on_updated,
        .queue_up = on_queue_up,
        .queue_down = on_queue_down,
        .failed = on_failed,
        .stopped = on_stopped,
    };
    const struct remote_params *remote = &path->remote->params;
    uint64_t patient = remote->settings.connect_timeout;
    bool quick = ++path->connects % PATIENT_CONNECT_EVERY != 0 && path->tried;
    struct controller_params params = {
        .loops = remote->loops,
        .transport = remote->transports[path->endpoint.transport],
        .endpoint = path->endpoint,
        .host = remote->host,
        .credentials = remote->settings.credentials,
        .nsid = remote->nsid,
        .keep_alive = remote->settings.keep_alive,
        .connect_timeout = patient,
        .reach_timeout = quick ? min_u64(patient, QUICK_REACH) : patient,
        .queue_depth = (uint16_t)min_u64(
            2 * (uint64_t)arena_depth(remote->arena) + 1 + RESERVE_OF_REQUEST, QUEUE_DEPTH_MAX - 1),
        .io_memory = remote->arena->memory,
        .events = &events,
        .context = path,
    };
    struct cause cause;

    memcpy(params.subsystem, remote->subsystem, sizeof(params.subsystem));
    path->informed = false;
    path->info = (struct controller_info){0};
    path->queue_count = 0;
    path->cache.flushed = path->cache.written;
    path->closing = false;
    path->refuses_zeroes = false;
    if (path->remote->lease_end != NEVER)
        path->remote->unleased_paths |= path_bit(path);
    path->connect_started = loop_now(control_of(path));
    set_state(path, PATH_CONNECTING);
    if (controller_group_start(&params, &path->controllers) < 0) {
        cause_set(&cause, -ENOMEM, "out of memory for a connection");
        note_failure(path, FAILURE_NETWORK, &cause);
        wait_to_reconnect(path);
    }
    explicit_bzero(&params.credentials, sizeof(params.credentials));
}

static void on_timer(struct timer *timer)
{
    struct path *path = container_of(timer, struct path, timer);

    if (path->state != PATH_WAITING)
        publish(path); /* the hold-down is over */
    else if (may_connect(path))
        start_connecting(path);
}

void path_reconnect_now(struct path *path)
{
    path->failures = 0;
    if (path->state == PATH_WAITING)
        loop_timer_set(control_of(path), &path->timer, 0);
}

static void refresh(struct task *task)
{
    struct path *path = container_of(task, struct path, refresh);

    if (path->state == PATH_LIVE)
        controller_group_refresh(path->controllers);
}

/*
 * A command is past io-timeout. Disconnecting is safe only with no write under way: the hold
 * covers a lost connection, but no timer covers a backend that has stalled on a write.
 */
static void reset(struct task *task)
{
    struct path *path = container_of(task, struct path, reset);

    if (path->state != PATH_LIVE || path->departure != DEPARTURE_NONE)
        return;
    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++)
        if (path->routes[i].changes_flying > 0)
            return;
    /* A backend that has just answered a stalled write is about to answer its reads too. */
    if (loop_now(control_of(path)) < path->late_change_ended + THAW_TIME)
        return;
    start_reset(path, -ETIMEDOUT,
                "a command went unanswered for io-timeout although keep-alives were answered; "
                "check the target's backend and, if only large I/O fails, the MTU along the link");
}

void path_review_departure(struct path *path)
{
    if (!path->leaving)
        return;
    for (unsigned i = 0; i < path->remote->params.loops->worker_count; i++)
        if (!path->routes[i].has_left)
            return;
    if (path->departure == DEPARTURE_REMOVAL)
        disconnect(path, true);
    else
        path_drop(path, FAILURE_NETWORK, &path->reset_cause);
}

void path_stop(struct path *path)
{
    if (path_is_connected(path))
        disconnect(path, path->state == PATH_LIVE);
    else if (path->state == PATH_WAITING)
        set_state(path, PATH_STOPPED);
}

void path_remove(struct path *path)
{
    path->departure = DEPARTURE_REMOVAL;
    if (path->state == PATH_LIVE)
        publish(path);
    else
        path_stop(path);
}

void path_set_priority(struct path *path, unsigned priority)
{
    path->priority = (unsigned)min_u64(priority, PATH_PRIORITY_MAX);
    publish(path);
}

void path_set_drained(struct path *path, bool drained)
{
    path->drained = drained;
    publish(path);
}

void *path_owner(const struct path *path)
{
    return path->owner;
}

void path_free(struct path *path)
{
    struct loop *control = control_of(path);

    path->remote->used_slots &= ~path_bit(path);
    list_remove(&path->link);
    pass_turn_on(path);
    timer_stop(&path->timer);
    loop_cancel(control, &path->queues_up);
    loop_cancel(control, &path->refresh);
    loop_cancel(control, &path->reset);
    pages_free(path->routes, path->remote->params.loops->worker_count * sizeof(struct route));
    free(path->name);
    free(path);
}

int remote_add_path(struct remote *remote, const struct path_params *params, struct path **ret_path)
{
    unsigned workers = remote->params.loops->worker_count;
    struct path *path;

    if (remote->state != REMOTE_RUNNING)
        return -ESHUTDOWN;
    if (remote->used_slots == UINT64_MAX)
        return -E2BIG;
    path = calloc_lines(1, sizeof(*path));
    if (!path)
        return -ENOMEM;
    path->remote = remote;
    path->endpoint = params->endpoint;
    path->owner = params->owner;
    path->slot = (unsigned)__builtin_ctzll(~remote->used_slots);
    path->drained = params->drained;
    path->state = PATH_WAITING;
    path->use = PATH_DOWN;
    path->since = path->last_live = loop_now(control_of(path));
    remote->used_slots |= path_bit(path);
    list_append(&remote->paths, &path->link);
    path->turn.endpoint = &path->endpoint;
    list_init(&path->turn.link);
    timer_init(&path->timer, on_timer);
    task_init(&path->queues_up, go_live);
    task_init(&path->refresh, refresh);
    task_init(&path->reset, reset);

    path->name = strdup(params->name);
    path->routes = pages_allocate(workers * sizeof(struct route));
    if (!path->name || !path->routes) {
        path_free(path);
        return -ENOMEM;
    }
    for (unsigned i = 0; i < workers; i++) {
        path->routes[i] = (struct route){.path = path, .channel = &remote->channels[i]};
        list_init(&path->routes[i].link);
        list_init(&path->routes[i].attempts);
        list_init(&path->routes[i].flushing);
        list_init(&path->routes[i].unflushed);
    }
    path_set_priority(path, params->priority);
    path_reconnect_now(path);
    *ret_path = path;
    return 0;
}
