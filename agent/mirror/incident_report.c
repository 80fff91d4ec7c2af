/* Tells of failed and stalled requests: the first at once, then one event a second for each cause.
 */
#include <inttypes.h>

#include "agent/base/text.h"
#include "agent/mirror/data_path.h"

#define REPORT_EVERY SEC
#define REMIND_EVERY (30 * SEC)

static struct phrase name_request(const struct incident *incident)
{
    static const char *const names[] = {
        [IO_READ] = "read", [IO_WRITE] = "write", [IO_DISCARD] = "discard", [IO_ZERO] = "zeroing"};

    if (incident->op == IO_FLUSH || !incident->length)
        return phrase("%s", incident->op == IO_FLUSH ? "a flush" : "a request");
    return phrase("a %s of %" PRIu32 " bytes at offset %" PRIu64, names[incident->op],
                  incident->length, incident->offset);
}

static void tell(struct volume *volume, enum volume_event event, const struct incident *incident,
                 const char *what)
{
    struct phrase others = phrase(" (and %" PRIu64 " more)", incident->count - 1);

    volume_tell(volume, event, "%s%s %s: %s", name_request(incident).text,
                incident->count > 1 ? others.text : "", what,
                incident_explain(&incident->cause, event == VOLUME_IO_FAILED).text);
}

/* The lock is held. Its count is of all workers. */
static struct incident oldest_stalled(const struct volume *volume)
{
    struct incident oldest = {.arrived = NEVER};
    uint64_t count = 0;

    for (unsigned i = 0; i < volume->params.loops->worker_count; i++) {
        const struct incident *own = &volume->channels[i].stall_watch.oldest;

        count += own->count;
        if (own->count && own->arrived < oldest.arrived)
            oldest = *own;
    }
    oldest.count = count;
    return oldest;
}

static double seconds(uint64_t time)
{
    return (double)time / (double)SEC;
}

/* Returns whether it had anything to say. */
static bool report_stalls(struct volume *volume, const struct incident_log *log,
                          const struct incident *waiting, uint64_t now)
{
    struct incidents *incidents = &volume->incidents;

    for (unsigned i = 0; i < log->unreported_count; i++)
        tell(volume, VOLUME_STALLED, &log->unreported[i], "has waited for over a second");
    if (log->unreported_count)
        incidents->remind_at = now + REMIND_EVERY;
    if (!incidents->remind_at)
        return false;
    incidents->longest_wait =
        max_u64(incidents->longest_wait, log->latest_at - log->latest.arrived);
    if (!waiting->count) {
        volume_tell(volume, VOLUME_STALL_ENDED, "no request waits any more, after at least %.1f s",
                    seconds(incidents->longest_wait));
        incidents->remind_at = incidents->longest_wait = 0;
        return true;
    }
    if (now >= incidents->remind_at) {
        incidents->remind_at = now + REMIND_EVERY;
        tell(volume, VOLUME_STALLED, waiting,
             phrase("still waits after %.0f s", seconds(now - waiting->arrived)).text);
    }
    return log->unreported_count > 0;
}

static void report(struct volume *volume)
{
    struct incidents *incidents = &volume->incidents;
    struct incident_log errors;
    struct incident_log stalls;
    struct incident waiting;
    uint64_t now;

    pthread_mutex_lock(&incidents->lock);
    errors = incidents->errors;
    stalls = incidents->stalls;
    waiting = oldest_stalled(volume);
    incidents->errors.unreported_count = incidents->stalls.unreported_count = 0;
    pthread_mutex_unlock(&incidents->lock);

    now = loop_now(control_of(volume));
    for (unsigned i = 0; i < errors.unreported_count; i++)
        tell(volume, VOLUME_IO_FAILED, &errors.unreported[i], "failed");
    if (report_stalls(volume, &stalls, &waiting, now) || errors.unreported_count)
        incidents->quiet_until = now + REPORT_EVERY;
}

static void report_if_due(struct volume *volume)
{
    struct incidents *incidents = &volume->incidents;

    if (loop_now(control_of(volume)) >= incidents->quiet_until)
        report(volume);
    else
        loop_timer_by(control_of(volume), &incidents->tick, incidents->quiet_until);
}

static void on_news(struct task *task)
{
    report_if_due(container_of(task, struct volume, incidents.news));
}

/* On whole seconds, so that all volumes share one wake-up. */
static void plan_tick(struct volume *volume)
{
    uint64_t now = loop_now(control_of(volume));

    loop_timer_set(control_of(volume), &volume->incidents.tick,
                   (now / STALL_TIME + 1) * STALL_TIME);
}

static void on_tick(struct timer *timer)
{
    struct volume *volume = container_of(timer, struct volume, incidents.tick);

    plan_tick(volume);
    for (unsigned i = 0; i < volume->params.loops->worker_count; i++) {
        struct volume_channel *channel = &volume->channels[i];
        uint64_t bytes = channel->bytes_read + channel->bytes_written;

        if (volume->state < VOLUME_CLOSING &&
            (channel->requests || bytes != channel->stall_watch.bytes))
            loop_post(channel->loop, &channel->stall_watch.look);
        channel->stall_watch.bytes = bytes;
    }
    report_if_due(volume);
}

void incidents_init(struct volume *volume)
{
    pthread_mutex_init(&volume->incidents.lock, NULL);
    task_init(&volume->incidents.news, on_news);
    timer_init(&volume->incidents.tick, on_tick);
    plan_tick(volume);
}

void incidents_close(struct volume *volume)
{
    timer_stop(&volume->incidents.tick);
    loop_cancel(control_of(volume), &volume->incidents.news);
    report(volume);
}

void incidents_done(struct volume *volume)
{
    timer_stop(&volume->incidents.tick);
    pthread_mutex_destroy(&volume->incidents.lock);
}

static void summarise(const struct incident_log *log, bool failed, uint64_t now,
                      struct incident_summary *summary)
{
    *summary = (struct incident_summary){.count = log->total};
    if (!log->total)
        return;
    summary->age = now - log->latest_at;
    summary->waited = log->latest_at - log->latest.arrived;
    text_append(summary->request, sizeof(summary->request), "%s", name_request(&log->latest).text);
    text_append(summary->cause, sizeof(summary->cause), "%s",
                incident_explain(&log->latest.cause, failed).text);
}

void volume_incidents(struct volume *volume, struct volume_incidents *ret_incidents)
{
    struct incidents *incidents = &volume->incidents;
    struct incident_log stalls;
    struct incident waiting;
    uint64_t now;

    pthread_mutex_lock(&incidents->lock);
    now = loop_now(control_of(volume));
    stalls = incidents->stalls;
    waiting = oldest_stalled(volume);
    summarise(&incidents->errors, true, now, &ret_incidents->errors);
    pthread_mutex_unlock(&incidents->lock);

    if (waiting.count) {
        stalls.latest = waiting;
        stalls.latest_at = now;
    }
    summarise(&stalls, false, now, &ret_incidents->stalls);
    ret_incidents->stalled = waiting.count;
}
