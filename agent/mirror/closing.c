/*
 * A clean stop: flush both copies, fingerprint them, save the dirty map, and say so on disk. If a
 * step that matters fails, the record stays as a crash would have left it, which is always safe.
 */
#include "agent/mirror/mirror_state.h"

#define STEP_TIMEOUT (2 * SEC)

static void set_step(struct mirror *mirror, enum closing_step step)
{
    mirror->closing = step;
    if (step == CLOSING_DONE)
        timer_stop(&mirror->timer);
    else
        mirror_poke(mirror);
}

void mirror_close(struct mirror *mirror, bool drained)
{
    admin_ops_abandon(mirror);
    mirror->commit_error = 0; /* one more try, without waiting for the next retry */
    if (mirror->saved.retired || mirror->wanted.retired || mirror->release != RELEASE_NOT ||
        mirror->recovery.due || mirror->wanted.doubt.restored || !drained ||
        !range_table_is_idle(&mirror->volume->ranges)) {
        set_step(mirror, CLOSING_COMMIT);
        return;
    }
    /* A mirror that never served has changed and flushed nothing, so it is as clean as it was. */
    if (!mirror->ready) {
        set_step(mirror, mirror->recovery.unclean ? CLOSING_COMMIT : CLOSING_FINGERPRINT);
        return;
    }
    for (enum side side = 0; side < SIDES; side++)
        if (mirror_has(mirror, side))
            mirror_start_bg_io(mirror, &mirror->closing_flushes[side], BG_IO_FLUSH, side,
                               (struct extent){0}, STEP_TIMEOUT);
    set_step(mirror, CLOSING_FLUSH);
}

static void fingerprint_flushed(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    enum side side = bg_io->side;
    const struct fingerprinter *taken = &mirror->fingerprinters[side];

    mirror_poke(mirror);
    if (bg_io->error)
        return;
    mirror->wanted.fingerprints[side] = taken->ends;
    mirror->wanted.samples[side] = taken->bg_io.error ? (struct samples){0} : taken->samples;
    mirror->wanted.fingerprinted |= SIDE_BIT(side);
}

static void fingerprint_taken(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct background_io *flush = &mirror->closing_flushes[bg_io->side];

    if (!fingerprint_finished(bg_io) || !mirror->fingerprinters[bg_io->side].has_ends)
        return;
    /* An abandoned write may have reached the cache since the first flush, and been read. */
    flush->done = fingerprint_flushed;
    mirror_start_bg_io(mirror, flush, BG_IO_FLUSH, bg_io->side, (struct extent){0}, STEP_TIMEOUT);
}

static void after_flushes(struct mirror *mirror)
{
    unsigned unflushed = 0;
    struct samples samples;

    for (enum side side = 0; side < SIDES; side++) {
        if (!mirror->closing_flushes[side].error)
            continue;
        unflushed |= SIDE_BIT(side);
        mirror_demote(mirror, side, "could not be flushed at the stop");
        cache_loss_note_unflushed(mirror->volume, side);
    }
    if (unflushed & mirror->wanted.complete) {
        set_step(mirror, CLOSING_COMMIT);
        return;
    }
    set_step(mirror, CLOSING_FINGERPRINT);
    fingerprint_choose_samples(mirror, &samples);
    /* A fingerprint from the last stop that was never checked still stands. */
    for (enum side side = 0; side < SIDES; side++)
        if (mirror_has(mirror, side) &&
            !((unflushed | mirror->wanted.fingerprinted) & SIDE_BIT(side)))
            fingerprint_start(mirror, side, &samples, STEP_TIMEOUT, fingerprint_taken);
}

static void save_dirty_map(struct job *job)
{
    struct mirror *mirror = container_of(job, struct mirror, map_job);

    mirror->map_error =
        metadata_save_dirty_map(mirror->store, &mirror->link.dirty, &mirror->map_checksum);
}

static void mark_clean(struct mirror *mirror)
{
    mirror->wanted.clean = true;
    mirror->wanted.dirty_map_checksum = mirror->map_checksum;
    intent_keep_dirty_only(mirror);
    set_step(mirror, CLOSING_COMMIT);
}

static void dirty_map_saved(struct task *task)
{
    struct mirror *mirror = container_of(task, struct mirror, map_job.done);

    mirror->map_busy = false;
    /* A map that could not be saved fails its checksum, and the intent marks stand in for it. */
    if (mirror->map_error)
        mirror->map_checksum = ~mirror->map_checksum;
    mark_clean(mirror);
}

static void after_fingerprints(struct mirror *mirror)
{
    if (dirty_chunks(&mirror->link.dirty) == 0) {
        mark_clean(mirror);
        return;
    }
    set_step(mirror, CLOSING_DIRTY_MAP);
    mirror->map_busy = true;
    loop_offload(mirror->loop, &mirror->map_job, save_dirty_map, dirty_map_saved);
}

void closing_step(struct mirror *mirror)
{
    if (mirror->closing == CLOSING_NOT || mirror->volume->mirror_bg_ios > 0 || mirror->map_busy ||
        mirror->committing || mirror->release == RELEASE_ASKING)
        return;
    if (mirror->closing == CLOSING_FLUSH) {
        after_flushes(mirror);
    } else if (mirror->closing == CLOSING_FINGERPRINT) {
        after_fingerprints(mirror);
    } else if (mirror->closing == CLOSING_COMMIT &&
               (commit_is_current(mirror) || mirror->commit_error ||
                mirror->release != RELEASE_NOT)) {
        set_step(mirror, CLOSING_DONE);
    }
}
