/* One worker's share of a volume: it takes requests, watches their deadlines, hands them back. */
#include <errno.h>
#include <stdlib.h>

#include "agent/volume/data_path.h"

/* A buffer can stop being shared without coming back to its pool, which nothing announces. */
#define BUFFER_POLL (10 * MSEC)

static bool any_awaits_local_disk(const struct link *transfers)
{
    list_each (link, transfers)
        if (container_of(link, struct transfer, link)->pending & SIDE_BIT(SIDE_LOCAL))
            return true;
    return false;
}

/*
 * A request that a copy keeps needs a fresh buffer to be answered at all. The very last buffer is
 * for one request at a time, so that early retries cannot bring the lane to a stop. A resync that
 * is waited for gets room too.
 */
static bool has_buffers_to_spare(const struct volume_lane *lane)
{
    const struct buffer_pool *pool = lane->pool;

    if (likely(pool->free_count > pool->serving + 1 + COPIES_AT_ONCE))
        return true;
    if (pool->serving == 0)
        return pool->free_count > 0;
    return pool->free_count > pool->serving + 1 && !(lane->volume->mode & MODE_AWAIT);
}

static bool may_start(const struct volume_lane *lane)
{
    /* What a demoted remote keeps must not stop the local copy, which needs no spare. */
    bool local_alone = (lane->volume->mode & BOTH_SIDES) == SIDE_BIT(SIDE_LOCAL);
    bool affordable =
        has_buffers_to_spare(lane) || (local_alone && !any_awaits_local_disk(&lane->trailing));

    return affordable && !list_empty(&lane->unused);
}

unsigned volume_lane_spares(const struct volume_lane *lane)
{
    unsigned incomplete = BOTH_SIDES & ~lane->volume->mode;
    unsigned following = 0;

    if (!incomplete)
        return lane->pool->serving;
    list_each (link, &lane->active) {
        const struct transfer *transfer = container_of(link, struct transfer, link);

        following += transfer->request && (transfer->pending & incomplete);
    }
    return following;
}

static bool make_buffer_exclusive(struct volume_lane *lane, struct request *request)
{
    struct buffer *fresh;

    if (!buffer_is_shared(request->buffer))
        return true;
    fresh = buffer_take(lane->pool, 0);
    if (!fresh)
        return false;
    buffer_release(request->buffer);
    request->buffer = fresh;
    return true;
}

void volume_lane_answer(struct volume_lane *lane, struct request *request, int error)
{
    /* At once, or a request that arrives before the delivery would count on the same spare. */
    if (request->op != IO_READ || error)
        (void)make_buffer_exclusive(lane, request);
    request->error = error;
    list_append(&lane->finished, &request->link);
    loop_defer(lane->loop, &lane->deliver);
}

void volume_lane_complain(struct volume_lane *lane, enum side side, enum complaint complaint,
                          int error)
{
    struct volume *volume = lane->volume;

    if (lane->closed)
        return;
    volume->link->complaints[side][complaint] = error;
    loop_post(volume->params.loops->control, &volume->link->attention);
}

/* With no request under way, nothing else would demote a remote that keeps the buffers. */
static void review_shortage(struct volume_lane *lane, const struct request *first, uint64_t now)
{
    unsigned mirrored = BOTH_SIDES | MODE_MIRRORED;

    if (lane->pool->serving || (lane->volume->mode & mirrored) != mirrored ||
        any_awaits_local_disk(&lane->trailing) || any_awaits_local_disk(&lane->active))
        return;
    lane->stalled_since = min_u64(lane->stalled_since, now);
    if (now >= request_copy_deadline(lane->volume, first, lane->stalled_since))
        volume_lane_complain(lane, SIDE_REMOTE, COMPLAINT_KEEPS_BUFFERS, -ETIMEDOUT);
}

static void review_backlog(struct volume_lane *lane, uint64_t now)
{
    while (!list_empty(&lane->backlog)) {
        struct request *request = container_of(lane->backlog.next, struct request, link);
        uint64_t due = time_after(request->arrived, lane->volume->patience);
        bool hopeless = lane->volume->failing || now >= due;

        if (!hopeless && !may_start(lane)) {
            review_shortage(lane, request, now);
            loop_timer_by(lane->loop, &lane->timer, min_u64(due, now + BUFFER_POLL));
            return;
        }
        lane->stalled_since = NEVER;
        list_remove(&request->link);
        if (hopeless) {
            incident_note_failure(lane, request, NULL, -EIO);
            volume_lane_answer(lane, request, -EIO);
        } else {
            request_start(lane, request, now);
        }
    }
}

void volume_submit(struct volume *volume, unsigned worker, struct request *request)
{
    struct volume_lane *lane = &volume->lanes[worker];

    request->arrived = loop_now(lane->loop);
    counter_add(&lane->requests, 1);
    list_append(&lane->backlog, &request->link);
    review_backlog(lane, request->arrived);
}

