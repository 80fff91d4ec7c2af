#include "agent/mirror/cache_loss.h"

#include "agent/mirror/mirror_state.h"

static struct cache_loss *loss_of(const struct transfer *transfer)
{
    return &transfer->channel->volume->cache_loss;
}

bool cache_loss_is_possible(const struct volume *volume, enum side side)
{
    return volume->copies[side] && volume->copies[side]->unproven;
}

unsigned cache_loss_readable(const struct transfer *transfer)
{
    const struct volume *volume = transfer->channel->volume;
    unsigned unproven = 0;
    unsigned doubted;
    unsigned mode;
    unsigned complete;

    /* In this order: each of the three takes over before the one above it is withdrawn. */
    for (enum side side = 0; side < SIDES; side++)
        if (cache_loss_is_possible(volume, side))
            unproven |= SIDE_BIT(side);
    doubted = volume->cache_loss.doubted;
    mode = volume->mode;
    complete = mode & BOTH_SIDES;

    /* The promoted copy will make good the loss, so no flush would report an old answer. */
    if (unlikely(mode & MODE_PROMOTING))
        return complete & ~doubted & ~unproven;
    if (complete & ~doubted)
        complete &= ~doubted;
    return complete & ~unproven ? complete & ~unproven : complete;
}

bool cache_loss_is_open(const struct transfer *transfer, unsigned sides)
{
    return loss_of(transfer)->doubted & sides;
}

/* At once, or the next flush would vouch for what this one lost. */
void cache_loss_note_failed_flush(struct transfer *transfer, enum side side)
{
    if (!transfer->mirror || !transfer->channel->volume->copies[side]->volatile_cache)
        return;
    transfer->mirror->tracking->flags &= ~(uint64_t)TRACKING_EXACT;
    loss_of(transfer)->doubted |= SIDE_BIT(side);
}

void cache_loss_begin_change(struct transfer *transfer)
{
    transfer->losses = loss_of(transfer)->count;
}

void cache_loss_end_change(struct transfer *transfer)
{
    struct cache_loss *loss = loss_of(transfer);

    /* It may have been in a cache whose loss has been reported already. */
    if (transfer->losses != loss->count && !(transfer->request->flags & IO_FUA))
        *loss->unreported = true;
}

/* Every flush that is under way fails with the one that reports a loss, as any may end first. */
bool cache_loss_fails_flush(const struct transfer *transfer, uint64_t now)
{
    struct cache_loss *loss = loss_of(transfer);

    if (!*loss->unreported)
        return transfer->request->arrived <= loss->reported_at;
    loss->reported_at = now; /* first, so that another worker sees one or the other */
    *loss->unreported = false;
    return true;
}

static void fail_next_flush(struct volume *volume)
{
    volume->cache_loss.count++;
    *volume->cache_loss.unreported = true;
}

/* Nothing else has the writes, even if the other copy is complete again by the next flush. */
static bool is_only_copy(const struct volume *volume, enum side side)
{
    return (volume->mirror ? volume->mirror->wanted.complete : volume->mode) == SIDE_BIT(side);
}

void cache_loss_hear(struct volume *volume, enum side side)
{
    struct mirror *mirror = volume->mirror;
    bool mirrored = mirror && !mirror->saved.retired && mirror->closing != CLOSING_DONE;

    if (mirrored && mirror->ready) {
        volume->cache_loss.doubted |= SIDE_BIT(side);
        mirror_demote(mirror, side, "may have lost unflushed writes with a controller");
    } else if (is_only_copy(volume, side)) {
        fail_next_flush(volume);
    }
    if (mirrored) {
        mirror->resync.source_flushed = false;
        intent_spoil(mirror);
        mirror_poke(mirror);
    }
    if (is_only_copy(volume, side))
        volume_tell(
            volume, VOLUME_WRITES_LOST,
            "A connection ended with writes that the target may not have saved, so the next flush "
            "fails. 'write-cache = through' avoids this.");
}

void cache_loss_note_unflushed(struct volume *volume, enum side side)
{
    const struct copy *copy = volume->copies[side];
    struct mirror *mirror = volume->mirror;

    if (!copy->volatile_cache)
        return;
    /* The controllers are about to go, and with them whatever they could not flush. */
    if (copy->networked && is_only_copy(volume, side))
        fail_next_flush(volume);
    if (!mirror)
        return;
    /* Without a fingerprint it may have another host's data by the next start. */
    if (copy->networked && is_only_copy(volume, other_side(side)) &&
        !incomplete_copy_is_forfeit(mirror)) {
        doubt_everything(mirror);
        mirror->wanted.doubt.compare_first = true;
    } else {
        intent_spoil(mirror);
    }
}

static void settle(struct mirror *mirror, enum side side)
{
    struct volume *volume = mirror->volume;
    unsigned complete = mirror->saved.complete | mirror->wanted.complete |
                        (mirror->committing ? mirror->staged.complete : 0);

    /* Before the doubt is withdrawn, so that a flush sees one or the other. */
    if (is_only_copy(volume, side))
        fail_next_flush(volume);
    else if (complete & SIDE_BIT(side))
        return;
    mirror_publish(mirror); /* so that no read finds it complete and free of doubt */
    volume->cache_loss.doubted &= ~SIDE_BIT(side);
    volume_wake_channels(volume);
}

void cache_loss_step(struct mirror *mirror)
{
    for (enum side side = 0; side < SIDES; side++)
        if (mirror->volume->cache_loss.doubted & SIDE_BIT(side))
            settle(mirror, side);
}
