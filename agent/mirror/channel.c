/* One worker's share of a volume: it takes requests, watches their deadlines, hands them back. */
#include <errno.h>
#include <stdlib.h>

#include "agent/mirror/data_path.h"

void volume_lane_answer(struct volume_lane *lane, struct request *request, int error)
{
    /* An attempt that still has the buffer has a credit too, which pays for the new one. */
    if (buffer_is_shared(request->buffer))
        buffer_replace(&request->buffer, buffer_take(lane->pool));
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

void volume_submit(struct volume *volume, unsigned worker, struct request *request)
{
    struct volume_lane *lane = &volume->lanes[worker];

    request->arrived = loop_now(lane->loop);
    counter_add(&lane->requests, 1);
    if (volume->failing) {
        incident_note_failure(lane, request, NULL, -EIO);
        volume_lane_answer(lane, request, -EIO);
    } else {
        request_start(lane, request, request->arrived);
    }
}

static void record(struct volume_lane *lane, const struct request *request, uint64_t now)
{
    bool write = request->op == IO_WRITE;

    if (request->error) {
        counter_add(&lane->errors, 1);
    } else if (write || request->op == IO_READ) {
        counter_add(write ? &lane->bytes_written : &lane->bytes_read, request->length);
        live_histogram_record(
            &lane->latency[LATENCY_APPLICATION][io_class_of(write, request->length)],
            now - request->arrived);
    }
}

static void deliver(struct volume_lane *lane)
{
    uint64_t now = loop_now(lane->loop);
    struct link due;

    list_take_all(&due, &lane->finished);
    while (!list_empty(&due)) {
        struct request *request = container_of(list_pop(&due), struct request, link);

        record(lane, request, now);
        counter_add(&lane->requests, UINT64_MAX);
        request->done(request, request->error);
    }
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
    list_init(&lane->finished);
}

void volume_lane_close(struct volume_lane *lane)
{
    lane->closed = true;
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
    lane->disk_credits = arena->credits;
    lane->background_buffers = BACKGROUND_BUFFERS;
    list_init(&lane->unused);
    list_init(&lane->active);
    list_init(&lane->trailing);
    list_init(&lane->awaiting_credit);
    list_init(&lane->finished);
    for (size_t i = 0; i < count; i++)
        transfer_init(&lane->transfers[i], lane);
    timer_init(&lane->timer, on_timer);
    task_init(&lane->wake, on_wake);
    task_init(&lane->deliver, on_deliver);
    stall_watch_init(&lane->stall_watch);
    return 0;
}
