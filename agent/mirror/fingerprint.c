/*
 * A copy's fingerprint: the checksums of its first and last MiB, and of the blocks that were
 * written last. An unmount ends with the superblock, wherever that lies, and a mount begins with
 * it.
 */
#include <errno.h>

#include "agent/mirror/mirror_state.h"

#define END_SPAN MIB
#define ENDS 2
#define SAMPLE_MOST (16 * KIB)

static struct recent_write *newest_write(const struct mirror *mirror)
{
    struct recent_write *newest = NULL;

    for (unsigned worker = 0; worker < mirror->volume->params.loops->worker_count; worker++) {
        struct recent_write *writes = mirror->link.recent[worker].writes;

        for (struct recent_write *write = writes; write < writes + SAMPLED_WRITES; write++)
            if (write->extent.length && (!newest || write->time > newest->time))
                newest = write;
    }
    return newest;
}

void fingerprint_choose_samples(const struct mirror *mirror, struct samples *ret_samples)
{
    const struct extent *older = mirror->saved.samples[SIDE_LOCAL].extents;

    *ret_samples = (struct samples){0};
    for (unsigned i = 0; i < SAMPLED_WRITES; i++) {
        struct recent_write *write = newest_write(mirror);

        if (write) {
            ret_samples->extents[i] =
                (struct extent){write->extent.offset, min_u64(write->extent.length, SAMPLE_MOST)};
            write->extent.length = 0;
        } else {
            ret_samples->extents[i] = *older++;
        }
    }
}

static struct extent span(const struct mirror *mirror, const struct fingerprinter *fingerprinter)
{
    uint64_t size = mirror->saved.binding.size;
    uint64_t length = min_u64(END_SPAN, size);
    unsigned step = fingerprinter->step;

    if (step < ENDS)
        return (struct extent){step ? size - length : 0, length};
    return step < ENDS + SAMPLED_WRITES ? fingerprinter->samples.extents[step - ENDS]
                                        : (struct extent){0};
}

void fingerprint_start(struct mirror *mirror, enum side side, const struct samples *samples,
                       uint64_t timeout, void (*done)(struct background_io *bg_io))
{
    struct fingerprinter *fingerprinter = &mirror->fingerprinters[side];

    fingerprinter->step = 0;
    fingerprinter->samples = *samples;
    fingerprinter->has_ends = false;
    fingerprinter->bg_io.checksum = 0;
    fingerprinter->bg_io.done = done;
    mirror_start_bg_io(mirror, &fingerprinter->bg_io, BG_IO_READ, side, span(mirror, fingerprinter),
                       timeout);
}

bool fingerprint_finished(struct background_io *bg_io)
{
    struct fingerprinter *fingerprinter = container_of(bg_io, struct fingerprinter, bg_io);
    struct mirror *mirror = bg_io->volume->mirror;
    uint64_t now = loop_now(mirror->loop);

    mirror_poke(mirror);
    if (bg_io->error)
        return true;
    if (++fingerprinter->step == ENDS) {
        fingerprinter->ends = bg_io->checksum;
        fingerprinter->has_ends = true;
        bg_io->checksum = 0;
    }
    if (span(mirror, fingerprinter).length == 0) {
        fingerprinter->samples.checksum = bg_io->checksum;
        return true;
    }
    /* A check that a stop or a retirement has overtaken must not start anything new. */
    if (mirror->saved.retired ||
        (mirror->volume->state != VOLUME_RUNNING && mirror->closing != CLOSING_FINGERPRINT)) {
        bg_io->error = -ECANCELED;
        return true;
    }
    /* The samples share one timeout. */
    if (fingerprinter->step > ENDS && bg_io->timeout != NEVER)
        bg_io->timeout -= min_u64(bg_io->timeout, now - bg_io->started);
    mirror_start_bg_io(mirror, bg_io, BG_IO_READ, bg_io->side, span(mirror, fingerprinter),
                       bg_io->timeout);
    return false;
}
