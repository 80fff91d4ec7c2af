/*
 * Bringing the incomplete copy up to date. Once it answers a probe, it follows the application's
 * writes while the dirty chunks are copied. Promotion then holds new writes, copies the last few
 * chunks, flushes and commits; if that takes longer than mirror-timeout, it is tried again later.
 */
#include <assert.h>
#include <errno.h>
#include <inttypes.h>

#include "agent/mirror/mirror_state.h"

#define RETRY_FIRST (500 * MSEC)
#define RETRY_MOST (16 * SEC)
#define FAILURES_FORGOTTEN_AFTER MINUTE
#define BUSY_RETRY (50 * MSEC)
#define PAUSE_POLL MSEC
#define CHUNKS_LEFT_FOR_PAUSE 32
#define PREFLUSH_TIMEOUT (30 * SEC)
/* A rollback is for when the remote is slow, so it may hold writes for longer each time it tries.
 */
#define ROLLBACK_PAUSE_DOUBLINGS 3

static bool pauses_writes(enum sync_state state)
{
    return state >= SYNC_PAUSING;
}

static void set_state(struct mirror *mirror, enum sync_state state)
{
    struct resync *resync = &mirror->resync;
    bool held = pauses_writes(resync->state);

    /* Promotion only advances a step at a time; any state may be given up. */
    assert(state <= SYNC_COPYING || state == resync->state + 1);
    resync->state = state;
    resync->flush_is_current = false;
    /* Held writes must find the new mode when they wake. */
    mirror_publish(mirror);
    if (pauses_writes(state) && !held)
        range_table_pause(&mirror->volume->ranges);
    else if (held && !pauses_writes(state))
        range_table_resume(&mirror->volume->ranges);
    mirror_poke(mirror);
}

bool resync_is_following(const struct mirror *mirror)
{
    return mirror->resync.state >= SYNC_COPYING && !mirror->saved.retired &&
           mirror->saved.complete == SIDE_BIT(other_side(mirror->resync.behind));
}

bool resync_wants_promotion(const struct mirror *mirror)
{
    return mirror->resync.behind == SIDE_REMOTE || !mirror->volume->params.settings.behind ||
           mirror->rollback.done;
}

static bool nothing_to_copy(const struct mirror *mirror)
{
    return dirty_chunks(&mirror->link.dirty) == 0 && mirror->resync.copies_running == 0;
}

bool resync_is_done(const struct mirror *mirror)
{
    if (!mirror->ready || mirror->wanted.complete != mirror->saved.complete)
        return false;
    if (mirror->saved.complete == BOTH_SIDES)
        return true;
    return resync_is_following(mirror) && !resync_wants_promotion(mirror) &&
           nothing_to_copy(mirror);
}

static uint64_t next_try(struct mirror *mirror, unsigned failures)
{
    return loop_now(mirror->loop) +
           backoff_delay(RETRY_FIRST, RETRY_MOST, failures, loop_random(mirror->loop));
}

static void pause_copying(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;
    uint64_t now = loop_now(mirror->loop);

    if (now - resync->last_failure > FAILURES_FORGOTTEN_AFTER)
        resync->failures = 0;
    resync->last_failure = now;
    resync->resume_at = next_try(mirror, resync->failures++);
}

void resync_back_off(struct mirror *mirror)
{
    pause_copying(mirror);
    mirror->resync.needs_probe = true;
    /* Writes stay held until the commit that is under way has ended, one way or the other. */
    if (mirror->resync.state > SYNC_PROBING && mirror->resync.state != SYNC_COMMITTING)
        set_state(mirror, SYNC_PROBING);
}

static void announce(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (resync->announced)
        return;
    resync->announced = true;
    volume_tell(mirror->volume, VOLUME_RESYNC_STARTED, "copying %" PRIu64 " bytes to the %s copy",
                dirty_bytes(&mirror->link.dirty), mirror_side_name(mirror, resync->behind));
}

static void announce_done(struct mirror *mirror)
{
    mirror->trouble.error = 0;
    mirror->wanted.initialising = false;
    mirror->wanted.accepted = false;
    if (!mirror->resync.announced)
        return;
    mirror->resync.announced = false;
    volume_tell(mirror->volume, VOLUME_IN_SYNC, "the %s copy has caught up",
                mirror_side_name(mirror, mirror->resync.behind));
}

static void start_copying(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    resync->needs_probe = false;
    resync->source_flushed = false;
    resync->source_silent = false;
    resync->started = loop_now(mirror->loop);
    resync->copied_before = mirror->copied_bytes;
    resync->cursor = 0;
    resync->pass_blocked = false;
    if (resync->behind == SIDE_REMOTE)
        mirror->remote_faulted = false;
    if (mirror->wanted.doubt.compare_first) {
        set_state(mirror, SYNC_COMPARING);
        return;
    }
    set_state(mirror, SYNC_COPYING);
    if (resync_wants_promotion(mirror) || dirty_chunks(&mirror->link.dirty) > 0)
        announce(mirror);
}

