/*
 * Growing a mirror. The new blocks are zeroed on both copies first, so that both stay complete.
 * Then the maps are rescaled under a suspension, and no write passes until the new size is on
 * record.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "agent/mirror/regions.h"

#define ZERO_TIMEOUT (30 * SEC)
#define BUSY_RETRY (100 * MSEC)
#define SUSPEND_RETRY (5 * SEC) /* each attempt holds the application's I/O */

int mirror_grow(struct volume *volume, uint64_t size, mirror_done_fn *done, void *context,
                struct cause *cause)
{
    struct mirror *mirror = volume->mirror;

    if (admin_ops_check_serving(volume, cause) < 0)
        return cause->error;
    if (mirror->growth.completion.done || mirror->growth.zeroes[0].running ||
        mirror->growth.zeroes[1].running || volume_is_suspending(volume))
        return cause_set(cause, -EBUSY, "the volume is being grown already");
    if (!mirror_has(mirror, SIDE_LOCAL) || mirror->link.unclaimed)
        return cause_set(cause, -ENODEV, "a copy is missing, and both must grow");
    if (mirror->link.conflict || mirror->wanted.changed || mirror->wanted.fingerprinted)
        return cause_set(cause, -EBUSY, "a copy may have been changed; see `nvpathctl status`");
    assert(size > mirror->saved.binding.size && size <= VOLUME_SIZE_MOST &&
           size % mirror->saved.binding.block_size == 0);
    mirror->growth = (struct growth){
        .size = size,
        .zeroed = {mirror->saved.binding.size, mirror->saved.binding.size},
        .progressed = loop_now(mirror->loop),
        .completion = {done, context},
    };
    mirror_poke(mirror);
    return 0;
}

bool grow_is_untold(const struct mirror *mirror)
{
    return mirror->growth.completion.done && mirror->saved.binding.size == mirror->growth.size;
}

void grow_abandon(struct mirror *mirror, const char *why)
{
    struct cause cause;

    if (grow_is_untold(mirror))
        mirror_poke(mirror);
    cause_set(&cause, -EIO, "%s", why);
    completion_run(&mirror->growth.completion, &cause);
}

static void zeroed(struct background_io *bg_io)
{
    struct mirror *mirror = bg_io->volume->mirror;
    struct growth *growth = &mirror->growth;
    uint64_t now = loop_now(mirror->loop);

    mirror_poke(mirror);
    if (bg_io->error == 0) {
        growth->zeroed[bg_io->side] = extent_end(bg_io->extent);
        growth->progressed = now;
    } else if (bg_io->error == -EBUSY && now - growth->progressed < ZERO_TIMEOUT) {
        growth->retry_at = now + BUSY_RETRY;
    } else {
        grow_abandon(mirror, phrase("the %s copy could not be zeroed at byte %" PRIu64 " (%s)",
                                    volume_copy_name(mirror->volume, bg_io->side),
                                    bg_io->extent.offset, strerror(-bg_io->error))
                                 .text);
    }
}

static bool zero_on(struct mirror *mirror, enum side side)
{
    struct growth *growth = &mirror->growth;
    uint64_t from = growth->zeroed[side];
    struct extent piece = {from, min_u64(growth->size - from, VOLUME_ZERO_MAX)};

    if (piece.length == 0)
        return true;
    /* Zeroes that are written out load a copy as a resync does, so they go in its steps. */
    if (mirror->volume->copies[side]->writes_zeroes)
        piece.length = min_u64(piece.length, mirror->volume->max_transfer);
    if (!growth->zeroes[side].running && mirror_reached(mirror, growth->retry_at) &&
        (!mirror->volume->copies[side]->writes_zeroes || mirror_pace(mirror, piece.length))) {
        growth->zeroes[side].done = zeroed;
        mirror_start_bg_io(mirror, &growth->zeroes[side], BG_IO_ZERO, side, piece, ZERO_TIMEOUT);
    }
    return false;
}

