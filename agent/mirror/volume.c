/* A volume's creation, settings, statistics and orderly stop. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/mirror_state.h"

#define DRAIN_TIMEOUT (3 * SEC)
#define LAST_FLUSH_TIMEOUT (2 * SEC)
#define STOP_POLL MSEC

static struct loop *control_of(const struct volume *volume)
{
    return volume->params.loops->control;
}

static void set_state(struct volume *volume, enum volume_state state)
{
    assert(state == volume->state + 1);
    volume->state = state;
}

void volume_configure(struct volume *volume, const struct volume_settings *settings)
{
    volume->params.settings = *settings;
    volume->mirror_timeout = settings->mirror_timeout;
    volume->patience = max_u64(settings->no_path_timeout, LOCAL_PATIENCE_LEAST);
    if (volume->mirror && volume->state == VOLUME_RUNNING)
        mirror_poke(volume->mirror);
}

void volume_set_limits(struct volume *volume, uint32_t max_transfer, bool can_zero)
{
    volume->max_transfer = (uint32_t)min_u64(max_transfer, volume->params.arena->buffer_size);
    volume->can_zero = can_zero;
}

void volume_fail_requests(struct volume *volume)
{
    volume->failing = true;
    if (volume->state < VOLUME_CLOSING)
        volume_wake_lanes(volume);
}

static struct volume *volume_of(struct roll_call *call)
{
    return container_of(call, struct volume, roll_call);
}

static void poll_stop(struct volume *volume)
{
    loop_timer_set(control_of(volume), &volume->stop_timer,
                   loop_now(control_of(volume)) + STOP_POLL);
}

static void abort_chores(struct roll_call *call, unsigned worker)
{
    volume_lane_abort_chores(&volume_of(call)->lanes[worker], false);
}

static void drop_requests(struct roll_call *call, unsigned worker)
{
    volume_lane_drop_requests(&volume_of(call)->lanes[worker]);
}

static void close_lane(struct roll_call *call, unsigned worker)
{
    volume_lane_close(&volume_of(call)->lanes[worker]);
}

static void continue_stop(struct roll_call *call)
{
    poll_stop(volume_of(call));
}

static void report_stopped(struct roll_call *call)
{
    struct volume *volume = volume_of(call);

    incidents_close(volume);
    volume->params.events->stopped(volume->params.context);
}

/* The controllers are about to go, and with them whatever they could not flush. */
static void last_flush_done(struct chore *chore)
{
    if (chore->error && chore->volume->params.remote->volatile_cache)
        volume_note_lost_writes(chore->volume);
}

static void start_saving(struct volume *volume)
{
    set_state(volume, VOLUME_SAVING);
    if (volume->mirror) {
        mirror_close(volume->mirror, VOLUME_COUNT(volume, requests) == 0);
        return;
    }
    volume->last_flush = (struct chore){
        .kind = CHORE_FLUSH,
        .side = SIDE_REMOTE,
        .timeout = LAST_FLUSH_TIMEOUT,
        .done = last_flush_done,
    };
    chore_start(volume, &volume->last_flush);
}

static bool is_saved(const struct volume *volume)
{
    return volume->chores == 0 && volume->peeks == 0 &&
           (!volume->mirror || volume->mirror->closing == CLOSING_DONE);
}

static void stop_step(struct timer *timer)
{
    struct volume *volume = container_of(timer, struct volume, stop_timer);
    const struct loops *loops = volume->params.loops;
    bool drained = VOLUME_COUNT(volume, requests) == 0 && VOLUME_COUNT(volume, trailers) == 0;

    if (volume->state == VOLUME_DRAINING &&
        (drained || loop_now(loops->control) >= volume->drain_until)) {
        set_state(volume, VOLUME_DROPPING);
        roll_call_start(&volume->roll_call, loops, drop_requests, continue_stop);
        return;
    }
    if (volume->state == VOLUME_DROPPING && volume->chores == 0)
        start_saving(volume);
    if (volume->state == VOLUME_SAVING && is_saved(volume)) {
        set_state(volume, VOLUME_CLOSING);
        roll_call_start(&volume->roll_call, loops, close_lane, report_stopped);
        return;
    }
    poll_stop(volume);
}

void volume_stop(struct volume *volume)
{
    set_state(volume, VOLUME_DRAINING);
    volume->drain_until = loop_now(control_of(volume)) + DRAIN_TIMEOUT;
    if (volume->mirror)
        mirror_poke(volume->mirror);
    roll_call_start(&volume->roll_call, volume->params.loops, abort_chores, continue_stop);
}

bool volume_is_idle(const struct volume *volume)
{
    return VOLUME_COUNT(volume, transfers_in_use) == 0;
}

int volume_create(const struct volume_params *params, struct volume **ret_volume)
{
    unsigned workers = params->loops->worker_count;
    struct volume *volume = calloc_lines(1, sizeof(*volume));
    struct volume_lane *lanes = calloc_lines(workers, sizeof(*lanes));
    int error = 0;

    if (!volume || !lanes) {
        free(volume);
        free(lanes);
        return -ENOMEM;
    }
    *volume = (struct volume){
        .params = *params,
        .lanes = lanes,
        .copies[SIDE_REMOTE] = params->remote,
        .mode = SIDE_BIT(SIDE_REMOTE),
    };
    range_table_init(&volume->ranges);
    incidents_init(volume);
    timer_init(&volume->stop_timer, stop_step);
    volume_configure(volume, &params->settings);
    volume_set_limits(volume, params->arena->buffer_size, true);
    for (unsigned i = 0; i < workers && !error; i++)
        error = volume_lane_init(&lanes[i], volume, i);
    if (error) {
        volume_free(volume);
        return error;
    }
    *ret_volume = volume;
    return 0;
}

void volume_free(struct volume *volume)
{
    if (!volume)
        return;
    if (volume->mirror)
        mirror_free(volume->mirror);
    for (unsigned i = 0; i < volume->params.loops->worker_count; i++)
        free(volume->lanes[i].transfers);
    incidents_done(volume);
    range_table_done(&volume->ranges);
    free(volume->lanes);
    free(volume);
}

void volume_stats(const struct volume *volume, struct volume_stats *ret_stats)
{
    memset(ret_stats, 0, sizeof(*ret_stats));
    for (unsigned i = 0; i < volume->params.loops->worker_count; i++)
        for (unsigned source = 0; source < LATENCY_SOURCES; source++)
            for (unsigned io_class = 0; io_class < IO_CLASSES; io_class++)
                live_histogram_collect(&volume->lanes[i].latency[source][io_class],
                                       &ret_stats->latency[source][io_class]);
    ret_stats->bytes_read = VOLUME_COUNT(volume, bytes_read);
    ret_stats->bytes_written = VOLUME_COUNT(volume, bytes_written);
    ret_stats->errors = VOLUME_COUNT(volume, errors);
}
