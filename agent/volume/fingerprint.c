/* A copy's fingerprint: the checksum of its first and last MiB. */
#include <errno.h>

#include "agent/volume/mirror_state.h"

#define FINGERPRINT_SPAN MIB

static struct extent fingerprint_span(const struct mirror *mirror, bool last)
{
    uint64_t size = mirror->saved.binding.size;
    uint64_t length = min_u64(FINGERPRINT_SPAN, size);

    return (struct extent){last ? size - length : 0, length};
}

void fingerprint_start(struct mirror *mirror, enum side side, uint64_t timeout,
                       void (*done)(struct chore *chore))
{
    struct fingerprinter *fingerprinter = &mirror->fingerprinters[side];

    fingerprinter->second_half = false;
    fingerprinter->chore.checksum = 0;
    fingerprinter->chore.done = done;
    mirror_start_chore(mirror, &fingerprinter->chore, CHORE_READ, side,
                       fingerprint_span(mirror, false), timeout);
}

bool fingerprint_finished(struct chore *chore)
{
    struct fingerprinter *fingerprinter = container_of(chore, struct fingerprinter, chore);
    struct mirror *mirror = chore->volume->mirror;

    mirror_poke(mirror);
    if (chore->error || fingerprinter->second_half)
        return true;
    /* A check that a stop or a retirement has overtaken must not start anything new. */
    if (mirror->saved.retired ||
        (mirror->volume->state != VOLUME_RUNNING && mirror->closing != CLOSING_FINGERPRINT)) {
        chore->error = -ECANCELED;
        return true;
    }
    fingerprinter->second_half = true;
    mirror_start_chore(mirror, chore, CHORE_READ, chore->side, fingerprint_span(mirror, true),
                       chore->timeout);
    return false;
}
