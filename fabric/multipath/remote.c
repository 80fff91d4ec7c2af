/* A remote as a whole: its start and stop, and the disk that its paths must all lead to. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "fabric/multipath/internal.h"

static struct loop *control_of(const struct remote *remote)
{
    return remote->params.loops->control;
}

static void set_state(struct remote *remote, enum remote_state state)
{
    assert(state == remote->state + 1);
    remote->state = state;
}

void remote_wake_channels(struct remote *remote)
{
    for (unsigned i = 0; i < remote->params.loops->worker_count; i++)
        loop_post(remote->channels[i].loop, &remote->channels[i].wake);
}

void remote_request_review(struct remote *remote)
{
    loop_post(control_of(remote), &remote->review);
}

static int check_identity(const struct remote_disk *known, const struct controller_info *info,
                          struct cause *cause)
{
    char expected[NAMESPACE_ID_TEXT_SIZE];
    char found[NAMESPACE_ID_TEXT_SIZE];

    if (!namespace_id_matches(&known->id, &info->id)) {
        namespace_id_format(&known->id, expected);
        namespace_id_format(&info->id, found);
        return cause_set(cause, -ENXIO,
                         "another disk: the namespace is %s, not %s; it gets no I/O. Check the "
                         "address, and the namespace's identity on the target",
                         found, expected);
    }
    if (info->block_size != known->block_size)
        return cause_set(cause, -ENXIO,
                         "the namespace now has %u-byte blocks, not %u; it gets no I/O until the "
                         "target is put back",
                         info->block_size, known->block_size);
    return 0;
}

static int check_bound(const struct remote_disk *bound, const struct controller_info *info,
                       struct cause *cause)
{
    if (check_identity(bound, info, cause) < 0)
        return cause->error;
    if (info->size < bound->size)
        return cause_set(cause, -ENXIO,
                         "the namespace has shrunk to %" PRIu64 " bytes from %" PRIu64
                         "; it gets no I/O until its size is restored",
                         info->size, bound->size);
    if (info->max_transfer < bound->max_transfer)
        return cause_set(cause, -ENXIO,
                         "this port takes smaller transfers than the device was made for; raise "
                         "its limit, or make the device anew with it connected");
    return 0;
}

/* A device made for the largest claim would shut every other path out. */
static uint64_t smallest_size(const struct remote *remote, uint64_t size)
{
    list_each (const struct path, path, &remote->paths)
        if (path_is_connected(path) && path->info.namespace_known)
            size = min_u64(size, path->info.size);
    return size;
}

/* The path that showed the smallest may have gone. */
static void follow_size(struct remote *remote)
{
    uint64_t size = smallest_size(remote, UINT64_MAX);

    if (remote->has_disk && size != UINT64_MAX)
        remote->disk.size = max_u64(remote->disk.size, size);
}

int remote_admit(struct remote *remote, const struct controller_info *info, struct cause *cause)
{
    struct remote_disk *disk = &remote->disk;
    int error = 0;

    if (remote->is_bound)
        error = check_bound(&remote->bound, info, cause);
    else if (remote->has_disk)
        error = check_identity(disk, info, cause);
    if (error)
        return error;
    if (!remote->has_disk) {
        *disk = (struct remote_disk){
            .id = info->id,
            .block_size = info->block_size,
            .topology = info->topology,
            .max_transfer = UINT32_MAX,
            .max_zero = UINT32_MAX,
            .max_discard = UINT32_MAX,
        };
        remote->block_shift = (unsigned)__builtin_ctz(info->block_size);
        remote->has_disk = true;
    }
    disk->size = smallest_size(remote, info->size);
    disk->read_only = info->read_only;
    disk->max_transfer = (uint32_t)min_u64(disk->max_transfer, info->max_transfer);
    disk->max_zero = (uint32_t)min_u64(disk->max_zero, info->max_zero);
    disk->max_discard = (uint32_t)min_u64(disk->max_discard, info->max_discard);
    return 0;
}

void remote_bind(struct remote *remote, const struct remote_disk *disk)
{
    remote->bound = *disk;
    remote->is_bound = true;
    if (remote->has_disk && (!namespace_id_matches(&disk->id, &remote->disk.id) ||
                             disk->block_size != remote->disk.block_size))
        remote->has_disk = false;
    list_each (struct path, path, &remote->paths) {
        struct cause cause;

        if (path->info.namespace_known && check_bound(&remote->bound, &path->info, &cause) < 0)
            path_refuse(path, &cause);
    }
}