static void fold(uint64_t *words, unsigned shift)
{
    for (uint64_t region = 0; shift && region < INTENT_REGIONS_MAX; region++) {
        bool was_set = region_is_set(words, region);

        region_set(words, region, false);
        if (was_set)
            region_set(words, region >> shift, true);
    }
}

static void rescale_record(struct metadata *metadata, uint64_t size, unsigned shift)
{
    metadata->binding.size = size;
    fold(metadata->intent, shift);
    fold(metadata->doubt.unchecked, shift);
    fold(metadata->doubt.differing, shift);
}

static int rescale_tracking(struct mirror *mirror, uint64_t size)
{
    struct mirror_link *link = &mirror->link;
    struct tracking before = *link->tracking;
    struct dirty_map old = link->dirty;
    size_t bytes = old.word_count * sizeof(*old.words);
    struct cause cause;
    int error;

    old.words = malloc(bytes);
    if (!old.words)
        return -ENOMEM;
    memcpy(old.words, link->dirty.words, bytes);
    error = mirror_map_tracking(link, mirror->volume, size, &cause);
    if (!error)
        dirty_merge_scaled(&link->dirty, old.size, old.words);
    free(old.words);
    link->tracking->committed = before.committed;
    link->tracking->attempted = before.attempted;
    link->tracking->served_at = before.served_at;
    link->tracking->flags = before.flags;
    return error;
}

static int resize(struct volume *volume)
{
    struct mirror *mirror = volume->mirror;
    unsigned shift;
    uint64_t size;
    int error;

    if (!mirror || !mirror->growth.completion.done)
        return -ECANCELED;
    if (!commit_is_done(mirror) || mirror->map_busy || mirror->checkpoint.running ||
        mirror->resync.state > SYNC_COPYING || mirror->admin_op.kind != ADMIN_OP_NONE)
        return -EAGAIN;
    size = mirror->growth.size;
    shift = intent_region_shift(size) - mirror->link.region_shift;
    error = rescale_tracking(mirror, size);
    if (error)
        return error;
    rescale_record(&mirror->wanted, size, shift);
    rescale_record(&mirror->saved, size, shift);
    fold(mirror->verification.differing, shift);
    mirror->comparison.left.length = 0;
    for (unsigned region = 0; region < INTENT_REGIONS_MAX; region++)
        mirror->checkpoint.last_touched[region] = loop_now(mirror->loop);
    /* The marks on disk are on the old scale. */
    mirror->must_commit = mirror->overpromised = true;
    intent_arm(mirror);
    return 0;
}

static void resized(struct volume *volume, int error)
{
    struct mirror *mirror = volume->mirror;
    uint64_t now = loop_now(control_of(volume));

    if (!mirror)
        return;
    mirror_poke(mirror);
    if (error == -EAGAIN && now - mirror->growth.progressed < ZERO_TIMEOUT)
        mirror->growth.retry_at = now + SUSPEND_RETRY;
    else if (error == -EAGAIN)
        grow_abandon(mirror, "a copy has I/O that it does not answer; try again");
    else if (error)
        grow_abandon(mirror, strerror(-error));
}

void grow_step(struct mirror *mirror)
{
    struct growth *growth = &mirror->growth;

    if (!growth->completion.done || volume_is_suspending(mirror->volume) ||
        mirror->volume->state != VOLUME_RUNNING)
        return;
    if (mirror->saved.binding.size != growth->size) {
        bool remote_zeroed = zero_on(mirror, SIDE_REMOTE);

        if (zero_on(mirror, SIDE_LOCAL) && remote_zeroed &&
            mirror_reached(mirror, growth->retry_at))
            volume_suspend(mirror->volume, resize, resized);
    } else if (!mirror->must_commit) {
        mirror_poke(mirror);
        completion_run(&growth->completion, NULL);
    } else if (mirror->commit_error) {
        grow_abandon(mirror, "the mirror's metadata cannot be written");
    }
}
