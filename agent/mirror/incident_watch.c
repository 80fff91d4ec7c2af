/* A worker notes its requests that fail or stall. */
#include "agent/mirror/data_path.h"

#define STALL_POLL (100 * MSEC)

struct look {
    struct volume_channel *channel;
    uint64_t now;
    uint64_t next;
    struct incident oldest;
    bool has_news;
};

static bool same_cause(const struct incident_cause *a, const struct incident_cause *b)
{
    return a->obstacle == b->obstacle && a->copy == b->copy && a->reason.kind == b->reason.kind &&
           a->reason.status == b->reason.status;
}

static void add(struct incident_log *log, const struct incident *incident)
{
    unsigned slot = 0;

    log->total += incident->count;
    while (slot < log->unreported_count &&
           !same_cause(&log->unreported[slot].cause, &incident->cause))
        slot++;
    if (slot == log->unreported_count && slot < INCIDENT_CAUSES_MAX)
        log->unreported[log->unreported_count++] = *incident;
    else
        log->unreported[min_u64(slot, INCIDENT_CAUSES_MAX - 1)].count += incident->count;
}

static void tell_control(struct volume *volume)
{
    loop_post(control_of(volume), &volume->incidents.news);
}

void incident_note_failure(struct volume_channel *channel, const struct request *request,
                           const struct transfer *transfer, int error)
{
    struct incidents *incidents = &channel->volume->incidents;
    struct incident incident = incident_of(channel, request, transfer, error);
    bool first;

    pthread_mutex_lock(&incidents->lock);
    first = incidents->errors.unreported_count == 0;
    add(&incidents->errors, &incident);
    incidents->errors.latest = incident;
    incidents->errors.latest_at = loop_now(channel->loop);
    pthread_mutex_unlock(&incidents->lock);
    if (first)
        tell_control(channel->volume);
}

static void look_at(struct look *look, const struct request *request,
                    const struct transfer *transfer)
{
    const struct stall_watch *watch = &look->channel->stall_watch;
    struct incident incident;

    if (request->arrived + STALL_TIME > look->now) {
        look->next = min_u64(look->next, request->arrived + STALL_TIME);
        return;
    }
    incident = incident_of(look->channel, request, transfer, 0);
    if (request->arrived > watch->counted_until) {
        add(&look->channel->volume->incidents.stalls, &incident);
        look->has_news = true;
    } else if (incident.cause.obstacle == OBSTACLE_DAEMON) {
        incident.cause = watch->oldest.cause; /* the wait that was seen before has just ended */
    }
    incident.count += look->oldest.count;
    if (look->oldest.count && look->oldest.arrived <= incident.arrived)
        look->oldest.count++;
    else
        look->oldest = incident;
}

static void look_at_all(struct look *look)
{
    const struct volume_channel *channel = look->channel;

    list_each (const struct transfer, transfer, &channel->active)
        if (transfer->request)
            look_at(look, transfer->request, transfer);
    list_each (struct request, request, &channel->finished)
        look_at(look, request, NULL);
}

/* A worker that was held up takes its answers before it looks. Then only their latency tells. */
static uint64_t count_unseen(struct volume_channel *channel)
{
    struct stall_watch *watch = &channel->stall_watch;
    uint64_t known = watch->slow_answers + watch->oldest.count;

    watch->slow_answers = 0;
    for (unsigned kind = 0; kind < IO_CLASSES; kind++)
        for (unsigned i = histogram_bucket(STALL_TIME) + 1; i < HISTOGRAM_BUCKETS; i++)
            watch->slow_answers += channel->latency[LATENCY_APPLICATION][kind].buckets[i];
    return watch->slow_answers > known ? watch->slow_answers - known : 0;
}

static void take_a_look(struct task *task)
{
    struct volume_channel *channel = container_of(task, struct volume_channel, stall_watch.look);
    struct incidents *incidents = &channel->volume->incidents;
    struct incident_log *stalls = &incidents->stalls;
    struct stall_watch *watch = &channel->stall_watch;
    struct look look = {.channel = channel, .now = loop_now(channel->loop), .next = NEVER};
    uint64_t long_ago = look.now - min_u64(look.now, STALL_TIME);
    struct incident unseen = {
        .cause.obstacle = OBSTACLE_DAEMON, .count = count_unseen(channel), .arrived = long_ago};

    if (channel->closed)
        return;
    pthread_mutex_lock(&incidents->lock);
    if (unseen.count) {
        add(stalls, &unseen);
        stalls->latest = unseen;
        stalls->latest_at = look.now;
    }
    look_at_all(&look);
    look.has_news |= unseen.count || (watch->oldest.count && !look.oldest.count);
    /* The longest wait stands for a stall, until that has been over for a while. */
    if (look.oldest.count &&
        (look.now - stalls->latest_at > STALL_TIME ||
         look.now - look.oldest.arrived >= stalls->latest_at - stalls->latest.arrived)) {
        stalls->latest = look.oldest;
        stalls->latest_at = look.now;
    }
    watch->oldest = look.oldest;
    pthread_mutex_unlock(&incidents->lock);

    watch->counted_until = long_ago;
    loop_timer_set(channel->loop, &watch->timer,
                   look.oldest.count ? min_u64(look.next, look.now + STALL_POLL) : look.next);
    if (look.has_news)
        tell_control(channel->volume);
}

void stall_watch_init(struct stall_watch *watch)
{
    task_init(&watch->look, take_a_look);
    timer_init_for(&watch->timer, &watch->look);
}

void stall_watch_close(struct volume_channel *channel)
{
    timer_stop(&channel->stall_watch.timer);
    loop_cancel(channel->loop, &channel->stall_watch.look);
}