const struct remote_disk *remote_disk(const struct remote *remote)
{
    return remote->has_disk ? &remote->disk : NULL;
}

/* While some path seems to work, a write may wait for its answer and then for a fence. */
static void set_timeout(struct remote *remote)
{
    remote->copy.timeout =
        time_after(max_u64(remote->no_path_timeout, remote->io_timeout), remote->hold);
}

/* Inherited fences wait for a controller, since only it can say how long its keep-alive is. */
void remote_note_hold(struct remote *remote, uint64_t hold)
{
    fence_extend_hold(&remote->fence, hold);
    remote->hold = fence_hold(&remote->fence);
    set_timeout(remote);
    if (remote->fence.inherited_count > 0 && remote->state == REMOTE_RUNNING)
        loop_timer_set(control_of(remote), &remote->inherited_timer,
                       min_u64(remote->created + remote->hold, remote->inherited_end));
}

static void release_inherited(struct timer *timer)
{
    struct remote *remote = container_of(timer, struct remote, inherited_timer);

    remote->cache.written++; /* what has landed meanwhile may be in the cache */
    fence_release_inherited(&remote->fence);
    remote_wake_channels(remote);
    remote_request_review(remote);
}

static void finish_channel(struct each_worker *call, unsigned worker)
{
    channel_finish(&container_of(call, struct remote, each_worker)->channels[worker]);
}

static void report_stopped(struct each_worker *call)
{
    struct remote *remote = container_of(call, struct remote, each_worker);

    loop_cancel(control_of(remote), &remote->review);
    timer_stop(&remote->review_timer);
    remote->params.events->stopped(remote->params.context);
}

/* Frees removed paths that have stopped. Returns whether every other path has stopped too. */
static bool reap_paths(struct remote *remote)
{
    bool all_stopped = true;

    list_each_safe (struct path, path, &remote->paths) {
        if (path->state != PATH_STOPPED) {
            all_stopped = false;
        } else if (path->departure == DEPARTURE_REMOVAL) {
            path_add_counts(path, &remote->past_commands, &remote->past_early_retries);
            path_free(path);
        }
    }
    return all_stopped;
}

static void report_news(struct remote *remote)
{
    struct extent_set expired;

    fence_take_expired(&remote->fence, &expired);
    for (unsigned i = 0; i < expired.count; i++)
        remote->copy.user->suspect(remote->copy.user, &remote->copy, expired.extents[i]);
    cache_review(remote);
    remote->params.events->changed(remote->params.context);
}

static void review(struct task *task)
{
    struct remote *remote = container_of(task, struct remote, review);

    if (remote->state == REMOTE_FINISHING)
        return;
    remote_review_paths(remote);
    follow_size(remote);
    zeroing_review(remote);
    if (remote->state == REMOTE_RUNNING && remote->layer)
        remote->layer->changed(remote->layer);
    if (remote->state == REMOTE_RUNNING && remote->copy.user)
        report_news(remote);
    if (reap_paths(remote) && remote->state == REMOTE_STOPPING_PATHS) {
        set_state(remote, REMOTE_FINISHING);
        for_each_worker(&remote->each_worker, remote->params.loops, finish_channel, report_stopped);
    }
}

static void stop_channel(struct each_worker *call, unsigned worker)
{
    channel_stop(&container_of(call, struct remote, each_worker)->channels[worker]);
}

static void stop_paths(struct each_worker *call)
{
    struct remote *remote = container_of(call, struct remote, each_worker);

    set_state(remote, REMOTE_STOPPING_PATHS);
    list_each (struct path, path, &remote->paths)
        path_stop(path);
    remote_request_review(remote);
}

void remote_stop(struct remote *remote)
{
    set_state(remote, REMOTE_STOPPING_CHANNELS);
    timer_stop(&remote->inherited_timer);
    for_each_worker(&remote->each_worker, remote->params.loops, stop_channel, stop_paths);
}

bool remote_is_quiet(const struct remote *remote)
{
    return remote->fence.count == 0;
}

