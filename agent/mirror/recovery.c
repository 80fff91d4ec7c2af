/*
 * What a mirror makes of the time in which nvpath was not there: who else may have written to a
 * copy, and which of two complete copies wins after a crash.
 */
#include <string.h>

#include "agent/mirror/regions.h"

/* A gap this short under a device that stayed counts as none: the volume was in use all along. */
#define BRIEF_GAP (5 * SEC)
#define REMOTE_GRACE (5 * SEC)
#define REMOTE_GRACE_IN_USE SEC
#define REMOTE_POLL (10 * MSEC)
#define TICK SEC

/* Returns whether any change was under way. */
static bool inherit_changes(struct mirror *mirror, struct tracking *previous)
{
    const struct extent_slot *slots = tracking_slots(previous);
    bool any = false;

    dirty_merge_scaled(&mirror->link.dirty, previous->volume_size, tracking_words(previous));
    for (size_t i = 0; i < previous->slot_count; i++) {
        if (slots[i].length == 0)
            continue;
        intent_mark_missed(mirror, (struct extent){slots[i].offset, slots[i].length});
        any = true;
    }
    return any;
}

void recovery_take_local(struct mirror *mirror, enum outside_writes writes)
{
    memcpy(mirror->wanted.boot, mirror->volume->host->boot, sizeof(mirror->wanted.boot));
    mirror->recovery.local_unrecorded = true;
    if (writes == OUTSIDE_WRITES_NONE)
        return;
    /* A fingerprint keeps resync off it until that has been checked. */ if (!(mirror->wanted
                                                                                   .fingerprinted &
                                                                               SIDE_BIT(
                                                                                   SIDE_LOCAL)))
        mirror->recovery.exposed |= SIDE_BIT(SIDE_LOCAL);
    mirror->wanted.doubt.local_may_be_right = true;
    doubt_everything(mirror);
    if (writes == OUTSIDE_WRITES_SOME)
        doubt_note_changed(mirror, SIDE_LOCAL);
}

void recovery_begin(struct mirror *mirror, const struct mirror_past *past)
{
    struct recovery *recovery = &mirror->recovery;
    struct metadata *wanted = &mirror->wanted;
    struct tracking *tracking = mirror->link.tracking;
    bool known = tracking_matches(past->tracking, wanted->binding.size, wanted->sequence);
    uint64_t flags = known ? past->tracking->flags : 0;
    uint64_t served_at = known ? past->tracking->served_at : 0;
    bool write_back =
        (flags & TRACKING_WRITE_BACK) || copy_is_write_back(mirror->volume->params.remote);

    recovery->brief =
        past->device_waits && served_at && loop_now(mirror->loop) - served_at < BRIEF_GAP;
    recovery->exact = wanted->clean || ((flags & TRACKING_EXACT) && !write_back);
    /* The application may count on writes that the target has since lost from its cache. */
    recovery->counts_on_cache = past->device_waits && write_back;
    wanted->doubt.restored |= past->restored;
    if (wanted->doubt.restored) {
        wanted->fingerprinted = 0;
    } else if (!wanted->clean) {
        recovery->unclean = recovery->due = true;
        recovery->interrupted = known && inherit_changes(mirror, past->tracking);
    }
    if (!recovery->brief || !recovery->exact)
        recovery->exposed |= SIDE_BIT(SIDE_REMOTE);
    if (recovery->exposed || !wanted->clean || wanted->doubt.restored)
        doubt_everything(mirror);
    if (mirror_has(mirror, SIDE_LOCAL)) {
        bool excused = recovery->brief && (flags & TRACKING_HAS_LOCAL) &&
                       past->local_writes == OUTSIDE_WRITES_UNKNOWN;

        recovery_take_local(mirror, excused ? OUTSIDE_WRITES_NONE : past->local_writes);
    }
    /* Until this process serves, the next one is to find what it has found. */
    tracking->flags = (wanted->clean ? flags & ~(uint64_t)TRACKING_EXACT : flags) &
                      ~(uint64_t)TRACKING_REMOTE_STALE;
    tracking->served_at = served_at;
    tracking->attempted = known ? past->tracking->attempted : wanted->sequence;
    recovery_note_record(mirror);
    wanted->clean = false;
}

void recovery_note_record(struct mirror *mirror)
{
    struct tracking *tracking = mirror->link.tracking;

    if (mirror->saved.complete & SIDE_BIT(SIDE_REMOTE))
        tracking->flags &= ~(uint64_t)TRACKING_REMOTE_STALE;
    else
        tracking->flags |= TRACKING_REMOTE_STALE;
    tracking->committed = mirror->saved.retired ? 0 : mirror->saved.sequence;
}