static void probe_done(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct resync *resync = &mirror->resync;
    uint64_t now = loop_now(mirror->loop);

    mirror_poke(mirror);
    if (resync->state != SYNC_PROBING || bg_io->side != resync->behind)
        return;
    if (bg_io->error == 0 && now - bg_io->started <= bg_io->volume->mirror_timeout)
        start_copying(mirror);
    else
        resync->resume_at = now + (bg_io->error && bg_io->error != -EBUSY ? SEC : BUSY_RETRY);
}

static void copy_done(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct resync *resync = &mirror->resync;

    resync->copies_running--;
    resync->bytes_running -= bg_io->extent.length;
    mirror_poke(mirror);
    if (bg_io->error == 0) {
        mirror->copied_bytes += bg_io->extent.length;
        resync->source_silent = false;
        return;
    }
    resync->pass_blocked = true;
    if (bg_io->error == -EBUSY || bg_io->error == -ECANCELED || mirror->link.conflict ||
        !resync_is_following(mirror))
        return;
    mirror_blame(mirror, bg_io->culprit, bg_io->error);
    if (bg_io->culprit != bg_io->side)
        return;
    resync->source_silent = bg_io->error == -ETIMEDOUT;
    /* It may have been waiting for a flush, which has more time on its own. */
    if (resync->source_silent)
        resync->source_flushed = false;
    else /* The chunk stays dirty, and the rest is copied around it. */
        cause_set(&mirror->trouble, bg_io->error,
                  "the %s copy cannot be read at byte %" PRIu64 " to be copied",
                  mirror_side_name(mirror, bg_io->side), bg_io->extent.offset);
}

/* Returns whether the pass has reached the end and every copy of it is done. */
static bool continue_pass(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;
    struct volume *volume = mirror->volume;

    for (struct background_io *bg_io = resync->copies; bg_io < resync->copies + COPIES_AT_ONCE;
         bg_io++) {
        struct extent run = {0};

        if (bg_io->running)
            continue;
        if (dirty_chunks(&mirror->link.dirty) > 0)
            run = dirty_next(&mirror->link.dirty, resync->cursor, volume->max_transfer);
        if (run.length == 0)
            return resync->copies_running == 0;
        if (resync->state == SYNC_COPYING &&
            ((mirror->yielding && !mirror->rollback.done) || !mirror_pace(mirror, run.length)))
            return false;
        resync->cursor = extent_end(run);
        resync->copies_running++;
        resync->bytes_running += run.length;
        bg_io->done = copy_done;
        mirror_start_bg_io(mirror, bg_io, BG_IO_COPY, other_side(resync->behind), run,
                           max_u64(4 * volume->mirror_timeout, SEC));
    }
    return false;
}

static void source_flush_done(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;

    if (bg_io->error) {
        mirror->resync.source_flushed = false;
        mirror->resync.resume_at = loop_now(mirror->loop) + RETRY_FIRST;
    }
    mirror_poke(mirror);
}

/* What a lost controller left in the target's cache could be copied, and then vanish unnoticed. */
static bool source_is_stable(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (!is_networked(mirror, other_side(resync->behind)))
        return true;
    if (!resync->source_flushed && !resync->source_flush.running) {
        resync->source_flushed = true;
        resync->source_flush.done = source_flush_done;
        mirror_start_bg_io(mirror, &resync->source_flush, BG_IO_FLUSH, other_side(resync->behind),
                           (struct extent){0}, PREFLUSH_TIMEOUT);
    }
    return !resync->source_flush.running;
}

static bool may_have_copied_a_loss(const struct mirror *mirror)
{
    return cache_loss_is_possible(mirror->volume, other_side(mirror->resync.behind));
}

static void copy(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;
    bool blocked;

    if (grow_is_untold(mirror) || !mirror_reached(mirror, resync->resume_at) ||
        !source_is_stable(mirror) || !continue_pass(mirror))
        return;
    blocked = resync->pass_blocked && !nothing_to_copy(mirror);
    resync->cursor = 0;
    resync->pass_blocked = false;
    if (!resync_wants_promotion(mirror)) {
        if (nothing_to_copy(mirror))
            announce_done(mirror);
    } else if (!blocked && dirty_chunks(&mirror->link.dirty) <= CHUNKS_LEFT_FOR_PAUSE &&
               VOLUME_COUNT(mirror->volume, trailers) == 0 && !may_have_copied_a_loss(mirror) &&
               loop_now(mirror->loop) >= resync->promote_at) {
        set_state(mirror, SYNC_PREFLUSHING);
        return;
    }
    /* Workers mark chunks without a word, so a copy that lags by design is looked at regularly. */
    resync->resume_at =
        loop_now(mirror->loop) +
        (nothing_to_copy(mirror) && !resync_wants_promotion(mirror) ? 4 : 1) * BUSY_RETRY;
    mirror_reached(mirror, resync->resume_at);
}

static void give_up_promotion(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    resync->promote_at = next_try(mirror, resync->failed_promotions++);
    set_state(mirror, SYNC_COPYING);
}