static void apply_settings(struct remote *remote, const struct remote_settings *settings)
{
    remote->params.settings = *settings;
    remote->no_path_timeout = settings->no_path_timeout;
    remote->io_timeout = settings->io_timeout;
    remote->retry_floor = settings->retry_floor;
    set_timeout(remote);
}

void remote_configure(struct remote *remote, const struct remote_settings *settings)
{
    if (remote->state != REMOTE_RUNNING)
        return;
    apply_settings(remote, settings);
    remote_wake_channels(remote);
}

size_t remote_fence_size(const struct loops *loops, const struct buffer_arena *arena)
{
    return fence_file_size(loops->worker_count * channel_operation_count(arena));
}

static int create_channels(struct remote *remote)
{
    unsigned workers = remote->params.loops->worker_count;
    int error = 0;

    remote->channels = calloc_lines(workers, sizeof(struct channel));
    if (!remote->channels)
        return -ENOMEM;
    for (unsigned i = 0; i < workers; i++)
        if (channel_init(&remote->channels[i], remote, i) < 0)
            error = -ENOMEM;
    return error;
}

int remote_create(const struct remote_params *params, struct remote **ret_remote)
{
    struct remote *remote = calloc_lines(1, sizeof(*remote));
    size_t slots = params->loops->worker_count * channel_operation_count(params->arena);

    if (!remote)
        return -ENOMEM;
    remote->copy = (struct copy){
        .ops = &remote_copy_ops, .networked = true, .volatile_cache = params->write_back};
    remote->params = *params;
    remote->created = loop_now(control_of(remote));
    remote->inherited_end = NEVER;
    remote->lease_end = NEVER;
    /* An earlier process may have left writes in the target's cache. */
    remote->cache.written = 1;
    apply_settings(remote, &params->settings);
    list_init(&remote->paths);
    task_init(&remote->review, review);
    timer_init_for(&remote->review_timer, &remote->review);
    timer_init(&remote->inherited_timer, release_inherited);
    if (fence_init(&remote->fence, params->fence_memory, slots, params->previous_fences,
                   params->previous_fences_size, params->known_quiet) < 0 ||
        create_channels(remote) < 0) {
        remote_free(remote);
        return -ENOMEM;
    }
    fence_extend_hold(&remote->fence,
                      hold_for(params->settings.keep_alive, params->settings.quiesce_time));
    remote->hold = fence_hold(&remote->fence);
    set_timeout(remote);
    *ret_remote = remote;
    return 0;
}

void remote_free(struct remote *remote)
{
    if (!remote)
        return;
    list_each_safe (struct path, path, &remote->paths)
        path_free(path);
    for (unsigned i = 0; remote->channels && i < remote->params.loops->worker_count; i++)
        free(remote->channels[i].operations);
    fence_done(&remote->fence);
    free(remote->channels);
    explicit_bzero(&remote->params.settings, sizeof(remote->params.settings));
    free(remote);
}

struct copy *remote_copy(struct remote *remote)
{
    return &remote->copy;
}

static struct round_trip longest_round_trip(const struct remote *remote)
{
    struct round_trip longest = {0};

    list_each (const struct path, path, &remote->paths) {
        if (path->state == PATH_LIVE && path_use_serves(path->use) &&
            controller_group_round_trip(path->controllers).high > longest.high)
            longest = controller_group_round_trip(path->controllers);
    }
    return longest;
}

void remote_status(struct remote *remote, struct remote_status *ret_status)
{
    uint64_t size = remote->has_disk ? remote->disk.size : remote->bound.size;
    struct remote_status status = {
        .fenced_bytes = fence_bytes(&remote->fence, size),
        .wholly_fenced = fence_is_whole(&remote->fence),
        .hold = remote->hold,
        .commands = remote->past_commands,
        .early_retries = remote->past_early_retries,
    };

    list_each (const struct path, path, &remote->paths) {
        status.usable_paths += path->rank < RANK_UNUSABLE;
        path_add_counts(path, &status.commands, &status.early_retries);
    }
    remote_decide_uses(remote); /* which counts the failovers */
    status.failovers = remote->failovers;
    status.round_trip = longest_round_trip(remote);
    for (unsigned i = 0; i < remote->params.loops->worker_count; i++) {
        uint64_t since = remote->channels[i].overdue_since;

        if (since && (status.overdue_since == 0 || since < status.overdue_since))
            status.overdue_since = since;
    }
    *ret_status = status;
}