/*
 * Both copies have every acknowledged write. The remote also has whatever another host has written
 * since, so as the primary it wins, unless the local copy has to serve. Returns false while that is
 * open.
 */
static bool choose_winner(struct mirror *mirror)
{
    const struct recovery *recovery = &mirror->recovery;
    uint64_t grace = recovery->brief ? REMOTE_GRACE_IN_USE : REMOTE_GRACE;
    bool pair = mirror->volume->pair != NULL;
    /* On the remote, the writes that a running application repeats would wait out their fences. */
    bool would_stall = recovery->brief && recovery->exact && recovery->interrupted && !pair;

    if (!mirror_has(mirror, SIDE_LOCAL)) {
        mirror_demote(mirror, SIDE_LOCAL, "is missing");
    } else if (mirror->volume->params.primary == SIDE_LOCAL || would_stall ||
               (!pair && (recovery->counts_on_cache || recheck_is_due(mirror)))) {
        mirror_demote(mirror, SIDE_REMOTE, "may lag after an unclean stop");
    } else if (mirror->volume->host->remote_is_usable(mirror->volume->host)) {
        mirror_demote(mirror, SIDE_LOCAL, "may lag after an unclean stop");
    } else if (loop_now(mirror->loop) >= mirror->opened + grace) {
        mirror_demote(mirror, SIDE_REMOTE, "did not answer after an unclean stop");
    } else {
        mirror_reached(mirror, loop_now(mirror->loop) + REMOTE_POLL);
        return false;
    }
    return true;
}

bool recovery_finish(struct mirror *mirror)
{
    struct recovery *recovery = &mirror->recovery;
    struct metadata *wanted = &mirror->wanted;
    bool both_were_complete = wanted->complete == BOTH_SIDES;
    bool remote_serves;

    /* The operator's choice will overwrite one copy in full. */
    if (!recovery->due || wanted->conflict)
        return true;
    if (both_were_complete && (wanted->changed || !choose_winner(mirror)))
        return false;
    remote_serves = wanted->complete == SIDE_BIT(SIDE_REMOTE);
    wanted->doubt.crashed |= remote_serves || !recovery->brief;
    if (mirror->volume->pair && recovery->counts_on_cache && both_were_complete) {
        /* Either node may have lost writes that only the other still has: a comparison asks. */
        wanted->doubt.local_may_be_right = true;
    } else if (!recovery->exact &&
               (remote_serves || incomplete_copy_is_forfeit(mirror) || mirror->volume->pair)) {
        /* Otherwise a difference in a marked region may be another host's: a comparison asks. */
        intent_spoil(mirror);
        /* What is copied whole needs no comparison afterwards. */
        for (unsigned i = 0; mirror->volume->pair && i < INTENT_WORDS; i++)
            wanted->doubt.unchecked[i] &= ~wanted->intent[i] | wanted->doubt.differing[i];
    }
    recovery->due = false;
    return true;
}

/* The labels of a pair show any other host, so its second copy is not kept waiting for this. */
void recovery_protect(struct mirror *mirror)
{
    if (!mirror->volume->pair && (mirror->recovery.exposed & ~mirror->wanted.complete) &&
        !incomplete_copy_is_forfeit(mirror) && regions_any(mirror->wanted.doubt.unchecked))
        mirror->wanted.doubt.compare_first = true;
}

void recovery_note_serving(struct mirror *mirror)
{
    struct tracking *tracking = mirror->link.tracking;
    bool write_back = copy_is_write_back(mirror->volume->params.remote);

    mirror->recovery.exposed = 0;
    tracking->flags = (tracking->flags & TRACKING_REMOTE_STALE) | TRACKING_EXACT |
                      (write_back ? TRACKING_WRITE_BACK : 0U);
}

void recovery_step(struct mirror *mirror)
{
    struct tracking *tracking = mirror->link.tracking;
    struct mirror_host *host = mirror->volume->host;
    uint64_t now = loop_now(mirror->loop);

    if (mirror->recovery.local_unrecorded && commit_is_done(mirror)) {
        mirror->recovery.local_unrecorded = false;
        host->local_writes_recorded(host);
    }
    if (!mirror->ready)
        return;
    if (mirror_has(mirror, SIDE_LOCAL) && !mirror->recovery.local_unrecorded)
        tracking->flags |= TRACKING_HAS_LOCAL;
    tracking->served_at = now;
    if (!mirror_reached(mirror, mirror->recovery.tick_at))
        return;
    mirror->recovery.tick_at = now + TICK;
    mirror_reached(mirror, now + TICK);
    host->tick(host);
}