/* Returns whether the incomplete copy has been flushed since this state began. */
static bool flushed(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (resync->flush.running)
        return false;
    if (!resync->flush_is_current) {
        resync->flush_is_current = true;
        mirror_start_bg_io(mirror, &resync->flush, BG_IO_FLUSH, resync->behind, (struct extent){0},
                           PREFLUSH_TIMEOUT);
        return false;
    }
    if (resync->flush.error)
        give_up_promotion(mirror);
    return resync->flush.error == 0;
}

static void start_pausing(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;
    uint64_t doublings =
        mirror->rollback.done ? min_u64(resync->failed_promotions, ROLLBACK_PAUSE_DOUBLINGS) : 0;

    resync->pause_until = loop_now(mirror->loop) + (mirror->volume->mirror_timeout << doublings);
    set_state(mirror, SYNC_PAUSING);
}

static bool copies_are_equal(struct mirror *mirror)
{
    /* In this order: a change marks what it missed before it leaves the table. */
    return range_table_is_idle(&mirror->volume->ranges) && nothing_to_copy(mirror) &&
           !may_have_copied_a_loss(mirror);
}

static void drain_while_paused(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (continue_pass(mirror)) {
        resync->cursor = 0;
        if (copies_are_equal(mirror)) {
            set_state(mirror, SYNC_FLUSHING);
            return;
        }
    }
    mirror_reached(mirror, loop_now(mirror->loop) + PAUSE_POLL);
}

static void promote(struct mirror *mirror)
{
    /* A fault that is still on its way would concern the time before the promotion. */
    demotion_step(mirror);
    if (mirror->resync.state != SYNC_FLUSHING || mirror->wanted.doubt.compare_first)
        return;
    if (!copies_are_equal(mirror) || !commit_is_current(mirror)) {
        give_up_promotion(mirror);
        return;
    }
    mirror->wanted.complete = BOTH_SIDES;
    mirror->wanted.initialising = false;
    mirror->wanted.accepted = false;
    set_state(mirror, SYNC_COMMITTING);
}

static void finish_promotion(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (mirror->wanted.complete != mirror->saved.complete ||
        (mirror->committing && mirror->staged.complete != mirror->saved.complete))
        return;
    if (mirror->saved.complete == BOTH_SIDES) {
        resync->failed_promotions = 0;
        announce_done(mirror);
    } else {
        resync->promote_at = next_try(mirror, resync->failed_promotions++);
    }
    set_state(mirror, SYNC_IDLE);
}

static bool may_touch_incomplete_copy(const struct mirror *mirror)
{
    const struct metadata *saved = &mirror->saved;
    const struct metadata *wanted = &mirror->wanted;

    return mirror->ready && mirror->volume->state == VOLUME_RUNNING &&
           saved->complete != BOTH_SIDES && wanted->complete == saved->complete &&
           !saved->rolled_back && !wanted->rolled_back && !wanted->retired &&
           saved->fingerprinted == 0 && wanted->changed == 0 && !mirror->link.conflict &&
           mirror_has(mirror, SIDE_LOCAL) && mirror->admin_op.kind != ADMIN_OP_ACCEPT &&
           labels_allow_resync(mirror);
}

static void leave_idle(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    resync->behind = other_side(first_side(mirror->saved.complete));
    if (resync->needs_probe)
        set_state(mirror, SYNC_PROBING);
    else
        start_copying(mirror);
}

static void probe(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    if (resync->probe.running || !mirror_reached(mirror, resync->resume_at))
        return;
    /* With no timeout: a copy that is away answers the moment it is back, and keeps one credit. */
    resync->probe.done = probe_done;
    mirror_start_bg_io(mirror, &resync->probe, BG_IO_READ, resync->behind,
                       (struct extent){0, mirror->saved.binding.block_size}, NEVER);
}

void resync_step(struct mirror *mirror)
{
    struct resync *resync = &mirror->resync;

    resync_repair_step(mirror);
    if (resync->state == SYNC_COMMITTING) {
        finish_promotion(mirror);
        return;
    }
    if (!may_touch_incomplete_copy(mirror)) {
        /* Only a copy that was complete until now is known to answer. */
        resync->needs_probe |= mirror->saved.complete != BOTH_SIDES || !mirror->ready;
        if (resync->state != SYNC_IDLE)
            set_state(mirror, SYNC_IDLE);
        return;
    }
    if (resync->state >= SYNC_COPYING && mirror->wanted.doubt.compare_first)
        set_state(mirror, SYNC_COMPARING);
    if (resync->state > SYNC_COPYING &&
        (!resync_wants_promotion(mirror) ||
         (pauses_writes(resync->state) && mirror_reached(mirror, resync->pause_until))))
        give_up_promotion(mirror);

    if (resync->state == SYNC_IDLE)
        leave_idle(mirror);
    else if (resync->state == SYNC_PROBING)
        probe(mirror);
    else if (resync->state == SYNC_COMPARING && !mirror->wanted.doubt.compare_first)
        start_copying(mirror);
    else if (resync->state == SYNC_COPYING)
        copy(mirror);
    else if (resync->state == SYNC_PREFLUSHING && flushed(mirror))
        start_pausing(mirror);
    else if (resync->state == SYNC_PAUSING)
        drain_while_paused(mirror);
    else if (resync->state == SYNC_FLUSHING && flushed(mirror))
        promote(mirror);
}