void volume_lane_requeue(struct volume_lane *lane, struct request *request)
{
    struct link *next = lane->backlog.next;

    /* Oldest first, since only the first one's deadline is watched. */
    while (next != &lane->backlog &&
           container_of(next, struct request, link)->arrived <= request->arrived)
        next = next->next;
    list_insert(next->prev, &request->link, next);
    loop_defer(lane->loop, &lane->deliver);
}

static void record(struct volume_lane *lane, const struct request *request, uint64_t now)
{
    bool write = request->op == IO_WRITE;

    if (request->error) {
        counter_add(&lane->errors, 1);
    } else if (write || request->op == IO_READ) {
        counter_add(write ? &lane->bytes_written : &lane->bytes_read, request->length);
        live_histogram_record(&lane->latency[LATENCY_APPLICATION][io_class_of(write, request->length)], now - request->arrived);
    }
}

static void deliver(struct volume_lane *lane)
{
    uint64_t now = loop_now(lane->loop);
    struct link due;

    list_take_all(&due, &lane->finished);
    while (!list_empty(&due)) {
        struct request *request = container_of(list_pop(&due), struct request, link);

        if (!make_buffer_exclusive(lane, request)) {
            list_append(&lane->finished, &request->link);
            lane->pool->on_free = &lane->deliver;
            loop_timer_by(lane->loop, &lane->timer, now + BUFFER_POLL);
            continue;
        }
        record(lane, request, now);
        counter_add(&lane->requests, UINT64_MAX);
        request->done(request, request->error);
    }
    review_backlog(lane, now);
}

/* Visits each transfer once, although a visit may take it off the list or add others. */
static void visit_transfers(struct link *transfers, void (*visit)(struct transfer *transfer))
{
    struct link unvisited;

    list_take_all(&unvisited, transfers);
    for (struct link *link; (link = list_put_back(transfers, &unvisited));)
        visit(container_of(link, struct transfer, link));
}

static void advance(struct transfer *transfer)
{
    if (transfer->request && transfer->lane->volume->failing)
        transfer_answer(transfer, -EIO);
    else
        transfer->advance(transfer, loop_now(transfer->lane->loop));
}

static void review(struct volume_lane *lane)
{
    if (lane->closed)
        return;
    visit_transfers(&lane->trailing, transfer_review_trailing);
    visit_transfers(&lane->active, advance);
    deliver(lane);
}

static void abort_chore(struct transfer *transfer)
{
    if (transfer->chore)
        transfer_answer(transfer, -ECANCELED);
}

static void abort_mirror_chore(struct transfer *transfer)
{
    if (transfer->mirror)
        abort_chore(transfer);
}

void volume_lane_abort_chores(struct volume_lane *lane, bool of_mirror_only)
{
    visit_transfers(&lane->active, of_mirror_only ? abort_mirror_chore : abort_chore);
}

static void give_up_request(struct transfer *transfer)
{
    if (transfer->request)
        transfer_answer(transfer, -ESHUTDOWN);
}

void volume_lane_drop_requests(struct volume_lane *lane)
{
    visit_transfers(&lane->active, give_up_request);
    list_init(&lane->backlog);
    list_init(&lane->finished);
}

void volume_lane_close(struct volume_lane *lane)
{
    lane->closed = true;
    lane->pool->on_free = NULL;
    timer_stop(&lane->timer);
    stall_watch_close(lane);
    loop_cancel(lane->loop, &lane->deliver);
}

void volume_wake_lanes(struct volume *volume)
{
    for (unsigned i = 0; i < volume->params.loops->worker_count; i++)
        loop_post(volume->lanes[i].loop, &volume->lanes[i].wake);
}

uint64_t volume_count(const struct volume *volume, size_t member_offset)
{
    uint64_t total = 0;

    for (unsigned i = 0; i < volume->params.loops->worker_count; i++)
        total += *(const _Atomic uint64_t *)((const char *)&volume->lanes[i] + member_offset);
    return total;
}

static void on_timer(struct timer *timer)
{
    review(container_of(timer, struct volume_lane, timer));
}

static void on_wake(struct task *task)
{
    review(container_of(task, struct volume_lane, wake));
}

static void on_deliver(struct task *task)
{
    deliver(container_of(task, struct volume_lane, deliver));
}

int volume_lane_init(struct volume_lane *lane, struct volume *volume, unsigned worker)
{
    const struct buffer_arena *arena = volume->params.arena;
    size_t count = transfers_per_lane(volume);

    lane->volume = volume;
    lane->worker = worker;
    lane->loop = volume->params.loops->workers[worker];
    lane->pool = &arena->pools[worker];
    lane->transfers = calloc_lines(count, sizeof(*lane->transfers));
    if (!lane->transfers)
        return -ENOMEM;
    lane->stalled_since = NEVER;
    list_init(&lane->unused);
    list_init(&lane->active);
    list_init(&lane->trailing);
    list_init(&lane->backlog);
    list_init(&lane->finished);
    for (size_t i = 0; i < count; i++)
        transfer_init(&lane->transfers[i], lane);
    timer_init(&lane->timer, on_timer);
    task_init(&lane->wake, on_wake);
    task_init(&lane->deliver, on_deliver);
    stall_watch_init(&lane->stall_watch);
    return 0;
}
